"""The command that turns one format into another."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

import knowlink
from knowlink.cli import display
from knowlink.cli.options import (
    Column,
    Format,
    Json,
    To,
    files,
)
from knowlink.formats.files import STANDARD_STREAM

app = typer.Typer()


@app.command(epilog="Example: knowlink convert diseases.obo diseases.jsonl")
def convert(
    source: Annotated[str, Argument(metavar="INPUT", help="A knowledge base or documents; - for standard input.")],
    target: Annotated[str, Argument(metavar="OUT", help="What to write, in the format that it is named for; or -.")],
    format: Format = None,
    to: To = None,
    kind: Annotated[
        Literal["documents", "entities"] | None, Option(help="What to take from a file that can hold either.")
    ] = None,
    column: Column = None,
    lang: Annotated[
        str | None, Option(metavar="CODE", help="Keep names in this language, or give it to documents.")
    ] = None,
    qids: Annotated[
        str | None, Option(metavar="FILE", help="For a wiki's dump: its page_props table, or a Wikidata dump.")
    ] = None,
    json: Json = False,
) -> None:
    """Write a knowledge base or documents in another format."""
    done = knowlink.convert(files(source, None, column), target, format, to=to, kind=kind, lang=lang, qids=qids)
    if json and target != STANDARD_STREAM:
        return display.as_json(done)
    nouns = ("entity", "entities") if done["kind"] == "entities" else ("document", "documents")
    return typer.echo(f"Wrote {display.count(done['count'], *nouns)}, read as {done['format']}.", err=True)
