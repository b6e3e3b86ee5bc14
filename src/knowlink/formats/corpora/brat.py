"""brat's standoff format: a .txt file, and its labels in an .ann file beside it."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

from msgspec import UNSET

from knowlink.data.documents import MACHINE, Document
from knowlink.data.errors import InputError
from knowlink.formats import text as plain
from knowlink.formats.corpora import folder
from knowlink.formats.files import STANDARD_STREAM, PathLike, writing
from knowlink.formats.labels import entity_of, linked_name
from knowlink.formats.quotes import Claim, parts_of, placed
from knowlink.formats.source import Source

_SPAN = re.compile(r"(T\S*)\t(\S+) (\d{1,18} \d{1,18}(?:;\d{1,18} \d{1,18})*)(?:\t(.*))?")
_LINK = re.compile(r"N\S*\t\S+ (\S+) ([^\t]+)(\t.*)?")
# It holds the answer too, so that one which a person has changed in brat is theirs.
_OWN_ANSWER = re.compile(rf"#\S*\tAnnotatorNotes (\S+)\t{MACHINE}: (\S+).*")
_WITHIN_A_LINE, _SPACE = re.compile(r"[^\r\n]+"), re.compile(r"\s")
_LONGEST_NAME = 50


def read(source: Source) -> Iterator[Document]:
    """Read the spans and their normalisations. Events, relations and attributes are left out."""
    if source.is_folder:
        yield from folder.read(source)
        return
    name = re.sub(r"\.(ann|txt)(?=(\.\w+)?$)", ".{}", source.path.name.replace("{", "{{").replace("}", "}}"))
    with Source.open(source.path.with_name(name.format("txt")), source) as file:
        (document,) = plain.read_whole(file)
    with Source.open(source.path.with_name(name.format("ann")), source) as file:
        claims = _claims(file)
    document.id, document.origin = name.rpartition(".{}")[0].format(), source.name
    document.mentions = placed(document.text, claims, source) if claims else None
    document.complete = False if len(document.mentions or ()) < len(claims) else None
    yield document


def _claims(source: Source) -> list[Claim]:
    claims, links, answers = dict[str, Claim](), list[tuple[str, str, int]](), dict[str, str]()
    for number, line in source.lines():
        if span := _SPAN.fullmatch(line):
            parts = [(int(start), int(end)) for start, end in map(str.split, span[3].split(";"))]
            claims[span[1]] = Claim.of_parts(parts, span[4], source.at(number), UNSET, span[2])
        elif link := _LINK.fullmatch(line):
            links.append((link[1], link[2].strip(), number))
        elif answer := _OWN_ANSWER.fullmatch(line):
            answers[answer[1]] = answer[2]
        elif re.match(r"[ERAM#*]\S*\t", line):
            source.note("events, relations, attributes and notes left out")
        elif line.strip():
            raise source.error(f"expected a line of brat's standoff format, not {line[:60]!r}", number)
    for target, id, number in links:
        if claim := claims.get(target):
            mention = claim.mention
            mention.entity = [*mention.ids, id] if mention.entity else entity_of(id)
            mention.source = MACHINE if answers.get(target) == id else None
        else:
            source.note("normalisations skipped, which are of no span", source.at(number))
    for target in answers.keys() & claims.keys() - {target for target, _, _ in links}:
        claims[target].mention.source = MACHINE
    return sorted(claims.values(), key=lambda claim: claim.span)


def write(path: PathLike, documents: Iterable[Document]) -> None:
    """Write a new folder with two files for each document; or, for one document, the .ann file that is named."""
    if path == STANDARD_STREAM:
        raise InputError("brat is a folder of files; name one with -o")
    if (target := Path(path)).suffix == ".ann":
        return _write_one(target, iter(documents))
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError("this exists; brat's files need a new or an empty folder", str(path))
    with tempfile.TemporaryDirectory(prefix=".", dir=target.resolve().parent) as scratch:
        (draft := Path(scratch, "brat")).mkdir()
        taken: dict[str, int] = {}
        for document in documents:
            name = (
                re.sub(r"[^\w.-]|^\.", "_", re.sub(r"^.*/(?=.*\.txt$)|\.txt$", "", document.id))[:_LONGEST_NAME] or "_"
            )
            taken[name.lower()] = times = taken.get(name.lower(), 0) + 1
            name += f"+{times}" * (times > 1)
            (draft / f"{name}.txt").write_bytes(document.text.encode())
            (draft / f"{name}.ann").write_bytes(_standoff(document))
        draft.replace(target.resolve())
    return None


def _write_one(target: Path, documents: Iterator[Document]) -> None:
    if not (document := next(documents, None)) or next(documents, None):
        raise InputError("an .ann file holds one document; name a folder, with --to brat", str(target))
    if not (text := target.with_suffix(".txt")).exists():
        with writing(text) as stream:
            stream.write(document.text.encode())
    elif text.read_bytes().removeprefix(b"\xef\xbb\xbf") != document.text.encode():
        raise InputError("this holds another text, which would be lost; write to another name", str(text))
    with writing(target) as stream:
        stream.write(_standoff(document))


def _standoff(document: Document) -> bytes:
    lines, links = [], count(1)
    for number, mention in enumerate(document.mentions or (), 1):
        # A span cannot cross the end of a line.
        parts = [m.span() for each in parts_of(mention) for m in _WITHIN_A_LINE.finditer(document.text, *each)]
        if not parts:
            continue
        quote = " ".join(document.text[start:end] for start, end in parts)
        lines.append(f"T{number}\t{_word(mention.type or 'Entity')} {';'.join(f'{a} {b}' for a, b in parts)}\t{quote}")
        ids = ["NIL"] if mention.entity is None else list(map(_word, mention.ids))
        for id in ids:
            lines.append(
                f"N{next(links)}\tReference T{number} {id}\t{' '.join(linked_name(mention, mention.text).split())}"
            )
        if mention.source == MACHINE:
            chance = "" if mention.probability is None else f" {mention.probability}"
            lines.append(f"#{number}\tAnnotatorNotes T{number}\t{MACHINE}: {(ids or ['-'])[0]}{chance}")
    return "".join(f"{line}\n" for line in lines).encode()


def _word(text: str) -> str:
    return _SPACE.sub("_", text)
