import itertools
import json
import random
import re
import statistics
import string

import numpy as np
import pytest
import torch
from helpers import doc, write
from hypothesis import given
from hypothesis import strategies as st

from knowlink import InputError
from knowlink.formats.tasks import as_example, examples_in
from knowlink.inject import bio
from knowlink.inject.items import BRANCH, ENTITY, ID
from knowlink.inject.tasks import TASKS, metrics


def figures(task, gold, found):
    return metrics.figures(TASKS[task].tally(as_example(a), as_example(b)) for a, b in zip(gold, found, strict=True))


def test_ner_agrees_with_seqeval():
    seqeval = pytest.importorskip("seqeval.metrics", reason="needs the peers extra")
    rng = random.Random(0)
    gold = [rng.choices(["O", "O", "B-x", "I-x", "B-y", "I-y"], k=rng.randint(1, 12)) for _ in range(200)]
    found = [[tag if rng.random() < 0.8 else rng.choice(["O", "B-x", "I-y"]) for tag in tags] for tags in gold]

    def example(tags):
        spans = seqeval.sequence_labeling.get_entities(tags)
        return {"text": "w" * len(tags), "mentions": [{"start": a, "end": b + 1, "type": kind} for kind, a, b in spans]}

    ours = figures("ner", map(example, gold), map(example, found))
    for name in ("f1", "precision", "recall"):
        assert ours[name] == pytest.approx(100 * getattr(seqeval, f"{name}_score")(gold, found), abs=0.006)
    assert ours["macro_f1"] == pytest.approx(100 * seqeval.f1_score(gold, found, average="macro"), abs=0.006)


def test_roles_are_read_from_tags_as_seqeval_reads_them():
    seqeval = pytest.importorskip("seqeval.metrics", reason="needs the peers extra")
    rng = random.Random(1)
    gold, found = ([rng.choices(["O", "B-A", "I-A", "I-B"], k=6) for _ in range(200)] for _ in range(2))
    records = (
        [{"words": list("abcdef"), "frames": [{"predicate": 0, "tags": t}]} for t in each] for each in (gold, found)
    )
    assert figures("srl", *records)["f1"] == pytest.approx(100 * seqeval.f1_score(gold, found), abs=0.006)


phrases = st.lists(
    st.sampled_from(["The", "a", "cat", "Cat,", "an", "U.S.", "us", "é", "-", "the-cat"]), max_size=4
).map(" ".join)


@given(st.lists(phrases, max_size=3), phrases)
def test_qa_agrees_with_squads_definition(gold, found):
    def words(text):
        bare = "".join(letter for letter in text.lower() if letter not in string.punctuation)
        return [word for word in bare.split() if word not in ("a", "an", "the")]

    def f1(truth, answer):
        if not (shared := sum(min(truth.count(word), answer.count(word)) for word in set(truth))):
            return float(truth == answer)
        return statistics.harmonic_mean([shared / len(answer), shared / len(truth)])

    truths, tally = [words(each) for each in gold if words(each)] or [[]], metrics.squad(gold, found)
    assert tally["f1"][0] == pytest.approx(max(f1(each, words(found)) for each in truths))
    assert tally["exact_match"][0] == any(each == words(found) for each in truths)


def test_label_metrics_by_hand():
    def labelled(key, values, mentions):
        return [{"text": "ab", "mentions": [{"start": 0, "end": 1}] * mentions, key: value} for value in values]

    relation = figures(
        "relation", labelled("label", ["NA", "NA", "x", "y"], 2), labelled("label", ["NA", "x", "x", "NA"], 2)
    )
    assert (relation["accuracy"], relation["f1"], relation["by_label"]) == (50, 50, {"x": 66.67, "y": 0})
    typing = figures("typing", labelled("labels", [[], ["x", "y"], [1]], 1), labelled("labels", [[], ["x"], ["1"]], 1))
    assert (typing["accuracy"], typing["precision"], typing["recall"], typing["f1"]) == (66.67, 100, 66.67, 80)
    assert figures("ner", [doc("[a ]b[ c][ ]")], [doc("[a] b [c] ")])["f1"] == 100
    assert figures("ner", [doc("[a] b c", complete=False)], [doc("[a] b [c]")])["precision"] == 100


@given(st.integers(1, 4), st.integers(0, 10**6))
def test_the_best_tagging_is_the_best_of_all_well_formed_ones(length, seed):
    scores = np.random.default_rng(seed).normal(size=(length, 5))
    formed = [
        tags
        for tags in itertools.product(range(5), repeat=length)
        if all(tag not in (2, 4) or before in (tag, tag - 1) for before, tag in itertools.pairwise((0, *tags)))
    ]
    best = max(formed, key=lambda tags: scores[range(length), tags].sum())
    assert tuple(bio.mark(np.zeros(length, int), bio.best_spans(scores))) == best


@pytest.mark.parametrize("inject", [None, "kbert"])
def test_every_piece_of_a_long_pair_is_read_once_and_no_window_is_too_long(untrained, encoder, problems, inject):
    model, prepare = untrained("classify", encoder, length=32, **problems.knowledge(inject))
    rng = random.Random(0)
    for sizes in (0, 3), (3, 90), (90, 3), (40, 70), (14, 14):
        texts = [" ".join(rng.choices(problems.names[:5] + problems.land.nouns * 3, k=size)) for size in sizes]
        (item,) = prepare({"text": texts[0], "text_pair": texts[1]})
        expected = [id for ids in model.preparer.layout.ids(texts) for id in ids]
        tokens = np.concatenate(item.windows)
        assert tokens[item.places, ID].tolist() == expected and not tokens[item.places, BRANCH].any()
        assert all((window[:, BRANCH] == 0).sum() <= 32 and len(window) <= 64 for window in item.windows)
        found = [texts[1][start:end] for start, end in zip(*item.words.part(item.texts[1])[2:], strict=True)]
        assert found == texts[1].split()


def test_the_end_of_a_long_text_changes_its_answer(untrained, land):
    model, prepare = untrained("classify", length=16)
    a, b = model.read(prepare(*(f"{'the ' * 500}{word}" for word in land.nouns[:2]))).summary
    assert not torch.allclose(a, b)


def test_a_text_is_summed_up_by_its_mean_and_a_pair_by_its_first_token(untrained):
    model, prepare = untrained("classify")
    reading = model.read(prepare("the port", {"text": "the", "text_pair": "port"}))
    torch.testing.assert_close(reading.summary, torch.stack([reading._states[:4].mean(0), reading._states[4]]))


def test_markers_stand_around_their_spans_and_entities_stay_on_first_pieces(untrained, encoder, problems):
    model, prepare = untrained("relation", encoder, **problems.knowledge("ernie-thu"))
    tokenizer = model.encoder.tokenizer
    example = doc("the [dormitories] with [remodeling]", "e7", "e3")
    example |= {"text": example["text"] + " [HD] [TL]", "mentions": example["mentions"][::-1]}
    (item,) = prepare(example)
    ids, entities = item.windows[0][:, ID], item.windows[0][:, ENTITY]
    head, tail = (np.flatnonzero(ids == tokenizer.convert_tokens_to_ids(marker)) for marker in ("[HD]", "[TL]"))
    inside = [
        re.sub(r"\W", "", "".join(tokenizer.convert_ids_to_tokens(ids[a + 1 : b]))).strip("Ġ") for a, b in (head, tail)
    ]
    assert inside == ["remodeling", "dormitories"] and head[1] - head[0] > 3
    assert {place: entities[place] for place in np.flatnonzero(entities >= 0)} == {head[0] + 1: 3, tail[0] + 1: 7}
    assert [item.places[item.words.firsts[[each[0], each[-1]]]].tolist() for each in item.marked] == [[*head], [*tail]]


def test_markers_of_spans_that_meet_or_nest(untrained):
    model, prepare = untrained("relation")
    spans = [[(0, 3), (4, 8)], [(0, 8), (4, 8)], [(3, 4), (0, 3)]]
    items = prepare(*({"text": "the port", "mentions": [{"start": a, "end": b} for a, b in each]} for each in spans))
    assert [" ".join(model.encoder.tokenizer.convert_ids_to_tokens(each.windows[0][1:-1, ID])) for each in items] == [
        "[HD] the [HD] [TL] port [TL]",
        "[HD] the [TL] port [HD] [TL]",
        "[TL] the [TL] [HD] [HD] port",
    ]


def test_an_unknown_word_is_split_at_its_digits(untrained):
    (item,) = untrained("ner")[1]("the bp120 port")
    assert list(zip(item.words.starts, item.words.ends, strict=True)) == [(0, 3), (4, 6), (6, 9), (10, 14)]


@pytest.mark.parametrize(
    ("task", "example", "cause"),
    [
        ("classify", {"text": "a", "Label": 1}, "it needs \"label\".* but its other keys are 'Label'"),
        ("classify", {"text": "a", "label": 0.5}, "a name or a whole number, not 0.5"),
        ("classify", {"text": "a", "label": 1, "text_pair": 3}, '"text_pair", a text, not 3'),
        ("typing", doc("[a] [b]", labels=[]), "just the one to type, but it has 2"),
        ("typing", doc("[a]", labels="x"), "a list of names"),
        ("relation", doc("[a]", label="x"), "the head and then the tail, but it has 1"),
        ("ner", {"text": "a"}, 'it needs "mentions"'),
        ("qa", {"text": "a", "answers": []}, '"question"'),
        ("qa", {"text": "a b", "question": "?", "answers": [{"text": "b", "answer_start": 0}]}, "'b' is not at 0 to 1"),
        ("qa", {"text": "a b", "question": "?", "answers": [{"text": "c"}]}, "'c' is not in its text"),
        ("srl", {"text": "a", "words": ["b"], "frames": []}, "which 'b' is not"),
    ],
)
def test_a_bad_example_is_named_by_file_and_line(finetune, task, example, cause, tmp_path):
    path = tmp_path / "train.jsonl"
    path.write_text("\n" + json.dumps(example))
    with pytest.raises(InputError, match=rf"train\.jsonl:2: .*{cause}"):
        finetune(tmp_path / "model", task, path)
    assert [each.name for each in tmp_path.iterdir()] == ["train.jsonl"]


def test_an_annotated_corpus_is_training_data_with_its_empty_documents(finetune, tmp_path):
    (path := tmp_path / "train.txt").write_text("1|t|the port\n1\t4\t8\tport\tPlace\tQ1\n\n2|t|and the\n")
    report = finetune(tmp_path / "model", "ner", path)
    assert (report["labels"], report["train"]["examples"]) == (["Place"], 2)


def test_each_way_of_saving_questions_reads_alike(tmp_path):
    question = {"id": "q", "question": "Who?", "answers": [{"text": "Ada", "answer_start": 3}]}
    squad = {"version": "1.1", "data": [{"title": "t", "paragraphs": [{"context": "By Ada.", "qas": [question]}]}]}
    (tmp_path / "indented.json").write_text(json.dumps(squad, indent=2), "utf-8-sig")
    columns = question | {"context": "By Ada.", "answers": {"text": ["Ada"], "answer_start": [3]}}
    own = question | {"text": "By Ada.", "answers": [{"start": 3, "end": 6}]}
    files = (
        tmp_path / "indented.json",
        write(tmp_path / "plain.json", [squad]),
        write(tmp_path / "a.jsonl", [columns, own]),
    )
    assert [(each.id, each.text, TASKS["qa"].gold(each)) for each in examples_in(files)] == [
        ("q", "By Ada.", [(3, 6)])
    ] * 4


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"a, ""b""\nc",x\nd,y\n',
        '\ufeffMy labels\r\n\r\nLabel; Text ;\r\nx;"a, ""b""\nc";\r\n;;\r\ny;d\r\n',
        'label\ttext\nx\t"a, ""b""\nc"\nlabel\ttext\ny\td',
    ],
)
def test_a_spreadsheet_reads_as_people_save_it(content, tmp_path):
    (path := tmp_path / "train.csv").write_bytes(content.encode())
    assert [(each.text, each.extra) for each in examples_in(path)] == [
        ('a, "b"\nc', {"label": "x"}),
        ("d", {"label": "y"}),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,x\n", 'expected a heading row with a column "text"'),
        ("text,label\na,x\nb, c,y\n", r"csv:3: .*3 cells, but there are 2 columns"),
        ('text,label\n"a,x\nb,y\n', "csv:2: cannot split the row"),
        ("text,label,Label\n", "two columns are named 'label'"),
    ],
)
def test_an_ambiguous_spreadsheet_is_refused(content, cause, tmp_path):
    (path := tmp_path / "train.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        list(examples_in(path))
