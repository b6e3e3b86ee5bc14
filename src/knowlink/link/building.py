"""Fill an index, or derive all of it anew with an encoder."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from knowlink.data.documents import Document, is_english
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.encode.bulk import BulkEncoder, Spread
from knowlink.encode.devices import Device
from knowlink.formats.files import PathLike
from knowlink.link.editing import FEWEST_IDS, admitted, put, refit, set_dev, suited
from knowlink.link.forecast import say_cost
from knowlink.link.indexing import Indexer
from knowlink.link.store.edit import Edit, delete
from knowlink.link.store.folder import JOURNAL
from knowlink.link.store.stored import dev_documents, stored_documents
from knowlink.link.views import Views

logger = logging.getLogger(__name__)


class Means(NamedTuple):
    """Where the encoding is done."""

    device: Device = "cpu"
    spread: Spread | None = None


def fill(
    edit: Edit,
    entities: Iterable[Entity],
    corpus: Iterable[Document],
    dev: Iterable[Document] | None,
    encoder: PathLike | None,
    most_linked: int | None,
    new_ids: bool,
    restart: bool,
    means: Means,
) -> None:
    """Fill a new index. All the input is read and checked before the long work of encoding begins."""
    languages: dict[bool | None, Document] = {}

    def noted(documents: Iterable[Document]) -> Iterator[Document]:
        for document in admitted(documents, edit.state):
            languages.setdefault(is_english(document.lang) if document.lang else None, document)
            yield document

    edit.state.english = is_english(edit.state.lang or "")
    put(edit, entities, noted(corpus), None if new_ids else FEWEST_IDS, released=True)
    if most_linked:
        _, labels, _ = edit.records.sizes()
        if not labels:
            raise InputError("there are no labels to say which entities are the most linked; give a corpus")
        edit.records.keep_most_linked(most_linked)
    set_dev(edit, noted(dev or ()))
    if not edit.records.changes.entities:
        raise InputError("nothing to index: give a knowledge base, or a corpus with labelled mentions")
    say_cost(*edit.records.sizes())
    english = edit.state.english if edit.state.lang else languages.keys() == {True}
    install(edit, encoder, english)
    _encode(edit, languages.values(), means, _journal(edit, restart))
    edit.state.first_edit = edit.state.next_number


def reencode(edit: Edit, encoder: PathLike | None, means: Means, layers: int | None = None) -> None:
    """Derive everything anew from the records, with another encoder or a new copy of the same."""
    edit.forget_entries()
    if encoder or layers is not None:
        edit.state.layers = layers
    install(edit, encoder or edit.state.encoder_name)
    stored = (each.document for each in stored_documents(edit.db, edit.records.touched_documents()))
    _encode(edit, chain(stored, dev_documents(edit.db)), means, None)


def install(edit: Edit, encoder: PathLike | None, english: bool = False) -> None:
    """Copy an encoder into the index: the one that is named, or the default one for the language."""
    from knowlink.encode import export  # Slow to import, and only building needs it.

    name = os.fspath(encoder or export.default_encoder(english))
    export.install_encoder(name, part := edit.new_part("encoder"), edit.state.layers)
    edit.set_encoder(part)
    edit.state.encoder_name = str(Path(name).resolve()) if Path(name).is_dir() else name


def _journal(edit: Edit, restart: bool) -> Path:
    """Return the folder of what has been encoded, which an earlier run of the same job may have begun."""
    journal, state = edit.folder / JOURNAL, edit.state
    job = msgspec.json.encode([edit.records.summary(), state.max_mentions, state.encoder_checksums()])
    earlier = (journal / "job").read_bytes() if len(list(journal.glob("*"))) > 1 else None
    if earlier == job:
        logger.warning("resuming an interrupted build: what it encoded is not encoded again")
        return journal
    if earlier and not restart:
        cause = "an interrupted build of this index had other input or another encoder"
        raise KnowlinkError(f"{cause}; give the same to resume it, or --overwrite to start anew")
    delete(journal)
    journal.mkdir()
    (journal / "job").write_bytes(job)
    return journal


def _encode(edit: Edit, documents: Iterable[Document], means: Means, journal: Path | None) -> None:
    """Index with the installed encoder, which must suit the documents."""
    state = edit.state
    with closing(BulkEncoder(edit.folder / state.encoder, means.device, journal, means.spread)) as encoder:
        state.english = encoder.manifest.english_only or is_english(state.lang or "")
        state.two_towers = encoder.manifest.two_towers
        for document in documents:
            suited(document, state)
        Indexer(edit, views := Views(encoder), None).run()
        refit(edit, views)
