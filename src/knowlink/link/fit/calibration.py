"""Fit an index's model on its dev documents, and on its corpus by leaving documents out."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from knowlink.data import progress
from knowlink.data.arrays import Runs
from knowlink.data.documents import Document, fingerprint, language
from knowlink.link.fit.detector import fit_detector
from knowlink.link.fit.examples import Examples, Trial, entity_numbers, gather
from knowlink.link.fit.ranking import Effort, fit_ranking
from knowlink.link.rank.model import Model, load_model
from knowlink.link.rank.shortlist import Signals
from knowlink.link.rank.stages import LOCAL_SIGNALS
from knowlink.link.rank.translation import UNSTATED, scripts_of
from knowlink.link.store.entries import NIL
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.store.stored import dev_documents, stored_documents
from knowlink.link.views import Views

FEWEST_LABELS = 50

_FOLDS = 10
_MOST_LABELS = 20_000
_MOST_CHARACTERS = 3_000_000
_MOST_DEV_WEIGHT = 3
_UNLIKE = 1.5
_LEAST_SEEN_WEIGHT = 300
_OF_THE_INDEX = "index_has_names", "type_share"
_LEAST_OF_A_LANGUAGE, _LEAST_OF_A_SCRIPT = 0.1, 0.02
# Corpora seldom label what their knowledge base lacks, yet real text holds such names.
_SIMULATED_NIL_SHARE = 0.01


def calibrate(db: sqlite3.Connection, snapshot: Snapshot, views: Views) -> Model | None:
    """Return the fitted model, or None if there are too few labels to improve on the shipped one."""
    every = list(trials(db, snapshot, views.encoder.seen))
    labels = sum(len(document.mentions or ()) for trial in every for document in trial.documents)
    if labels < FEWEST_LABELS:
        return None
    start = replace(load_model(), quick=load_model().quick.widened(LOCAL_SIGNALS))
    # Whoever has trained an encoder wants all that its context can give.
    effort = Effort(thrifty=not views.encoder.manifest.method)
    model = fit_ranking(start, examples := weighted_examples(db, views, every), effort)
    model = _with_index_held(model, examples.quick.outcomes.signals)
    model = _with_what_it_saw(model, [document for trial in every for document in trial.documents], snapshot.state.lang)
    return replace(fit_detector(model, every, views.encoder), examples=labels)


def _with_index_held(model: Model, signals: Signals) -> Model:
    """Hold what never varied of the index as a whole, or adding one entity or type would shift every answer."""
    held = {name: float(signals[name][0]) for name in _OF_THE_INDEX if not np.ptp(signals[name])}
    return replace(model, quick=model.quick.holding(held), full=model.full.holding(held), gate=model.gate.holding(held))


def _with_what_it_saw(model: Model, documents: list[Document], default_lang: str | None) -> Model:
    """Note the kinds of label that the fit can speak for."""
    labels = [(document, mention) for document in documents for mention in document.mentions or ()]
    languages = _common((language(each.lang or default_lang or "") for each, _ in labels), _LEAST_OF_A_LANGUAGE)
    return replace(
        model,
        languages=languages if UNSTATED.isdisjoint(languages) else [],
        scripts=_common((each for _, mention in labels for each in scripts_of(mention.text)), _LEAST_OF_A_SCRIPT),
        saw_nil_labels=sum(not mention.ids for _, mention in labels) >= FEWEST_LABELS,
    )


def _common(values: Iterable[str], share_of_commonest: float) -> list[str]:
    counts = Counter(values)
    return sorted(each for each, count in counts.items() if count >= share_of_commonest * max(counts.values()))


def trials(db: sqlite3.Connection, snapshot: Snapshot, seen: frozenset[int]) -> Iterator[Trial]:
    """Yield the dev documents, and then folds of the corpus. Large ones are sampled, the `seen` texts last."""

    def split(snapshot: Snapshot, documents: list[Document], from_corpus: bool) -> Iterator[Trial]:
        for trained in (False, True):
            if part := [document for document in documents if (fingerprint(document.text) in seen) == trained]:
                yield Trial(snapshot, part, from_corpus, trained)

    yield from split(snapshot, list(_sample(dev_documents(db))), False)
    stored = db.execute("SELECT number, fingerprint FROM documents ORDER BY 2, 1").fetchall()
    numbers, texts = np.array(sorted(stored, key=lambda row: row[1] in seen), np.int64).reshape(-1, 2).T
    sample = list(_sample(each.labelled() for each in stored_documents(db, numbers.tolist())))
    # Folds go by text, so that a copy under another id is left out too.
    folds = Runs(texts).of % _FOLDS
    fold_of = dict(zip(texts.tolist(), folds.tolist(), strict=True))
    for fold in range(_FOLDS):
        if documents := [document for document in sample if fold_of[fingerprint(document.text)] == fold]:
            yield from split(snapshot.without(numbers[folds == fold]), documents, True)


def _sample(documents: Iterable[Document]) -> Iterator[Document]:
    labels = characters = 0
    for document in documents:
        if not document.mentions and not document.complete:
            continue
        yield replace(document, mentions=(document.mentions or [])[:_MOST_LABELS])
        labels, characters = labels + len(document.mentions or ()), characters + len(document.text)
        if labels >= _MOST_LABELS or characters >= _MOST_CHARACTERS:
            return


def weighted_examples(db: sqlite3.Connection, views: Views, every: Sequence[Trial]) -> Examples:
    """Gather the trials' examples. Where dev is plainly unlike the corpus, dev says what is to come.

    So does unseen text, against what the encoder was trained on, where its vectors seem better than they are.
    """
    dev: list[Examples] = []
    corpus: list[Examples] = []
    seen: list[Examples] = []
    for trial in progress.tracked(every, "Calibrating", len(every)):
        group = seen if trial.seen else corpus if trial.from_corpus else dev
        group.extend(gather(db, trial.snapshot, views, trial.documents))
    if dev and corpus and abs(_nil_odds(dev) - _nil_odds(corpus)) > _UNLIKE:
        dev = _scaled(dev, np.clip(_weight(corpus) / _weight(dev), 1, _MOST_DEV_WEIGHT))
        _set_apart(corpus)
    seen = _at_most(seen, max(_weight(dev + corpus), _LEAST_SEEN_WEIGHT))
    _set_apart(seen)
    real = dev + corpus + seen
    return Examples.joined(real + _at_most(_orphans(db, views, every[0]), _SIMULATED_NIL_SHARE * _weight(real)))


def _weight(parts: list[Examples]) -> float:
    return sum(part.weight.sum() for part in parts)


def _scaled(parts: list[Examples], factor: float) -> list[Examples]:
    return [part.scaled(factor) for part in parts]


def _at_most(parts: list[Examples], weight: float) -> list[Examples]:
    return _scaled(parts, min(1, weight / max(1, _weight(parts))))


def _set_apart(parts: list[Examples]) -> None:
    """Raise a signal that is never up in linking, on which the networks can blame what is peculiar to these."""
    for part in parts:
        part.quick.outcomes.signals["from_corpus"][:] = part.full.outcomes.signals["from_corpus"][:] = 1


def _nil_odds(parts: list[Examples]) -> float:
    """Return the log-odds that NIL is right, kept from the extremes, where small differences would look large."""
    nil = sum((part.quick.right & (part.quick.outcomes.entity == NIL)).sum() for part in parts)
    share = np.clip(nil / sum(len(part.weight) for part in parts), 0.05, 0.95)
    return float(np.log(share / (1 - share)))


def _orphans(db: sqlite3.Connection, views: Views, trial: Trial) -> list[Examples]:
    """Make NIL examples by hiding the entities of some documents' mentions."""
    documents = [replace(d, mentions=(d.mentions or [])[:20]) for d in trial.documents[:30]]
    numbers = entity_numbers(db, (id for document in documents for m in document.mentions or () for id in m.ids))
    return list(gather(db, trial.snapshot.without(np.array(list(numbers.values()), np.int64)), views, documents))
