"""Where a model's knowledge comes from: the user's inputs, or the folder that they were saved in."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import msgspec
from msgspec.structs import replace

from knowlink.data import progress
from knowlink.data.documents import Document
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.formats import EntitySource, entities_in
from knowlink.formats.files import PathLike, is_path
from knowlink.formats.frames import Frame, frames_of
from knowlink.formats.tables import TEMPLATES, RowSource, rows_in
from knowlink.graph.vectors import Vectors
from knowlink.inject.entity_vectors import entity_vectors
from knowlink.inject.knowledge import Knowledge
from knowlink.inject.mentions import Finder, Names
from knowlink.inject.texts import Span
from knowlink.inject.tuning.facts import dealt_anew, worded_facts
from knowlink.inject.tuning.settings import Settings
from knowlink.link.linker import Linker
from knowlink.train.output import stamp

ROLES = "roles"

_FACTS = "facts.json"
_USES = {"kbert": {"kb", "index", "relations"}, "ernie-thu": {"kb", "index", "vectors"}, "sembert": {"roles"}}


class Tagger(Protocol):
    """A model for the task `srl`."""

    path: Path

    def predict_many(self, examples: Iterable[Document]) -> Iterator[Document]: ...  # noqa: D102

    def save(self, folder: Path) -> None: ...  # noqa: D102


class Given(NamedTuple):
    """A user's knowledge, unread. `finetune` says what each one is."""

    kb: EntitySource | None = None
    index: Any = None
    vectors: PathLike | None = None
    relations: RowSource | None = None
    roles: Any = None

    @classmethod
    def taken_from(cls, keywords: dict[str, Any]) -> Self:
        """Take the sources out of a call's keywords, which leaves its settings."""
        return cls(**{name: keywords.pop(name) for name in cls._fields if name in keywords})

    def unused(self, injections: Iterable[str | None]) -> list[str]:
        """Name what none of these injections would read."""
        used = set().union(*(_USES.get(each or "", ()) for each in injections))
        return [name for name, value in self._asdict().items() if value is not None and name not in used]

    def notes(self, injections: Iterable[str | None]) -> list[str]:
        """Say which inputs are not read."""
        return [f"--{name} is not used: it is for an --inject that this run lacks" for name in self.unused(injections)]


class Sources(ExitStack):
    """Reads each input when it is first needed. To `remember` is for runs that prepare the same examples again."""

    def __init__(self, given: Given, remember: bool = False) -> None:
        super().__init__()
        self.given, self.notes = given, list[str]()
        self.tagger: Tagger | None = given.roles
        self._memory: dict[bytes, Any] | None = {} if remember else None
        self._worded: dict[tuple[Any, ...], dict[str, list[str]]] = {}

    @cached_property
    def linker(self) -> Linker | None:
        """The index, if there is one."""
        index = self.given.index
        return self.enter_context(Linker.open(index)) if is_path(index) else index

    @cached_property
    def kb(self) -> Knowledge:
        """The knowledge base, which by default is the index's."""
        entities = self.linker.entities() if self.given.kb is None and self.linker else entities_in(self.given.kb)
        return Knowledge(progress.tracked(entities, "Reading entities"))

    @cached_property
    def names(self) -> Names | None:
        """What mentions are found by if there is no index."""
        return Names(self.kb.named()) if self.given.index is None and self.kb else None

    @cached_property
    def vectors(self) -> Vectors | None:
        """The entity vectors."""
        return entity_vectors(self.given.vectors, self.kb, self.notes)

    @cached_property
    def _wordings(self) -> dict[str, str]:
        return {relation: words for (relation, words), _ in rows_in(self.given.relations, TEMPLATES)}

    def facts(self, settings: Settings) -> dict[str, list[str]]:
        """Word each entity's branches."""
        key = settings.facts, settings.branches, settings.branch_tokens, settings.relation_text
        if key not in self._worded:
            self._worded[key] = worded_facts(self.kb, self._wordings, settings)
        if not (facts := self._worded[key]):
            kinds = settings.facts.replace(",", " or ")
            raise InputError(f"kbert needs a --kb or an --index with facts: {kinds}; no entity has any")
        return dealt_anew(facts, settings.seed) if settings.shuffled else facts

    def mentions(self, texts: Sequence[Document], least: float, blind: bool) -> list[list[Span]]:
        """Find each text's mentions: those that it gives, or else the index's, or else plain matches of names."""
        if not self.linker and not self.names:
            for text in filter(_needs_linking, texts):
                lacks = "its mentions are the answer" if blind else "it has no linked mentions"
                raise text.error(f"{lacks}, and there is no --index or --kb to find some with")
        finder = Finder(Knowledge(()), self.names, self.linker, least)
        return self._remembered(lambda new: finder.mentions(new, blind), texts, least, blind)

    def frames(self, texts: Sequence[Document]) -> list[list[Frame]]:
        """Read each text's frames, or else have the role tagger find them."""
        given = [frames_of(text) for text in texts]
        lacking = [text for text, frames in zip(texts, given, strict=True) if frames is None]
        if not lacking:
            return [frames or [] for frames in given]
        if not (tagger := self.tagger):
            keys = '"frames" (and "frames_pair" for a second text)'
            raise lacking[0].error(f"sembert needs {keys}, or --roles: a model from `finetune --task srl`")
        bare = [replace(text, extra={}) for text in lacking]
        found = iter(self._remembered(lambda new: [frames_of(each) or [] for each in tagger.predict_many(new)], bare))
        return [next(found) if frames is None else frames for frames in given]

    def identity(self, inject: str | None) -> list[Any]:
        """Describe all that an injection takes from here."""
        if inject in (None, "sembert"):
            return [inject and self.tagger and stamp(self.tagger.path)]
        index = self.linker and [str(self.linker.path.resolve()), self.linker.info()["generation"]]
        vectors = inject == "ernie-thu" and self.given.vectors and stamp(Path(self.given.vectors).expanduser())
        return [self.kb.digest, index, vectors, inject == "kbert" and self._wordings]

    def save(self, folder: Path, settings: Settings) -> None:
        """Write what predicting needs, but not the index: it goes on changing, and holds labelled text."""
        folder.mkdir()
        if settings.inject == "sembert" and self.tagger:
            self.tagger.save(folder / ROLES)
        if settings.inject in ("kbert", "ernie-thu") and self.names:
            self.names.write(folder)
        if settings.inject == "kbert":
            (folder / _FACTS).write_bytes(msgspec.json.encode(self.facts(settings)))

    def _remembered[T](
        self, find: Callable[[Sequence[Document]], list[T]], texts: Sequence[Document], *key: Any
    ) -> list[T]:
        if (memory := self._memory) is None:
            return find(texts)
        keys = [msgspec.json.encode(key) + replace(text, id="-", extra={}).to_json() for text in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in memory}
        memory.update(zip(new, find(list(new.values())), strict=True))
        return [memory[key] for key in keys]


def _needs_linking(text: Document) -> bool:
    return text.mentions is None or (bool(text.mentions) and not any(m.ids or m.is_gold for m in text.mentions))


class Saved(Sources):
    """What `Sources.save` wrote."""

    def __init__(self, folder: Path, given: Given, has_names: bool, has_facts: bool) -> None:
        super().__init__(given)
        try:
            self.names = Names.read(folder) if has_names and given.index is None else None
            text = (folder / _FACTS).read_bytes() if has_facts else b"{}"
            self._facts = msgspec.json.decode(text, type=dict[str, list[str]])
        except (OSError, RuntimeError, msgspec.DecodeError) as error:
            raise KnowlinkError(f"{folder}: the model's knowledge is missing or damaged: {error}") from None

    def facts(self, settings: Settings) -> dict[str, list[str]]:
        """Return the branches as they were trained on."""
        return self._facts
