"""Train TransE on a user's graph, judge it and save it."""

import logging
import time
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from knowlink.data import progress
from knowlink.data.arrays import Array
from knowlink.data.errors import InputError
from knowlink.formats import EntitySource, entities_in
from knowlink.formats.files import PathLike
from knowlink.formats.tables import TRIPLES, RowSource, rows_in
from knowlink.graph import ranking
from knowlink.graph.transe import Modern, Published, Settings, TransE
from knowlink.graph.triples import Answers, Graph, triples_of
from knowlink.graph.vectors import IDS
from knowlink.link.editing import named
from knowlink.train import output
from knowlink.train.devices import best_device, reproducibly
from knowlink.train.settings import checked

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 1000
# The last of the schedule, which a run without --dev repeats on every triple once the held-out ones are scored.
_REPEATED = 0.15

logger = logging.getLogger(__name__)


def embed(
    path: PathLike,
    triples: RowSource | None = None,
    *,
    kb: EntitySource | None = None,
    dev: RowSource | None = None,
    test: RowSource | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train TransE, save the vectors for `Vectors.read` and `pretrain`, and return the report saved with them.

    The report's `mrr`, `hits@k` and `mean_rank` are filtered, and are those of `test` if it is given, or else of dev.

    Args:
        path: The folder to save them in.
        triples: Files with the columns head, relation and tail, or such tuples.
        kb: A knowledge base, whose relations are triples too.
        dev: Triples to score on. Without these or `test`, some are held out, and learned after they are scored.
        test: More triples to score on.
        overwrite: Replace vectors that are already there.
        **settings: Any of `knowlink.graph.transe.Settings`, such as `recipe`, `dimensions` and `epochs`.
    """
    started, target = time.monotonic(), Path(path).expanduser().resolve()
    chosen = checked(settings, Settings)
    if chosen.recipe != "2013" and (unused := {"norm", "margin"}.intersection(settings)):
        raise InputError(f"the setting {min(unused)!r} is for the recipe 2013")
    output.check_target(target, IDS, overwrite)
    graph = Graph(chain((row.cells for row in rows_in(triples, TRIPLES)), triples_of(entities_in(kb))))
    if not len(graph.rows):
        raise InputError("nothing to train on: give triples, or a knowledge base with relations or types", named(kb))
    splits = {name: _unseen(graph, each) for name, each in {"dev": dev, "test": test}.items() if each is not None}
    known = Answers(graph.both_ways(np.concatenate([graph.rows, *(rows for rows, _ in splits.values())])))
    held = np.zeros(len(graph.rows), bool) if splits else _held_out(graph.rows)
    if held.any():
        splits["dev"] = graph.rows[held], 0

    with output.drafting(target, b"", IDS, overwrite):
        model = new_model(graph, chosen, best_device())
        steps = fit(model, graph.rows[~held])
        with progress.task("Scoring"):
            scores = {name: _score(model, known, *split) for name, split in splits.items()}
        if held.any():
            fit(model, graph.rows, _REPEATED)
        sizes = {"entities": len(graph.entities), "relations": len(graph.relations), "triples": len(graph.rows)}
        headline = scores.get("test") or scores.get("dev") or {}
        report = {name: headline.get(name) for name in ("mrr", "hits@1", "hits@3", "hits@10", "mean_rank")}
        report |= scores | sizes | {"steps": steps, "settings": msgspec.to_builtins(model.settings)}
        model.vectors().write(result := output.draft_of(target) / output.RESULT)
        output.write_report(result / output.REPORT, report, started)
    return report


def new_model(graph: Graph, settings: Settings, device: str) -> TransE:
    """Start the recipe's vectors at random."""
    return (Modern if settings.recipe == "modern" else Published)(graph, settings, device)


def fit(model: TransE, rows: Array, share: float = 1) -> int:
    """Train through the schedule, or only its last `share` but at least an epoch; return how many steps that took."""
    (batches, epoch, whole), started = model.batches(rows), time.monotonic()
    total, seconds = min(whole, max(epoch, round(share * whole))), 60 * share * (model.settings.minutes or np.inf)
    with progress.task("Training TransE", total) as advance, reproducibly(model.entities.device):
        for step in range(total):
            if (done := max(step / total, (time.monotonic() - started) / seconds if step else 0)) >= 1:
                return step
            advance(1, f"loss {model.step(next(batches), 1 - share + share * done):.3f}")
            if (step + 1) % max(1, total // 10) == 0:
                logger.info("TransE: step %d of %d", step + 1, total)
    return total


def _unseen(graph: Graph, source: RowSource) -> tuple[Array, int]:
    """Number triples to score on, without any that are trained on, and count those with an unknown part."""
    rows, unknown = graph.numbered(row.cells for row in rows_in(source, TRIPLES))
    seen = graph.holds(rows)
    if seen.all():
        cause = "no triple can be scored: each is trained on, or names an entity or a relation that training lacks"
        raise InputError(cause, named(source))
    if seen.any():
        logger.warning("%s: %d triples are trained on too, and are not scored", named(source) or "held out", seen.sum())
    return rows[~seen], unknown


def _held_out(rows: Array) -> Array:
    """Choose some rows, leaving at least one for each entity and relation."""
    order = np.random.default_rng(0).permutation(len(rows))
    firsts = [
        np.unique(rows[order][:, [0, 2]], return_index=True)[1] // 2,
        np.unique(rows[order, 1], return_index=True)[1],
    ]
    spare = np.delete(order, np.concatenate(firsts))
    return np.isin(np.arange(len(rows)), spare[: min(_MOST_HELD_OUT, int(_HELD_OUT_SHARE * len(rows)))])


def _score(model: TransE, known: Answers, rows: Array, unknown: int) -> dict[str, Any]:
    """Score both directions. A triple with an unknown part takes the last rank."""
    ranks = ranking.filtered_ranks(model.entities, model.moves, model.settings.norm, model.graph.both_ways(rows), known)
    ranks = np.append(ranks, np.full(2 * unknown, len(model.entities) + 1))
    return ranking.figures(ranks) | {"triples": len(rows) + unknown, "unknown": unknown}
