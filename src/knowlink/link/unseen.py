"""Link documents that the index holds as if it did not, so that their own labels cannot be their answers."""

import sqlite3
from collections import defaultdict
from dataclasses import replace

import numpy as np

from knowlink.data.arrays import Array
from knowlink.data.documents import Document, fingerprint
from knowlink.link.pipeline import Pipeline

_FOLDS = 10
_NOT_HELD = -1


def held_texts(db: sqlite3.Connection) -> Array:
    """Return (2, documents): the indexed documents' numbers, and their texts' fingerprints."""
    return np.array(db.execute("SELECT number, fingerprint FROM documents").fetchall(), np.int64).reshape(-1, 2).T


def link(pipeline: Pipeline, held: Array, documents: list[Document]) -> list[Document]:
    """Link each held text against the index without that text's fold."""
    (numbers, texts), folds, linked = held, defaultdict(list), list(documents)
    asked = np.array([fingerprint(document.text) for document in documents], np.int64)
    for place, fold in enumerate(np.where(np.isin(asked, texts), asked % _FOLDS, _NOT_HELD).tolist()):
        folds[fold].append(place)
    for fold, places in folds.items():
        # The index's own snapshot brings its caches along.
        rest = pipeline.snapshot if fold == _NOT_HELD else pipeline.snapshot.without(numbers[texts % _FOLDS == fold])
        answers = replace(pipeline, snapshot=rest).link_many([documents[place] for place in places])
        for place, answer in zip(places, answers, strict=True):
            linked[place] = answer
    return linked
