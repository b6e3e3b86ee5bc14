"""Building and editing an index, and the other things that it is asked."""

import asyncio
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlencode

from msgspec.structs import replace

from knowlink import Document, Linker, read_entities, write_documents, write_entities
from rows import Bench, Row, best_of, in_new_process, inputs, timed
from rows.interfaces import command, post_all, serving
from rows.linking import documents_of, index_of, scored
from rows.rivals import DENSE, SCISPACY

_SET = "ncbi"


def _each_sentence(index: str, method: str, sentences: list[Document], entity: str) -> float:
    with Linker.open(index) as linker:
        calls = {
            "label": lambda each, span: linker.label(each, span.start, span.end, entity),
            "nearest": lambda each, span: linker.nearest(each, span.start, span.end),
            "search": lambda each, span: linker.search(each.text[span.start : span.end]),
        }
        return timed(lambda: [calls[method](each, each.mentions[0]) for each in sentences])


def building(bench: Bench) -> Iterator[Row]:
    """Build and change an index. The peer can only build its own again."""
    folder, index = bench.data / "linking" / _SET, bench.scratch / "index"
    # The peer's model is exported on its first run, which is not timed.
    with DENSE.running(bench, _SET) as ask:
        anew, peer = ask(build=bench.scratch / "names.faiss"), f"{DENSE.name}, building anew"
    kb, train, dev = (folder / f"{name}.jsonl.gz" for name in ("kb", "train", "dev"))
    entities, release = list(read_entities(kb)), bench.scratch / "release.jsonl"
    write_entities(
        release, (replace(e, name=f"{e.name}, revised") if n % 100 == 0 else e for n, e in enumerate(entities))
    )
    for name, given, *arguments in (
        ("index", f"`{_SET}`", "--kb", kb, "--corpus", train, "--dev", dev),
        ("add", "100 labelled abstracts", "--corpus", folder / "test.jsonl.gz"),
        ("update", "A release with 1% changed", "--kb", release),
        ("remove", "One entity", "--entity", entities[0].id),
        ("calibrate", f"`{_SET}`"),
        ("compact", f"`{_SET}`"),
        ("check", f"`{_SET}`"),
        ("export", f"`{_SET}`", bench.scratch / "exported"),
    ):
        yield Row(name, "command", given, 1, "", command(name, index, *arguments), peer, anew)


def asking(bench: Bench) -> Iterator[Row]:
    """Ask about one sentence at a time."""
    test, index = documents_of(bench, _SET), shutil.copytree(index_of(bench, _SET), bench.scratch / "copy")
    sentences, entity, source = list(inputs.sentences(test)), test[0].mentions[0].ids[0], bench.scratch / "input.jsonl"
    write_documents(source, sentences)
    with DENSE.running(bench, _SET) as ask:
        (looking,) = best_of(partial(ask, source=source, target=bench.scratch / "theirs.jsonl", one_by_one=True))
        adding = ask(source=source, add_to=bench.scratch / "names.faiss")
    row = partial(Row, input="100 sentences, a call each", amount=len(sentences), unit="calls")
    looked = {"peer": DENSE.name, "peer_seconds": looking}
    added = {"peer": f"{DENSE.name}, adding a name and saving", "peer_seconds": adding}
    for method, peer in ("nearest", looked), ("search", looked), ("label", added):
        yield row(method, "Python", seconds=in_new_process(_each_sentence, index, method, sentences, entity), **peer)
    spans = [(each, each.mentions[0]) for each in sentences]
    queries = [{"queries": {"q": {"query": each.text[span.start : span.end]}}} for each, span in spans]
    labels = [{"document": each.to_dict(), "start": 0, "end": span.end, "entity": entity} for each, span in spans]
    with serving(index) as (_, port):
        for name, bodies, peer in (
            ("reconcile", [urlencode({"queries": json.dumps(each["queries"])}) for each in queries], looked),
            ("label", map(json.dumps, labels), added),
        ):
            sent = post_all(port, f"/{name}", map(str.encode, bodies), 1)
            yield row(name, "HTTP", seconds=timed(partial(asyncio.run, sent)), **peer)


def reporting(bench: Bench) -> Iterator[Row]:
    """Run the commands that link and then report."""
    index, test = index_of(bench, _SET), bench.data / "linking" / _SET / "test.jsonl.gz"
    with SCISPACY.running(bench, _SET) as ask:
        linking = SCISPACY.importing(bench) + ask(source=test, target=(theirs := bench.scratch / "theirs.jsonl"))
    for name, peer, seconds in (
        (
            "evaluate",
            "scispaCy, with its imports, and `score.py`",
            linking + timed(partial(scored, bench, _SET, theirs)),
        ),
        ("discover", "scispaCy, with its imports, only linking", linking),
    ):
        yield Row(name, "command", "100 abstracts", 1, "", *best_of(partial(command, name, index, test)), peer, seconds)
    spacy = partial(subprocess.run, [sys.executable, "-m", "spacy", "--help"], check=True, capture_output=True)
    ours, theirs = best_of(partial(command, "--help"), partial(timed, spacy))
    yield Row("`--help`", "command", "", 1, "", ours, "`spacy --help`", theirs)


def rows(bench: Bench) -> Iterator[Row]:
    """Time it all."""
    for part in building, asking, reporting:
        yield from part(bench)
