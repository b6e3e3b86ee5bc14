"""Labelled examples for calibration: each is ranked by an index that has never seen its document."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from knowlink.data.arrays import Array, Runs, offsets
from knowlink.data.documents import Document
from knowlink.link.pipeline import batches
from knowlink.link.rank.shortlist import OTHER
from knowlink.link.rank.stages import Batch, Outcomes
from knowlink.link.store.entries import NIL
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.text.sites import Reading, Site
from knowlink.link.views import Views

_REPEATS = 2


class Trial(NamedTuple):
    """Documents, and the index as it would be without them. If they are `seen`, the encoder was trained on them."""

    snapshot: Snapshot
    documents: list[Document]
    from_corpus: bool
    seen: bool


class Marked(NamedTuple):
    """Outcomes, with whether each is right."""

    outcomes: Outcomes
    right: Array

    @classmethod
    def joined(cls, parts: Sequence[Marked]) -> Marked:
        """Put several together, numbering their sites anew."""
        places = [Runs(part.outcomes.site) for part in parts]
        bases = offsets(np.array([len(each.first) for each in places]))
        site = np.concatenate([each.of + base for each, base in zip(places, bases, strict=False)])
        entity, bag, row, context = map(np.concatenate, zip(*(part.outcomes[1:5] for part in parts), strict=True))
        signals = {
            name: np.concatenate([part.outcomes.signals[name] for part in parts], dtype=np.float32)
            for name in parts[0].outcomes.signals
        }
        return cls(Outcomes(site, entity, bag, row, context, signals), np.concatenate([part.right for part in parts]))


class Examples(NamedTuple):
    """Mentions as the quick and the full stage see them.

    `times` says how many mentions of its document each stands for, and `weight` how much it counts in fitting.
    """

    quick: Marked
    full: Marked
    times: Array
    weight: Array

    @classmethod
    def joined(cls, parts: Sequence[Examples]) -> Examples:
        """Put several together."""
        quick, full, times, weight = zip(*parts, strict=True)
        return cls(Marked.joined(quick), Marked.joined(full), np.concatenate(times), np.concatenate(weight))

    def scaled(self, factor: float) -> Examples:
        """Make these count more, or less."""
        return self._replace(times=self.times * factor, weight=self.weight * factor)


def entity_numbers(db: sqlite3.Connection, ids: Iterable[str]) -> dict[str, int]:
    """Return the numbers of those ids that the index has."""
    query = "SELECT id, number FROM entities WHERE id = ? AND NOT retired"
    return dict(row for id in set(ids) for row in db.execute(query, [id]))


class Questions(NamedTuple):
    """A batch, its `right` outcomes as site << 32 | entity, and the `times` and `weight` of `Examples`."""

    batch: Batch
    right: list[int]
    times: Array
    weight: Array

    def marked(self, outcomes: Outcomes) -> Marked:
        """Mark some outcomes. Where none is right, OTHER is."""
        right, sites = np.isin(outcomes.site << 32 | outcomes.entity, self.right), Runs(outcomes.site)
        signals = {name: values.astype(np.float32) for name, values in outcomes.signals.items()}
        return Marked(
            outcomes._replace(signals=signals), right | ((outcomes.entity == OTHER) & ~sites.any(right)[sites.of])
        )


def gather(
    db: sqlite3.Connection, snapshot: Snapshot, views: Views, documents: Sequence[Document]
) -> Iterator[Examples]:
    """Rank the documents' mentions by both stages."""
    for each in questions(db, snapshot, views, documents):
        quick, full = each.batch.quick(), each.batch.full(np.arange(len(each.times)))
        yield Examples(each.marked(quick), each.marked(full), each.times, each.weight)


def questions(
    db: sqlite3.Connection, snapshot: Snapshot, views: Views, documents: Sequence[Document]
) -> Iterator[Questions]:
    """Batch the documents' mentions, with the answers that are right given what the snapshot can know."""
    numbers = entity_numbers(db, (id for document in documents for m in document.mentions or () for id in m.ids))
    each = np.array(list(numbers.values()), np.int64)
    listed = snapshot.take("entity_name_counts", snapshot.entity_ids(each)) > 0
    known = dict(compress(numbers.items(), ~snapshot.hidden[each] & (listed | (snapshot.label_counts(each) > 0))))
    sites: list[list[Site]] = []
    golds: list[list[int]] = []
    counts: list[tuple[float, float]] = []
    for place, document in enumerate(documents):
        # Repeats of one name and label in a document teach little, so a few stand for them all.
        labelled = [(m, (m.text, *m.ids)) for m in document.mentions or ()]
        totals, taken, kept = Counter(key for _, key in labelled), Counter[tuple[str, ...]](), []
        for mention, key in labelled:
            gold = [known[id] for id in mention.ids if id in known]
            taken[key] += 1
            if taken[key] <= _REPEATS:
                # Half the documents lose their types, since detected mentions have none.
                kept.append((mention.start, mention.end, mention.type if place % 2 else None))
                golds.append(gold or [NIL])
                share = min(totals[key], _REPEATS)
                counts.append((totals[key] / share, totals[key] ** 0.5 / share))
        sites.append(Reading(document.text, document.title).sites(kept))
    done = 0
    for batch in batches(snapshot, views, sites):
        size = len(batch.sites)
        pairs = [site << 32 | entity for site, gold in enumerate(golds[done : done + size]) for entity in gold]
        yield Questions(batch, pairs, *np.array(counts[done : done + size]).T)
        done += size
