"""How the commands show an evaluation, training runs, probes and proposed entities."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from knowlink.cli.display import as_json, count, table
from knowlink.data.entities import Entity

if TYPE_CHECKING:
    from knowlink.inject.previews import Preview

_BAR = 30
_ENOUGH_DEV_LABELS = 50
_PROPOSALS_SHOWN = 30
_BREAKDOWNS = {"by_language": "language", "by_times_labelled": "entity's labels", "by_name": "name"}
_DEV_FIGURES = {"names": "new names (MRR)", "mentions": "mentions in context (MRR)", "tags": "detector's tags (F1)"}


def _section(rows: list[list[object]], *headings: str) -> None:
    if rows:
        typer.echo()
        table(rows, *headings)


def _bar(percent: float) -> str:
    return f"{percent:5.1f} " + "#" * round(percent * _BAR / 100)


def evaluation(scores: Mapping[str, Any], json: bool) -> None:
    """Show the figures, with indexed documents in a column of their own, and then where the errors lie."""
    if json:
        return as_json(scores)
    columns = {"new documents": scores} | ({"already indexed": scores["indexed"]} if "indexed" in scores else {})
    names = [name for name, value in scores.items() if not isinstance(value, list | dict)]
    rows = ([name, *("-" if each[name] is None else each[name] for each in columns.values())] for name in names)
    table(rows, "", *columns)
    for key, heading in _BREAKDOWNS.items():
        groups = [[group, *rates.values()] for group, rates in scores[key].items()]
        _section(groups if len(groups) > 1 else [], heading, "mentions", "accuracy", "recall@10")
    confused = [[c["mentions"], c["text"], c["gold"] or "NIL", c["answer"] or "NIL"] for c in scores["confusions"]]
    _section(confused, "confusions", "commonest text", "label", "answer")
    bins = [[each["probability"], each["mentions"], _bar(each["right"])] for each in scores["reliability"]]
    _section(bins, "stated %", "mentions", "right %")
    points = [[f"{p['threshold']:.3f}", p["coverage"], _bar(p["precision"])] for p in scores["coverage"][::-2][::-1]]
    return _section(points, "probability from", "coverage %", "precision %")


def training(out: Path, report: Mapping[str, Any], json: bool) -> None:
    """Say what training gained on dev, and what to do next."""
    if json:
        return as_json(report)
    before, after = report["before"], report["after"]
    table(
        [[text, before[key], after[key]] for key, text in _DEV_FIGURES.items() if key in before],
        "on dev",
        "before",
        "after",
    )
    kept = f"the encoder of step {report['best_step']:,}" if report["improved"] else "the starting weights"
    typer.echo(f"Saved {kept} in {out}, after {count(report['steps'], 'step')} and {report['minutes']:.1f} minutes.")
    if report["dev_labels"] < _ENOUGH_DEV_LABELS and "mentions" in before:
        typer.echo(f"Dev has only {count(report['dev_labels'], 'label')}, which is too few to show a gain or a loss.")
    if report["method"] != "fast":
        typer.echo("Both columns are for the marked layout, so `evaluate` it against the default encoder before use.")
    elif report["improved"]:
        typer.echo(f"Use it with `knowlink index --encoder {out}` or `knowlink reencode INDEX --encoder {out}`.")
    return None


def _nearest(proposal: Entity) -> str:
    return "{name} ({score:.2f})".format_map(proposal.extra["nearest"]) if "nearest" in proposal.extra else ""


def proposals(proposed: Sequence[Entity]) -> None:
    """Show the commonest proposed entities."""
    rows = [
        [each.extra["documents"], len(each.extra["mentions"]), each.name, "; ".join(each.aliases[:5]), _nearest(each)]
        for each in proposed[:_PROPOSALS_SHOWN]
    ]
    if rows:
        table(rows, "documents", "mentions", "name", "also", "nearest known")
    advice = " Write them all with -o FILE, review the file, and `add` it with --kb." if rows else ""
    typer.echo(f"Proposed {count(len(proposed), 'entity', 'entities')}.{advice}")


def _figure(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


def embedding(out: Path, report: Mapping[str, Any], json: bool) -> None:
    """Show how well the vectors predict held-out triples."""
    if json:
        return as_json(report)
    splits = {name: report[name] for name in ("dev", "test") if name in report}
    columns = {"triples": 0, "mrr": 3, "hits@1": 3, "hits@3": 3, "hits@10": 3, "mean_rank": 1}
    if splits:
        table(
            ([name, *(_figure(each[c], places) for c, places in columns.items())] for name, each in splits.items()),
            "filtered",
            *columns,
        )
    else:
        typer.echo("There are too few triples to hold any out, so the vectors are not scored.")
    if unknown := sum(each["unknown"] for each in splits.values()):
        typer.echo(f"{count(unknown, 'triple')} named something that training lacks, and took the last rank.")
    sizes = f"{count(report['entities'], 'entity', 'entities')} and {count(report['relations'], 'relation')}"
    return typer.echo(f"Saved vectors for {sizes} in {out}, after {report['minutes']:.1f} minutes.")


def pretraining(out: Path, report: Mapping[str, Any], json: bool) -> None:
    """Show each objective's held-out accuracy and loss, and how they went from stage to stage."""
    if json:
        return as_json(report)
    rows: list[list[object]] = []
    for name, details in report["details"].items():
        for label, each in {name: details, **{f"  {part}": its for part, its in details["parts"].items()}}.items():
            accuracies = (_figure(each[key]) for key in ("majority", "before", "after"))
            rows.append(
                [
                    label,
                    f"{each['targets']:,}",
                    *accuracies,
                    f"{_figure(each['loss_before'], 2)} to {_figure(each['loss_after'], 2)}",
                ]
            )
    table(rows, "held out", "targets", "majority %", "before %", "after %", "loss")
    stages = [[name, *map(_figure, each["by_stage"])] for name, each in report["details"].items()]
    _section(stages if len(stages[0]) > 2 else [], "% after stage", *map(str, range(1, len(stages[0]))))
    if few := [name for name, each in report["details"].items() if each["targets"] < _ENOUGH_DEV_LABELS]:
        typer.echo(f"\nToo few targets are held out to show a gain or a loss for {', '.join(few)}.")
    spent = f"{count(report['steps'], 'step')}, {count(report['tokens'], 'token')} and {report['minutes']:.1f} minutes"
    return typer.echo(f"\nSaved the encoder in {out}, after {spent}. Use it as `--encoder {out}`.")


def previews(examples: Sequence[Preview], json: bool) -> None:
    """Show built examples, each with its targets."""
    if json:
        return as_json({"examples": [each._asdict() for each in examples]})
    for text, targets in examples:
        table([["input", text], *([name, " | ".join(words) or "-"] for name, words in targets.items())])
        typer.echo()
    return None


def probes(figures: Mapping[str, Any], json: bool) -> None:
    """Show each probe's figures, with what was trained on apart."""
    if json:
        return as_json(figures)
    for name, groups in figures.items():
        columns = {"spearman": 3} if name == "similarity" else {"accuracy": 1, "chance": 1}
        rows = (
            [
                group,
                f"{groups[group]['count']:,}",
                *(_figure(groups[group][c], places) for c, places in columns.items()),
            ]
            for group in ("all", "trained", "unseen")
        )
        table(rows, name, "count", *columns)
        typer.echo()
    return None
