"""Choose the mentions whose labels would teach an index most."""

from collections import Counter
from collections.abc import Iterable
from heapq import nlargest

import msgspec
import numpy as np

from knowlink.data.documents import Document, Mention
from knowlink.link.store.snapshot import Snapshot
from knowlink.link.text.names import read_name
from knowlink.link.text.sites import Reading


class Doubt(msgspec.Struct):
    """A mention to label, which stands for all those of its name.

    Attributes:
        document: Its document's id.
        place: That document's place in the corpus, from 0.
        entity: The linker's answer, with its `name`, and `probability` the chance that it is right.
        mentions: How many unlabelled mentions have this name.
        documents: How many documents hold them.
        worth: What the doubts are sorted by.
    """

    document: str
    place: int
    start: int
    end: int
    text: str
    entity: str | None
    name: str | None
    probability: float
    mentions: int = 0
    documents: int = 0
    worth: float = 0.0


def _unsolved(mention: Mention) -> float:
    """Return the chance that a mention lacks its entity. A sure NIL does too, and a label may give it one."""
    return 1 - (mention.candidates[0].score if mention.candidates else 0)


def most_useful(snapshot: Snapshot, linked: Iterable[Document], count: int) -> list[Doubt]:
    """Rank names by the errors that they are expected to hold, less the more often they have been labelled."""
    by_name: dict[int, Doubt] = {}
    for place, document in enumerate(linked):
        # A pinned label has probability 1.
        unsure = [mention for mention in document.mentions or () if (mention.probability or 0) < 1]
        sites = Reading(document.text).sites((m.start, m.end, None) for m in unsure)
        names = [read_name(site.wording.name).hash for site in sites]
        times = Counter(names)
        for name, mention in zip(names, unsure, strict=True):
            if name not in by_name:
                best = mention.candidates[0] if mention.entity else None
                answer = best.entity if best else None, best.name if best else None, mention.probability or 0
                by_name[name] = Doubt(document.id, place, mention.start, mention.end, mention.text, *answer)
            by_name[name].mentions += 1
            # Repeats within one document say less about the text to come than other documents do.
            by_name[name].worth += _unsolved(mention) / times[name] ** 0.5
        for name in times:
            by_name[name].documents += 1
    asked, known = snapshot.find("name_hashes", np.fromiter(by_name, np.int64))
    owners, _, rows = snapshot.rows_of(known)
    labelled = np.bincount(asked[owners], rows["weight"], len(by_name))
    for doubt, labels in zip(by_name.values(), labelled.tolist(), strict=True):
        doubt.worth = round(doubt.worth / (1 + labels) ** 2, 3)
    return nlargest(count, by_name.values(), key=lambda doubt: doubt.worth)
