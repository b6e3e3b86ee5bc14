"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Index = Annotated[Path, Argument(metavar="INDEX", help="The index's folder.")]
Kb = Annotated[list[str] | None, Option(metavar="FILE", help="Entities, as JSON lines. Repeatable.")]
Corpus = Annotated[list[str] | None, Option(metavar="FILE", help="Labelled documents, as JSON lines. Repeatable.")]
Dev = Annotated[str | None, Option(metavar="FILE", help="Labelled documents to calibrate on; stored, never indexed.")]
Detect = Annotated[bool, Option("--detect", help="Ignore the given mentions, and find them.")]
Exhaustive = Annotated[
    bool, Option("--exhaustive", help="Encode every mention's context, not only the doubtful ones'.")
]
Candidates = Annotated[int, Option(metavar="N", min=1, help="How many candidates to list.")]
Snippets = Annotated[bool, Option("--snippets", help="Quote labelled text in the evidence that is written out.")]
Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="JSON lines or plain text; - for standard input.")]
Output = Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write JSON lines here.")]
Format = Annotated[str | None, Option(metavar="NAME", help="jsonl, text (one document) or lines (one a line).")]
Model = Annotated[
    str | None, Option(metavar="NAME|DIR", help="A trained encoder or a Hugging Face model, instead of the default.")
]
Lang = Annotated[str | None, Option(metavar="CODE", help="The text's language: en gets the English model.")]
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
