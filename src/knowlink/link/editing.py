"""The edits of an index: each changes the records, and then derives what search needs from them."""

import logging
from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any

import msgspec

from knowlink.data import progress
from knowlink.data.documents import Document, is_english
from knowlink.data.entities import Entity
from knowlink.data.errors import InputError
from knowlink.formats.files import display_name, is_path
from knowlink.formats.rejects import reject
from knowlink.link.fit.calibration import calibrate
from knowlink.link.indexing import Indexer
from knowlink.link.pipeline import Pipeline
from knowlink.link.rank.model import load_model
from knowlink.link.store.database import State
from knowlink.link.store.edit import Edit
from knowlink.link.store.generation import Generation
from knowlink.link.store.stored import stored_documents
from knowlink.link.views import Views

MOST_LABELS_OF_A_SMALL_EDIT = 100
# So many ids, and hardly any known, are more likely of another kind than new. An edit often brings a few new ones.
FEWEST_IDS, _FEWEST_IDS_OF_AN_EDIT = 3, 20

logger = logging.getLogger(__name__)


def named(source: Any) -> str:
    """Return what errors call a source, if it is a file."""
    return display_name(source) if is_path(source) else ""


def suited(document: Document, state: State) -> Document:
    """Refuse another language in an English index, where answers would be silently wrong."""
    if state.english and document.lang and not is_english(document.lang):
        raise document.error(
            f"its lang is {document.lang!r}, but the index is for English only; build one with --lang mul"
        )
    return document


def admitted(documents: Iterable[Document], state: State) -> Iterator[Document]:
    """Pass on the documents of a stream that suit the index, and reject the others."""
    for document in documents:
        try:
            suited(document, state)
        except InputError as error:
            reject(error, document.to_json())
        else:
            yield document


def put(
    edit: Edit,
    entities: Iterable[Entity],
    documents: Iterable[Document],
    fewest: int | None,
    replace_text: bool = False,
    released: bool = False,
) -> None:
    """Store records. A corpus with `fewest` ids or more must share some with the knowledge base."""
    for entity in progress.tracked(entities, "Reading entities"):
        edit.records.put_entity(entity, released)
    matched = edit.records.ids().matched(labelled(documents), fewest)
    for document in progress.tracked(matched, "Reading documents"):
        try:
            edit.records.put_document(document, replace_text)
        except InputError as error:
            reject(error, document.to_json())


def labelled(documents: Iterable[Document]) -> Iterator[Document]:
    """Pass documents on, but refuse a set with no `mentions` or no `entity` at all: the keys have other names."""
    first, usable = None, False
    for document in documents:
        first = first or document
        usable |= any(mention.entity is not msgspec.UNSET for mention in document.mentions or ())
        usable |= document.mentions == []
        yield document
    if first and not usable:
        raise InputError(
            'no document has labels: each needs "mentions", with "start", "end" and "entity"', first.origin
        )


def set_dev(edit: Edit, documents: Iterable[Document]) -> None:
    """Replace the dev documents."""
    edit.records.set_dev(edit.records.ids().matched(labelled(documents)))


def refit(edit: Edit, views: Views) -> int:
    """Fit the model on the index as it now is, and return on how many labels."""
    model = calibrate(edit.db, edit.preview().snapshot, views)
    edit.set_model(msgspec.json.encode(model) if model else None)
    return model.examples if model else 0


def add(
    edit: Edit,
    before: Generation,
    views: Views,
    entities: Iterable[Entity],
    corpus: Iterable[Document],
    replace_text: bool,
    new_ids: bool,
) -> None:
    """Add entities and labels."""
    put(edit, entities, admitted(corpus, edit.state), None if new_ids else _FEWEST_IDS_OF_AN_EDIT, replace_text)
    query = "SELECT id FROM labels JOIN entities ON entity = number WHERE labels.source >= ? AND retired"
    if retired := edit.db.execute(query, [edit.records.first_number]).fetchall():
        if edit.records.undoable:
            raise InputError(f"the entity {retired[0][0]!r} is retired")
        logger.warning("labels of retired entities, such as %r, are stored but not used: %d", *retired[0], len(retired))
    _mark_corrections(edit, Pipeline(before.snapshot, views, load_model(before.model), candidates=1))
    Indexer(edit, views, before.snapshot).run()


def _mark_corrections(edit: Edit, before: Pipeline) -> None:
    """Mark the new labels that go against what the index would have answered.

    The new, fully labelled documents of a large edit are no corrections but more corpus, whose stray
    disagreements should be outvoted as they would be in a fresh build.
    """
    records = edit.records
    small = records.changes.labels <= MOST_LABELS_OF_A_SMALL_EDIT
    touched = stored_documents(edit.db, records.touched_documents())
    chosen, copies = tee(
        (each.number, each.labelled(records.first_number))
        for each in touched
        if small or not each.complete or each.number < records.first_number
    )
    answers = before.link_many(document for _, document in copies)
    for linked, (number, document) in zip(progress.tracked(answers, "Checking labels"), chosen, strict=True):
        for label, answer in zip(document.mentions or (), linked.mentions or (), strict=True):
            if answer.ids != label.ids and not set(answer.ids) & set(label.ids):
                records.mark_correction(number, label.start, label.end)


def remove(edit: Edit, before: Generation, views: Views, entities: list[str], documents: list[str]) -> None:
    """Remove entities and documents."""
    for id in entities:
        edit.records.remove_entity(id)
    for id in documents:
        edit.records.remove_document(id)
    Indexer(edit, views, before.snapshot).run()
    edit.compact_if_sparse()
