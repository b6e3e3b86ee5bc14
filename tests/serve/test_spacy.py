import subprocess
import sys

import pytest
from helpers import EXAMPLES, doc

from knowlink import InputError, read_documents

spacy = pytest.importorskip("spacy", reason="needs the spacy extra")

TEXTS = [document.text for document in read_documents(EXAMPLES / "notes.jsonl")] + ["", "😀 Nothing here."]
PATTERNS = [{"label": "X", "pattern": word} for word in ("MS", "gout", "Coumadin")]


def pipeline(linker, before=None, **config):
    nlp = spacy.blank("en")
    if before:
        nlp.add_pipe(before).add_patterns(PATTERNS)
    nlp.add_pipe("knowlink", config={"index": str(linker.path)} | config)
    return nlp


def results(spans):
    return [(s.start_char, s.end_char, s.kb_id_, s._.kb_probability, list(s._.kb_candidates)) for s in spans]


def expected(linker, document):
    mentions = linker.link(document).to_dict()["mentions"]
    return [(m["start"], m["end"], m["entity"] or "NIL", m["probability"], m["candidates"]) for m in mentions]


def test_it_detects_where_nothing_has_marked_mentions(clinic):
    nlp = pipeline(clinic)
    for text, piped in zip(TEXTS, nlp.pipe(iter(TEXTS)), strict=True):
        alone = nlp(text)
        assert results(piped.ents) == results(alone.spans["knowlink"]) == expected(clinic, text)


@pytest.mark.parametrize(("before", "key"), [("entity_ruler", None), ("span_ruler", "ruler")])
def test_it_links_the_spans_that_it_is_given(clinic, before, key):
    linked = pipeline(clinic, before, spans_key=key)(TEXTS[0])
    spans = linked.spans[key] if key else linked.ents
    given = {"id": "a", "text": TEXTS[0], "mentions": [{"start": s.start_char, "end": s.end_char} for s in spans]}
    assert [(span.label_, span.kb_id_) for span in spans] == [("X", "mitral-stenosis"), ("X", "NIL"), ("X", "warfarin")]
    assert results(spans) == expected(clinic, given)


def test_detection_keeps_another_components_entities(clinic):
    linked = pipeline(clinic, "entity_ruler", detect=True)("He has gout and takes paracetamol.")
    assert [span.text for span in linked.ents] == ["gout"]
    assert pipeline(clinic, "entity_ruler", detect=True)("Coumadin").ents[0]._.kb_probability is None
    assert [span.kb_id_ for span in linked.spans["knowlink"]] == ["paracetamol"]
    with pytest.raises(InputError, match="no span group 'sc'"):
        pipeline(clinic, spans_key="sc", detect=False)("MS")


def test_a_correction_counts_at_once(linker):
    nlp = pipeline(linker)
    assert nlp("A bad cold.").ents[0].kb_id_ == "cold"
    nlp.get_pipe("knowlink").linker.label(doc("A bad cold."), 6, 10, "copd")
    assert nlp("A bad cold.").ents[0].kb_id_ == "copd"


def test_answers_survive_docbin_and_several_processes(clinic):
    nlp = pipeline(clinic)
    wanted = [results(linked.ents) for linked in nlp.pipe(TEXTS)]
    stored = spacy.tokens.DocBin(store_user_data=True, docs=nlp.pipe(TEXTS, n_process=2, batch_size=2)).to_bytes()
    assert b"brain scan" not in b"".join(linked.to_bytes() for linked in nlp.pipe(TEXTS))
    loaded = list(spacy.tokens.DocBin().from_bytes(stored).get_docs(spacy.blank("en").vocab))
    assert [results(each.ents) for each in loaded] == [results(each.spans["knowlink"]) for each in loaded] == wanted


def test_a_saved_pipeline_loads_elsewhere_with_no_import(clinic, tmp_path, monkeypatch):
    monkeypatch.chdir(clinic.path.parent)
    pipeline(clinic, index=clinic.path.name).to_disk(tmp_path / "model")
    script = """
import multiprocessing, spacy
multiprocessing.set_start_method("spawn")
nlp = spacy.load("model")
print([d.ents[0].kb_id_ for d in [nlp("Coumadin"), *nlp.pipe(["COPD"], n_process=2)]])
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "['warfarin', 'copd']\n"
