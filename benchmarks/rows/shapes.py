"""Inputs of many shapes, each through the four interfaces."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from knowlink import Document, Linker, Mention, write_documents
from rows import Bench, Row, best_of, inputs, interfaces
from rows.linking import documents_of, index_of, scored
from rows.rivals import DENSE, GILDA, GILDA_DETECTING, MEDCAT, SCISPACY, Rival


class Shape(NamedTuple):
    """Documents for a set's index. The first rival meets every interface, and any others only Python."""

    name: str
    index: str
    documents: list[Document]
    rivals: list[Rival]
    one_by_one: bool = False
    is_test_split: bool = False
    repeats: int = 2


def with_known_names(bench: Bench, index: str, documents: list[Document]) -> list[Document]:
    """Mark the names that an index finds."""
    with Linker.open(index_of(bench, index)) as linker:
        found = linker.link_many(documents, detect=True, candidates=1)
        return [replace(each, mentions=[Mention(m.start, m.end) for m in each.mentions]) for each in found]


def shapes(bench: Bench) -> Iterator[Shape]:
    """Yield the inputs, none of which anything was tuned on."""
    ncbi, articles = documents_of(bench, "ncbi"), documents_of(bench, "uberon")
    book, both = [inputs.book(articles, 900_000)], [SCISPACY, DENSE]
    yield Shape("100 sentences, a call each", "ncbi", list(inputs.sentences(ncbi)), both, one_by_one=True)
    yield Shape("100 abstracts", "ncbi", ncbi, [SCISPACY])
    yield Shape("30 articles", "uberon", articles, [SCISPACY])
    yield Shape("A book", "uberon", book, both, repeats=1)
    yield Shape("Chinese sentences", "xlbel", [d for d in documents_of(bench, "xlbel") if d.lang == "zh"], both)
    yield Shape("OCR in five languages", "hipe", documents_of(bench, "hipe")[::3], [SCISPACY])
    yield Shape("A stream: the 100 abstracts, 100 times", "ncbi", list(inputs.copies(ncbi, 100)), [GILDA, DENSE])
    others = with_known_names(bench, "bc5cdr", documents_of(bench, "medmentions", "train", "test"))
    yield Shape("A stream: known names in 3,300 new abstracts", "bc5cdr", others, [GILDA], repeats=1)
    detectors = [GILDA_DETECTING, MEDCAT]
    yield Shape("100 abstracts", "ncbi", inputs.unmarked(ncbi), detectors, is_test_split=True)
    yield Shape("30 articles", "uberon", inputs.unmarked(articles), detectors, is_test_split=True, repeats=1)


def _rows(bench: Bench, shape: Shape) -> Iterable[Row]:
    source, ours, theirs = (bench.scratch / f"{name}.jsonl" for name in ("input", "ours", "theirs"))
    write_documents(source, shape.documents)
    index, first, manner = index_of(bench, shape.index), shape.rivals[0], {"one_by_one": shape.one_by_one}
    if shape.documents[0].mentions is None:
        feature, amount, unit = "detect and link", sum(len(each.text) for each in shape.documents) / 1000, "kB"
    else:
        feature, amount, unit = "link", sum(len(each.mentions) for each in shape.documents), "mentions"

    def row(interface: str, seconds: float, peer: str, peer_seconds: float) -> Row:
        return Row(feature, interface, shape.name, amount, unit, seconds, peer, peer_seconds)

    for rival in shape.rivals:
        with rival.running(bench, shape.index) as ask:
            other = partial(ask, source=source, target=theirs, **manner)
            seconds, peer_seconds = best_of(
                partial(interfaces.python, index, source, ours, **manner), other, repeats=shape.repeats
            )
        scores = (scored(bench, shape.index, each)["end_to_end_f1"] for each in (ours, theirs))
        yield row("Python", seconds, rival.name, peer_seconds)._replace(
            quality=tuple(scores) if shape.is_test_split else None
        )
        if rival != first:
            continue
        for name, interface in ("HTTP", interfaces.http), ("spaCy", interfaces.spacy):
            yield row(name, interface(index, source, **manner), rival.name, peer_seconds)
        start, peer = min(rival.importing(bench) for _ in range(2)), f"{rival.name}, with its imports"
        if shape.one_by_one:
            write_documents(bench.scratch / "one.jsonl", shape.documents[:1])
            (seconds,) = best_of(partial(interfaces.command, "link", index, bench.scratch / "one.jsonl", "-o", ours))
            yield Row(feature, "command", "One sentence, from a cold start", 1, "", seconds, peer, start)
        else:
            yield row("command", interfaces.command("link", index, source, "-o", ours), peer, start + peer_seconds)


def rows(bench: Bench) -> Iterator[Row]:
    """Link each shape."""
    for shape in shapes(bench):
        yield from _rows(bench, shape)
