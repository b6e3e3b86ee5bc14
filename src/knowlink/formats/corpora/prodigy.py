"""Prodigy's tasks: spans with labels, and links that were chosen from options."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import UNSET

from knowlink.data.documents import Document, Mention
from knowlink.data.errors import InputError
from knowlink.formats.jsonl import records
from knowlink.formats.labels import entity_of, one_or_several
from knowlink.formats.quotes import Claim, placed
from knowlink.formats.source import Source


class _Span(msgspec.Struct):
    start: int
    end: int
    text: str | None = None
    label: str | None = None
    kb_id: str | None = None


class _Task(msgspec.Struct):
    text: str
    spans: list[_Span] | None = None
    accept: list[str | int] | None = None
    label: str | None = None
    answer: str | None = None
    meta: Any = None


def read(source: Source) -> Iterator[Document]:
    """Read the tasks that were accepted, or are not answered yet."""
    for record, origin in records(source):
        try:
            task = msgspec.convert(record, _Task, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"this is no Prodigy task: {error}", origin) from None
        if task.answer in ("reject", "ignore"):
            source.note("tasks left out, which were rejected or ignored", origin)
            continue
        document, spans, chosen = Document.from_text(task.text), task.spans or [], list(map(str, task.accept or ()))
        claims = [Claim(Mention(s.start, s.end, entity_of(s.kb_id), s.label), s.text, origin) for s in spans]
        document.origin, document.extra = origin, {"meta": task.meta} if task.meta else {}
        if task.accept is not None and len(claims) == 1:
            ids = [id for id in chosen if not id.startswith("NIL")]
            # That the context is too thin to tell is no label.
            nil = UNSET if not chosen or "NIL_ambiguous" in chosen else None
            claims[0].mention.entity, document.complete = one_or_several(ids, nil), False
        elif labels := chosen or ([task.label] if task.label else []):
            document.extra |= {"label": labels[0]} if len(labels) == 1 else {"labels": labels}
        if claims or task.answer:
            document.mentions = placed(task.text, claims, source)
        yield document.checked()
