"""TransE beside PyKEEN's. This needs the peers extra."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import TransE
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import TriplesFactory
from transe import embedded

from rows import Bench, Row, timed

_MOST_SECONDS = 25


def rows(bench: Bench) -> Iterator[Row]:
    """Time knowlink's shortest whole run, and PyKEEN's training alone until it has the same dev MRR or time is up."""
    folder = bench.data / "graphs/codex-s"
    report, seconds = embedded(folder, epochs=1)
    ours = report["dev"]["mrr"]
    spent, theirs = next(each for each in _pykeen_curve(folder) if each[1] >= ours or each[0] > _MOST_SECONDS)
    peer = "PyKEEN, softmax loss, " + ("to the same MRR" if theirs >= ours else "stopped short of that MRR")
    yield Row(
        "embed", "Python", folder.name, 1, "", seconds, peer, spent, (round(100 * ours, 1), round(100 * theirs, 1))
    )


def _pykeen_curve(folder: Path) -> Iterator[tuple[float, float]]:
    """Yield the seconds of training so far and the dev MRR, after each epoch.

    A softmax loss and inverse relations are what make TransE good: PyKEEN's defaults get nowhere near.
    """
    train = TriplesFactory.from_path(folder / "train.tsv.gz", create_inverse_triples=True)
    ids = {"entity_to_id": train.entity_to_id, "relation_to_id": train.relation_to_id}
    dev, test = (TriplesFactory.from_path(folder / f"{each}.tsv.gz", **ids).mapped_triples for each in ("dev", "test"))
    # Distances between unit vectors are too small for a softmax.
    model = TransE(
        triples_factory=train,
        embedding_dim=128,
        scoring_fct_norm=2,
        loss="crossentropy",
        random_seed=0,
        entity_constrainer=None,
    )
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=train,
        optimizer=torch.optim.Adam(model.parameters(), 1e-2),
        automatic_memory_optimization=False,
        negative_sampler_kwargs={"num_negs_per_pos": 32},
    )
    spent = 0.0
    for epochs in count(1):
        quietly = {"use_tqdm": False, "pin_memory": False}
        spent += timed(partial(loop.train, train, epochs, 1024, continue_training=epochs > 1, **quietly))
        scores = RankBasedEvaluator().evaluate(
            model, dev, batch_size=8, additional_filter_triples=[train.mapped_triples, test], use_tqdm=False
        )
        yield spent, scores.get_metric("mrr")
