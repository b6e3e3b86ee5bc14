"""Mewsli-9: for each language a folder with docs.tsv, mentions.tsv and text/."""

from collections.abc import Iterator
from pathlib import Path

from knowlink.data.documents import Document, Mention
from knowlink.data.errors import InputError
from knowlink.formats import text as plain
from knowlink.formats.labels import entity_of
from knowlink.formats.quotes import Claim, is_offset, placed
from knowlink.formats.scratch import Groups
from knowlink.formats.source import Source
from knowlink.formats.tables import Row, Table, rows_of

_MENTIONS = Table(("docid", "position", "length", "mention", "qid"))
_DOCUMENTS = Table(("docid", "title"))


def read(source: Source) -> Iterator[Document]:
    """Read one language, given its folder or either table, or every language under a folder."""
    tables = (
        sorted(source.path.rglob("mentions.tsv*")) if source.is_folder else [_table(source.path.parent, "mentions")]
    )
    for table in tables:
        with Groups() as mentions:
            with Source.open(table, source) as file:
                mentions.add((row.cells[0], _mention(row)) for row in rows_of(file, _MENTIONS))
            with Source.open(_table(table.parent, "docs"), source) as file:
                for (id, title), origin in rows_of(file, _DOCUMENTS):
                    yield _document(table.parent, id, title, mentions[id], origin, source)
                    mentions.add([(id, None)])
            for *_, origin in (each for _, own in mentions.items() if own[-1] for each in own):
                source.note("mentions skipped, whose document is not in docs.tsv", origin)


def _table(folder: Path, name: str) -> Path:
    return min(folder.glob(f"{name}.tsv*"), default=folder / f"{name}.tsv")


def _mention(row: Row) -> tuple[int, int, str, str, str]:
    if not is_offset(row.cells[1]) or not is_offset(row.cells[2]):
        raise InputError("a mention's position and length must be whole numbers", row.origin)
    return int(row.cells[1]), int(row.cells[1]) + int(row.cells[2]), row.cells[3], row.cells[4], row.origin


def _document(folder: Path, id: str, title: str, rows: list[list[str] | None], origin: str, source: Source) -> Document:
    if Path(id).name != id or id == "..":
        raise InputError(f"the docid {id!r} is no plain file name", origin)
    with Source.open(folder / "text" / id, source) as file:
        (document,) = plain.read_whole(file)
    stated = sorted(filter(None, rows))
    claims = [Claim(Mention(int(start), int(end), entity_of(qid)), quote, at) for start, end, quote, qid, at in stated]
    lang = id.rpartition("-")[0] or None
    # Only the first mention of an entity is a link, as a rule.
    return Document(id, document.text, placed(document.text, claims, source), lang, title, False, origin=origin)
