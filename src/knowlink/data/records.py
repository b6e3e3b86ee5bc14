"""What documents and entities share: checking a JSON object against a typed record."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec

from knowlink.data.errors import InputError

Id = Annotated[str, msgspec.Meta(min_length=1)]

MAX_DEPTH = 100


def parse[R: msgspec.Struct](record: object, kind: type[R], keys: frozenset[str], origin: str, nullable: str = "") -> R:
    """Check the known `keys` of a JSON object, and keep the others in the result's `extra`.

    A known key that is null counts as absent, as table tools write it, unless it is the `nullable` one.
    """
    if isinstance(record, dict) and keys.issuperset(record) and (plain := as_written(record, kind)):
        return plain
    if not isinstance(record, Mapping):
        raise InputError(f"expected a JSON object for each {_noun(kind)}", origin)
    known: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    for key, value in record.items():
        if key in keys:
            if value is not None or key == nullable:
                known[key] = value
        elif (meant := str(key).strip().lower()) in keys and meant not in record:
            raise InputError(f"the key {key!r} must be written {meant!r}", origin)
        else:
            extra[key] = value
    if extra and _is_too_deep(extra):
        raise InputError(f"it is nested too deeply: the limit is {MAX_DEPTH} levels", origin)
    try:
        # Table tools write an offset as 4.0 or "4".
        return msgspec.convert(known | {"extra": extra}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"bad {_noun(kind)}: {error}", origin) from None


def as_written[R: msgspec.Struct](record: dict[str, Any], kind: type[R]) -> R | None:
    """Check an object in one call, which is enough for most; None says that it needs the care of `parse`."""
    try:
        return msgspec.convert(record, kind, strict=False)
    except msgspec.ValidationError:
        return None


def _is_too_deep(record: dict[str, Any]) -> bool:
    values: Iterable[Any] = record.values()
    for _ in range(MAX_DEPTH):
        if not (level := [value for value in values if isinstance(value, (dict, list))]):
            return False
        values = [value for each in level for value in (each.values() if isinstance(each, dict) else each)]
    return True


def _noun(kind: type) -> str:
    return " ".join(re.findall("[A-Z][a-z]+", kind.__name__)).lower()
