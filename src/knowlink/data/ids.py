"""Match a corpus's ids to a knowledge base's, where they differ only in form."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from msgspec.structs import replace

from knowlink.data.documents import ABOUT, Document, Mention
from knowlink.data.entities import ALT_IDS, Entity
from knowlink.data.errors import InputError

_ADDRESS = re.compile(r"<?\w+://(.*?(?:/wiki|/resource)|.*)[/#=]([^>]+?)/?>?")
_PREFIXED = re.compile(r"([A-Za-z][\w.:-]*):([\w.-]*\d[\w.-]*)|([A-Z][A-Za-z]+)_(\d{5,})")
_HARDLY, _IDS_TO_JUDGE_BY, _EXAMPLES = 0.05, 100_000, 3
_SOUGHT_SINGLY = 3

logger = logging.getLogger(__name__)


class _Form(NamedTuple):
    """An id's own part, and the prefix or the address before it."""

    local: str
    prefix: str = ""
    address: str = ""

    def agrees(self, other: _Form) -> bool:
        """Say whether two ids with one local part can be the same. A bare number is in many vocabularies."""
        if not self.local.replace(".", "").isdigit() or not any(self[1:]) or not any(other[1:]):
            return True
        if self.prefix and other.prefix:
            return self.prefix.rpartition(":")[2] == other.prefix.rpartition(":")[2]
        prefix = self.prefix or other.prefix
        return prefix in re.split(r"\W", self.address + other.address) if prefix else self.address == other.address


def _form(id: str) -> _Form:
    address = ""
    if whole := _ADDRESS.fullmatch(id := id.strip()):
        address, id = whole[1].lower().removeprefix("www."), unquote(unquote(whole[2]))
    if parts := _PREFIXED.fullmatch(id):
        return _Form((parts[2] or parts[4]).upper(), (parts[1] or parts[3]).lower(), address)
    return _Form(id.upper() if re.fullmatch(r"[A-Za-z]{1,3}\d+", id) else id.replace("_", " "), "", address)


class Ids:
    """Finds the one entity that an id can stand for.

    Args:
        has: Says whether an id is known as it stands.
        listed: Gives each entity's id with its alternative ids. It may leave out those in which some letters and
            digits, in any case, are not.
    """

    def __init__(self, has: Callable[[str], bool], listed: Callable[[str], Iterable[tuple[str, Any]]]) -> None:
        self._has, self._listed, self._met = has, listed, dict[str, bool]()
        self._changed: dict[str, str] = {}
        self._sought = 0
        self.match = lru_cache(2**16)(self._match)

    @classmethod
    def of(cls, entities: Mapping[str, Entity]) -> Self:
        """Match ids to some entities that are in memory."""
        return cls(entities.__contains__, lambda _: ((id, each.extra.get(ALT_IDS)) for id, each in entities.items()))

    def matched(self, documents: Iterable[Document], fewest: int | None = None) -> Iterator[Document]:
        """Pass documents on with the knowledge base's ids. If they have `fewest` ids or more, some must be its own."""
        origin = ""
        for document in documents:
            origin = origin or document.origin.rpartition(":")[0]
            if (
                isinstance(own := document.extra.get(ABOUT), str)
                and len(self._met) < _IDS_TO_JUDGE_BY
                and self._has(own)
            ):
                self._met[own] = True
            mentions = document.mentions and [self._mention(each) for each in document.mentions]
            yield document if mentions == document.mentions else replace(document, mentions=mentions)
        if self._changed:
            given, found = next(iter(self._changed.items()))
            logger.warning(
                "ids matched to the knowledge base's: %s, such as %r to %r", f"{len(self._changed):,}", given, found
            )
            self._changed.clear()
        if fewest is not None and len(self._met) >= fewest and (doubt := self.doubt()):
            raise InputError(f"{doubt}; if the corpus's entities are new ones, give --new-ids", origin)

    def doubt(self) -> str:
        """Say how the ids so far differ from the knowledge base's, if hardly any is one of them."""
        if (known := sum(self._met.values())) >= _HARDLY * len(self._met):
            return ""
        own = list(islice((id for id, _ in self._listed("")), len(self._met)))
        if known >= _HARDLY * len(own):
            return ""
        theirs = list(islice((id for id, is_known in self._met.items() if not is_known), _EXAMPLES))
        share = f"only {known:,} of {len(self._met):,} ids are in the knowledge base"
        return (
            f"{share}: the labels have ids like {str(theirs)[1:-1]}, and it has ids like {str(own[:_EXAMPLES])[1:-1]}"
        )

    def _mention(self, mention: Mention) -> Mention:
        given = mention.ids
        found = [self.match(id) for id in given]
        for id, match in zip(given, found, strict=True):
            if len(self._met) < _IDS_TO_JUDGE_BY:
                self._met.setdefault(id, bool(match))
            if match and match != id:
                self._changed[id] = match
        if (ids := [match or id for id, match in zip(given, found, strict=True)]) == given:
            return mention
        return replace(mention, entity=ids[0] if isinstance(mention.entity, str) else list(dict.fromkeys(ids)))

    def _match(self, id: str) -> str | None:
        if self._has(id):
            return id
        form, self._sought = _form(id), self._sought + 1
        # For an edit's few new ids, sifting a large knowledge base is much quicker than indexing it.
        clue = max(re.findall("[A-Za-z0-9]*", form.local), key=len)
        forms = self._by_local(clue) if self._sought <= _SOUGHT_SINGLY else self._all_by_local
        candidates = [each for each in forms.get(form.local, ()) if form.agrees(_form(each[0]))]
        # An exact alternative id is surest; then an entity's own id in another form.
        for sure in (lambda written, _: written == id, lambda written, owner: written == owner, lambda *_: True):
            if owners := {owner for written, owner in candidates if sure(written, owner)}:
                return owners.pop() if len(owners) == 1 else None
        return None

    @cached_property
    def _all_by_local(self) -> dict[str, list[tuple[str, str]]]:
        return self._by_local("")

    def _by_local(self, clue: str) -> dict[str, list[tuple[str, str]]]:
        found = defaultdict(list)
        for id, others in self._listed(clue):
            for written in (
                [id, *(each for each in others if isinstance(each, str))] if isinstance(others, list) else [id]
            ):
                found[_form(written).local].append((written, id))
        return found
