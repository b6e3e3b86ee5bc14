"""What the commands show. Users' text is never markup, and never reaches the terminal as control codes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from knowlink.data.documents import Candidate, Document, Mention
from knowlink.data.notebook import colour
from knowlink.data.progress import Advance

if TYPE_CHECKING:
    from knowlink.link.store.records import Changes

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Bars:
    """Shows each open task as a bar on standard error."""

    def __init__(self) -> None:
        columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
        self._bars = Progress(
            *columns, "{task.fields[note]}", console=Console(stderr=True), transient=True, redirect_stdout=False
        )

    @contextmanager
    def __call__(self, description: str, total: int | None) -> Iterator[Advance]:
        """Show a bar for the length of a block."""
        task = self._bars.add_task(description, total=total, note="")
        self._bars.start()
        try:
            yield lambda count, note="": self._bars.update(task, advance=count, note=note)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()


def _plain(value: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(" ", str(value)), style)


def table(rows: Iterable[Iterable[object]], *headings: str) -> None:
    """Show rows under headings."""
    grid = Table(*headings, box=None, show_header=bool(headings), header_style="dim", pad_edge=False)
    for row in rows:
        grid.add_row(
            *(
                cell if isinstance(cell, Text) else _plain(f"{cell:.2f}" if isinstance(cell, float) else cell)
                for cell in row
            )
        )
    for column in grid.columns:
        column.overflow = "fold"
    Console().print(grid)


def line(text: str) -> None:
    """Show a line as it is, however long."""
    typer.echo(_CONTROL.sub(" ", text))


def as_json(value: object) -> None:
    """Print one JSON object."""
    typer.echo(msgspec.json.encode(value))


def count(number: int, one: str, many: str = "") -> str:
    """Put a number before its noun."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _answer_row(mention: Mention, quote: bool) -> list[object]:
    best = mention.candidates[0] if mention.candidates else None
    if mention.entity is None or not best:
        entity, evidence = "no entity", f"nearest: {best.entity} {best.name}" if best else ""
    else:
        entity, evidence = f"{best.entity} {best.name}", str(best.evidence if quote else best.evidence.unquoted())
    span = _plain(f"{mention.start}:{mention.end}", "dim")
    return [span, _plain(mention.text, colour(mention)), entity, f"{mention.probability:.2f}", _plain(evidence, "dim")]


def documents(linked: Iterable[Document], quote: bool) -> None:
    """Show each text with its links marked, and then the answers; `quote` shows labelled text as evidence."""
    console = Console()
    for document in linked:
        marked, done = Text(), 0
        for mention in sorted(document.mentions or (), key=lambda mention: (mention.end, -mention.start)):
            start = max(done, mention.start)
            marked.append_text(_plain(document.text[done:start]))
            marked.append_text(_plain(document.text[start : mention.end], f"bold underline {colour(mention)}"))
            marked.append_text(_plain(f"[{'NIL' if mention.entity is None else mention.entity}]", "dim"))
            done = mention.end
        console.rule(_plain(document.id), align="left", style="dim")
        console.print(marked.append_text(_plain(document.text[done:].rstrip())), end="\n\n")
        if document.mentions:
            table(
                (_answer_row(mention, quote) for mention in document.mentions),
                "span",
                "mention",
                "entity",
                "p",
                "evidence",
            )
            console.print()


def neighbours(found: list[Candidate], snippets: bool, json: bool) -> None:
    """Show the nearest rows."""
    if not snippets and (json or not Console().is_terminal):
        found = [msgspec.structs.replace(each, evidence=each.evidence.unquoted()) for each in found]
    if json:
        as_json({"candidates": found})
    else:
        table(([f"{c.score:.3f}", c.entity, c.name, c.evidence] for c in found), "cosine", "entity", "name", "row")


def built(index: Path, info: Mapping[str, Any], json: bool) -> None:
    """Say what a new index holds."""
    if json:
        return as_json(info)
    sizes = f"{count(info['entities'], 'entity', 'entities')}, {count(info['names'], 'name')}"
    encoder = info["encoder"] + (f", trained by the {info['trained']} method" if info["trained"] else "")
    typer.echo(f"Built {index}: {sizes} and {count(info['labels'], 'label')}, with {encoder}.")
    return calibrated(info["calibrated_on"], json)


def calibrated(labels: int, json: bool) -> None:
    """Say what the probabilities rest on."""
    if json:
        as_json({"calibrated_on": labels})
    else:
        typer.echo(
            f"Calibrated on {labels:,} labels." if labels else "Too few labels to calibrate on: using the defaults."
        )


def changes(verb: str, made: Changes, json: bool) -> None:
    """Say what an edit did."""
    if json:
        return as_json(made)
    counts = (
        count(made.entities, "entity", "entities"),
        count(made.documents, "document"),
        count(made.labels, "label"),
    )
    typer.echo("{} {}, {} and {}.".format(verb, *counts))
    if made.machine_labels:
        typer.echo(
            f'{made.machine_labels:,} of the labels are knowlink\'s own answers; drop their "source" to vouch for them.'
        )
    return None


def facts(values: Mapping[str, Any], json: bool) -> None:
    """Show names and values."""
    if json:
        return as_json(values)
    return table([name, _fact(value) or "-"] for name, value in values.items())


def _fact(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else ", ".join(value) if isinstance(value, list) else value
