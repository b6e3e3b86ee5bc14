"""Measure accuracy against speed on an index's test split, from the nearest name alone to the full context for all."""

import json
import math
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from msgspec.structs import replace
from rows import in_new_process
from sets import cached, parser

from knowlink import Document, Linker, read_documents
from knowlink.data.arrays import Runs
from knowlink.link.pipeline import Pipeline
from knowlink.link.rank.answers import identities
from knowlink.link.rank.model import load_model
from knowlink.link.rank.retrieval import name_vectors
from knowlink.link.rank.senses import Senses
from knowlink.link.text.names import read_name
from knowlink.link.text.sites import Reading

THRESHOLDS = {"cheap context": math.inf, "default": None, "exhaustive": -math.inf}


def by_name_alone(pipeline: Pipeline, documents: list[Document]) -> list[str]:
    """Answer with the most labelled entity of the nearest name."""
    sites = [site for d in documents for site in Reading(d.text).sites((m.start, m.end, None) for m in d.mentions)]
    (distinct, places), snapshot = (
        np.unique([site.wording.name for site in sites], return_inverse=True),
        pipeline.snapshot,
    )
    names = [read_name(name) for name in distinct.tolist()]
    senses = Senses.of(snapshot, snapshot.nearest_names(name_vectors(snapshot, pipeline.views, names), 1)[1])
    owners, members = senses.expand()
    return identities(snapshot, senses.entity[members[Runs(owners).argmax(senses.labels[members])]][places])[0]


def measure(index: Path, test: Path, setting: str) -> dict:
    """Link the split once, from documents in memory."""
    documents = list(read_documents(test))
    with Linker.open(index) as linker:
        generation = linker._latest()
        model = load_model(generation.model)
        model = replace(model, threshold=THRESHOLDS.get(setting) or model.threshold)
        pipeline, started = Pipeline(generation.snapshot, linker._views(generation), model), time.perf_counter()
        if setting in THRESHOLDS:
            answers = [m.candidates[0].entity for each in pipeline.link_many(documents) for m in each.mentions]
        else:
            answers = by_name_alone(pipeline, documents)
        rate = len(answers) / (time.perf_counter() - started)
    labels = [mention.ids for each in documents for mention in each.mentions]
    right = [answer in ids for answer, ids in zip(answers, labels, strict=True) if ids]
    return {"setting": setting, "accuracy": round(100 * sum(right) / len(right), 2), "mentions a second": round(rate)}


def plot(results: dict[str, list[dict]], path: Path) -> None:
    """Draw a line through each set's settings."""
    figure = Figure((5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, settings in results.items():
        points = [(each["mentions a second"], each["accuracy"]) for each in settings]
        axes.plot(*zip(*points, strict=True), marker="o", label=name)
        for place, (each, point) in enumerate(zip(settings, points, strict=True)):
            axes.annotate(each["setting"], point, (0, 7 if place % 2 else -15), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Mentions a second", ylabel="Accuracy (%)")
    axes.margins(0.2)
    axes.legend()
    figure.savefig(path)


if __name__ == "__main__":
    options = parser(__doc__, ["medmentions"])
    options.add_argument("--plot", type=Path)
    args, results = options.parse_args(), {}
    for name in args.sets:
        cached(args.data / name, index := args.indexes / name).close()
        test = args.data / name / "test.jsonl.gz"
        results[name] = [in_new_process(measure, index, test, setting) for setting in ("names alone", *THRESHOLDS)]
    print(json.dumps(results))
    if args.plot:
        plot(results, args.plot)
