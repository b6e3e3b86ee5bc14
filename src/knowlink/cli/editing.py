"""The commands that build an index and edit it."""

from typing import Annotated

import typer
from typer import Option

import knowlink
from knowlink.cli import display
from knowlink.cli.options import (
    Column,
    Corpus,
    Dev,
    Device,
    Format,
    Index,
    Json,
    Kb,
    Lang,
    Model,
    NewIds,
    Ray,
    Rejects,
    files,
    setting_aside,
)

Layers = Annotated[
    int | None, Option(metavar="N", min=1, help="Keep only the encoder's first N layers: quicker, and less accurate.")
]

app = typer.Typer()


@app.command(epilog="Example: knowlink index diseases --kb diseases.jsonl --corpus labelled.jsonl --lang en")
def index(
    index: Index,
    kb: Kb = None,
    corpus: Corpus = None,
    dev: Dev = None,
    encoder: Model = None,
    layers: Layers = None,
    lang: Lang = None,
    max_mentions: Annotated[int, Option(metavar="N", min=1, help="The most mentions to index for one entity.")] = 1000,
    most_linked: Annotated[
        int | None, Option(metavar="N", min=1, help="Keep only the N entities that have the most labels.")
    ] = None,
    format: Format = None,
    column: Column = None,
    new_ids: NewIds = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an index, or an interrupted build of other input.")
    ] = False,
    rejects: Rejects = None,
    device: Device = "cpu",
    ray: Ray = None,
    json: Json = False,
) -> None:
    """Index a knowledge base, a labelled corpus, or both. If interrupted, run it again to resume."""
    with setting_aside(rejects, index, kb, corpus, dev):
        linker = knowlink.Linker.build(
            index,
            files(kb, format, column, "entities"),
            files(corpus, format, column),
            dev=files(dev, format, column),
            encoder=encoder,
            layers=layers,
            lang=lang,
            max_mentions=max_mentions,
            most_linked=most_linked,
            new_ids=new_ids,
            overwrite=overwrite,
            device=device,
            ray=ray,
        )
    display.built(index, linker.info(), json)


@app.command(epilog="Example: knowlink add diseases --corpus corrections.jsonl")
def add(
    index: Index,
    kb: Kb = None,
    corpus: Corpus = None,
    replace: Annotated[
        bool, Option("--replace", help="Let a new text replace a known document and its labels.")
    ] = False,
    format: Format = None,
    column: Column = None,
    new_ids: NewIds = False,
    rejects: Rejects = None,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Add entities and labels, which count from the next call."""
    if not kb and not corpus:
        raise typer.BadParameter("give --kb or --corpus")
    given = files(kb, format, column, "entities"), files(corpus, format, column)
    with setting_aside(rejects, index, kb, corpus):
        made = knowlink.Linker.open(index, device=device).add(*given, replace=replace, new_ids=new_ids)
    display.changes("Added or updated", made, json)


@app.command(epilog="Example: knowlink remove diseases --entity D006816 --document note-7")
def remove(
    index: Index,
    entity: Annotated[list[str] | None, Option(metavar="ID", help="An entity to remove. Repeatable.")] = None,
    document: Annotated[list[str] | None, Option(metavar="ID", help="A document to remove. Repeatable.")] = None,
    json: Json = False,
) -> None:
    """Remove entities and documents, each with its labels."""
    if not entity and not document:
        raise typer.BadParameter("give --entity or --document")
    display.changes("Removed", knowlink.Linker.open(index).remove(entity, document), json)
    if not json:
        typer.echo("`knowlink compact` erases their text from the disk.")


@app.command(epilog="Example: knowlink calibrate diseases --dev held-out.jsonl")
def calibrate(
    index: Index,
    dev: Dev = None,
    device: Device = "cpu",
    format: Format = None,
    column: Column = None,
    json: Json = False,
) -> None:
    """Refit the probabilities and detection on the index's labels."""
    display.calibrated(knowlink.Linker.open(index, device=device).calibrate(files(dev, format, column)), json)


@app.command(epilog="Example: knowlink reencode diseases --encoder tuned")
def reencode(
    index: Index,
    encoder: Annotated[
        str | None, Option(metavar="NAME|DIR", help="A trained encoder or a Hugging Face model. Default: the same.")
    ] = None,
    layers: Layers = None,
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Switch an index to another encoder, keeping every edit."""
    (linker := knowlink.Linker.open(index, device=device)).reencode(encoder, layers=layers)
    display.built(index, linker.info(), json)
