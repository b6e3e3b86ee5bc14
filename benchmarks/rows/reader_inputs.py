"""Files that are large enough to time, made from the real ones."""

import bz2
import gzip
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from knowlink import Document, Entity


def written(target: Path, content: bytes) -> Path:
    """Write a file, and the folders that it needs."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
    return target


def unpacked(file: Path) -> bytes:
    """Return a file's content, so that neither side's time goes on unpacking it."""
    return {".gz": gzip.decompress, ".bz2": bz2.decompress}.get(file.suffix, bytes)(file.read_bytes())


def repeated(file: Path, copies: int, first: bytes = b"", closing: bytes = b"", own: bytes = b"") -> bytes:
    """Repeat what lies between the `first` record and the `closing`. A copy's number follows each match of `own`."""
    data = unpacked(file)
    start, end = data.index(first), data.rindex(closing)
    body = data[start:end]
    bodies = (re.sub(own, rb"\g<0>%d" % n, body) if own and n else body for n in range(copies))
    return data[:start] + b"".join(bodies) + data[end:]


def wiki(dump: Path, copies: int) -> bytes:
    """Make a larger dump, in which each copy of a page has a title and link targets of its own."""
    return repeated(dump, copies, b"<page>", b"</mediawiki>", rb"(<title>|\[\[)(?=[^:\]<]*[|\]<])")


def table(rows: Iterable[Sequence[object]], separator: str = "\t", end: str = "\n") -> bytes:
    """Join cells, and quote none."""
    return "".join(separator.join(map(str, row)) + end for row in rows).encode()


def workbook(target: Path, entities: list[Entity]) -> Path:
    """Write a sheet with a row for each entity."""
    import openpyxl

    book = openpyxl.Workbook()
    for row in [("id", "name", "synonyms"), *((each.id, each.name, "|".join(each.aliases)) for each in entities)]:
        book.active.append(row)
    book.save(target)
    return target


def umls(folder: Path, entities: list[Entity]) -> Path:
    """Lay a knowledge base out as the Metathesaurus is, which is not public."""
    concepts = {f"C{n:07}": each for n, each in enumerate(entities)}
    atom = "{}|ENG|{}|L0000005|PF|S0007492|Y|A26634265||M0019694|D012711|MSH|PEP|D012711|{}|0|N|256"
    atoms = (
        [atom.format(id, "S" if n else "P", name.replace("|", " "))]
        for id, each in concepts.items()
        for n, name in enumerate([each.name, *each.aliases])
    )
    types = ([id, "T023", "A1.2.3.1", "Body Part", "AT17648347", 256] for id in concepts)
    defined = ((id, " ".join(each.description.replace("|", " ").split())) for id, each in concepts.items())
    definitions = ([id, "A0016515", "AT38152019", "", "MSH", text, "N", ""] for id, text in defined if text)
    for name, rows in {"MRCONSO": atoms, "MRSTY": types, "MRDEF": definitions}.items():
        written(folder / f"{name}.RRF", table(rows, "|", "|\n"))
    return folder


def snomed(folder: Path, entities: list[Entity]) -> Path:
    """Lay a knowledge base out as SNOMED CT is, which is not public."""
    ids = {each.id: 100_000 + n for n, each in enumerate(entities)}
    names = [
        [ids[each.id], "en", 900000000000013009 if n else 900000000000003001, name]
        for each in entities
        for n, name in enumerate([f"{each.name} (body structure)", each.name, *each.aliases])
    ]
    parents = [[ids[each.id], ids[to], 116680003] for each in entities for _, to in each.relations if to in ids]
    files = {
        "Concept": ([], [[] for _ in ids]),
        "Description": (["conceptId", "languageCode", "typeId", "term"], names),
        "Relationship": (["sourceId", "destinationId", "typeId"], parents),
    }
    for name, (headings, rows) in files.items():
        lines = ([id, 20020131, 1, 900000000000207008, *row] for id, row in enumerate(rows, 100_000))
        content = table([["id", "effectiveTime", "active", "moduleId", *headings], *lines], end="\r\n")
        written(folder / f"sct2_{name}_Snapshot_INT.txt", content)
    return folder


def mewsli(folder: Path, documents: list[Document]) -> Path:
    """Lay a corpus out as one language of Mewsli-9 is."""
    texts = {f"en-{n}": each for n, each in enumerate(documents)}
    for id, document in texts.items():
        written(folder / "text" / id, document.text.encode())
    mentions = ([id, m.start, m.end - m.start, m.text, m.ids[0]] for id in texts for m in texts[id].mentions if m.ids)
    written(folder / "mentions.tsv", table([["docid", "position", "length", "mention", "qid"], *mentions]))
    written(folder / "docs.tsv", table([["docid", "title"], *([id, each.id] for id, each in texts.items())]))
    return folder
