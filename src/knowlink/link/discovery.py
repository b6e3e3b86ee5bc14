"""Group the mentions that have no entity into proposed new ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from knowlink.data import progress
from knowlink.data.arrays import Array
from knowlink.data.documents import Candidate, Document, fingerprint
from knowlink.data.entities import Entity
from knowlink.encode.vectors import to_codes, widen
from knowlink.link.columns import Column
from knowlink.link.rank.retrieval import name_vectors
from knowlink.link.search.vectors import VectorSearch, compress
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.text.names import Name, read_name
from knowlink.link.text.sites import Reading, Site
from knowlink.link.views import Views

_NEIGHBOURS = 16
_CONTEXTS_A_NAME = 4


class _Orphan(NamedTuple):
    """A mention without an entity, its document's id, and its best candidate."""

    document: str
    site: Site
    nearest: Candidate | None


def orphans(snapshot: Snapshot, pairs: Iterable[tuple[Document, Document]], below: float) -> Iterator[_Orphan]:
    """From (given, linked) documents, yield the mentions that the linker, or a person, says have no entity.

    An index whose labels nearly all had an entity seldom answers NIL, but gives a new entity's name to a near
    one, with doubt. So a name that the index lacks counts too, if its probability is `below` a level.
    """
    for given, linked in pairs:
        unlinkable = {(m.start, m.end) for m in given.mentions or () if m.is_gold and m.entity is None}
        mentions = list({(m.start, m.end): m for m in linked.mentions or ()}.values())
        sites = Reading(linked.text, linked.title).sites((m.start, m.end, m.type) for m in mentions)
        asked, names = snapshot.find("name_hashes", np.array([read_name(s.wording.name).hash for s in sites], np.int64))
        known = set(asked[snapshot.rows_of(names)[0]].tolist())
        for place, (mention, site) in enumerate(zip(mentions, sites, strict=True)):
            doubted = place not in known and (mention.probability or 0) < below
            if site.surface.strip() and (mention.entity is None or doubted or (site.start, site.end) in unlinkable):
                yield _Orphan(linked.id, site, mention.candidates[0] if mention.candidates else None)


def discover(
    snapshot: Snapshot, views: Views, found: Iterable[_Orphan], likeness: float, snippets: bool
) -> list[Entity]:
    """Return a proposed entity for each group, those of the most documents first."""
    by_bag: dict[str, list[_Orphan]] = defaultdict(list)
    for orphan in found:
        by_bag[read_name(orphan.site.wording.name).bag].append(orphan)
    _join_short_forms(by_bag)
    groups = sorted(by_bag.values(), key=lambda group: -len(group))
    if not groups:
        return []
    names = [read_name(group[0].site.wording.name) for group in groups]
    with progress.task("Grouping"):
        centres = _centres(_vectors(snapshot, views, names, groups), names, [_kind(g) for g in groups], likeness)
    clusters: dict[int, list[_Orphan]] = defaultdict(list)
    for centre, group in zip(centres, groups, strict=True):
        clusters[centre] += group
    proposed = [_proposal(names[centre], members, snippets) for centre, members in clusters.items()]
    return sorted(proposed, key=lambda entity: (-entity.extra["documents"], -len(entity.extra["mentions"]), entity.id))


def _join_short_forms(by_bag: dict[str, list[_Orphan]]) -> None:
    """Give an undefined short form to the one long form that the other documents define it as."""
    meanings: dict[str, set[str]] = defaultdict(set)
    for bag, group in by_bag.items():
        for surface in {each.site.surface for each in group if each.site.wording.expanded}:
            meanings[read_name(surface).bag].add(bag)
    for short, (long, *others) in meanings.items():
        if not others and short != long and short in by_bag and long in by_bag:
            by_bag[long] += by_bag.pop(short)


def _kind(group: list[_Orphan]) -> str | None:
    return Counter(each.site.type for each in group).most_common(1)[0][0]


def _vectors(snapshot: Snapshot, views: Views, names: list[Name], groups: list[list[_Orphan]]) -> Array:
    """Return codes whose cosine is the mean of the names' and of their mentions' in context."""
    samples = [group[:: -(-len(group) // _CONTEXTS_A_NAME)] for group in groups]
    spans, scale = widen(views.full([each.site for sample in samples for each in sample])[:, 0])
    firsts = np.cumsum([0, *map(len, samples[:-1])])
    parts = [name_vectors(snapshot, views, names), to_codes(np.add.reduceat(spans * scale[:, None], firsts))]
    return to_codes(np.hstack([wide * scale[:, None] for wide, scale in map(widen, parts)]))


def _marks(name: Name) -> tuple[int, set[str]]:
    """Return a name's numbers and lone letters. Types 1 and 2, or A and B, are always near, and never the same."""
    return name.numbers, {word for word in name.key.split() if len(word) == 1 and word.islower()} - {"s"}


def _centres(vectors: Array, names: list[Name], kinds: list[str | None], likeness: float) -> list[int]:
    """Let each name join the nearest commoner one that has joined none itself, so that no chain of likeness forms."""
    centres, marks = list(range(len(names))), list(map(_marks, names))
    hits = VectorSearch(codes := Column(vectors), Column(compress(codes))).nearest(vectors, _NEIGHBOURS)
    for name, other, cosine in zip(*(column.tolist() for column in hits), strict=True):
        free = other < name and centres[name] == name and centres[other] == other
        agree = marks[name] == marks[other] and len({kinds[name], kinds[other]} - {None}) < 2
        if free and agree and cosine >= likeness:
            centres[name] = other
    return centres


def _proposal(centre: Name, members: list[_Orphan], snippets: bool) -> Entity:
    wordings = Counter(" ".join(each.site.wording.name.split()) for each in members)
    surfaces = (" ".join(each.site.surface.split()) for each in members)
    name, *aliases = dict.fromkeys([*(text for text, _ in wordings.most_common()), *surfaces])
    mentions: list[dict[str, Any]] = [
        {"document": document, "start": site.start, "end": site.end, "text": site.surface}
        | ({"sentence": site.window.text.strip()} if snippets else {})
        for document, site, _ in members
    ]
    extra: dict[str, Any] = {"documents": len({each.document for each in members})}
    # A reviewer may find that this is only another name for an entity that the index has.
    if near := max((each.nearest for each in members if each.nearest), key=lambda each: each.score, default=None):
        extra["nearest"] = {"entity": near.entity, "name": near.name, "score": near.score}
    extra["mentions"] = mentions
    types = [kind] if (kind := _kind(members)) else []
    return Entity(f"new-{fingerprint(centre.bag):016x}", name, aliases, types=types, extra=extra)
