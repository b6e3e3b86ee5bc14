"""Link a stream of documents against one generation of an index."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from knowlink.data.documents import MACHINE, Candidate, Document, Evidence, Mention, fingerprint
from knowlink.data.errors import InputError
from knowlink.link.detection import detect
from knowlink.link.rank.answers import DECIMALS, Answer, answer, identities
from knowlink.link.rank.model import Model, load_model
from knowlink.link.rank.stages import CANDIDATES, Batch
from knowlink.link.store.entries import NIL
from knowlink.link.store.generation import Generation
from knowlink.link.store.snapshot import Search, Snapshot
from knowlink.link.tagging import Span
from knowlink.link.text.sites import Reading, Site
from knowlink.link.threads import serial_blas
from knowlink.link.views import Views

Link = Callable[[Iterable[Document]], Iterator[Document]]

_BATCHES_AT_ONCE = 2
_CHARACTERS_A_BATCH = 300_000
# Smaller at first, so that even a short job has one batch to rank while another is being encoded.
_FIRST_BATCHES = [50_000, 50_000, 100_000]
_DOCUMENT_OVERHEAD = 100
_SITES_A_BATCH = 2048
_SITES_A_PASSAGE = 1024


def batched[T](
    items: Iterable[T], size: Callable[[T], int], limit: int, firsts: Iterable[int] = ()
) -> Iterator[list[T]]:
    """Gather items until their sizes reach a limit; the first batches may have limits of their own."""
    limits = chain(firsts, repeat(limit))
    batch, total, due = [], 0, next(limits)
    for item in items:
        batch.append(item)
        if (total := total + size(item)) >= due:
            yield batch
            batch, total, due = [], 0, next(limits)
    if batch:
        yield batch


def batches(
    snapshot: Snapshot, views: Views, documents: Iterable[list[Site]], count: int = CANDIDATES
) -> Iterator[Batch]:
    """Batch each document's sites. A long document is cut at places that depend on it alone."""
    passages = (sites[n : n + _SITES_A_PASSAGE] for sites in documents for n in range(0, len(sites), _SITES_A_PASSAGE))
    return (Batch(snapshot, views, batch, count) for batch in batched(passages, len, _SITES_A_BATCH))


def in_batches(documents: Iterable[Document], streaming: bool = False) -> Iterator[list[Document]]:
    """Gather documents. If they are `streaming`, the first goes alone."""
    firsts = [1] * streaming + _FIRST_BATCHES
    return batched(documents, lambda each: len(each.text) + _DOCUMENT_OVERHEAD, _CHARACTERS_A_BATCH, firsts)


class Until:
    """The documents before a bad one, whose error waits until they have been answered."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._documents = documents
        self._error: InputError | None = None

    def __iter__(self) -> Iterator[Document]:
        try:
            yield from self._documents
        except InputError as error:
            self._error = error

    def finish(self) -> None:
        """Raise the error, if there was one."""
        if self._error:
            raise self._error


class Options(NamedTuple):
    """The options of `Linker.link`."""

    detect: bool = False
    exhaustive: bool = False
    types: tuple[str, ...] = ()
    candidates: int = CANDIDATES
    exact: bool = False


@dataclass(frozen=True)
class Pipeline:
    """All that one call of `link` needs."""

    snapshot: Snapshot
    views: Views
    model: Model
    detect: bool = False
    exhaustive: bool = False
    candidates: int = CANDIDATES

    @classmethod
    def of(cls, generation: Generation, views: Views, options: Options, search: Search | None = None) -> Self:
        """Set up a call, perhaps with a `search` of its own."""
        snapshot = generation.snapshot.of_types(options.types) if options.types else generation.snapshot
        snapshot, model = snapshot.searched_by(search) if search else snapshot, load_model(generation.model)
        return cls(snapshot, views, model, options.detect, options.exhaustive, options.candidates)

    def link_many(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Link documents lazily, in order.

        Two batches are under way at once, so that one's Python runs while the other waits for the encoder.
        Of a stream, the first is one document, so that answers start to come at once.
        """
        under_way: deque[Future[list[Document]]] = deque()
        streaming, documents = not isinstance(documents, Sequence), Until(documents)
        with ThreadPoolExecutor(_BATCHES_AT_ONCE, "knowlink-batch") as pool:
            for number, batch in enumerate(in_batches(documents, streaming)):
                under_way.append(pool.submit(self.link_batch, batch))
                if (streaming and number == 1) or len(under_way) > _BATCHES_AT_ONCE:
                    yield from under_way.popleft().result()
            while under_way:
                yield from under_way.popleft().result()
        documents.finish()

    def link_batch(self, documents: list[Document]) -> list[Document]:
        """Link a few documents at once, on this thread."""
        with serial_blas():
            return list(self._link(documents))

    def _link(self, documents: list[Document]) -> Iterator[Document]:
        readings, pins = [Reading(each.text, each.title, each.lang) for each in documents], self._pins(documents)
        spans = [[(mention, 1.0) for mention in document.mentions or ()] for document in documents]
        if open_ended := [n for n, document in enumerate(documents) if self.detect or document.mentions is None]:
            texts, marked = [readings[n] for n in open_ended], [list(pins[n]) for n in open_ended]
            found = detect(self.snapshot, self.views.encoder, self.model, texts, marked)
            for n, chances in zip(open_ended, found, strict=True):
                spans[n] = [(Mention(*span), chance) for span, chance in chances.items()]
        sites = [
            reading.sites((m.start, m.end, m.type) for m, _ in each)
            for reading, each in zip(readings, spans, strict=True)
        ]
        answers = chain.from_iterable(
            answer(batch, self.model, self.candidates, self.exhaustive)
            for batch in batches(self.snapshot, self.views, sites, self.candidates)
        )
        for document, given, read, pinned in zip(documents, spans, sites, pins, strict=True):
            mentions = []
            for (mention, chance), site, result in zip(given, read, islice(answers, len(read)), strict=True):
                if pinned and (pin := pinned.get((site.start, site.end))) is not None:
                    result = self._pinned(site, pin, result)
                probability = result.probability if chance == 1 else round(result.probability * chance, DECIMALS)
                fields = result.entity, mention.type, MACHINE, probability, result.candidates, site.surface
                mentions.append(Mention(site.start, site.end, *fields, dict(mention.extra)))
            yield replace(document, mentions=mentions)

    def _pins(self, documents: Sequence[Document]) -> list[dict[Span, int]]:
        """For each document, the newest label of each span that has been labelled in that very text."""
        owners, ids = self.snapshot.find(
            "pin_fingerprints", np.array([fingerprint(d.text) for d in documents], np.int64)
        )
        pins = self.snapshot.take("pins", ids)
        order = np.argsort(pins["source"])
        found: list[dict[Span, int]] = [{} for _ in documents]
        for place in order[self.snapshot.visible(pins)[order]]:
            found[owners[place]][int(pins["start"][place]), int(pins["end"][place])] = int(ids[place])
        return found

    def _pinned(self, site: Site, pin: int, unpinned: Answer) -> Answer:
        entity = self.snapshot.take("pins", np.array([pin]))["entity"]
        others = [replace(candidate, score=0.0) for candidate in unpinned.candidates]
        if entity[0] == NIL:
            return Answer(None, 1.0, others)
        (id,), (name,) = identities(self.snapshot, entity)
        document = self.snapshot.strings("pin_documents", np.array([pin]))[0]
        evidence = Evidence("mention", site.surface, document, site.start, site.end, site.window[0].strip())
        ranked = [Candidate(id, name, 1.0, evidence), *(other for other in others if other.entity != id)]
        return Answer(id, 1.0, ranked[: self.candidates])
