"""The commands that ask an index."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace
from typer import Argument, Option

import knowlink
from knowlink.cli import display, reports
from knowlink.cli.options import (
    Candidates,
    Column,
    Detect,
    Device,
    Exact,
    Exhaustive,
    Format,
    Index,
    Inputs,
    Json,
    Output,
    Ray,
    Rejects,
    Snippets,
    To,
    file_option,
    files,
    setting_aside,
)
from knowlink.data.extras import needing
from knowlink.formats import documents_in, output_format
from knowlink.formats.files import STANDARD_STREAM, protect

app = typer.Typer()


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
    lang: Annotated[str | None, Option(metavar="CODE", help="The language of documents that state none.")] = None,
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
    if lang:
        documents = (replace(each, lang=each.lang or lang) for each in documents)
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
    """List what is nearest to a mention. That is names, labelled mentions and descriptions."""
    with knowlink.Linker.open(index, device=device, ray=ray) as linker:
        found = linker.nearest(
            text, start, end, count=candidates, per_entity=not all_mentions, exact=exact or bool(ray)
        )
    display.neighbours(found, snippets, json)


@app.command(epilog="Example: knowlink evaluate diseases test.jsonl --json")
def evaluate(
    index: Index,
    gold: Annotated[str, Argument(metavar="GOLD", help="Labelled documents.")],
    detect: Detect = False,
    exhaustive: Exhaustive = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Plot reliability and precision against coverage: .svg, .png or .pdf.")
    ] = None,
    device: Device = "cpu",
    format: Format = None,
    column: Column = None,
    json: Json = False,
) -> None:
    """Score the linker against labelled documents."""
    if plot:
        with needing("plot"):
            from knowlink.link.plots import picture_format

        picture_format(plot)
    figures = knowlink.Linker.open(index, device=device).evaluate(
        files(gold, format, column), detect=detect, exhaustive=exhaustive
    )
    reports.evaluation(figures, json)
    if plot:
        knowlink.plot_evaluation(figures, plot)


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
    device: Device = "cpu",
    format: Format = None,
    column: Column = None,
) -> None:
    """Propose the entities that the index lacks. `add --kb` takes them; a terminal shows the commonest."""
    protect(output, [index, *inputs])
    documents = documents_in(files(inputs, format, column))
    proposed = knowlink.Linker.open(index, device=device).discover(
        documents, detect=detect, below=below, likeness=likeness, snippets=snippets
    )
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
    """Serve a review page, an HTTP API and OpenRefine's protocol."""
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
