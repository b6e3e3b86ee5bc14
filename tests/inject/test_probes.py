import json

import numpy as np
import pytest
import torch
import transformers
from helpers import SHARED, needs_shared, run, write
from scipy.stats import spearmanr
from world import tiny_model

import knowlink
from knowlink import Entity, InputError, KnowlinkError
from knowlink.formats.bear import Question, read_questions
from knowlink.inject import Recipe
from knowlink.inject.examples import Layout
from knowlink.inject.knowledge import Knowledge
from knowlink.inject.probes import cloze, facts


def bear(folder, land, templates=("[X] the with [Y].",)):
    folder.mkdir()
    relation = {"templates": templates, "answer_space_labels": [river.title() for river in land.rivers]}
    (folder / "metadata_relations.json").write_text(json.dumps({"P1": relation, "P2": relation}))
    write(folder / "P1.jsonl", [{"sub_label": town.title(), "answer_idx": n} for n, town in enumerate(land.towns)])
    return folder


@pytest.mark.parametrize("scoring", ["masked", "pll"])
def test_statement_scores_equal_a_slow_version(encoder, scoring):
    model, theirs = knowlink.from_pretrained(encoder), transformers.AutoModelForMaskedLM.from_pretrained(encoder)
    question = Question("r", ["[X] with [Y] the"], "Took", ["the", "with", "abba keel"], 0, ("", ""))
    drafts = [facts._statement(question.templates[0], question, option) for option in question.options]
    expected = []
    for option in question.options:
        encoded = model.tokenizer(f"Took with {option} the", return_offsets_mapping=True)
        ids, offsets, words = encoded["input_ids"], encoded["offset_mapping"], encoded.word_ids()
        inner = range(1, len(ids) - 1)
        answer = [n for n in inner if offsets[n][1] > 10 and offsets[n][0] < 10 + len(option)]
        scores = []
        for place in answer if scoring == "masked" else inner:
            hidden = answer if scoring == "masked" else [n for n in inner if n >= place and words[n] == words[place]]
            masked = [model.tokenizer.mask_token_id if n in hidden else id for n, id in enumerate(ids)]
            scores.append(theirs(torch.tensor([masked])).logits[0, place].log_softmax(0)[ids[place]].item())
        expected.append(np.mean(scores) if scoring == "masked" else np.sum(scores))
    with torch.no_grad():
        examples = Layout(model.tokenizer, 64).examples(drafts, None)
        assert facts.statement_scores(model, examples, scoring) == pytest.approx(expected, abs=1e-4)


def test_facts_that_were_trained_on_are_recalled_and_scored_apart(pretrain, land, tmp_path):
    corpus = [each for number, each in enumerate(land.train) if number % 8 < 5]
    pretrain(
        tmp_path / "out",
        Recipe([["masked_entities"]]),
        corpus=corpus,
        steps=300,
        length=16,
        masked_entities={"rate": 0.3},
    )
    template = f"[X] {land.verbs[0]} the {land.adjectives[0]} {land.nouns[0]} with [Y]."
    figures = knowlink.probe(
        tmp_path / "out", facts=bear(tmp_path / "bear", land, [template]), kb=land.kb, templates=[("lies_on", template)]
    )
    for each in figures.values():
        assert each["trained"] == {"count": 5, "accuracy": 100, "chance": 12.5}
        assert each["unseen"] == {"count": 3, "accuracy": 0, "chance": 12.5}
    more = knowlink.probe(tmp_path / "out", kb=land.kb, trained_triples=[("t7", "any", "r7")])
    assert more["kb"]["trained"]["count"] == 6


def test_options_that_look_alike_share_the_credit(model_of):
    question = Question("r", ["[X] the [Y]"], "the", ["你", "好", "吗", "的"], 0, ("", ""))
    with torch.no_grad():
        assert facts.recall(knowlink.from_pretrained(model_of("Bert")), [question], "masked").tolist() == [0.25]


def test_a_cloze_question_has_one_true_option():
    kb = [Entity(f"Q{n}", f"name {n}", relations=[("partOf", f"Q{k}") for k in (n + 1, n + 2)]) for n in range(60)]
    kb[5].name = "Q5"
    questions = cloze.questions(Knowledge(kb), {}, 1000)
    assert len(questions) == 2 * 60 - 3 - 4
    for each in questions:
        subject = int(each.subject.split()[1])
        assert [int(option.split()[1]) - subject in (0, 1, 2) for option in each.options] == [True] + [False] * 24
        assert each.templates == ["[X] part of [Y]."]


def test_similarity_equals_a_slow_version_and_trained_pairs_stand_apart(pretrain, land, tmp_path):
    pairs = [(a, b) for a in land.nouns for b in land.adjectives]
    pretrain(tmp_path / "out", "libert", pairs=[(b.upper(), a) for a, b in pairs[:10]], kb=None)
    rows = [(a, b, n % 7) for n, (a, b) in enumerate(pairs)]
    model, tokenizer = (
        each.from_pretrained(tmp_path / "out") for each in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    vectors = [[model(**tokenizer(word, return_tensors="pt"))[0].mean(1) for word in pair] for pair in pairs[10:]]
    expected = spearmanr([torch.cosine_similarity(*each).item() for each in vectors], [row[2] for row in rows[10:]])[0]
    figures = knowlink.probe(tmp_path / "out", similarity=rows)["similarity"]
    assert figures["unseen"] == {"count": 26, "spearman": pytest.approx(expected, abs=1e-3)}
    knowlink.train_encoder(tmp_path / "tuned", land.kb, land.train[:30], encoder=tmp_path / "out", steps=1)
    assert knowlink.probe(tmp_path / "tuned", similarity=rows)["similarity"]["trained"]["count"] == 10


def test_refusals(model_of, land, tmp_path):
    with pytest.raises(InputError, match="BEAR's format"):
        knowlink.probe(model_of("Bert"), facts=tmp_path)
    with pytest.raises(InputError, match=r"metadata_relations.json: the template 'no slots' needs \[X\]"):
        knowlink.probe(model_of("Bert"), facts=bear(tmp_path / "bear", land, ["no slots"]))
    for template, message in {("P9", "is on"): "no template is for", ("lies_on", "{x} is on {y}"): "needs"}.items():
        with pytest.raises(InputError, match=message):
            knowlink.probe(model_of("Bert"), kb=land.kb, templates=[template])
    with pytest.raises(InputError, match="no question can be asked"):
        knowlink.probe(model_of("Bert"), kb=land.kb[:8])
    transformers.AutoModel.from_pretrained(model_of("Bert")).save_pretrained(
        tiny_model(tmp_path / "m", "Bert", land, head=True)
    )
    with pytest.raises(KnowlinkError, match="no masked-word head"):
        knowlink.probe(tmp_path / "m", kb=land.kb)


def test_the_command(model_of, land, tmp_path):
    done = run("probe", model_of("Bert"), "--facts", bear(tmp_path / "bear", land), "--limit", 5)
    assert done.stdout.split()[:6] == ["facts", "count", "accuracy", "chance", "all", "5"]


@needs_shared
def test_all_of_bear_is_read():
    questions = list(read_questions(SHARED / "data/probes/bear"))
    assert (len(questions), len({each.relation for each in questions})) == (7731, 60)
