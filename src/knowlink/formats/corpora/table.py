"""Documents as a table with a column of text; and a row for each mention, as output."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

from knowlink.data.documents import DOCUMENT_KEYS, Document, Mention
from knowlink.data.errors import InputError
from knowlink.formats.files import PathLike
from knowlink.formats.grid import write_rows
from knowlink.formats.headings import Role, Sheet, sheet
from knowlink.formats.labels import entity_of, linked_name
from knowlink.formats.quotes import Claim, placed
from knowlink.formats.source import Source

ROLES = {
    "text": Role("text fulltext content body sentence abstract note document context", r"\w+ text"),
    "id": Role("id docid documentid textid noteid pmid"),
    "title": Role("title"),
    "lang": Role("lang language"),
    "start": Role("start begin startoffset"),
    "end": Role("end endoffset"),
    "mention": Role("mention surface"),
    "entity": Role("entity entityid conceptid cui qid"),
    "type": Role("mentiontype entitytype"),
    "label": Role(""),
    "text_pair": Role("textpair"),
}
_OF_A_MENTION = ("start", "end", "mention", "entity", "type")
_WRITTEN = ["document_id", "start", "end", "mention", "entity", "name", "probability", "type", "source"]

_Row = tuple[dict[str, str], str]


def read(source: Source) -> Iterator[Document]:
    """Read a document from each row. Rows that mark mentions, and follow one another with one text, are one."""
    table = sheet(source, ROLES, {"text"})
    if _lacks_its_texts(table):
        advice = "correct links in JSON lines or on the review page"
        raise source.error(f'this is a table of links, without their texts; add a column "text", or {advice}')
    if "text" not in (roles := {column.role for column in table.columns}):
        found = f", but the first row is {table.opening[0][0]!r:.200}" if table.opening else ""
        raise source.error(f'expected a heading row with a column "text"{found}; or give --column text=HEADING or =1')
    marks = "entity" in roles or "mention" in roles or {"start", "end", "type"} <= roles
    has_abstracts = any(each.role == "text" and each.heading.lower() == "abstract" for each in table.columns)
    roles -= set() if marks else set(_OF_A_MENTION)
    keys = {c: c.role if c.role and c.role in roles else _key(c.heading) for c in table.columns if c.heading}
    rows = (({keys[c]: cell for c, cell in cells if c.heading}, origin) for cells, origin in table.rows())
    for _, group in groupby(rows, lambda row: (row[0].get("id"), row[0].get("text")) if marks else row[1]):
        same = list(group)
        (first, origin), text = same[0], same[0][0].get("text", "")
        if has_abstracts and not marks and "title" in first:
            text = f"{first['title']} {text}" if text else first["title"]
        record = {key: cell for key, cell in first.items() if key not in _OF_A_MENTION} if marks else first
        document = Document.from_dict(record | {"id": first.get("id", origin).strip(), "text": text}, origin)
        if marks:
            document.mentions = placed(text, [claim for row in same if (claim := _claim(row, text))], source)
            document.complete = False
        yield document


def holds_documents(source: Source) -> bool:
    """Say whether a table has a column of text, and is not rather a knowledge base with a column of notes."""
    if chosen := source.file.columns.keys() & {"text", "name"}:
        return "text" in chosen
    columns = sheet(source, ROLES, {"text"}).columns
    is_plain = any(each.heading.lower() == "text" for each in columns)
    has_names = any(re.search(r"name|term|synonym|alias|pref", each.heading.lower()) for each in columns)
    return is_plain or (any(each.role == "text" for each in columns) and not has_names)


def write(path: PathLike, documents: Iterable[Document]) -> None:
    """Write a row for each mention, and one for a document that has none."""

    def rows(document: Document) -> Iterator[list[object]]:
        for m in document.mentions or ():
            name = linked_name(m)
            entity, chance = (
                "NIL" if m.entity is None else "|".join(m.ids),
                "" if m.confidence is None else m.confidence,
            )
            yield [document.id, m.start, m.end, m.text, entity, name, chance, m.type or "", m.source or ""]
        if not document.mentions:
            yield [document.id, *[""] * (len(_WRITTEN) - 1)]

    write_rows(path, chain([_WRITTEN], chain.from_iterable(map(rows, documents))))


def _lacks_its_texts(table: Sheet) -> bool:
    """Say whether `write` made a table. Any of its columns, taken for the text, would replace the real one."""
    first = table.opening[0][0] if table.opening else []
    headings = {each.lower() for each in [column.heading for column in table.columns] or first}
    texts = {column.heading.lower() for column in table.columns if column.role == "text"}
    return headings.issuperset(_WRITTEN[:4]) and texts.issubset(_WRITTEN)


def _key(heading: str) -> str:
    return heading.lower() + "_" * (heading.lower() in DOCUMENT_KEYS)


def _claim(row: _Row, text: str) -> Claim | None:
    """Take the span from the offsets, or else from the quoted mention. With neither, the text is one mention."""
    cells, origin = row
    if cells.keys().isdisjoint(_OF_A_MENTION):
        return None
    quote = cells.get("mention", "").strip() or None
    start, end = (0, len(text)) if not quote else (at := text.find(quote), at + len(quote))
    if "start" in cells or "end" in cells:
        try:
            start, end = (int(cells.get(key, "").strip().removesuffix(".0")) for key in ("start", "end"))
        except ValueError:
            raise InputError("start and end must be whole numbers", origin) from None
    elif quote and text.count(quote) > 1:
        start = end = -len(text)
    mention = Mention(start, end, entity_of(cells.get("entity")), cells.get("type"), cells.get("source"))
    return Claim(mention, quote, origin)
