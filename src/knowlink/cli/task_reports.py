"""How the commands show a fine-tuning run, its previews and a comparison."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from knowlink.cli.display import as_json, count, line, table

if TYPE_CHECKING:
    from knowlink.inject.tuning.previews import TaskPreview

_LABELS_SHOWN = 12


def finetuning(out: Path, report: Mapping[str, Any], json: bool) -> None:
    """Show the scores, with the examples that are not in train apart."""
    if json:
        return as_json(report)
    columns = {}
    for name in ("dev", "test"):
        columns[name], columns[f"{name}, not in train"] = report.get(name), report.get(name, {}).get("not_in_train")
    if splits := {name: each for name, each in columns.items() if each}:
        first = next(iter(splits.values()))
        names = [name for name, value in first.items() if isinstance(value, int | float)]
        rows = [
            [n, *(each.get(n, "-") for each in splits.values())]
            for n in names
            if report["inject"] or n != "with_knowledge"
        ]
        labels = first.get("by_label", {}) if len(first.get("by_label", {})) <= _LABELS_SHOWN else {}
        rows += [[f"f1 of {n}", *(each.get("by_label", {}).get(n, "-") for each in splits.values())] for n in labels]
        table(rows, "", *splits)
        typer.echo()
    else:
        typer.echo("There is no --dev or --test, so the model is not scored.")
    if report["inject"]:
        typer.echo(f"{report['train']['with_knowledge']:.1f}% of the training examples received knowledge.")
    spent = f"{count(report['steps'], 'step')} ({report['epochs']:g} epochs) and {report['minutes']:.1f} minutes"
    return typer.echo(f"Saved the model in {out}, after {spent}. Use it with `knowlink predict {out} INPUT`.")


def previews(examples: Sequence[TaskPreview], json: bool) -> None:
    """Draw each example's sentence tree, and its tokens with the visible matrix."""
    if json:
        records = [each._asdict() | {"tokens": [token._asdict() for token in each.tokens]} for each in examples]
        return as_json({"examples": records})
    for id, windows, tokens, tree, visible in examples:
        line(f"{id}: one of its {windows} windows" if windows > 1 else f"{id}:")
        line(" ".join(token.text for token in tokens if not token.branch))
        for mention, branches in tree:
            line(f"  {mention}")
            for number, branch in enumerate(branches, 1):
                line(f"  {'└' if number == len(branches) else '├'}─ {branch}")
        typer.echo()
        line("hard soft" + ("  # marks what each token sees" if visible else ""))
        for place, token in enumerate(tokens):
            sees = "".join("#" if each else "." for each in visible[place]) + "  " if visible else ""
            text = "  " * bool(token.branch) + token.text
            line(f"{place:4} {token.position:4}  {sees}{text}  {token.knowledge}".rstrip())
    return None


def comparison(out: Path, report: Mapping[str, Any], json: bool) -> None:
    """Show the table, and say where it is saved."""
    from knowlink.inject.comparison import tables

    if json:
        return as_json(report)
    # Folded to a narrow screen, a figure would part from its interval.
    rows = tables.table(report)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
    for text in ("", tables.legend(report), *(f"Note: {note}." for note in report["notes"])):
        line(text)
    return typer.echo(f"Saved the table, the plot and the figures in {out}.")
