"""What the readers of knowledge bases share: making one entity of its names and definitions in several languages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from knowlink.data.documents import is_english
from knowlink.data.entities import ALT_IDS, Entity
from knowlink.formats.source import Source

IS_A = "is_a"
LEFT_OUT = "obsolete, inactive or suppressed entries left out"

_MOST_REPLACEMENTS = 5
_ANY_LANGUAGE = ("mul", "")


@dataclass
class Term:
    """An entity as it is being read. Each name and description is (language, text), with "" for no language."""

    id: str
    origin: str = ""
    names: list[tuple[str, str]] = field(default_factory=list)
    aliases: list[tuple[str, str]] = field(default_factory=list)
    descriptions: list[tuple[str, str]] = field(default_factory=list)
    types: list[str] = field(default_factory=list)
    relations: list[tuple[str, str]] = field(default_factory=list)
    alt_ids: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    obsolete: bool = False
    replaced_by: list[str] = field(default_factory=list)

    def entity(self, source: Source) -> Entity:
        """Keep every language, or the one that is asked for. The name is in that one, or else in English."""
        wanted = _language(source.file.lang or "").replace("mul", "")
        ranks = {lang: rank for rank, lang in enumerate(dict.fromkeys([wanted or "en", *_ANY_LANGUAGE, "en"]))}

        def ordered(texts: list[tuple[str, str]]) -> list[tuple[str, str]]:
            filled = ((lang.lower(), words) for lang, text in texts if (words := " ".join(text.split())))
            return sorted(filled, key=lambda each: (ranks.get(_language(each[0]), len(ranks)), "-" in each[0]))

        def kept(texts: list[tuple[str, str]]) -> list[tuple[str, str]]:
            own = [each for each in texts if not wanted or _language(each[0]) in (wanted, *_ANY_LANGUAGE)]
            return own or [each for each in texts if each[0] == texts[0][0]]

        names, descriptions = kept(ordered(self.names) + ordered(self.aliases)), kept(ordered(self.descriptions))
        if not names:
            source.note("entities with no name, which are named by their id", self.origin or self.id)
        name, *aliases = dict.fromkeys(text for _, text in names) or [self.id]
        languages = defaultdict(list)
        for lang, text in dict.fromkeys(names):
            languages[lang].append(text)
        extra: dict[str, Any] = {"names": dict(languages)} if languages.keys() - {"", "en"} else {}
        if len(described := dict(reversed(descriptions))) > 1:
            extra["descriptions"] = described
        if alt_ids := list(dict.fromkeys(id for id in self.alt_ids if id != self.id)):
            extra[ALT_IDS] = alt_ids
        description = descriptions[0][1] if descriptions else ""
        types, relations = list(dict.fromkeys(self.types)), list(dict.fromkeys(self.relations))
        return Entity(self.id, name, aliases, description, types, relations, self.extra | extra, self.origin)


def live(terms: Mapping[str, Term], source: Source) -> Iterator[Entity]:
    """Leave the obsolete terms out. The id of one that has a single replacement becomes an alternative id of that."""
    for term in terms.values():
        if (heir := term).obsolete:
            source.note(LEFT_OUT)
            for _ in range(_MOST_REPLACEMENTS):
                if heir.obsolete and len(heir.replaced_by) == 1:
                    heir = terms.get(heir.replaced_by[0], heir)
            heir.alt_ids += [] if heir.obsolete else [term.id, *term.alt_ids]
    return (term.entity(source) for term in terms.values() if not term.obsolete)


def untagged(texts: Iterable[str]) -> list[tuple[str, str]]:
    """Give texts no language."""
    return [("", text) for text in texts]


@lru_cache(1024)
def _language(tag: str) -> str:
    return "en" if is_english(tag) else tag.lower().replace("_", "-").partition("-")[0]
