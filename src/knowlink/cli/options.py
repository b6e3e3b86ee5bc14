"""The arguments and options that several commands take, and their checks."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from knowlink.formats import READERS, format_named
from knowlink.formats.detection import Kind, by_name
from knowlink.formats.files import protect
from knowlink.formats.rejects import rejecting
from knowlink.formats.source import File

Index = Annotated[Path, Argument(metavar="INDEX", help="The index's folder.")]
Kb = Annotated[list[str] | None, Option(metavar="FILE", help="A knowledge base, in any of the formats. Repeatable.")]
Corpus = Annotated[list[str] | None, Option(metavar="FILE", help="Labelled documents, or a wiki's dump. Repeatable.")]
Dev = Annotated[str | None, Option(metavar="FILE", help="Labelled documents to calibrate on; stored, never indexed.")]
Detect = Annotated[bool, Option("--detect", help="Ignore the given mentions, and find them.")]
Exhaustive = Annotated[
    bool, Option("--exhaustive", help="Encode every mention's context, not only the doubtful ones'.")
]
Candidates = Annotated[int, Option(metavar="N", min=1, help="How many candidates to list.")]
Snippets = Annotated[bool, Option("--snippets", help="Quote labelled text in the evidence that is written out.")]
Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="Files or folders of documents; - for standard input.")]
Output = Annotated[
    str | None, Option("--output", "-o", metavar="FILE", help="Write here, in the format that it is named for.")
]
To = Annotated[
    str | None, Option("--to", metavar="NAME", help="Write jsonl, pubtator, bioc, bioc-json, brat (a folder) or csv.")
]
Column = Annotated[
    list[str] | None,
    Option(metavar="WHAT=HEADING", help="Name or number a table's column, such as id=Code or text=2. Repeatable."),
]
NewIds = Annotated[bool, Option("--new-ids", help="Go on even if hardly any label's id is in the knowledge base.")]
Format = Annotated[
    str | None, Option(metavar="NAME", help="The input's format, such as lines. By default it is detected.")
]
Model = Annotated[
    str | None, Option(metavar="NAME|DIR", help="A trained encoder or a Hugging Face model, instead of the default.")
]
Lang = Annotated[str | None, Option(metavar="CODE", help="The text's language: en gets the English model.")]
Device = Annotated[Literal["cpu", "cuda"], Option(help="Where to encode, and to search exactly.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS|local", help="Share the work out on a Ray cluster.")]
Exact = Annotated[bool, Option("--exact", help="Compare with every vector, instead of searching the compressed ones.")]
Rejects = Annotated[
    str | None, Option(metavar="FILE", help="Write bad records of JSON lines here and go on, instead of stopping.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Out = Annotated[Path, Argument(metavar="OUT", help="The folder to save the result in.")]
Steps = Annotated[int | None, Option(metavar="N", min=1, help="Take exactly this many steps instead.")]
Seed = Annotated[int | None, Option(metavar="N", min=0, help="Decides the batches. Default: 0.")]
Precision = Annotated[
    Literal["auto", "bf16", "fp32"] | None, Option(help="The default, auto, is bf16 where the hardware has it.")
]
Minutes = Annotated[float | None, Option(metavar="N", help="The most time to take. Default: 30.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Another setting of the docs. Repeatable.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result, or another unfinished run.")]


def file_option(help: str) -> Any:
    """Make an option that names a file."""
    return Option(metavar="FILE", help=help)


def setting_aside(rejects: str | None, *used: Any) -> AbstractContextManager[object]:
    """Apply `--rejects`, whose file must be none of those `used`, or in a list of them."""
    paths = [path for each in used for path in (each if isinstance(each, list) else [each]) if path]
    protect(rejects, paths)
    if rejects and Path(rejects).resolve() in (Path(path).resolve() for path in paths):
        raise typer.BadParameter("--rejects needs a file of its own")
    return rejecting(rejects) if rejects else nullcontext()


def merged_settings(call: Callable[..., Any], assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    """Merge `--set` with the options that were given."""
    if not all("=" in each for each in assignments or ()):
        raise typer.BadParameter("--set takes NAME=VALUE")
    settings = {name.replace("-", "_"): value for name, value in (each.split("=", 1) for each in assignments or ())}
    if settings.keys() & signature(call).parameters.keys():
        raise typer.BadParameter("--set is only for settings that have no option of their own")
    return {name: value for name, value in options.items() if value is not None} | settings


def is_first_process(*logged: str) -> bool:
    """Say whether this process speaks for the run, and if so log its progress where no terminal shows a bar."""
    first = os.environ.get("RANK", "0") == "0"
    if not first:
        logging.getLogger("knowlink").setLevel(logging.ERROR)
    elif not sys.stderr.isatty():
        for package in logged or ("train", "graph"):
            logging.getLogger(f"knowlink.{package}").setLevel(logging.INFO)
    return first


def files(paths: Any, format: str | None, columns: list[str] | None, kind: Kind = "documents") -> Any:
    """Give a path, or each of a list, the way to read it. A format counts only for the files that it can be of."""
    if isinstance(paths, list):
        return [files(path, format, columns, kind) for path in paths]
    chosen = {role.strip().lower(): name for role, _, name in (each.partition("=") for each in columns or ())}
    if not all(chosen.values()):
        raise typer.BadParameter("--column takes WHAT=HEADING, such as name=Bezeichnung")
    name = format and format_named(format)
    # A format of both kinds is not meant for the JSON lines beside it.
    is_other = all(name in each for each in READERS.values()) and by_name(Path(paths or "")) == "jsonl"
    return paths and File(paths, name if name in READERS[kind] and not is_other else None, columns=chosen)
