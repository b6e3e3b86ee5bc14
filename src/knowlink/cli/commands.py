"""The commands, each a thin call of `Linker` or of one function."""

import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

import knowlink
from knowlink.cli import display, reports, tasks, training, upkeep
from knowlink.cli.options import (
    Candidates,
    Column,
    Corpus,
    Detect,
    Dev,
    Device,
    Exact,
    Exhaustive,
    Format,
    Index,
    Inputs,
    Json,
    Kb,
    Lang,
    Model,
    NewIds,
    Output,
    Ray,
    Rejects,
    Snippets,
    To,
    file_option,
    files,
    setting_aside,
)
from knowlink.data import progress
from knowlink.data.extras import needing
from knowlink.formats import documents_in, output_format
from knowlink.formats.files import STANDARD_STREAM, protect

if TYPE_CHECKING:
    from knowlink import Linker

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _open(index: Path) -> "Linker":
    return knowlink.Linker.open(index)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"knowlink {version('knowlink')}")
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Link text to your own knowledge base, with a probability and evidence for each answer."""
    if sys.stderr.isatty():
        context.with_resource(progress.watch(display.Bars()))


@app.command(epilog="Example: knowlink index diseases --kb diseases.jsonl --corpus labelled.jsonl --lang en")
def index(
    index: Index,
    kb: Kb = None,
    corpus: Corpus = None,
    dev: Dev = None,
    encoder: Model = None,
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
    """Build an index from a knowledge base, a labelled corpus, or both. If interrupted, run it again to resume."""
    with setting_aside(rejects, index, kb, corpus, dev):
        linker = knowlink.Linker.build(
            index,
            files(kb, format, column, "entities"),
            files(corpus, format, column),
            dev=files(dev, format, column),
            encoder=encoder,
            lang=lang,
            max_mentions=max_mentions,
            most_linked=most_linked,
            new_ids=new_ids,
            overwrite=overwrite,
            device=device,
            ray=ray,
        )
    display.built(index, linker.info(), json)


@app.command(epilog="Example: knowlink link diseases abstracts.jsonl -o linked.jsonl")
def link(
    index: Index,
    inputs: Inputs,
    output: Output = None,
    to: To = None,
    detect: Detect = False,
    exhaustive: Exhaustive = False,
    type: Annotated[
        list[str] | None, Option("--type", metavar="TYPE", help="Answer only with this type. Repeatable.")
    ] = None,
    candidates: Candidates = 10,
    snippets: Snippets = False,
    show: Annotated[bool, Option("--show", help="Show the marked text even in a pipe.")] = False,
    exact: Exact = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start anew, instead of resuming an interrupted job.")
    ] = False,
    rejects: Rejects = None,
    device: Device = "cpu",
    ray: Ray = None,
    format: Format = None,
    column: Column = None,
) -> None:
    """Link documents. A terminal shows the marked text; a pipe or a file gets JSON lines."""
    if (output or to) and show:
        raise typer.BadParameter("give --show or --output, not both")
    written = output_format(target := output or STANDARD_STREAM, to, "documents")
    protect(output, [index, *inputs])
    documents = documents_in(files(inputs, format, column))
    options: dict[str, Any] = {"detect": detect, "exhaustive": exhaustive, "exact": exact}
    options |= {"types": type, "candidates": candidates}
    with setting_aside(rejects, index, inputs, output), knowlink.Linker.open(index, device=device, ray=ray) as linker:
        if output is None and to is None and (show or sys.stdout.isatty()):
            display.documents(linker.link_many(documents, **options), snippets or sys.stdout.isatty())
        elif target == STANDARD_STREAM and sys.stdout.isatty():
            knowlink.write_documents(target, linker.link_many(documents, **options), snippets, written)
        else:
            linker.link_into(target, documents, format=written, snippets=snippets, overwrite=overwrite, **options)


@app.command(epilog='Example: knowlink nearest diseases "He has chorea." --start 7 --end 13 --all-mentions')
def nearest(
    index: Index,
    text: Annotated[str, Argument(metavar="TEXT", help="A name, or a sentence that holds one.")],
    start: Annotated[int, Option(metavar="N", help="Where the mention starts.")] = 0,
    end: Annotated[int | None, Option(metavar="N", help="Where it ends.")] = None,
    candidates: Candidates = 10,
    all_mentions: Annotated[
        bool, Option("--all-mentions", help="List every near row, not one for each entity.")
    ] = False,
    exact: Exact = False,
    device: Device = "cpu",
    ray: Ray = None,
    snippets: Snippets = False,
    json: Json = False,
) -> None:
    """List the names, labelled mentions and descriptions nearest to a mention."""
    with knowlink.Linker.open(index, device=device, ray=ray) as linker:
        found = linker.nearest(
            text, start, end, count=candidates, per_entity=not all_mentions, exact=exact or bool(ray)
        )
    display.neighbours(found, snippets, json)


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
    display.changes("Removed", _open(index).remove(entity, document), json)
    if not json:
        typer.echo("`knowlink compact` erases their text from the disk.")


@app.command(epilog="Example: knowlink calibrate diseases --dev held-out.jsonl")
def calibrate(index: Index, dev: Dev = None, format: Format = None, column: Column = None, json: Json = False) -> None:
    """Refit the probabilities and detection on the index's labels."""
    display.calibrated(_open(index).calibrate(files(dev, format, column)), json)


@app.command(epilog="Example: knowlink evaluate diseases test.jsonl --json")
def evaluate(
    index: Index,
    gold: Annotated[str, Argument(metavar="GOLD", help="Labelled documents.")],
    detect: Detect = False,
    exhaustive: Exhaustive = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Plot reliability and precision against coverage: .svg, .png or .pdf.")
    ] = None,
    format: Format = None,
    column: Column = None,
    json: Json = False,
) -> None:
    """Score the linker against labelled documents."""
    if plot:
        with needing("plot"):
            from knowlink.link.plots import picture_format

        picture_format(plot)
    figures = _open(index).evaluate(files(gold, format, column), detect=detect, exhaustive=exhaustive)
    reports.evaluation(figures, json)
    if plot:
        knowlink.plot_evaluation(figures, plot)


@app.command(epilog="Example: knowlink reencode diseases --encoder tuned")
def reencode(
    index: Index,
    encoder: Annotated[str, Option(metavar="NAME|DIR", help="A trained encoder or a Hugging Face model.")],
    device: Device = "cpu",
    json: Json = False,
) -> None:
    """Switch an index to another encoder, keeping every edit."""
    (linker := knowlink.Linker.open(index, device=device)).reencode(encoder)
    display.built(index, linker.info(), json)


@app.command(epilog="Example: knowlink discover diseases abstracts.jsonl -o proposed.jsonl")
def discover(
    index: Index,
    inputs: Inputs,
    output: Output = None,
    detect: Detect = False,
    below: Annotated[
        float, Option(metavar="P", help="Also take new names that are linked with a lower probability; 0 for only NIL.")
    ] = 0.9,
    likeness: Annotated[
        float, Option(metavar="COSINE", help="How near two names must be to be one entity's; higher splits more.")
    ] = 0.85,
    snippets: Annotated[bool, Option("--snippets", help="Quote each mention's sentence.")] = False,
    format: Format = None,
    column: Column = None,
) -> None:
    """Group mentions that have no entity into proposed ones, for `add --kb`. A terminal shows the commonest."""
    protect(output, [index, *inputs])
    documents = documents_in(files(inputs, format, column))
    proposed = _open(index).discover(documents, detect=detect, below=below, likeness=likeness, snippets=snippets)
    if output is None and sys.stdout.isatty():
        reports.proposals(proposed)
    else:
        knowlink.write_entities(output or STANDARD_STREAM, proposed)
        typer.echo(f"Proposed {display.count(len(proposed), 'entity', 'entities')}.", err=True)


@app.command(epilog="Example: knowlink serve diseases --corpus abstracts.jsonl")
def serve(
    index: Index,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The port; 0 takes a free one.")] = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Any but loopback needs a token in KNOWLINK_TOKEN.")
    ] = "127.0.0.1",
    corpus: Annotated[list[str] | None, file_option("Documents for the page to review. Repeatable.")] = None,
    read_only: Annotated[bool, Option("--read-only", help="Refuse every edit.")] = False,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A further name by which clients reach it. Repeatable.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="A further OpenRefine that may reconcile. Repeatable.")
    ] = None,
    max_mb: Annotated[int, Option(metavar="N", min=1, help="The largest request, in MiB.")] = 16,
    workers: Annotated[
        int | None, Option(metavar="N", min=1, help="Processes that link. Default: up to 4; 1 for a large index.")
    ] = None,
    format: Format = None,
    column: Column = None,
) -> None:
    """Serve an index over HTTP, with a review page and a reconciliation service for OpenRefine."""
    logging.getLogger("knowlink.serve").setLevel(logging.INFO)
    knowlink.run_service(
        index,
        host=host,
        port=port,
        corpus=files(corpus, format, column),
        read_only=read_only,
        token=os.environ.get("KNOWLINK_TOKEN"),
        hosts=allow_host or (),
        origins=allow_origin or (),
        max_mb=max_mb,
        workers=workers,
    )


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
    """Write a knowledge base or documents as JSON lines, or in another format."""
    done = knowlink.convert(files(source, None, column), target, format, to=to, kind=kind, lang=lang, qids=qids)
    if json and target != STANDARD_STREAM:
        return display.as_json(done)
    nouns = ("entity", "entities") if done["kind"] == "entities" else ("document", "documents")
    return typer.echo(f"Wrote {display.count(done['count'], *nouns)}, read as {done['format']}.", err=True)


@app.command(epilog="Example: knowlink info diseases")
def info(index: Index, json: Json = False) -> None:
    """Show an index's settings and sizes."""
    display.facts(_open(index).info(), json)


app.add_typer(upkeep.app)
app.add_typer(training.app)
app.add_typer(tasks.app)
