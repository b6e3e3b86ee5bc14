"""The commands that need the `train` extra, each a thin call of one function."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import knowlink
from knowlink.cli import reports
from knowlink.cli.options import (
    Column,
    Corpus,
    Format,
    Json,
    Kb,
    Lang,
    Minutes,
    Model,
    NewIds,
    Out,
    Overwrite,
    Precision,
    Seed,
    Set,
    Steps,
    file_option,
    files,
    is_first_process,
    merged_settings,
)
from knowlink.formats.detection import by_name

app = typer.Typer(rich_markup_mode=None)


@app.command(epilog="Example: knowlink train tuned --kb diseases.jsonl --corpus labelled.jsonl --minutes 10")
def train(
    out: Out,
    kb: Kb = None,
    corpus: Corpus = None,
    dev: Annotated[str | None, file_option("Labelled documents to judge by. Default: a tenth of the corpus.")] = None,
    method: Annotated[Literal["fast", "moleman", "model-f"], Option(help="The layout and the objective.")] = "fast",
    encoder: Model = None,
    lang: Lang = None,
    minutes: Minutes = None,
    steps: Steps = None,
    seed: Seed = None,
    precision: Precision = None,
    setting: Set = None,
    format: Format = None,
    column: Column = None,
    new_ids: NewIds = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Train an encoder on your labels and names. After an interruption, the same command resumes."""
    if not kb and not corpus:
        raise typer.BadParameter("give --corpus or --kb")
    settings = merged_settings(
        knowlink.train_encoder, setting, method=method, minutes=minutes, steps=steps, seed=seed, precision=precision
    )
    speaks = is_first_process()
    report = knowlink.train_encoder(
        out,
        files(kb, format, column, "entities"),
        files(corpus, format, column),
        dev=files(dev, format, column),
        encoder=encoder,
        lang=lang,
        new_ids=new_ids,
        overwrite=overwrite,
        **settings,
    )
    if speaks:
        reports.training(out, report, json)


@app.command(epilog="Example: knowlink embed vectors --triples train.tsv --dev dev.tsv")
def embed(
    out: Out,
    triples: Annotated[list[str] | None, file_option("Rows of head, relation and tail. Repeatable.")] = None,
    kb: Kb = None,
    dev: Annotated[str | None, file_option("Triples to score on. Default: some are held out.")] = None,
    test: Annotated[str | None, file_option("More triples to score on.")] = None,
    recipe: Annotated[Literal["modern", "2013"], Option(help="A softmax loss, or the paper's margin.")] = "modern",
    dimensions: Annotated[
        int | None, Option(metavar="N", help="The vectors' width. Default: 256, or 50 for 2013.")
    ] = None,
    epochs: Annotated[
        float | None, Option(metavar="N", help="Passes over the triples. Default: 30, or 200 for 2013.")
    ] = None,
    minutes: Annotated[float | None, Option(metavar="N", help="The most time to train for.")] = None,
    seed: Seed = None,
    setting: Set = None,
    column: Column = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Learn a vector for each entity of a graph, with TransE."""
    if not kb and not triples:
        raise typer.BadParameter("give --triples or --kb")
    settings = merged_settings(
        knowlink.embed, setting, recipe=recipe, dimensions=dimensions, epochs=epochs, minutes=minutes, seed=seed
    )
    is_first_process()
    triples, dev, test = (files(each, None, column) for each in (triples, dev, test))
    data = {"kb": files(kb, None, column, "entities"), "dev": dev, "test": test}
    reports.embedding(out, knowlink.embed(out, triples, overwrite=overwrite, **data, **settings), json)


@app.command(
    epilog="Example: knowlink pretrain taught --recipe wklm --encoder roberta-base --corpus raw.jsonl --index clinic"
)
def pretrain(
    out: Out,
    recipe: Annotated[
        str,
        Option(metavar="NAME|FILE", help="bert, spanbert, wklm, ernie, ernie-2, libert, ernie-thu, or a TOML file."),
    ],
    encoder: Annotated[str, Option(metavar="NAME|DIR", help="The Hugging Face model to start from.")],
    corpus: Annotated[list[str], file_option("Documents, labelled or not. Repeatable.")],
    kb: Kb = None,
    index: Annotated[
        str | None, Option("--index", metavar="INDEX", help="Link unlabelled text with this index.")
    ] = None,
    min_probability: Annotated[
        float | None, Option(metavar="P", help="Keep links from this probability. Default: 0.8.")
    ] = None,
    vectors: Annotated[str | None, Option(metavar="DIR", help="For ernie-thu: entity vectors from `embed`.")] = None,
    pairs: Annotated[
        list[str] | None, file_option("For libert: rows of two synonyms, or word and hypernym. Repeatable.")
    ] = None,
    word_vectors: Annotated[str | None, file_option("For libert: vectors to choose negatives by, as text.")] = None,
    dialogues: Annotated[list[str] | None, file_option("For ernie: conversations. Repeatable.")] = None,
    discourse: Annotated[list[str] | None, file_option("For ernie-2: labelled pairs of sentences. Repeatable.")] = None,
    relevance: Annotated[
        list[str] | None, file_option("For ernie-2: judged pairs of query and title. Repeatable.")
    ] = None,
    without: Annotated[list[str] | None, Option(metavar="OBJECTIVE", help="Leave this out. Repeatable.")] = None,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Start from random weights.")] = False,
    preview: Annotated[bool, Option("--preview", help="Show some examples, and train nothing.")] = False,
    minutes: Minutes = None,
    steps: Steps = None,
    seed: Seed = None,
    precision: Precision = None,
    setting: Set = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help="That of corpus files not named as JSON, such as lines.")
    ] = None,
    column: Column = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Teach an encoder your text and knowledge base. After an interruption, the same command resumes."""
    data = {
        "kb": files(kb, None, column, "entities"),
        "index": index,
        "vectors": vectors,
        "pairs": files(pairs, None, column),
        "word_vectors": word_vectors,
    }
    data |= {"dialogues": dialogues, "discourse": discourse, "relevance": relevance}
    run = {
        "minutes": minutes,
        "steps": steps,
        "seed": seed,
        "precision": precision,
        "from_scratch": from_scratch or None,
    }
    call = knowlink.preview if preview else knowlink.pretrain
    given = merged_settings(call, setting, min_probability=min_probability, **data, **run)
    documents = [files(each, None if by_name(Path(each)) == "jsonl" else format, column) for each in corpus]
    if preview:
        return reports.previews(knowlink.preview(recipe, encoder, documents, without=without or (), **given), json)
    speaks = is_first_process()
    report = knowlink.pretrain(out, recipe, encoder, documents, without=without or (), overwrite=overwrite, **given)
    return reports.pretraining(out, report, json) if speaks else None


@app.command(epilog="Example: knowlink probe taught --kb diseases.jsonl --similarity simlex.tsv")
def probe(
    encoder: Annotated[str, Argument(metavar="ENCODER", help="A result of pretrain, or a Hugging Face model.")],
    facts: Annotated[str | None, Option(metavar="DIR", help="Questions in BEAR's format.")] = None,
    kb: Annotated[list[str] | None, file_option("Ask for this knowledge base's relations. Repeatable.")] = None,
    similarity: Annotated[str | None, file_option("Rows of two words and their similarity.")] = None,
    templates: Annotated[str | None, file_option("For --kb: rows of a relation and its wording.")] = None,
    trained_pairs: Annotated[list[str] | None, file_option("More pairs of words to score apart. Repeatable.")] = None,
    trained_triples: Annotated[list[str] | None, file_option("More facts to score apart. Repeatable.")] = None,
    scoring: Annotated[Literal["masked", "pll"], Option(help="pll is BEAR's own, and far slower.")] = "masked",
    limit: Annotated[int, Option(metavar="N", min=1, help="The most questions to ask.")] = 10_000,
    column: Column = None,
    json: Json = False,
) -> None:
    """Measure which facts an encoder recalls, and how well it judges word similarity."""
    if not facts and not kb and not similarity:
        raise typer.BadParameter("give --facts, --kb or --similarity")
    figures = knowlink.probe(
        encoder,
        facts=facts,
        kb=files(kb, None, column, "entities"),
        similarity=files(similarity, None, column),
        templates=files(templates, None, column),
        trained_pairs=files(trained_pairs, None, column),
        trained_triples=files(trained_triples, None, column),
        scoring=scoring,
        limit=limit,
    )
    reports.probes(figures, json)
