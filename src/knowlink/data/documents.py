"""Documents, their mentions, and the linker's answers."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from itertools import chain
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import UNSET, UnsetType

from knowlink.data.errors import InputError
from knowlink.data.records import Id, as_written, parse

MACHINE = "knowlink"
# The key that holds the id of the entity that a document, such as an encyclopedia's article, is about.
ABOUT = "about"
MAX_CHARACTERS = 10_000_000

DOCUMENT_KEYS = frozenset({"id", "text", "lang", "title", "complete", "mentions"})
_MENTION_KEYS = frozenset({"start", "end", "entity", "type", "source", "probability", "candidates"})


class Evidence(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """The labelled mention, name or description that came nearest.

    A labelled mention also has its `document`, its offsets there, and the `sentence` around it.
    """

    kind: Literal["mention", "name", "description"]
    text: str | None = None
    document: str | None = None
    start: int | None = None
    end: int | None = None
    sentence: str | None = None

    def __str__(self) -> str:
        if self.kind != "mention":
            return f'{self.kind} "{self.text}"'
        return f"{self.document}[{self.start}:{self.end}]" + (f' "{self.sentence}"' if self.sentence else "")

    def unquoted(self) -> Evidence:
        """Return this evidence without any labelled text, which may be confidential."""
        return Evidence("mention", None, self.document, self.start, self.end) if self.kind == "mention" else self


class Candidate(msgspec.Struct, gc=False):
    """An entity that a mention may refer to. From `link`, `score` is the probability that it does."""

    entity: str
    name: str
    score: float
    evidence: Evidence


class Mention(msgspec.Struct, repr_omit_defaults=True, gc=False):
    """A span of a document's text, by Python's string indices, end exclusive.

    `entity` is an id, a list of ids (any is right), None (no entity), or `msgspec.UNSET` (not linked yet).
    `probability` is the chance that the linker's answer is right, also when the answer is None.
    """

    start: int
    end: int
    entity: Id | Annotated[list[Id], msgspec.Meta(min_length=1)] | UnsetType | None = UNSET
    type: str | None = None
    source: str | None = None
    probability: float | None = None
    candidates: list[Candidate] = []
    text: str = ""
    extra: dict[str, Any] = {}

    @property
    def ids(self) -> list[str]:
        """The entity ids, as a list."""
        return [self.entity] if isinstance(self.entity, str) else list(dict.fromkeys(self.entity or ()))

    @property
    def is_gold(self) -> bool:
        """Whether this mention has a label that is not one of knowlink's own answers."""
        return self.entity is not UNSET and self.source != MACHINE

    @property
    def confidence(self) -> float | None:
        """The linker's probability, or else a tagger's score."""
        score = self.extra.get("score") if self.source == MACHINE else None
        return score if self.probability is None and isinstance(score, float) else self.probability

    def _repr_html_(self) -> str:
        from knowlink.data.notebook import mention_html  # It imports this module.

        return mention_html(self)

    def to_dict(self, snippets: bool = False) -> dict[str, Any]:
        """Return the JSON object, with the candidates still as records."""
        record: dict[str, Any] = {"start": self.start, "end": self.end}
        if self.entity is not UNSET:
            record["entity"] = self.entity
        if self.type is not None:
            record["type"] = self.type
        if self.source is not None:
            record["source"] = self.source
        if self.probability is not None:
            record["probability"] = self.probability
        if self.probability is not None or self.candidates:
            record["candidates"] = list(self.candidates) if snippets else _unquoted(self.candidates)
        return record | self.extra if self.extra else record


def _unquoted(candidates: list[Candidate]) -> list[Candidate]:
    return [
        Candidate(c.entity, c.name, c.score, c.evidence.unquoted()) if c.evidence.kind == "mention" else c
        for c in candidates
    ]


class _Listed(msgspec.Struct):
    """msgspec prepares a record's type once, but a list's for every call."""

    mentions: list[Mention]


def _mentions_in(records: list[Any], origin: str) -> list[Mention]:
    try:
        are_plain = _MENTION_KEYS.issuperset(chain.from_iterable(records))
    except TypeError:
        are_plain = False
    if are_plain and (listed := as_written({"mentions": records}, _Listed)):
        return listed.mentions
    return [parse(each, Mention, _MENTION_KEYS, origin, "entity") for each in records]


class Document(msgspec.Struct, repr_omit_defaults=True):
    """A text and its mentions; with `mentions` left as None, the linker finds them.

    `complete=False` says that unmarked text may hold mentions too. `extra` holds the keys that knowlink
    does not know, and `origin` the file and line that the document came from.
    """

    id: Id
    text: str
    mentions: list[Mention] | None = None
    lang: str | None = None
    title: str | None = None
    complete: bool | None = None
    extra: dict[str, Any] = {}
    origin: str = ""

    @classmethod
    def from_dict(cls, record: object, origin: str = "") -> Self:
        """Check a JSON object. `origin` names its file and line in errors."""
        mentions = None
        if isinstance(record, (dict, Mapping)) and isinstance(listed := record.get("mentions"), list):
            mentions, record = _mentions_in(listed, origin), {**record, "mentions": None}
        document = parse(record, cls, DOCUMENT_KEYS, origin)
        document.mentions, document.origin = mentions, origin
        return document.checked()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Wrap a bare text, under an id that follows from it."""
        return cls(f"text-{fingerprint(text):016x}", text)

    @classmethod
    def of_name(cls, name: str, context: str = "") -> Self:
        """Make a document whose one mention is a name, perhaps followed by words that help to tell its sense."""
        return cls("name", f"{name}, {context}" if context else name, [Mention(0, len(name))])

    def checked(self) -> Self:
        """Refuse a text that is too long or a span that is outside it, and give each mention its `text`."""
        length = len(text := self.text)
        if length > MAX_CHARACTERS:
            raise self.error(f"it has {length:,} characters and the limit is {MAX_CHARACTERS:,}; split it")
        for mention in self.mentions or ():
            if not 0 <= mention.start < mention.end <= length:
                fault = "is empty" if mention.end <= mention.start else f"is outside the text's {length} characters"
                raise self.error(f"the span from {mention.start} to {mention.end} {fault}")
            mention.text = text[mention.start : mention.end]
        return self

    def _repr_html_(self) -> str:
        from knowlink.data.notebook import as_html  # It imports this module.

        return as_html(self)

    def error(self, cause: str) -> InputError:
        """Make an error that names this document and where it came from."""
        return InputError(f"document {self.id!r}: {cause}", self.origin)

    def to_json(self, snippets: bool = False) -> bytes:
        """Return one line of JSON. Evidence quotes labelled text only with `snippets`."""
        keys: dict[str, Any] = {"id": self.id, "lang": self.lang, "title": self.title, "text": self.text}
        keys["complete"] = self.complete
        keys["mentions"] = self.mentions and [mention.to_dict(snippets) for mention in self.mentions]
        return msgspec.json.encode({key: value for key, value in keys.items() if value is not None} | self.extra)

    def to_dict(self, snippets: bool = False) -> dict[str, Any]:
        """Return the JSON object. Evidence quotes labelled text only with `snippets`."""
        return msgspec.json.decode(self.to_json(snippets))


DocumentLike = Document | Mapping[str, Any] | str


def as_document(value: DocumentLike) -> Document:
    """Take a document, its JSON object or a bare text, and check it."""
    if isinstance(value, str):
        return Document.from_text(value).checked()
    return value.checked() if isinstance(value, Document) else Document.from_dict(value)


def fingerprint(text: str) -> int:
    """Return a 63-bit hash of a text that is the same in every process."""
    try:
        return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 1
    except UnicodeEncodeError as error:
        raise InputError(f"the text is not valid Unicode at character {error.start}") from None


@lru_cache(1024)
def language(tag: str) -> str:
    """Return the language of a tag such as `en-GB`."""
    code = tag.strip().lower().replace("_", "-").partition("-")[0]
    return "en" if code in {"eng", "english"} else code


def is_english(tag: str) -> bool:
    """Say whether a language tag means English."""
    return language(tag) == "en"
