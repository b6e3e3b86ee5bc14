"""The class that users meet."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import tee
from pathlib import Path
from threading import Lock
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from knowlink.data import progress
from knowlink.data.documents import Candidate, Document, DocumentLike, Evidence, Mention, as_document
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.data.notebook import Report
from knowlink.encode.devices import Device, check_device
from knowlink.encode.encoder import Encoder
from knowlink.formats import DocumentSource, EntitySource, documents_in, output_format, write_documents
from knowlink.formats.files import PathLike, is_replaceable
from knowlink.formats.together import reading_together
from knowlink.link import browsing, building, discovery, editing, evaluation, neighbours, resuming, unseen, updating
from knowlink.link.building import Means
from knowlink.link.cluster.jobs import Cluster
from knowlink.link.columns import checksum
from knowlink.link.describing import describe
from knowlink.link.doubts import Doubt, most_useful
from knowlink.link.fit.calibration import FEWEST_LABELS
from knowlink.link.forecast import say_cost
from knowlink.link.indexing import Indexer
from knowlink.link.pipeline import Link, Options, Pipeline
from knowlink.link.store import folder
from knowlink.link.store.database import State
from knowlink.link.store.edit import Edit
from knowlink.link.store.generation import Description, Generation, Reader
from knowlink.link.store.migration import migrate
from knowlink.link.store.records import Changes
from knowlink.link.store.snapshot import Search, exact_search
from knowlink.link.store.stored import stored_entities
from knowlink.link.text.sites import Reading
from knowlink.link.updating import Update
from knowlink.link.views import Views

MAX_CANDIDATES = 1000


def _listed(values: str | Iterable[str] | None) -> list[str]:
    return [values] if isinstance(values, str) else list(dict.fromkeys(values or ()))


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_CANDIDATES:
        raise InputError(f"the number of candidates must be from 1 to {MAX_CANDIDATES}, not {count}")


def _options(
    detect: bool = False,
    exhaustive: bool = False,
    types: str | Iterable[str] | None = None,
    candidates: int = 10,
    exact: bool = False,
) -> Options:
    _check_count(candidates)
    return Options(detect, exhaustive, tuple(_listed(types)), candidates, exact)


class Linker:
    """Links mentions to the entities of an index on disk.

    Each call reads the index as it is at that moment, so an edit by any process counts from the next call.
    One linker may be shared between threads.
    """

    def __init__(self, path: PathLike, *, device: Device = "cpu", ray: str | None = None) -> None:
        # With Ray, the GPUs are the workers'.
        self.path, self._device = Path(path).expanduser(), "cpu" if ray else device
        migrate(place := self.path.resolve() if self.path.exists() else self.path)
        self._reader = Reader(place)
        # SQLite would make this linker's writers take turns too, but by sleeping and trying again.
        self._lock, self._writer = Lock(), Lock()
        self._loaded: tuple[str, Views] | None = None
        self._views(self._latest())
        self._cluster = Cluster(ray, device) if ray else None

    @classmethod
    def open(cls, path: PathLike, *, device: Device = "cpu", ray: str | None = None) -> Self:
        """Open an index.

        Args:
            path: The index's folder.
            device: Where to encode and to search exactly: `cpu` or `cuda`.
            ray: A Ray cluster's address, or `local`, to link streams and search exactly there. Every node must
                see the index under the same path.
        """
        return cls(path, device=device, ray=ray)

    @classmethod
    def build(
        cls,
        path: PathLike,
        kb: EntitySource | None = None,
        corpus: DocumentSource | None = None,
        *,
        dev: DocumentSource | None = None,
        encoder: PathLike | None = None,
        layers: int | None = None,
        lang: str | None = None,
        max_mentions: int = 1000,
        most_linked: int | None = None,
        new_ids: bool = False,
        overwrite: bool = False,
        device: Device = "cpu",
        ray: str | None = None,
    ) -> Self:
        """Build an index, and open it. Each source is a file, or an iterable of files, records or JSON objects.

        After an interruption, the same call goes on without encoding anything again.

        Args:
            path: The index's folder.
            kb: The knowledge base.
            corpus: Labelled documents. One of `kb` and `corpus` is enough.
            dev: Labelled documents that calibrate the probabilities, and are never indexed.
            encoder: A Hugging Face model's name or folder. The default is an English model if `lang` or all the
                documents say English, and a multilingual one otherwise.
            layers: Keep only so many of its first layers. That is quicker, but goes more by spelling than by meaning.
            lang: The language of all the text, if it has only one.
            max_mentions: The most labelled mentions to index for one entity, as a reproducible sample.
            most_linked: Keep only so many entities: those with the most labels.
            new_ids: Go on even if hardly any of the corpus's ids is in the knowledge base.
            overwrite: Replace an index that is already there, once the new one is whole; or an interrupted build
                of other input.
            device: Where to encode: `cpu` or `cuda`.
            ray: A Ray cluster's address, or `local`, to encode there.
        """
        if max_mentions < 1:
            raise InputError(f"the cap on mentions per entity must be at least 1, not {max_mentions}")
        if most_linked is not None and most_linked < 1:
            raise InputError(f"the number of entities to keep must be at least 1, not {most_linked}")
        with ExitStack() as stack:
            edit = stack.enter_context(folder.creating(Path(path).expanduser(), overwrite))
            cluster = stack.enter_context(closing(Cluster(ray, device))) if ray else None
            check_device(here := "cpu" if ray else device)
            inputs = stack.enter_context(reading_together(kb, corpus, lang, lambda forecast: say_cost(*forecast)))
            edit.state.lang, edit.state.max_mentions, edit.state.layers = lang, max_mentions, layers
            held_out = None if dev is None else documents_in(dev)
            means = Means(here, cluster.encode if cluster else None)
            building.fill(edit, *inputs, held_out, encoder, most_linked, new_ids, overwrite, means)
        return cls(path, device=here)

    def link(
        self,
        document: DocumentLike,
        *,
        detect: bool = False,
        exhaustive: bool = False,
        types: str | Iterable[str] | None = None,
        candidates: int = 10,
        exact: bool = False,
    ) -> Document:
        """Return a linked copy of a document, of its JSON object or of a bare text.

        Args:
            document: What to link. If it has no list of mentions, they are detected.
            detect: Ignore the given mentions, and detect them.
            exhaustive: Run the encoder over the context of every mention, not only of those in doubt.
            types: Answer only with entities that have one of these types.
            candidates: How many candidates to list for each mention.
            exact: Compare with every vector of a large index, instead of searching its compressed form.
        """
        options = _options(detect, exhaustive, types, candidates, exact)
        pipeline = self._pipeline(generation := self._latest(), options)
        return pipeline.link_batch([editing.suited(as_document(document), generation.state)])[0]

    def link_many(
        self,
        documents: Iterable[DocumentLike],
        *,
        detect: bool = False,
        exhaustive: bool = False,
        types: str | Iterable[str] | None = None,
        candidates: int = 10,
        exact: bool = False,
    ) -> Iterator[Document]:
        """Link a stream lazily, in batches and in order, with the options of `link` and the same answers."""
        if isinstance(documents, str | dict | Document | Path):
            raise InputError("link_many takes many documents; use link for one, or read_documents for a file")
        state, link = self._linking(_options(detect, exhaustive, types, candidates, exact))
        admitted = editing.admitted(map(as_document, documents), state)
        return link(list(admitted) if isinstance(documents, Sequence) else admitted)

    def link_into(
        self,
        output: PathLike,
        documents: DocumentSource,
        *,
        format: str | None = None,
        snippets: bool = False,
        overwrite: bool = False,
        **options: Any,
    ) -> int:
        """Link documents into a file, and return how many. After an interruption, the same call goes on from there.

        It refuses to if the index, the options or the finished input have changed, unless `overwrite` is set.
        `format` and `snippets` are those of `write_documents`, and `options` those of `link`.
        """
        format, chosen = output_format(output, format, "documents"), _options(**options)
        state, link = self._linking(chosen)
        admitted = editing.admitted(documents_in(documents), state)
        if not is_replaceable(output):
            return write_documents(output, progress.tracked(link(admitted), "Linking"), snippets, format)
        job = checksum(msgspec.json.encode(state)), str(chosen._asdict() | {"snippets": snippets})
        return resuming.link_into(Path(output), format, snippets, admitted, link, job, overwrite)

    def link_unseen(self, documents: Iterable[DocumentLike]) -> list[Document]:
        """Link documents, those that the index holds as if it did not: their own labels cannot be their answers.

        Each such text is left out along with about a tenth of the index's other documents.
        """
        with self._reader.reading() as (db, generation):
            held = unseen.held_texts(db)
        given = list(editing.admitted(map(as_document, documents), generation.state))
        return unseen.link(self._pipeline(generation, Options(candidates=1)), held, given)

    def nearest(
        self,
        document: DocumentLike,
        start: int = 0,
        end: int | None = None,
        *,
        count: int = 10,
        per_entity: bool = True,
        exact: bool = False,
    ) -> list[Candidate]:
        """Return the names, labelled mentions and descriptions nearest to a span, with cosines as their scores.

        The span is the whole text by default. With `per_entity`, each entity appears once, with its nearest row.
        `exact` is as for `link`.
        """
        _check_count(count)
        generation, document = self._latest(), as_document(document)
        end = len(document.text) if end is None else end
        document = editing.suited(replace(document, mentions=[Mention(start, end)]).checked(), generation.state)
        (site,) = Reading(document.text, document.title).sites([(start, end, None)])
        pipeline = self._pipeline(generation, Options(exact=exact))
        return neighbours.nearest(pipeline.snapshot, pipeline.views, site, count, per_entity)

    def discover(
        self,
        documents: DocumentSource,
        *,
        detect: bool = False,
        below: float = 0.9,
        likeness: float = 0.85,
        snippets: bool = False,
    ) -> list[Entity]:
        """Link documents, and group the mentions that have no entity into proposed ones, which `add` takes as `kb`.

        Each proposal lists its mentions under `extra["mentions"]`.

        Args:
            documents: Where to look. A mention that a person has labelled None counts, whatever the linker says.
            detect: Ignore the given mentions, and detect them.
            below: A name that the index lacks counts if it is linked with a lower probability; 0 takes only NIL.
            likeness: The least cosine at which two names are taken for one entity's; a higher one splits more.
            snippets: Quote each mention's sentence.
        """
        for name, value in ("below", below), ("likeness", likeness):
            if not 0 <= value <= 1:
                raise InputError(f"{name} must be from 0 to 1, not {value}")
        generation, (given, copies) = self._latest(), tee(documents_in(documents))
        linked = progress.tracked(self.link_many(copies, detect=detect, candidates=1), "Linking")
        found = discovery.orphans(generation.snapshot, zip(given, linked, strict=True), below)
        return discovery.discover(generation.snapshot, self._views(generation), found, likeness, snippets)

    def label(self, document: DocumentLike, start: int, end: int, entity: str | Sequence[str] | None) -> Changes:
        """Say which entity a span refers to, or None for no entity. It counts from the next call.

        The document's other mentions are ignored, and it is not taken to say that its other text holds none.
        """
        record = replace(as_document(document), mentions=None, complete=False).to_dict()
        labelled = as_document(record | {"mentions": [{"start": start, "end": end, "entity": entity}]})
        with self._editing() as (edit, before, views):
            edit.records.undoable = True
            editing.add(edit, before, views, (), [labelled], False, False)
        return edit.records.changes

    def unlabel(self, document: DocumentLike, start: int, end: int) -> Changes:
        """Take back a span's label. If `label` had replaced an older one, that counts again."""
        spanned = replace(as_document(document), mentions=[Mention(start, end)]).checked()
        with self._editing() as (edit, before, views):
            edit.records.take_back(spanned, start, end)
            Indexer(edit, views, before.snapshot).run()
        return edit.records.changes

    def add(
        self,
        kb: EntitySource | None = None,
        corpus: DocumentSource | None = None,
        *,
        replace: bool = False,
        new_ids: bool = False,
    ) -> Changes:
        """Add entities and labelled documents, all of them or, on an error, none.

        An entity takes the place of one with the same id. A known document's labels merge by span.
        A known document id with another text is refused unless `replace` is set, which drops its old labels.
        So are many labels of which hardly any has a known id, unless `new_ids` is set.
        """
        with self._editing() as (edit, before, views), reading_together(kb, corpus, edit.state.lang) as inputs:
            editing.add(edit, before, views, *inputs, replace, new_ids)
        return edit.records.changes

    def remove(
        self, entities: str | Iterable[str] | None = None, documents: str | Iterable[str] | None = None
    ) -> Changes:
        """Remove entities and documents by id, each with its labels. An unknown id is an error, and removes nothing."""
        with self._editing() as (edit, before, views):
            editing.remove(edit, before, views, _listed(entities), _listed(documents))
        return edit.records.changes

    def update(self, kb: EntitySource, *, dry_run: bool = False, force: bool = False) -> Update:
        """Take a whole new release of the knowledge base, and return what that changes. Only the changes are encoded.

        An id that has become one of another entity's `alt_ids` takes its labels there. Any other that is gone is
        retired. `dry_run` changes nothing, and `force` goes on even if most entities would be retired.
        """
        with self._editing() as (edit, before, views), reading_together(kb, None, edit.state.lang) as (release, _):
            made = updating.update(edit, release, force)
            if dry_run:
                raise folder.Abandon
            Indexer(edit, views, before.snapshot).run()
            edit.compact_if_sparse()
        return made

    def compact(self) -> None:
        """Merge the segments, which makes search quicker, and erase from the disk whatever has been removed."""
        with self._editing() as (edit, _, _):
            edit.compact()

    def calibrate(self, dev: DocumentSource | None = None) -> int:
        """Refit the probabilities and detection, and return on how many labels; too few leave the shipped model.

        `dev` takes the place of the index's dev documents.
        """
        with self._editing() as (edit, _, views):
            if dev is not None:
                editing.set_dev(edit, editing.admitted(documents_in(dev), edit.state))
            labels = editing.refit(edit, views)
            if dev is not None and not labels:
                raise InputError(f"calibrating takes at least {FEWEST_LABELS} labels in all", editing.named(dev))
            return labels

    def reencode(self, encoder: PathLike | None = None, *, layers: int | None = None) -> None:
        """Switch to another encoder, such as a trained one, and calibrate again. Every edit is kept.

        Readers see the old index until the new one is whole. `layers` is as for `build`. Without `encoder`, the
        index's own is read again from where it came, and keeps its layers unless others are given.
        """
        with folder.editing(self._reader.folder) as edit:
            means = Means(self._device, self._cluster.encode if self._cluster else None)
            building.reencode(edit, encoder, means, layers)

    def evaluate(self, gold: DocumentSource, *, detect: bool = False, exhaustive: bool = False) -> dict[str, Any]:
        """Link labelled documents, and return percentages, as docs/usage.md defines them.

        Documents whose text is in the index would score too well, so they are scored apart, under `indexed`.
        """
        link = partial(self.link_many, detect=detect, exhaustive=exhaustive)
        return Report(evaluation.evaluate(self._reader, gold, link, self._views(self._latest()).encoder.seen))

    def doubts(self, documents: DocumentSource, *, count: int = 100, detect: bool = False) -> list[Doubt]:
        """Link documents, and return the mentions that are most worth labelling, one for each name."""
        linked = self.link_many(documents_in(documents), detect=detect, candidates=1)
        return most_useful(self._latest().snapshot, progress.tracked(linked, "Linking"), count)

    def search(self, text: str, *, types: str | Iterable[str] | None = None, count: int = 10) -> list[Entity]:
        """Find entities: the one with this id, those with a name that starts so, and then those with a like name."""
        _check_count(count)
        if not (text := text.strip()):
            return []
        wanted, snapshot = _listed(types), self._latest().snapshot
        named = browsing.completions(snapshot.of_types(wanted) if wanted else snapshot, text, count)
        linked = self.link(Document.of_name(text), types=wanted, candidates=count).mentions or ()
        found = self.entities([text, *named, *(each.entity for mention in linked for each in mention.candidates)])
        return [entity for entity in found if not wanted or set(wanted) & set(entity.types)][:count]

    def entities(self, ids: str | Iterable[str] | None = None) -> list[Entity]:
        """Return those of some ids' entities that the index has; by default, the whole knowledge base as it is now.

        The knowledge base does not hold the ids that only the corpus mentions.
        """
        with self._reader.reading() as (db, generation):
            found = stored_entities(db) if ids is None else browsing.entities(db, generation.snapshot, _listed(ids))
            return list(found)

    def mentions(self, entity: str, *, count: int = 20, skip: int = 0) -> list[Evidence]:
        """Return an entity's labelled mentions with their sentences, the newest first."""
        with self._reader.reading() as (db, _):
            return browsing.mentions(db, entity, count, skip)

    def labels(self, document: DocumentLike) -> list[Mention]:
        """Return the labels that people have given to this very text."""
        with self._reader.reading() as (db, _):
            return browsing.labels(db, as_document(document).text)

    def documents(self, ids: str | Iterable[str] | None = None) -> Iterator[Document]:
        """Stream some or all of the indexed documents with their labels. Each is as it is when its turn comes."""
        if ids is None:
            with self._reader.reading() as (db, _):
                ids = browsing.document_ids(db)
        for id in _listed(ids):
            with self._reader.reading() as (db, _):
                found = browsing.documents(db, id)
            yield from found

    @property
    def types(self) -> list[str]:
        """The types that the entities have."""
        return sorted(self._latest().snapshot.types)

    @property
    def generation(self) -> int:
        """A number that grows with each edit."""
        return self._latest().state.generation

    def info(self) -> dict[str, Any]:
        """Return the index's settings and sizes."""
        return Report(describe(self._reader))

    def close(self) -> None:
        """Let go of the index's files and the encoder's threads."""
        self._reader.close()
        if self._cluster:
            self._cluster.close()
        if self._loaded:
            self._loaded[1].encoder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Linker({str(self.path)!r})"

    def _pipeline(self, generation: Generation, options: Options) -> Pipeline:
        search: Search | None = partial(exact_search, device=self._device) if options.exact else None
        if self._cluster and options.exact:
            search = self._cluster.search(self._reader.folder, generation.state)
        return Pipeline.of(generation, self._views(generation), options, search)

    def _linking(self, options: Options) -> tuple[State, Link]:
        """Return the newest generation's state, and what links a stream against it, here or on the cluster."""
        with self._reader.reading() as (db, generation):
            description = Description.read(db, generation.state) if self._cluster else None
        pipeline = self._pipeline(generation, options)
        if self._cluster and description:
            return generation.state, partial(self._cluster.link_many, self._reader.folder, description, options)
        return generation.state, pipeline.link_many

    @contextmanager
    def _editing(self) -> Iterator[tuple[Edit, Generation, Views]]:
        with self._writer, folder.editing(self._reader.folder) as edit:
            before = self._latest()
            yield edit, before, self._views(before)

    def _latest(self) -> Generation:
        with self._reader.reading() as (_, generation):
            return generation

    def _views(self, generation: Generation) -> Views:
        """Load the encoder, and again if the index has been rebuilt with another."""
        with self._lock:
            if not self._loaded or self._loaded[0] != generation.state.encoder:
                encoder = Encoder(self._reader.folder / generation.state.encoder, self._device)
                self._loaded = generation.state.encoder, Views(encoder)
            return self._loaded[1]
