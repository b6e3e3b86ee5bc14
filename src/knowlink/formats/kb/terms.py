"""What the readers of knowledge bases share: making one entity of its names and definitions in several languages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from knowlink.data.documents import language
from knowlink.data.entities import ALT_IDS, Entity
from knowlink.formats.source import Source

IS_A = "is_a"
LEFT_OUT = "obsolete, inactive or suppressed entries left out"

_MOST_REPLACEMENTS = 5
_ANY_LANGUAGE = ("mul", "")


Texts = list[tuple[str, str]]


class Term(msgspec.Struct, gc=False):
    """An entity as it is being read. Each name and description is (language, text), with "" for no language."""

    id: str
    origin: str = ""
    names: Texts = []
    aliases: Texts = []
    descriptions: Texts = []
    types: list[str] = []
    relations: list[tuple[str, str]] = []
    alt_ids: list[str] = []
    extra: dict[str, Any] = {}
    obsolete: bool = False
    replaced_by: list[str] = []

    def entity(self, source: Source) -> Entity:
        """Keep every language, or the one that is asked for. The name is in that one, or else in English."""
        texts, extra = self.names + self.aliases, self.extra
        # Where all is English or untagged, as in most knowledge bases, there is nothing to order or to choose.
        if {lang for lang, _ in texts + self.descriptions} in ({""}, {"en"}):
            names, descriptions = _tidied(texts), _tidied(self.descriptions)
        else:
            names, descriptions = self._chosen(source.file.lang or "", extra := dict(extra))
        if not names:
            source.note("entities with no name, which are named by their id", self.origin or self.id)
        name, *aliases = dict.fromkeys(names) or [self.id]
        if self.alt_ids and (alt_ids := _distinct([id for id in self.alt_ids if id != self.id])):
            extra = extra | {ALT_IDS: alt_ids}
        description = descriptions[0] if descriptions else ""
        return Entity(
            self.id, name, aliases, description, _distinct(self.types), _distinct(self.relations), extra, self.origin
        )

    def _chosen(self, lang: str, extra: dict[str, Any]) -> tuple[list[str], list[str]]:
        """Return the names and descriptions to keep, in order, and list them by language in `extra`."""
        wanted = language(lang).replace("mul", "")
        names = _kept(_ordered(self.names, wanted) + _ordered(self.aliases, wanted), wanted)
        descriptions = _kept(_ordered(self.descriptions, wanted), wanted)
        languages = defaultdict(list)
        for tag, text in dict.fromkeys(names):
            languages[tag].append(text)
        if languages.keys() - {"", "en"}:
            extra["names"] = dict(languages)
        if len(described := dict(reversed(descriptions))) > 1:
            extra["descriptions"] = described
        return [text for _, text in names], [text for _, text in descriptions]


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


def untagged(texts: Iterable[str]) -> Texts:
    """Give texts no language."""
    return [("", text) for text in texts]


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values)) if len(values) > 1 else values


def _tidied(texts: Texts) -> list[str]:
    return [words for _, text in texts if (words := " ".join(text.split()))]


def _ordered(texts: Texts, wanted: str) -> Texts:
    filled = [(lang.lower(), words) for lang, text in texts if (words := " ".join(text.split()))]
    return sorted(filled, key=lambda each: _rank(each[0], wanted)) if len(filled) > 1 else filled


def _kept(texts: Texts, wanted: str) -> Texts:
    if not wanted:
        return texts
    own = [each for each in texts if language(each[0]) in (wanted, *_ANY_LANGUAGE)]
    return own or [each for each in texts if each[0] == texts[0][0]]


@lru_cache(1024)
def _rank(tag: str, wanted: str) -> int:
    """Place the wanted language first, then any language, English and the rest; each before its regional forms."""
    order = [wanted or "en", *_ANY_LANGUAGE, "en", language(tag)]
    return 2 * order.index(order[-1]) + ("-" in tag)
