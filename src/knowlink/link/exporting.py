"""Write all that an index was given, so that it can be built again."""

import logging
import secrets
import shlex
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from knowlink.data import progress
from knowlink.data.documents import Document
from knowlink.data.entities import Entity
from knowlink.data.errors import DamageError, KnowlinkError
from knowlink.formats import write_documents, write_entities
from knowlink.formats.files import PathLike
from knowlink.link.checking import CHANGED
from knowlink.link.store import database
from knowlink.link.store.database import State, explained, transaction
from knowlink.link.store.edit import delete
from knowlink.link.store.migration import migrate
from knowlink.link.store.records import ADDED, CORRECTION, EDITED, NOTE, RETIRED, add_checksums
from knowlink.link.store.stored import entity_of, stored_documents

logger = logging.getLogger(__name__)


def export(index: PathLike, target: PathLike) -> dict[str, Any]:
    """Write an index's entities, labelled documents and dev documents to a new folder, as JSON lines.

    It reads only the records, so it works when all that derives from them is damaged.

    Returns:
        How many records are in `kb`, `corpus` and `dev`; the `command` that builds the index from them; and the ids
        of any that are `lost` to damage, and left out.
    """
    path, out = Path(index).expanduser(), Path(target).expanduser()
    if out.is_file() or any(out.glob("*")):
        raise KnowlinkError(f"{out}: this exists; choose a new or an empty folder")
    migrate(path)
    lost: list[str] = []
    (draft := out.resolve().with_name(f".{out.resolve().name}.{secrets.token_hex(4)}.part")).mkdir(0o700, parents=True)
    try:
        with explained(path), closing(database.connect(path)) as db, transaction(db, write=False):
            state = database.read_state(db, path)
            dev = (
                Document.from_dict(msgspec.json.decode(record)) for (record,) in db.execute("SELECT record FROM dev")
            )
            counts = {
                "kb": write_entities(draft / "kb.jsonl", progress.tracked(_entities(db, lost), "Writing entities")),
                "corpus": write_documents(
                    draft / "corpus.jsonl", progress.tracked(_corpus(db, lost), "Writing documents")
                ),
                "dev": write_documents(draft / "dev.jsonl", dev),
            }
            # A model from the hub can be had again by its name.
            if own := Path(state.encoder_name).is_absolute():
                shutil.copytree(path / state.encoder, draft / "encoder")
        for name in (name for name, count in counts.items() if not count):
            (draft / f"{name}.jsonl").unlink()
        if out.exists():
            out.rmdir()
        draft.rename(out)
    finally:
        delete(draft)
    if lost:
        logger.warning("damaged records left out, such as %r: %d", lost[0], len(lost))
    return counts | {"command": _command(state, out, counts, own), "lost": lost}


def _entities(db: sqlite3.Connection, lost: list[str]) -> Iterator[Entity]:
    query = "SELECT id, record, checksum, release, retired FROM entities WHERE record IS NOT NULL ORDER BY source"
    for id, record, expected, release, retired in db.execute(query):
        try:
            entity = entity_of(record, expected)
        except DamageError:
            lost.append(id)
            continue
        if retired or release != expected:
            entity.extra[NOTE] = RETIRED if retired else ADDED if release is None else EDITED
        yield entity


def _corpus(db: sqlite3.Connection, lost: list[str]) -> Iterator[Document]:
    add_checksums(db)
    damaged = {id for kind, query in CHANGED.items() if kind != "entity" for (id,) in db.execute(query)}
    lost += sorted(damaged)
    numbers = (n for n, id in db.execute("SELECT number, id FROM documents ORDER BY source") if id not in damaged)
    for stored in stored_documents(db, numbers):
        document, corrected = stored.as_given(), {(x.start, x.end) for x in stored.labels if x.correction}
        for mention in document.mentions or ():
            if (mention.start, mention.end) in corrected:
                mention.extra[NOTE] = CORRECTION
        yield document


def _command(state: State, out: Path, counts: dict[str, int], own_encoder: bool) -> str:
    options = {name: out / f"{name}.jsonl" for name, count in counts.items() if count}
    settings = {"encoder": out / "encoder" if own_encoder else state.encoder_name, "lang": state.lang}
    limits = {"max-mentions": state.max_mentions, "layers": None if own_encoder else state.layers}
    given = (options | settings | limits).items()
    words = [word for name, value in given if value for word in (f"--{name}", str(value))]
    return shlex.join(["knowlink", "index", "NEW", *words, "--new-ids"])
