"""The spaCy component. spaCy imports this for every pipeline, so the linker loads only when it is used."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.util import filter_spans

from knowlink.data.documents import Document, Mention
from knowlink.data.errors import InputError

if TYPE_CHECKING:
    from knowlink.link.linker import Linker

NIL = "NIL"
FOUND = "knowlink"

_FILE = "knowlink.json"
_LABEL = "ENTITY"


def _identity(span: Span) -> str:
    return f"{span.label} {span.kb_id}"


def _answer(span: Span, part: int) -> Any:
    answer = (span._.kb_answers or {}).get(_identity(span), (None, None))[part]
    # Candidates are kept as JSON, since a long stream would make millions of dicts that nobody reads.
    return msgspec.json.decode(answer) if isinstance(answer, str) else answer


# spaCy keeps one value for all the spans with the same offsets, which may differ in label and so in answer.
Span.set_extension("kb_answers", default=None, force=True)
Span.set_extension("kb_probability", getter=partial(_answer, part=0), force=True)
Span.set_extension("kb_candidates", getter=partial(_answer, part=1), force=True)


class LinkerPipe:
    """Sets `kb_id_`, `_.kb_probability` and `_.kb_candidates` on spans. It refers to its index, and holds no copy."""

    def __init__(
        self, name: str, index: str, spans_key: str | None, detect: bool | None, snippets: bool, options: dict[str, Any]
    ) -> None:
        self.name, self._index, self._path = name, index, str(Path(index).expanduser().resolve())
        self._key, self._detect, self._snippets, self._options = spans_key, detect, snippets, options
        self._linkers: dict[int, Linker] = {}

    @property
    def linker(self) -> Linker:
        """This process's linker, through which a correction can be made."""
        from knowlink.link.linker import Linker

        if (process := os.getpid()) not in self._linkers:
            self._linkers[process] = Linker.open(self._path)
        return self._linkers[process]

    def __call__(self, doc: Doc) -> Doc:
        """Link one document."""
        return self._marked(doc, self.linker.link(self._document(doc), **self._options))

    def pipe(self, docs: Iterable[Doc], batch_size: int | None = None) -> Iterator[Doc]:
        """Link a stream, in batches that the linker sizes."""
        docs, copies = tee(docs)
        linked = self.linker.link_many(map(self._document, copies), **self._options)
        return map(self._marked, docs, linked, strict=True)

    def _given(self, doc: Doc) -> list[Span] | None:
        """Return the spans to link, or None if they are to be found."""
        marked = self._key in doc.spans if self._key else len(doc) > 0 and doc.has_annotation("ENT_IOB")
        if self._detect or (self._detect is None and not marked):
            return None
        if self._key and not marked:
            raise InputError(f"the document has no span group {self._key!r}")
        return list(doc.spans[self._key] if self._key else doc.ents)

    def _document(self, doc: Doc) -> Document:
        spans = self._given(doc)
        mentions = None if spans is None else [Mention(s.start_char, s.end_char, type=s.label_ or None) for s in spans]
        return Document("doc", doc.text, mentions, None if doc.lang_ == "xx" else doc.lang_ or None)

    def _marked(self, doc: Doc, linked: Document) -> Doc:
        mentions, given = linked.mentions or [], self._given(doc)
        spans = given or [doc.char_span(m.start, m.end, _LABEL, alignment_mode="expand") for m in mentions]
        if given is None:
            # Several names may lie in one token, which can have only one answer: that of the longest.
            pairs = sorted(zip(spans, mentions, strict=True), key=lambda pair: len(pair[1].text))
            kept = {(span.start, span.end): (span, mention) for span, mention in pairs if span is not None}
            spans, mentions = ([kept[place][side] for place in sorted(kept)] for side in (0, 1))
        for span, mention in zip(spans, mentions, strict=True):
            span.kb_id_ = next(iter(mention.ids), NIL)
            candidates, extensions = msgspec.json.encode(mention.to_dict(self._snippets)["candidates"]), span._
            answer = {_identity(span): (mention.probability, candidates.decode())}
            extensions.kb_answers = (extensions.kb_answers or {}) | answer
        if given is None:
            doc.spans[self._key or FOUND] = spans
            # Another component's entities stay.
            if not self._key and not doc.ents:
                doc.ents = filter_spans(spans)
        elif self._key:
            for place, span in enumerate(spans):
                doc.spans[self._key][place] = span
        else:
            doc.set_ents(spans, default="unmodified")
        return doc

    def to_bytes(self, exclude: Iterable[str] = ()) -> bytes:
        """Note where the index is, so that a relative path holds in another working folder."""
        return msgspec.json.encode({self._index: self._path})

    def from_bytes(self, data: bytes, exclude: Iterable[str] = ()) -> Self:
        """Use the index that was noted, if the config still names it and it is still there."""
        if (path := msgspec.json.decode(data, type=dict[str, str]).get(self._index)) and Path(path).is_dir():
            self._path, self._linkers = path, {}
        return self

    def to_disk(self, path: str | Path, exclude: Iterable[str] = ()) -> None:
        """Save as `to_bytes` does."""
        Path(path).mkdir(parents=True, exist_ok=True)
        Path(path, _FILE).write_bytes(self.to_bytes())

    def from_disk(self, path: str | Path, exclude: Iterable[str] = ()) -> Self:
        """Load as `from_bytes` does."""
        return self.from_bytes(Path(path, _FILE).read_bytes())

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker of `n_process` opens a linker of its own.
        return self.__dict__ | {"_linkers": {}}


@Language.factory("knowlink", assigns=["doc.ents", "doc.spans", "token.ent_kb_id"])  # type: ignore[untyped-decorator]
def create(
    nlp: Language,
    name: str,
    index: str,
    spans_key: str | None = None,
    detect: bool | None = None,
    types: list[str] | None = None,
    candidates: int = 10,
    exhaustive: bool = False,
    snippets: bool = False,
) -> LinkerPipe:
    """Make the component.

    Args:
        nlp: The pipeline.
        name: The component's name in it.
        index: The index's folder.
        spans_key: Link this span group, instead of `doc.ents`.
        detect: Whether to find the mentions. By default, if nothing has marked any: no such group, or no NER.
        types: Answer only with entities that have one of these types.
        candidates: How many candidates to list.
        exhaustive: Encode every mention's context.
        snippets: Let evidence quote labelled text, which then travels with the document.
    """
    options = {"types": types, "candidates": candidates, "exhaustive": exhaustive}
    return LinkerPipe(name, index, spans_key, detect, snippets, options)
