"""How the commands show an evaluation, a training run and proposed entities."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import typer

from knowlink.cli.display import as_json, count, table
from knowlink.data.entities import Entity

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
