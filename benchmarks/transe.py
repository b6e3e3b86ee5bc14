"""Score TransE with its default settings, and race it against PyKEEN's.

    python benchmarks/transe.py GRAPHS quality [SET...]
    python benchmarks/transe.py GRAPHS race SET SECONDS

GRAPHS holds a folder for each set, with train.tsv.gz, dev.tsv.gz and test.tsv.gz. The race needs the peers extra.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import knowlink

# PyKEEN's defaults, and then what suits a softmax loss, which is what makes TransE good.
PYKEEN: dict[str, dict[str, Any]] = {
    "defaults": {"width": 50, "norm": 1, "loss": None, "negatives": 1, "rate": 1e-3, "batch": 256, "inverses": False},
    "softmax": {
        "width": 128,
        "norm": 2,
        "loss": "crossentropy",
        "negatives": 32,
        "rate": 1e-2,
        "batch": 1024,
        "inverses": True,
    },
}


def embedded(folder: Path, **settings: object) -> tuple[dict[str, Any], float]:
    """Return the report and the seconds of a whole run, with its reading, scoring and saving."""
    train, dev, test = (folder / f"{split}.tsv.gz" for split in ("train", "dev", "test"))
    embed = knowlink.embed
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        return embed(Path(scratch, "out"), train, dev=dev, test=test, **settings), time.perf_counter() - started


def quality(graphs: Path, *sets: str) -> None:
    """Print each recipe's figures on test."""
    for name in sets:
        for recipe in ("modern", "2013"):
            report, seconds = embedded(graphs / name, recipe=recipe)
            print(f"{name}, {recipe}: MRR {report['mrr']}, Hits@10 {report['hits@10']}, {seconds:.0f} s", flush=True)


def pykeen_curve(folder: Path, seconds: float, chosen: dict[str, Any]) -> Iterator[tuple[float, float]]:
    """Yield the seconds of training alone, and the dev MRR, at about six points."""
    import torch
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import TransE
    from pykeen.training import SLCWATrainingLoop
    from pykeen.triples import TriplesFactory

    train = TriplesFactory.from_path(folder / "train.tsv.gz", create_inverse_triples=chosen["inverses"])
    ids = {"entity_to_id": train.entity_to_id, "relation_to_id": train.relation_to_id}
    dev, test = (
        TriplesFactory.from_path(folder / f"{split}.tsv.gz", **ids).mapped_triples for split in ("dev", "test")
    )
    # Distances between unit vectors are too small for a softmax.
    free = {"entity_constrainer": None} if chosen["loss"] else {}
    model = TransE(
        triples_factory=train,
        embedding_dim=chosen["width"],
        scoring_fct_norm=chosen["norm"],
        loss=chosen["loss"],
        random_seed=0,
        **free,
    )
    optimiser = torch.optim.Adam(model.parameters(), chosen["rate"])
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=train,
        optimizer=optimiser,
        automatic_memory_optimization=False,
        negative_sampler_kwargs={"num_negs_per_pos": chosen["negatives"]},
    )
    spent, epochs, due = 0.0, 0, seconds / 6
    while spent < seconds:
        started, epochs = time.perf_counter(), epochs + 1
        loop.train(train, epochs, chosen["batch"], continue_training=epochs > 1, use_tqdm=False, pin_memory=False)
        if (spent := spent + time.perf_counter() - started) >= min(due, seconds):
            due = spent + seconds / 6
            scores = RankBasedEvaluator().evaluate(
                model, dev, batch_size=32, additional_filter_triples=[train.mapped_triples, test], use_tqdm=False
            )
            yield spent, scores.get_metric("mrr")


def race(graphs: Path, name: str, seconds: str) -> None:
    """Print dev MRR against seconds for each side."""
    for epochs in (1, 2, 4, 8):
        report, spent = embedded(graphs / name, epochs=epochs)
        print(f"knowlink, {epochs} epochs: {report['dev']['mrr']:.3f} in {spent:.1f} s", flush=True)
    for label, chosen in PYKEEN.items():
        for spent, mrr in pykeen_curve(graphs / name, float(seconds), chosen):
            print(f"PyKEEN, {label}: {mrr:.3f} in {spent:.1f} s", flush=True)


if __name__ == "__main__":
    {"quality": quality, "race": race}[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
