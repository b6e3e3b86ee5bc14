"""Mangle real files at random. A reader must give sound records, or an error that names the file.

`MUTANTS=3000` in the environment makes a longer run.
"""

import logging
import os
import random
import re
import shutil

import pytest
from helpers import EXAMPLES, SHARED, needs_shared

from knowlink import Document, Entity, InputError, read_documents, read_entities
from knowlink.formats.files import reading

MUTANTS = int(os.environ.get("MUTANTS", 40))
FOLDER = SHARED / "data" / "formats"
SPLINTERS = [
    *(bytes([n]) for n in b"\0\t\n\r\"'\\<>[]{}|,;:=#&-\xff"),
    b"",
    b"-1",
    b"9" * 30,
    b"9" * 5000,
    b"null",
    b"[]",
    b"{}",
    b"1e999",
]
SPLINTERS += [b"[[", b"{{" * 500, b"<a>" * 500, b"\\ud800", b"&#0;", b"&#xD800;", b"true", "²٣\u2028😀".encode()]
DOCUMENTS = """aida-conll/KORE50.tsv bioc/everything.json bioc/everything.xml brat/elliptic-coordination.ann
    hipe/HIPE-2022-v2.1-ajmc-dev-en.tsv mediawiki/ltgwiki-tiny.xml mewsli-9/tr/mentions.tsv nif/freme.ttl
    prodigy/news_headlines-ner.jsonl pubtator/med_mentions.txt"""
ENTITIES = """csv/annif-subjects.csv csv/medcat-complex_cdb.csv mesh/xml2006sample.xml obo/uo.obo
    scispacy/umls_test_fixture.json skos/yso-archaeology.ttl umls/MRCONSO.RRF wikidata/sample-dump-20150815.json.gz"""


def mutant(data, rng):
    tokens = re.findall(rb"\w+|.", data, re.DOTALL)
    for _ in range(rng.randint(1, 4)):
        place = rng.randrange(len(tokens) + 1)
        match rng.randrange(8):
            case 0:
                del tokens[place : place + rng.choice([3, 30, len(tokens)])]
            case 1:
                tokens[place:place] = tokens[(other := rng.randrange(len(tokens) + 1)) : other + 30]
            case 2:
                tokens[max(0, place - 1) : place + 2] = [rng.choice(SPLINTERS)]
            case _:
                tokens[place : place + rng.randrange(2)] = [rng.choice(SPLINTERS)]
    return b"".join(tokens)


def fuzz(sample, read, folder, caplog):
    caplog.set_level(logging.ERROR)
    with reading(sample) as stream:
        data = stream.read()
    if len(data) > 30_000:
        data = data[: max(data.rfind(b"\n\n", 0, 8000), data.rfind(b"}\n", 0, 8000), data.rfind(b"},\n", 0, 8000)) + 2]
    for neighbour in (each for each in sample.parent.rglob("*") if each.is_file() and each.stat().st_size < 5000):
        (copy := folder / neighbour.relative_to(sample.parent)).parent.mkdir(exist_ok=True)
        shutil.copyfile(neighbour, copy)
    path, rng = folder / sample.name.removesuffix(".gz"), random.Random(sample.name)
    for _ in range(MUTANTS):
        path.write_bytes(mutant(data, rng))
        try:
            for record in read(path):
                if read is read_documents:
                    assert Document.from_dict(record.to_dict()).to_json() == record.to_json()
                else:
                    assert Entity.from_dict(record.to_dict()).name.encode()
        except InputError as error:
            assert str(folder) in str(error)


@pytest.mark.parametrize(("name", "read"), [("labelled.jsonl", read_documents), ("kb.jsonl", read_entities)])
def test_our_own_formats(name, read, tmp_path, caplog):
    fuzz(EXAMPLES / name, read, tmp_path, caplog)


@needs_shared
@pytest.mark.parametrize("name", DOCUMENTS.split() + ENTITIES.split())
def test_other_formats(name, tmp_path, caplog):
    fuzz(FOLDER / name, read_documents if name in DOCUMENTS else read_entities, tmp_path, caplog)
