"""Semantic role frames: by offsets into the text, or as a BIO tag for each word."""

from bisect import bisect_left, bisect_right
from typing import Annotated, Any

import msgspec

from knowlink.data.documents import Document

PREDICATE = "V"

_Tag = Annotated[str, msgspec.Meta(pattern=r"^(O|[BI]-.+)$")]


class Role(msgspec.Struct):
    """An argument of a predicate."""

    start: int
    end: int
    role: str


class Frame(msgspec.Struct):
    """A predicate's offsets, and its roles."""

    start: int
    end: int
    roles: list[Role]


class _Tagged(msgspec.Struct):
    predicate: int
    tags: list[_Tag]


def frames_of(document: Document) -> list[Frame] | None:
    """Read a document's `frames`, if it has the key."""
    if (given := document.extra.get("frames")) is None:
        return None
    try:
        records = msgspec.convert(given, list[dict[str, Any]])
        read: list[Any] = [
            msgspec.convert(each, _Tagged if "tags" in each else Frame, strict=False) for each in records
        ]
    except msgspec.ValidationError as error:
        raise document.error(f"a frame needs predicate and tags, or start, end and roles: {error}") from None
    words = word_spans(document) if any(isinstance(each, _Tagged) for each in read) else []
    frames = [_untagged(each, words, document) if isinstance(each, _Tagged) else each for each in read]
    if not all(0 <= span.start < span.end <= len(document.text) for each in frames for span in (each, *each.roles)):
        raise document.error("a predicate or a role is empty, or lies outside the text")
    return frames


def word_spans(document: Document) -> list[tuple[int, int]]:
    """Find the document's `words` in its text. Without the key, spaces divide them."""
    spans, end = [], 0
    words = document.extra.get("words") or document.text.split()
    for word in words if isinstance(words, list) else [None]:
        if not isinstance(word, str) or not word or (start := document.text.find(word, end)) < 0:
            raise document.error(f"its words must be a list of the text's words in order, which {word!r} is not")
        spans.append((start, end := start + len(word)))
    return spans


def written(frames: list[Frame], document: Document) -> list[dict[str, Any]]:
    """Return frames as JSON objects: with tags too, if the document has `words`."""
    records = msgspec.to_builtins(frames)
    if frames and document.extra.get("words"):
        starts, ends = zip(*word_spans(document), strict=True)
        for record, frame in zip(records, frames, strict=True):
            tags = ["O"] * len(starts)
            for role in frame.roles:
                for place in (places := range(bisect_right(ends, role.start), bisect_left(starts, role.end))):
                    tags[place] = f"{'B' if place == places.start else 'I'}-{role.role}"
            record |= {"predicate": max(0, bisect_right(starts, frame.start) - 1), "tags": tags}
    return records


def _untagged(frame: _Tagged, words: list[tuple[int, int]], document: Document) -> Frame:
    if len(frame.tags) != len(words) or not 0 <= frame.predicate < len(words):
        found = f"{len(frame.tags)} tags and the predicate {frame.predicate}"
        raise document.error(f"it has {len(words)} words, but a frame has {found}")
    roles: list[Role] = []
    for tag, before, (start, end) in zip(frame.tags, ["O", *frame.tags], words, strict=False):
        if tag[0] == "I" and tag[1:] == before[1:]:
            roles[-1].end = end
        elif tag != "O":
            roles.append(Role(start, end, tag[2:]))
    return Frame(*words[frame.predicate], roles)
