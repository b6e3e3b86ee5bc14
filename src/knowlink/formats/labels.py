"""A mention's entity, as other formats write it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import UNSET

from knowlink.data.documents import Mention

_NIL = frozenset({"-1", "nil", "--nme--", "cui-less"})
_TAXON, _SEPARATOR = re.compile(r"\(Tax:\d+\)"), re.compile("[|+,;]")
_ONE_OF_SEVERAL = re.compile(r"-1|(\w+:)*[A-Za-z]*\d[\w.]*")


def entity_of(written: str | None) -> Any:
    """Read a mention's ids. Separators divide them only if each part is like an id: `p|SUB|S|276|T` is one."""
    # Ids recur, so they are cached; a list cannot be, since its mention may change it.
    ids = _ids_in(written)
    return list(ids) if isinstance(ids, tuple) else ids


@lru_cache(2**14)
def _ids_in(written: str | None) -> Any:
    if not (written := (written or "").strip()) or written in ("-", "_", "None"):
        return UNSET
    written = _TAXON.sub("", written)
    parts = list(map(str.strip, _SEPARATOR.split(written)))
    ids = parts if all(map(_ONE_OF_SEVERAL.fullmatch, parts)) else [written]
    return one_or_several(tuple(dict.fromkeys([id for id in ids if id.lower() not in _NIL])))


def one_or_several(ids: Sequence[str], none: Any = None) -> Any:
    """Give ids the form that a mention's `entity` has."""
    return ids if len(ids) > 1 else ids[0] if ids else none


def linked_name(mention: Mention, default: str = "") -> str:
    """Return the name of the candidate that is a mention's answer."""
    for candidate in mention.candidates:
        if candidate.entity == mention.entity:
            return candidate.name
    return default
