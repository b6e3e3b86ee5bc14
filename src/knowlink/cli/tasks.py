"""The commands that fine-tune a model for a task, use it, and compare ways of training it."""

import gc
import logging
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import knowlink
from knowlink.cli import task_reports
from knowlink.cli.options import (
    Column,
    Format,
    Json,
    Minutes,
    Out,
    Output,
    Overwrite,
    Precision,
    Seed,
    Set,
    Steps,
    To,
    file_option,
    files,
    is_first_process,
    merged_settings,
)
from knowlink.data import progress
from knowlink.formats.files import STANDARD_STREAM, protect

_INJECTIONS = "kbert, ernie-thu or sembert, perhaps as kbert:NAME=VALUE."

app = typer.Typer(rich_markup_mode=None)

Task = Annotated[Literal["classify", "ner", "typing", "relation", "qa", "srl"], Option(help="What to learn.")]
Encoder = Annotated[str, Option(metavar="NAME|DIR", help="A Hugging Face model, or a result of pretrain.")]
Train = Annotated[list[str], file_option("Labelled examples. Repeatable.")]
Dev = Annotated[str | None, file_option("Examples that choose the checkpoint to keep.")]
Kb = Annotated[list[str] | None, file_option("A knowledge base, or a file of triples. Repeatable.")]
Index = Annotated[str | None, Option("--index", metavar="INDEX", help="Find and link mentions with this index.")]
Vectors = Annotated[str | None, Option(metavar="DIR", help="For ernie-thu: entity vectors from `embed`.")]
Relations = Annotated[str | None, file_option("For kbert: rows of a relation's id and its wording.")]
Roles = Annotated[str | None, Option(metavar="DIR", help="For sembert: a model from `finetune --task srl`.")]
Epochs = Annotated[float | None, Option(metavar="N", help="Passes over the data. Default: 5, or more on little data.")]


@app.command(
    epilog="Example: knowlink finetune tagger --task ner --encoder roberta-base --train train.jsonl --dev dev.jsonl "
    "--inject kbert --kb diseases.jsonl"
)
def finetune(
    out: Out,
    task: Task,
    encoder: Encoder,
    train: Train,
    dev: Dev = None,
    test: Annotated[str | None, file_option("Examples that are only scored.")] = None,
    inject: Annotated[str | None, Option(metavar="NAME", help=_INJECTIONS)] = None,
    kb: Kb = None,
    index: Index = None,
    vectors: Vectors = None,
    relations: Relations = None,
    roles: Roles = None,
    preview: Annotated[bool, Option("--preview", help="Show an example as it is read, and train nothing.")] = False,
    epochs: Epochs = None,
    minutes: Minutes = None,
    steps: Steps = None,
    seed: Seed = None,
    precision: Precision = None,
    setting: Set = None,
    format: Format = None,
    column: Column = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Fine-tune an encoder for a task, with or without knowledge. After an interruption, the same command resumes."""
    train, dev, test = (files(each, format, column) for each in (train, dev, test))
    kb = files(kb, format, column, "entities")
    knowledge = {"inject": inject, "kb": kb, "index": index, "vectors": vectors, "relations": relations, "roles": roles}
    run = {"epochs": epochs, "minutes": minutes, "steps": steps, "seed": seed, "precision": precision}
    given = merged_settings(knowlink.finetune, setting, **knowledge, **run)
    if preview:
        return task_reports.previews(knowlink.preview_task(task, encoder, train, count=1, **given), json)
    speaks = is_first_process()
    report = knowlink.finetune(out, task, encoder, train, dev=dev, test=test, overwrite=overwrite, **given)
    return task_reports.finetuning(out, report, json) if speaks else None


@app.command(epilog="Example: knowlink predict tagger notes.txt --format lines -o tagged.jsonl")
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A result of finetune.")],
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Examples or plain text; - for standard input.")],
    output: Output = None,
    to: To = None,
    index: Index = None,
    roles: Roles = None,
    precision: Annotated[Literal["auto", "fp32"], Option(help="The default, auto, is int8 on a CPU.")] = "auto",
    format: Format = None,
    column: Column = None,
) -> None:
    """Answer with a fine-tuned model. Answers have the shape of its training data."""
    protect(output, [model, *inputs])
    answers = knowlink.predict(model, files(inputs, format, column), index=index, roles=roles, precision=precision)
    # Collecting what torch and transformers have loaded would add a second to the exit.
    gc.freeze()
    to_file = output not in (None, STANDARD_STREAM)
    answers = progress.tracked(answers, "Predicting" if to_file else None)
    knowlink.write_documents(output or STANDARD_STREAM, answers, format=to)


@app.command(
    epilog="Example: knowlink compare trial --task ner --encoder roberta-base --train train.jsonl --test dev.jsonl "
    "--inject kbert --recipe wklm --kb diseases.jsonl --size 50 --size 500"
)
def compare(
    out: Out,
    task: Task,
    encoder: Encoder,
    train: Train,
    test: Annotated[str, file_option("What every run is scored on.")],
    dev: Dev = None,
    inject: Annotated[
        list[str] | None,
        Option(metavar="NAME", help=f"{_INJECTIONS} Repeatable."),
    ] = None,
    recipe: Annotated[
        list[str] | None, Option(metavar="NAME|FILE", help="Pre-train by this first. Repeatable.")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="How many runs of each.")] = 3,
    size: Annotated[
        list[int] | None, Option(metavar="N", help="Training examples to use. Repeatable. Default: a tenth, and all.")
    ] = None,
    kb: Kb = None,
    index: Index = None,
    vectors: Vectors = None,
    relations: Relations = None,
    roles: Roles = None,
    corpus: Annotated[list[str] | None, file_option("For recipes. Repeatable. Default: the training texts.")] = None,
    pairs: Annotated[list[str] | None, file_option("For the recipe libert: rows of two words. Repeatable.")] = None,
    pretraining_steps: Annotated[int, Option(metavar="N", min=1, help="How long each recipe trains.")] = 200,
    epochs: Epochs = None,
    minutes: Annotated[
        float | None, Option(metavar="N", help="The most time to fine-tune one run. Default: 30.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", min=0, help="The first seed. Default: 0.")] = None,
    precision: Precision = None,
    setting: Set = None,
    format: Format = None,
    column: Column = None,
    json: Json = False,
) -> None:
    """Test methods against no knowledge and shuffled knowledge. After an interruption, the same command resumes."""
    train, dev, test = (files(each, format, column) for each in (train, dev, test))
    kb = files(kb, format, column, "entities")
    given: dict[str, Any] = {"kb": kb, "index": index, "vectors": vectors, "relations": relations, "roles": roles}
    given |= {"epochs": epochs, "minutes": minutes, "seed": seed, "precision": precision}
    given |= {"dev": dev, "inject": inject, "recipes": recipe, "seeds": seeds, "sizes": size}
    given |= {"corpus": corpus, "pairs": pairs, "pretraining_steps": pretraining_steps}
    settings = merged_settings(knowlink.compare, setting, **given)
    is_first_process("inject.comparison")
    # The report holds each note once.
    logging.getLogger("knowlink.inject.course").setLevel(logging.ERROR)
    task_reports.comparison(out, knowlink.compare(out, task, encoder, train, test, **settings), json)
