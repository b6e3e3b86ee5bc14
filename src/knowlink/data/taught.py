"""A record of which pairs of things a model was trained on, so that a probe can score them apart."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np

from knowlink.data.arrays import Array
from knowlink.data.documents import fingerprint
from knowlink.data.errors import KnowlinkError

Kind = Literal["pair", "fact"]

_FILE = "taught.npy"


def keys(kind: Kind, pairs: Iterable[tuple[str, str]]) -> Array:
    """Key pairs of words, names or ids, whatever their order and letter case."""
    texts = ("\0".join([kind, *sorted([a.casefold(), b.casefold()])]) for a, b in pairs)
    return np.fromiter(map(fingerprint, texts), np.int64)


def read(folder: Path) -> Array:
    """Return the keys that a folder records; none, if it has no record."""
    try:
        return np.load(folder / _FILE) if (folder / _FILE).is_file() else np.empty(0, np.int64)
    except (ValueError, EOFError) as error:
        raise KnowlinkError(f"{folder / _FILE}: the file is damaged: {error}") from None


def write(folder: Path, *parts: Array) -> None:
    """Record keys in a folder."""
    np.save(folder / _FILE, np.unique(np.concatenate(parts)))
