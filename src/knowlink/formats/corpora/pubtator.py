"""PubTator: a title, an abstract, and a line for each mention. Offsets count the two joined by one character."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from knowlink.data.documents import MACHINE, Document, Mention
from knowlink.formats.files import PathLike, writing
from knowlink.formats.labels import entity_of
from knowlink.formats.quotes import Claim, is_offset, placed
from knowlink.formats.source import Source

_TEXT = re.compile(r"([^\t|]+)\|([ta])\|(.*)", re.DOTALL)
_BREAKS = re.compile(r"[^\S ]|[\x1c-\x1e]")


def read(source: Source) -> Iterator[Document]:
    """Read each document. Relations are left out."""
    document, claims = None, list[Claim]()
    for number, line in source.lines():
        if not line.strip() or line[0] == "#":
            continue
        part, cells = "|" in line and _TEXT.match(line), line.split("\t")
        if part and part[2] == "t":
            yield from _finished(document, claims, source)
            document, claims = Document(part[1].strip(), part[3], title=part[3] or None, origin=source.at(number)), []
        elif not document or (part[1] if part else cells[0]).strip() != document.id:
            raise source.error(f"expected `ID|t|title`, or a line of the document above it, not {line[:60]!r}", number)
        elif part:
            document.text += f" {part[3]}" if part[3] else ""
        elif len(cells) > 4 and is_offset(cells[1]) and is_offset(cells[2]):
            claims.append(_claim(cells, source.at(number), source))
        elif len(cells) > 3 and not cells[1].isdecimal():
            source.note("relations left out")
        elif len(cells) > 1 and not cells[1].isdecimal():
            source.note("lines skipped, which have no offsets", source.at(number))
        else:
            raise source.error("a mention needs its start, end, text and type; is the file cut off?", number)
    yield from _finished(document, claims, source)


def write(path: PathLike, documents: Iterable[Document]) -> None:
    """Write documents, with a space for each tab and line break. A seventh column marks knowlink's own answers."""
    with writing(path) as stream:
        for document in documents:
            id, text, cut = re.sub(r"[\s|]|^#", "_", document.id), _one_line(document.text), _title_end(document)
            lines = [f"{id}|t|{text[:cut]}", f"{id}|a|{text[cut + 1 :]}"]
            for m in document.mentions or ():
                entity = "-1" if m.entity is None else "|".join(m.ids)
                cells = f"{text[m.start : m.end]}\t{_one_line(m.type or 'Entity')}\t{_one_line(entity)}"
                lines.append(f"{id}\t{m.start}\t{m.end}\t{cells}" + (f"\t{MACHINE}" if m.source == MACHINE else ""))
            stream.write("\n".join([*lines, "", ""]).encode())


def _one_line(text: str) -> str:
    return text if text.isprintable() else _BREAKS.sub(" ", text)


def _claim(cells: list[str], origin: str, source: Source) -> Claim:
    kind, entity = cells[4], cells[5] if len(cells) > 5 else ""
    if "|" in kind:
        source.note("mentions whose id stands in the place of their type", origin)
        kind, entity = "", kind
    machine = MACHINE if len(cells) > 6 and cells[6] == MACHINE else None
    mention = Mention(int(cells[1]), int(cells[2]), entity_of(entity), kind.strip() or None, machine)
    return Claim(mention, cells[3], origin)


def _finished(document: Document | None, claims: list[Claim], source: Source) -> Iterator[Document]:
    """Leave a document with no lines of mentions unlabelled, so that `link` finds them."""
    if document:
        document.mentions = placed(document.text, claims, source) if claims else None
        document.complete = False if len(document.mentions or ()) < len(claims) else None
        yield document.checked()


def _title_end(document: Document) -> int:
    """Find a space after the title, or else after the first sentence, that no mention holds."""
    text, title = document.text, document.title or ""
    known = [len(title)] if title and text.startswith(title) and text[len(title) : len(title) + 1].isspace() else []
    places = chain(known, (match.start() for match in re.finditer(r"(?<=[.!?])\s|\n", text[:2000])))
    free = (at for at in places if not any(m.start <= at < m.end for m in document.mentions or ()))
    return next((at for at in free if 0 < at < len(text) - 1), len(text))
