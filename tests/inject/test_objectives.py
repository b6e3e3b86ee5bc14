"""What each paper's examples must be like, with each family's kind of tokenizer."""

from collections import Counter

import numpy as np
import pytest
import torch
from helpers import doc
from transformers import AutoModelForMaskedLM

from knowlink import InputError
from knowlink.inject import Draft, Passage, Text, schedule
from knowlink.inject.lesson import Pretraining
from knowlink.inject.objectives.masked_spans import LENGTHS
from knowlink.inject.objectives.masking import word_numbers
from knowlink.inject.objectives.replaced_entities import cased_like
from knowlink.inject.objectives.sentence_order import orders
from knowlink.inject.objectives.word_pairs import hardest_negatives
from knowlink.inject.phrases import Phrases
from knowlink.inject.texts import Span
from knowlink.train.loop import Step


def examples(run, batches=6, kind=0):
    return [example for number in range(batches) for example in run.kinds[kind].train(number, 0)]


def passage(marked, *entities):
    made = doc(marked, *entities)
    spans = [Span(each["start"], each["end"], each.get("entity", "")) for each in made["mentions"]]
    return Passage(made["text"], spans, bounds=[0, len(made["text"])])


def copies(run, item, count):
    return run.kinds[0].built([item] * count, np.random.default_rng(0))


def test_masked_words(course, encoder):
    run, fates = course("bert", encoder), Counter()
    tokenizer = run.material.model.tokenizer
    for each in examples(run, 12):
        places, labels, *_ = each.targets["masked_words"]
        ordinary = ~np.isin(each.original, tokenizer.all_special_ids)
        assert len(places) == max(1, round(0.15 * ordinary.sum())) and ordinary[places].all()
        assert (labels == each.original[places]).all()
        assert (np.delete(each.ids, places) == np.delete(each.original, places)).all()
        for id, label in zip(each.ids[places], labels, strict=True):
            fates["mask" if id == tokenizer.mask_token_id else "same" if id == label else "random"] += 1
            assert id == tokenizer.mask_token_id or id not in tokenizer.all_special_ids
    assert [fates[fate] / fates.total() for fate in ("mask", "random", "same")] == pytest.approx(
        [0.8, 0.1, 0.1], abs=0.025
    )


def test_masks_are_fresh_each_epoch_and_follow_from_the_step(course):
    kind = course(["masked_words"], batch_tokens=10**5).kinds[0]
    first, again, second = ({e.texts[0].number: e.masked.tolist() for e in kind.train(n, 0)} for n in (0, 0, 1))
    assert first == again and first.keys() == second.keys() == set(kind.source.train)
    assert sum(first[number] == second[number] for number in first) <= 1


def test_whole_words_are_chosen_whole_within_the_budget(course, encoder):
    run = course(["masked_words"], encoder, masked_words={"whole_words": True, "rate": 0.4})
    text = "the took abba the keel with baa the took"
    built = copies(run, passage(text), 40)
    for each in built:
        places = np.flatnonzero(each.masked)
        assert len(places) <= round(0.4 * each.ordinary.sum())
        for run_ in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1):
            assert f" {each.piece(run_[0], run_[-1] + 1)} " in f" {text} " or not each.ordinary[1:-1].all()
    assert max(np.bincount(word_numbers(each)[each.masked]).max() for each in built) > 1


def test_a_script_without_spaces_has_many_words(course, encoder):
    (example,) = course(["masked_words"], encoder).material.layout.examples([Draft([Text("北京是首都")])], None)
    # WordPiece with no rule for Chinese sees one unknown word.
    assert example.opens.sum() == min(5, len(example) - 2)


def test_a_special_token_in_a_text_is_text(course, encoder):
    layout = course(["masked_words"], encoder).material.layout
    (example,) = layout.examples([Draft([Text("the <mask> </s>")])], None)
    assert layout.mask not in example.ids and (example.segments < 0).sum() == 2


def test_masked_word_loss_equals_that_of_transformers(course, encoder):
    lesson = Pretraining(run := course(["masked_words"], encoder, steps=1)).train()
    lesson.begin()
    batch, pad = run.kinds[0].train(0, 0), torch.nn.utils.rnn.pad_sequence
    ids = pad([torch.tensor(each.ids) for each in batch], True, 1)
    labels = pad([torch.tensor(np.where(each.masked, each.original, -100)) for each in batch], True, -100)
    theirs = AutoModelForMaskedLM.from_pretrained(encoder).eval()
    expected, loss = theirs(ids, attention_mask=ids != 1, labels=labels).loss, lesson(Step(0, 1, 0))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    (expected + loss).backward()
    assert torch.allclose(lesson.model.words.grad, theirs.get_input_embeddings().weight.grad, atol=1e-6)


def test_next_sentence(course, encoder):
    run = course("bert", encoder)
    corpus, tokenizer, built = run.material.corpus, run.material.model.tokenizer, examples(run, 10)
    for each in built:
        a, b = each.texts
        own, other = (corpus.items[text.number] for text in each.texts)
        assert own.document != other.document if each.label else a.text + b.text in own.text
        assert {a.number, b.number} <= set(corpus.train) and len(each) <= 64
        assert each.types.tolist() == sorted(each.types) and set(each.types[each.segments == 1]) == {1}
        assert each.types[np.flatnonzero(each.segments == 0)[-1] + 1] == 0
    assert 0.45 < np.mean([each.label for each in built]) < 0.7
    (pair,) = run.material.layout.examples([Draft([Text("the with."), Text("took the")])], None)
    assert pair.ids.tolist() == tokenizer("the with.", "took the")["input_ids"]


def test_next_sentence_refuses_one_document(course, land):
    with pytest.raises(InputError, match="next_sentence needs several documents"):
        course("bert", corpus=[{"id": "all", "text": " ".join(each["text"] for each in land.train)}])


def test_span_lengths():
    assert (round(LENGTHS[0], 3), round(LENGTHS[-1], 3), round(LENGTHS @ np.arange(1, 11), 2)) == (0.224, 0.03, 3.8)


def test_spans_are_whole_words_with_one_fate_and_unmasked_boundaries(course, encoder):
    run = course("spanbert", encoder)
    mask, seen, lengths = run.material.layout.mask, np.flatnonzero(run.material.frequencies), []
    for each in examples(run):
        words, places = word_numbers(each), np.flatnonzero(each.masked)
        assert (each.masked == np.isin(words, words[places])).all()
        budget = np.ceil(0.15 * each.ordinary.sum())
        assert budget <= len(places) < budget + np.bincount(words).max()
        for span in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1):
            assert (each.ids[span] == mask).all() or np.isin(each.ids[span], seen).all()
            lengths.append(len(span))
        around = each.targets["span_boundary"].places
        assert not each.masked[around].any() and (each.segments[around] == 0).all()
    assert 2 < np.mean(lengths) < 6


def test_the_span_boundary_reads_only_the_boundary(course, encoder, land):
    run = course("spanbert", encoder)
    objective, (a, b, c, d) = run.objectives["span_boundary"], land.nouns[:4]
    (example,) = run.material.layout.examples([Draft([passage(f"the with [{a} {b} {c} {d}] the with")])], None)
    ((first, stop, *_),) = example.sites()
    example.masked[first:stop] = True
    example.targets[objective.name] = targets = objective.mark(example, None)
    assert targets.places[2].tolist() == [first - 1, stop] and targets.extra[2] == 2
    assert [example.piece(place) for place in targets.places[2]] == ["with", "the"]
    assert targets.labels[2] == example.original[first + 2]

    def logits(changed):
        states = torch.ones(len(example), 64)
        states[changed] += torch.arange(64)
        return objective.logits(objective.asked([example], states))[0]

    assert torch.equal(logits(slice(0)), logits(slice(first, stop)))
    assert not torch.equal(logits(slice(0)), logits(stop)) and not torch.equal(*logits(slice(0))[:2])


def test_the_span_boundary_skips_ends_and_late_pieces(course):
    run = course("spanbert")
    (example,) = run.material.layout.examples([Draft([Text("the " * 30)])], None)
    example.masked[1:3] = example.masked[5:25] = example.masked[29:31] = True
    assert run.objectives["span_boundary"].mark(example, None).extra.tolist() == list(range(15))


def test_the_entity_variant_masks_mentions(course):
    def share(entities):
        built = examples(course("spanbert", masked_spans={"entities": entities}))
        return np.mean([each.masked[site.first] for each in built for site in each.sites()])

    assert share(1) > 0.55 > share(0.5) > 1.3 * share(0)


def test_entities_are_replaced_by_their_own_type(course, encoder, land):
    kb = [*land.kb, {"id": "alone", "name": "Took", "types": ["unique"]}]
    kb[1] = kb[1] | {"aliases": [land.kb[0]["name"]]}
    run, (town, river) = course("wklm", encoder, kb=kb), (land.kb[0]["name"], land.kb[8]["name"])
    item = passage(f"[Port {town}] with the the the the [{river}] with [{town}] the.", "t0", "r0", "t0")
    patterns, mask = Counter(), 0
    for each in copies(run, item, 200):
        text, sites, (places, labels, *_) = each.texts[0], each.sites(), each.targets["replaced_entities"]
        patterns[tuple(np.flatnonzero(np.equal(labels, 0)) + 1)] += 1
        assert places == [(site.first - 1, site.stop) for site in sites]
        for (first, stop, span, _), original, kept in zip(sites, item.mentions, labels, strict=True):
            wording = text.text[span.start : span.end]
            assert each.piece(first, stop) == wording and wording in run.material.kb.names(span.entity)
            assert span.entity[0] == original.entity[0] and not each.masked[first:stop].any()
            assert (wording in run.material.kb.names(original.entity)) == kept
        mask += each.masked.sum()
    assert patterns.keys() == {(), (1,), (2,), (3,), (1, 3)} and mask == 200
    assert all(
        each.targets["replaced_entities"].labels == [1] for each in copies(run, passage("the [Took]", "alone"), 20)
    )


def test_without_types_a_replacement_shares_a_parent(course, land):
    kb = [
        {"id": each["id"], "name": each["name"], "relations": [["is_a", f"p{int(each['id'][1]) % 2}"]]}
        for each in land.kb
    ]
    built = copies(course("wklm", kb=kb), passage(f"the [{land.kb[0]['name']}]", "t0"), 200)
    assert {each.texts[0].mentions[0].entity for each in built} == {f"{kind}{n}" for kind in "tr" for n in (0, 2, 4, 6)}


@pytest.mark.parametrize(
    ("name", "wording", "expected"),
    [
        ("Kidney Failure", "asthma", "kidney failure"),
        ("HIV Infection", "asthma", "HIV infection"),
        ("kidney failure", "Asthma", "Kidney failure"),
        ("new york", "Los Angeles", "New York"),
        ("Paris", "LOS ANGELES", "PARIS"),
        ("New York", "北京", "New York"),
    ],
)
def test_a_replacement_takes_the_texts_case(name, wording, expected):
    assert cased_like(name, wording) == expected


@pytest.mark.parametrize("objective", ["masked_entities", "masked_phrases", "masked_knowledge"])
def test_a_unit_is_chosen_whole_or_not_at_all(course, encoder, objective):
    run, item = course([objective], encoder), passage("the the with [the. with. took] the", "x")
    item.phrases = item.mentions
    chosen = []
    for each in copies(run, item, 300):
        ((first, stop, *_),) = each.sites()
        unit = first + np.flatnonzero(each.ordinary[first:stop])
        assert (
            len(unit) > 2 and len(set(each.masked[unit])) == len(set(each.ids[unit] == run.material.layout.mask)) == 1
        )
        chosen.append([each.masked[first], each.masked[-2]])
    assert np.mean(chosen, axis=0) == pytest.approx([0.15, 0.15], abs=0.06)


def test_phrases_are_collocations_unless_a_text_marks_its_own():
    rng = np.random.default_rng(0)
    words = ["of", "the", "a", "in", "to", "is", "it", "we"]
    texts = [
        " ".join(rng.choice(words, 30)) + rng.choice([" Hong Kong ", " 北京 ", " hong, "]) + rng.choice(words)
        for _ in range(200)
    ]
    phrases, text = Phrases(texts), "of the hong kong in 北京, hong, kong"
    assert [text[start:end] for start, end, _ in phrases.of(Text(text))] == ["hong kong", "北京"]
    assert phrases.of(Text(text, phrases=[Span(0, 6)])) == [Span(0, 6)]


def test_dialogues(course, encoder, land):
    run = course(["dialogue", "masked_words"], encoder, dialogues=land.dialogues)
    kind = run.kinds[0]
    built = kind.train(0, 0)
    for each, source in zip(built, kind.items(0, 0), strict=True):
        assert sum(text.text != turn for text, turn in zip(each.texts, source.turns, strict=True)) == each.label
        ended = np.maximum.accumulate(np.maximum(each.segments, 0))
        assert each.types.tolist() == np.array([0, 1, 0])[ended].tolist() and ended[-1] == 2
    assert 0.35 < np.mean([each.label for each in built]) < 0.65
    assert {segment for each in built for segment in each.segments[each.masked]} == {0, 1, 2}


def test_roles_follow_speakers(course):
    dialogues = [{"turns": [{"speaker": who, "text": f"the {'a' * n}"} for who in "xxyy"]} for n in range(1, 30)]
    assert {tuple(item.roles) for item in course(["dialogue"], dialogues=dialogues).kinds[0].items(0, 0)} == {
        (0, 0, 1),
        (0, 1, 1),
    }


def test_the_hardest_negative_is_never_a_known_pair():
    pairs = [("car", "automobile"), ("truck", "lorry"), ("cat", "feline")]
    angles = np.radians([0, 1, 20, 25, 90, 92])
    vectors = np.column_stack([np.cos(angles), np.sin(angles)])
    assert hardest_negatives(pairs, vectors, lambda *_: False)[:2] == [("car", "truck"), ("truck", "automobile")]
    assert hardest_negatives(pairs, vectors, lambda *terms: "truck" in terms)[0] == ("car", "lorry")
    vectors[2:] = 0
    assert hardest_negatives(pairs, vectors, lambda *_: False) == []


def test_word_pairs(course, encoder, land):
    pairs = [(a, b) for n, a in enumerate(land.nouns + land.towns) for b in land.adjectives[n % 2 :: 2]]
    run = course("libert", encoder, pairs=[*pairs, pairs[0][::-1]], steps=2)
    known, built = {frozenset(pair) for pair in pairs}, examples(run, 1, kind=1)
    assert len(run.kinds[1].source.items) == len(pairs)
    for each in built:
        terms = frozenset(text.text for text in each.texts)
        assert len(terms) == 2 and (terms in known) == each.label
        assert each.types[0] == 0 and each.types[-1] == 1
    assert np.mean([each.label for each in built]) == pytest.approx(1 / 3)
    with torch.no_grad():
        run.material.model.words.normal_()
    assert [each.texts for each in examples(run, 1, kind=1)] == [each.texts for each in built]
    assert Pretraining(run).plan(6).kinds.tolist() == [0, 1] * 3


def test_word_vectors_choose_the_negatives(course, tmp_path):
    (path := tmp_path / "words.vec").write_text(
        "car 1 0\nautomobile 1 0.01\ntruck 1 0.2\nlorry 1 0.4\ncat 0 1\nbig -1 1\n"
    )
    pairs = [("car", "automobile"), ("truck", "lorry"), ("big cat", "feline")]
    drafts = course(["word_pairs"], pairs=pairs, word_vectors=path).objectives["word_pairs"].drafts(pairs, None)
    negatives = [tuple(text.text for text in each.texts) for each in drafts if not each.label]
    assert negatives[0] == ("car", "truck") and len(negatives) == 5 and not any("feline" in each for each in negatives)


def test_pairs_come_from_aliases_and_the_hierarchy(course):
    kb = [
        {
            "id": "1",
            "name": "car",
            "aliases": ["auto", "motor"],
            "relations": [["rdfs:subClassOf", "2"], ["part_of", "3"]],
        },
        {"id": "2", "name": "vehicle"},
        {"id": "3", "name": "traffic"},
    ]
    objective = course(["word_pairs"], kb=[*kb, {"id": "4", "name": "cat", "aliases": ["feline"]}]).objectives[
        "word_pairs"
    ]
    pairs = list(objective.source.items.read(range(9)))
    assert set(pairs) == {("car", "auto"), ("car", "motor"), ("car", "vehicle"), ("cat", "feline")}
    assert not any({text.text for text in each.texts} == {"auto", "motor"} for each in objective.drafts(pairs, None))


def test_capitals_are_labelled_from_the_text_and_hidden_from_the_model(course, encoder, land):
    run = course(["capitals"], encoder)
    text = f"{land.towns[0].title()} with İ the {land.rivers[0].title()}, 12 {land.nouns[0]}"
    (example,) = copies(run, passage(text), 1)
    assert example.targets["capitals"].labels == [1, 0, 1, 0, 1, 0]
    assert example.ids.tolist() == run.material.model.tokenizer(text.replace("İ", "i").lower())["input_ids"]


def test_token_document_labels_equal_a_slow_version(course, encoder):
    run = course(["token_document"], encoder)
    items, tokenizer, labels = run.material.corpus.items, run.material.model.tokenizer, []
    for each in examples(run, 1):
        own = items[each.texts[0].number]
        elsewhere = {
            id for n in range(*own.document) if n != own.number for id in tokenizer(items[n].text)["input_ids"]
        }
        places, given, *_ = each.targets["token_document"]
        assert given.tolist() == [id in elsewhere for id in each.original[places]]
        labels += given.tolist()
    assert set(labels) == {0, 1}


def test_sentence_order(course, encoder):
    assert len(orders(3)) == 9 and orders(3).index((2, 0, 1)) == 7
    run = course(["sentence_order"], encoder)
    for each in (built := examples(run)):
        restored = [text.text for _, text in sorted(zip(orders(3)[each.label], each.texts, strict=True))]
        assert "".join(restored) == run.material.corpus.items[each.texts[0].number].text
    assert {each.label for each in built} == set(range(9))


def test_sentence_distance(course, encoder):
    corpus = [
        {"id": str(n), "text": "".join(f"The {'a' * n} with {'b' * k} the. " for k in range(1, 3 + n % 5))}
        for n in range(1, 16)
    ]
    for each in (built := examples(course(["sentence_distance"], encoder, corpus=corpus), 20)):
        (document, place), (other, its) = ((text.text.count("a"), text.text.count("b")) for text in each.texts)
        assert each.label == (2 if document != other else 0 if its == place + 1 else 1)
        assert each.label != 1 or abs(place - its) > 1
    assert {each.label for each in built} == {0, 1, 2}


def test_a_connective_is_the_label_and_is_taken_out(course, encoder, land):
    run = course(["discourse"], encoder)
    classes = run.objectives["discourse"].classes
    assert sorted(classes) == ["however", "thus"]
    for each in examples(run, 1):
        assert "," not in each.texts[1].text
        assert land.verbs[1 if classes[each.label] == "however" else 2] in each.texts[1].text


def test_a_query_is_held_out_with_all_its_judgments(course, land):
    source = course(["relevance"], relevance=land.relevance).kinds[0].source
    dev, train = ({pair.first.text for pair in source.items.read(side)} for side in (source.dev, source.train))
    assert dev and not dev & train


def test_the_continual_schedule():
    kinds, ends = schedule.plan(schedule.continual([(task, 1) for task in range(4)], 10 / 50), 200_000)
    stages = [np.bincount(stage).tolist() for stage in np.split(kinds, ends[:-1])]
    assert stages == [[20_000], [10_000, 30_000], [10_000, 10_000, 40_000], [10_000, 10_000, 10_000, 50_000]]
    assert set(kinds[-16:]) == {0, 1, 2, 3}
    with pytest.raises(InputError, match="continual must be below 1/5"):
        schedule.continual([(task, 1) for task in range(6)], 10 / 50)


@pytest.mark.parametrize("steps", range(1, 40, 3))
def test_every_step_is_planned_and_no_task_is_starved(steps):
    kinds, ends = schedule.plan(schedule.continual([(task, 1) for task in range(7)], 0.1), steps)
    assert len(kinds) == ends[-1] == steps and len(set(kinds)) == min(7, steps)


def test_a_task_embedding_starts_as_no_change_and_folds_into_the_words(course, encoder):
    lesson = Pretraining(run := course("ernie-2", encoder)).eval()
    batch, model = run.kinds[0].train(0, 0), lesson.model
    with torch.no_grad():
        assert torch.equal(lesson._encode(batch, 3), model.encode(batch))
        lesson.tasks.normal_(std=0.02)
        states = lesson._encode(batch, 0)
        scores = model.word_logits(states).log_softmax(1)
        assert not torch.allclose(states, model.encode(batch), atol=1e-2)
        lesson.finish()
        assert torch.allclose(states, model.encode(batch), atol=1e-4)
        assert torch.allclose(scores, model.word_logits(states).log_softmax(1), atol=1e-4)


def test_a_batch_with_no_targets_has_no_loss(course, monkeypatch):
    lesson = Pretraining(run := course("spanbert", steps=1))
    lesson.begin()
    empty = run.kinds[0].built([passage("!")], np.random.default_rng(0))
    monkeypatch.setattr(run.kinds[0], "train", lambda *_: empty)
    (loss := lesson(Step(0, 1, 0))).backward()
    assert loss.item() == 0
