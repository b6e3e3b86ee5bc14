"""Each reader and writer of files, and `knowlink convert`, beside what users would otherwise take."""

import bz2
import csv
import json
import logging
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

import knowlink
from knowlink import Candidate, Document, Evidence
from rows import Bench, Row, best_of, timed
from rows import reader_inputs as inputs
from rows import reader_peers as peers

CONVERT = [sys.executable, "-m", "knowlink", "convert"]
# A side that is quicker than this is run again until it has taken so long.
LEAST_SECONDS = 0.1
CANDIDATES, WIKI_COPIES = 10, 5


class Case(NamedTuple):
    """A file to read, and the peers that can, by name. The fastest is shown."""

    feature: str
    input: str
    path: Path
    peers: dict[str, Callable[[Path], peers.Facts]]
    format: str | None = None


def rows(bench: Bench) -> Iterator[Row]:
    """Time the readers, the writers and the command."""
    # What a reader leaves out would be reported on every run.
    logging.disable(logging.WARNING)
    try:
        yield from (_read(case, knowlink.read_entities, "entities") for case in _knowledge_bases(bench))
        yield from (_read(case, knowlink.read_documents, "documents") for case in _corpora(bench))
        yield from _writers(bench)
        yield from _commands(bench)
        yield from _wikipedia(bench)
    finally:
        logging.disable(logging.NOTSET)


def _knowledge_bases(bench: Bench) -> Iterator[Case]:
    real, scratch = bench.data / "formats", bench.scratch / "knowledge bases"
    entities = list(knowlink.read_entities(bench.data / "linking/uberon/kb.jsonl.gz"))

    def made(name: str, content: bytes) -> Path:
        return inputs.written(scratch / name, content)

    path = made("kb.jsonl", inputs.unpacked(bench.data / "linking/uberon/kb.jsonl.gz"))
    yield Case("Read entities as JSON lines", "Uberon", path, {"json, unchecked": peers.json_entities})
    concepts = json.loads((real / "scispacy/umls_test_fixture.json").read_bytes())
    peers.json_write(path := scratch / "scispacy.jsonl", concepts * 500)
    yield Case("Read scispaCy's entities", "its fixture, 500 times", path, {"json, unchecked": peers.json_scispacy})
    path = made("wikidata.json", inputs.unpacked(real / "wikidata/sample_wikidata_items.json.bz2"))
    yield Case("Read Wikidata", "a dump's sample", path, {"json, unchecked": peers.json_wikidata})
    path = made("symp.obo", inputs.repeated(real / "obo/symp.obo", 10, b"[Term]", b"[Typedef]", b"SYMP:"))
    obo = {"fastobo": peers.fastobo_terms, "obonet": peers.obonet_terms}
    yield Case("Read OBO", "Symptom Ontology, 10 times", path, obo)
    owl = {"pronto": peers.pronto_terms, "rdflib": peers.rdflib_terms}
    yield Case("Read OWL", "Symptom Ontology", real / "owl/symp.owl", owl)
    yield Case("Read SKOS", "Unified Astronomy Thesaurus", real / "skos/UAT.rdf", {"rdflib": peers.rdflib_terms})
    path = made(
        "mesh.xml",
        inputs.repeated(real / "mesh/desc-samples.xml", 20, b"<DescriptorRecord ", b"</DescriptorRecordSet>"),
    )
    yield Case("Read MeSH", "sample descriptors, 20 times", path, {"lxml, unchecked": peers.lxml_mesh})
    path = inputs.umls(scratch / "umls", entities)
    yield Case("Read UMLS", "Uberon in its layout", path, {"pandas, in memory": peers.pandas_umls})
    path = inputs.snomed(scratch / "snomed", entities)
    yield Case("Read SNOMED CT", "Uberon in its layout", path, {"pandas, in memory": peers.pandas_snomed})
    path = made("ctd.tsv", inputs.repeated(real / "csv/CTD_diseases.tsv", 20, b"10p Deletion", own=b"\t(MESH|OMIM):"))
    yield Case("Read a table of entities", "CTD's diseases, 20 times", path, {"pandas": peers.pandas_ctd})
    path = inputs.workbook(scratch / "terms.xlsx", entities[:5000])
    yield Case("Read a workbook of entities", "a part of Uberon", path, {"pandas on calamine": peers.pandas_workbook})
    path = made("uberon.spo", inputs.table((each.id, *pair) for each in entities for pair in each.relations))
    yield Case("Read triples", "Uberon's relations", path, {"csv, unchecked": peers.csv_triples})


def _corpora(bench: Bench) -> Iterator[Case]:
    real, scratch = bench.data / "formats", bench.scratch / "corpora"
    documents = list(knowlink.read_documents(ncbi := real / "pubtator/NCBItrainset_corpus.txt"))

    def made(name: str, content: bytes) -> Path:
        return inputs.written(scratch / name, content)

    path = made("corpus.jsonl", inputs.unpacked(bench.data / "linking/medmentions/train.jsonl.gz"))
    yield Case("Read documents as JSON lines", "MedMentions", path, {"json, unchecked": peers.json_documents})
    path = made("prodigy.jsonl", inputs.repeated(real / "prodigy/news_headlines-ner.jsonl", 10))
    yield Case("Read Prodigy's tasks", "headlines, 10 times", path, {"json, unchecked": peers.json_prodigy})
    yield Case("Read PubTator", "NCBI disease", ncbi, {"bioc": peers.bioc_pubtator})
    path = made("cdr.xml", inputs.repeated(real / "bioc/CDR_sample.gold.BioC.xml", 10, b"<document>", b"</collection>"))
    yield Case("Read BioC XML", "BC5CDR's sample, 10 times", path, {"bioc": peers.bioc_documents})
    collection = json.loads((real / "bioc/NCBIdevset-example.json").read_bytes())
    path = made("ncbi.json", json.dumps(collection | {"documents": collection["documents"] * 50}).encode())
    yield Case("Read BioC JSON", "NCBI disease's sample, 50 times", path, {"bioc": peers.bioc_documents})
    knowlink.write_documents(path := scratch / "brat", documents, format="brat")
    yield Case("Read brat", "NCBI disease in its layout", path, {"bioc": peers.bioc_brat})
    yield Case("Read NIF", "RSS-500", real / "nif/RSS-500_wd.test.ttl", {"pynif": peers.pynif_contexts})
    hipe = real / "hipe/HIPE-2022-v2.1-sonar-dev-de.tsv"
    yield Case("Read HIPE", "SoNAR", hipe, {"conllu": peers.conllu_sentences})
    tokens = (line.split("\t") for line in hipe.read_text("utf-8").splitlines()[1:] if line and line[0] != "#")
    lines = (f"{each[0]}\t{each[1]}\t{each[7]}\n" + "\n" * ("EndOfSentence" in each[9]) for each in tokens)
    path = made("sonar.conll", "".join(lines).encode())
    yield Case("Read CoNLL", "SoNAR in its layout", path, {"conllu": peers.conllu_sentences})
    path = inputs.mewsli(scratch / "mewsli", documents)
    yield Case("Read Mewsli-9", "NCBI disease in its layout", path, {"csv, unchecked": peers.csv_mewsli})
    with (path := scratch / "abstracts.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *((each.id, each.text) for each in documents * 10)])
    yield Case("Read a table of texts", "NCBI disease, 10 times", path, {"pandas": peers.pandas_documents})
    path = made("book.txt", inputs.table([each.text] for each in documents * 5))
    yield Case("Read a text", "NCBI disease, 5 times", path, {"Path.read_text": peers.plain_text})
    yield Case(
        "Read a text a line", "NCBI disease, 5 times", path, {"a loop over the file": peers.plain_lines}, "lines"
    )
    for each in documents:
        made(f"texts/{each.id}.txt", each.text.encode())
    yield Case("Read a folder of texts", "NCBI disease", scratch / "texts", {"Path.read_text": peers.plain_text})


def _read(case: Case, read: Callable[..., Iterable[object]], unit: str) -> Row:
    sides = {"knowlink": partial(read, case.path, case.format)}
    sides |= {name: partial(peer, case.path) for name, peer in case.peers.items()}
    with warnings.catch_warnings(action="ignore"):
        amount = _agreed(case.feature, *(_count(side()) for side in sides.values()))
        ours, *theirs = best_of(*(partial(_mean, lambda side=side: _count(side())) for side in sides.values()))
    seconds, peer = min(zip(theirs, case.peers, strict=True))
    return Row(case.feature, "Python", case.input, amount, unit, ours, peer, seconds)


def _writers(bench: Bench) -> Iterator[Row]:
    documents = _linked(bench)
    records, numbers = [each.to_dict() for each in documents], count()
    amount = sum(len(each.mentions) for each in documents)

    def side(write: Callable[[Path, list], object], name: str, given: list) -> Callable[[], float]:
        return partial(_mean, lambda: write(bench.scratch / f"{next(numbers)}{name}", given))

    for format, name, peer, write in [
        ("JSON lines", ".jsonl", "json", peers.json_write),
        ("CSV", ".csv", "csv", peers.csv_write),
        ("PubTator", ".pubtator", "bioc", peers.bioc_write_pubtator),
        ("BioC XML", ".xml", "bioc", peers.bioc_write),
        ("BioC JSON", ".bioc.json", "bioc", peers.bioc_write),
        ("brat", ".brat", "bioc", peers.bioc_write_brat),
    ]:
        ours, theirs = best_of(side(knowlink.write_documents, name, documents), side(write, name, records))
        yield Row(f"Write links as {format}", "Python", "NCBI disease", amount, "mentions", ours, peer, theirs)
    entities = list(knowlink.read_entities(bench.data / "linking/uberon/kb.jsonl.gz"))
    ours, theirs = best_of(
        side(knowlink.write_entities, ".jsonl", entities),
        side(peers.json_write, ".jsonl", [each.to_dict() for each in entities]),
    )
    yield Row("Write entities as JSON lines", "Python", "Uberon", len(entities), "entities", ours, "json", theirs)


def _linked(bench: Bench) -> list[Document]:
    """Give a corpus's mentions answers of the linker's shape, whose evidence is by turns a name and a mention."""
    folder = bench.data / "linking/ncbi"
    documents = list({each.id: each for each in knowlink.read_documents(folder / "train.jsonl.gz")}.values())
    candidates = cycle(
        Candidate(e.id, e.name, round(1 / n, 4), Evidence("mention", e.name, "9342365", n, n + 9, e.name))
        if n % 2
        else Candidate(e.id, e.name, round(1 / n, 4), Evidence("name", e.name))
        for n, e in enumerate(knowlink.read_entities(folder / "kb.jsonl.gz"), 1)
    )
    for document in documents:
        listed = ((mention, list(islice(candidates, CANDIDATES))) for mention in document.mentions)
        document.mentions = [
            replace(mention, entity=own[0].entity, source="knowlink", probability=own[0].score, candidates=own)
            for mention, own in listed
        ]
    return documents


def _commands(bench: Bench) -> Iterator[Row]:
    ours, theirs = bench.scratch / "ours.jsonl", bench.scratch / "theirs.jsonl"
    for format, input, name, peer, reader in [
        ("OBO", "Symptom Ontology", "obo/symp.obo", "fastobo", "fastobo_terms"),
        ("SKOS", "Unified Astronomy Thesaurus", "skos/UAT.rdf", "rdflib", "rdflib_terms"),
        ("PubTator", "NCBI disease", "pubtator/NCBItrainset_corpus.txt", "bioc", "bioc_pubtator"),
    ]:
        file = bench.data / "formats" / name
        seconds = best_of(
            _running(*CONVERT, file, ours), _running(sys.executable, peers.__file__, reader, file, theirs)
        )
        amount = _agreed(format, *(each.read_bytes().count(b"\n") for each in (ours, theirs)))
        yield Row(f"Convert {format}", "command", input, amount, "", seconds[0], f"a script on {peer}", seconds[1])


def _wikipedia(bench: Bench) -> Iterator[Row]:
    data = inputs.wiki(bench.data / "formats/mediawiki/enwiki-shortened.xml.bz2", WIKI_COPIES)
    ours, theirs, size = bench.scratch / "ours.jsonl", bench.scratch / "extracted", len(data) / 1e6
    options = "-q", "--links", "--json", "--no-templates", "--processes", len(os.sched_getaffinity(0))
    for name, content, kinds in [
        ("XML", data, ["documents", "entities"]),
        ("bzip2", bz2.compress(data), ["documents"]),
    ]:
        file = inputs.written(bench.scratch / ("wiki.xml" if content is data else "wiki.xml.bz2"), content)
        peer = _running(sys.executable, "-m", "wikiextractor.WikiExtractor", file, "-o", theirs, *options)
        sides = [_running(*CONVERT, file, ours.with_stem(kind), "--kind", kind) for kind in kinds]
        peer_seconds, *seconds = best_of(peer, *sides, repeats=2)
        # wikiextractor keeps the disambiguation pages too.
        extracted = {
            json.loads(line)["title"] for each in theirs.glob("*/*") for line in each.read_bytes().splitlines()
        }
        titles = [each.title for each in knowlink.read_documents(ours.with_stem("documents"))]
        _agreed(name, len(titles), len(extracted.intersection(titles)))
        for kind, own in zip(kinds, seconds, strict=True):
            input = f"English sample, {WIKI_COPIES} times, as {name}"
            yield Row(f"Convert Wikipedia to {kind}", "command", input, size, "MB", own, "wikiextractor", peer_seconds)


def _running(*command: object) -> Callable[[], float]:
    return partial(timed, partial(subprocess.run, list(map(str, command)), check=True, capture_output=True))


def _mean(work: Callable[[], object]) -> float:
    seconds = [timed(work)]
    while sum(seconds) < LEAST_SECONDS:
        seconds.append(timed(work))
    return sum(seconds) / len(seconds)


def _count(records: Iterable[object]) -> int:
    return sum(1 for _ in records)


def _agreed(feature: str, *counts: int) -> int:
    if len(set(counts)) > 1 or not counts[0]:
        raise RuntimeError(f"{feature}: the sides read different numbers of records: {counts}")
    return counts[0]
