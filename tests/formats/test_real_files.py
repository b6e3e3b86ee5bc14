"""Public files, against the facts that were counted in them by other means."""

import pytest
from helpers import SHARED, needs_shared

from knowlink import read_documents, read_entities

pytestmark = needs_shared
FOLDER = SHARED / "data" / "formats"


@pytest.mark.parametrize(
    ("name", "entities", "aliases", "descriptions", "parents"),
    [
        ("obo/symp.obo", 895, 247, 424, 898),
        ("obo/uo.obo", 378, 383, 377, 396),
        ("obo/ms.obo", 2674, 166, 2655, 2833),
        ("owl/symp.owl", 895, 247, 424, 898),
        ("skos/UAT.rdf", 2275, None, None, 2645),
        ("skos/yso-archaeology.ttl", 130, None, 0, 51),
        ("skos/yso-archaeology.rdf", 130, None, 0, 51),
        ("mesh/desc-samples.xml", 43, 308 - 43, None, None),
        ("mesh/supp-samples.xml", 19, 70 - 19, None, None),
        ("mesh/xml2006sample.xml", 1, 5, 1, 0),
        ("umls", 2, 1, 1, 0),
        ("scispacy/umls_test_fixture.json", 11, 143, 7, 0),
        ("csv/CTD_diseases.tsv", 300, 1642, 109, 475),
        ("csv/medcat-cdb.csv", 2, None, None, 0),
        ("csv/medcat-complex_cdb.csv", 1, 0, 1, 0),
        ("csv/annif-subjects.csv", 125, 0, 0, 0),
        ("csv/annif-subjects-bom.tsv", 10, 0, 0, 0),
        ("prodigy/entities.csv", 3, 0, 3, 0),
        ("wikidata/sample_wikidata_items.json.bz2", 100, None, None, 0),
        ("wikidata/sample-dump-20150815.json.gz", 55, 0, 0, 0),
        ("mediawiki/enwiki-table-markup.xml.bz2", 5, None, 5, 0),
        ("mediawiki/itwiki.xml", 96, None, None, 0),
    ],
)
def test_knowledge_bases(name, entities, aliases, descriptions, parents):
    kb = list(read_entities(FOLDER / name))
    upward = sum(relation in ("is_a", "broader") for each in kb for relation, _ in each.relations)
    found = len(kb), sum(len(each.aliases) for each in kb), sum(bool(each.description) for each in kb), upward
    expected = entities, aliases, descriptions, parents
    assert tuple(None if wanted is None else count for count, wanted in zip(found, expected, strict=True)) == expected


@pytest.mark.parametrize(
    ("name", "documents", "mentions", "nil"),
    [
        ("pubtator/NCBItrainset_corpus.txt", 593, 5145, 0),
        ("pubtator/CDR_sample.txt", 50, 925, 2),
        ("pubtator/med_mentions.txt", 3, 115, 0),
        ("pubtator/tmVar.Normalization.txt", 158, 674, 0),
        ("bioc/CDR_sample.gold.BioC.xml", 50, 945, 2),
        *((f"bioc/NCBIdevset-example.{kind}", 9, 74, 0) for kind in ("xml", "json")),
        *((f"bioc/elliptic-coordination.{kind}", 1, 9, 0) for kind in ("xml", "json")),
        *((f"bioc/everything.{kind}", 2, 5, 0) for kind in ("xml", "json")),
        ("brat", 3, 19, 0),
        ("nif/kore50.ttl", 1, 144, 0),
        ("nif/freme.ttl", 1, 1, 0),
        ("nif/RSS-500_wd.test.ttl", 125, 251, 100),
        ("aida-conll/KORE50.tsv", 50, 148, 4),
        ("hipe/HIPE-2022-v2.1-ajmc-dev-en.tsv", 14, 416, 7),
        ("hipe/HIPE-2022-v2.1-newseye-dev-fi.tsv", 24, 223, 90),
        ("hipe/HIPE-2022-v2.1-sonar-dev-de.tsv", 10, 654, 147),
        ("mewsli-9/tr/mentions.tsv", 1, 1, 0),
        ("prodigy/emerson_annotated_text.jsonl", 30, 30, 0),
        ("prodigy/news_headlines-ner.jsonl", 372, 303, 0),
    ],
)
def test_corpora(name, documents, mentions, nil):
    read = list(read_documents(FOLDER / name))
    found = [mention for each in read for mention in each.mentions or ()]
    assert (len(read), len(found), sum(each.entity is None for each in found)) == (documents, mentions, nil)


@pytest.mark.parametrize(
    ("name", "articles"),
    [
        ("enwiki-shortened", 106),
        ("ltgwiki", 903),
        ("bgwiki-utf16", 1),
        ("bnwiki", 178),
        ("elwiki-multistream", 87),
        ("jawiki", 41),
    ],
)
def test_every_article_of_a_dump_is_read_or_reported(name, articles, caplog):
    read = list(read_documents(FOLDER / "mediawiki" / f"{name}.xml.bz2"))
    assert len(read) + sum(int(each.args[2]) for each in caplog.records) == articles
    assert all(each.text[m.start : m.end] == m.text == m.text.strip() for each in read for m in each.mentions)
