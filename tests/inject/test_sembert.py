import numpy as np
import pytest
import torch
from torch.nn import functional

import knowlink
from knowlink import InputError
from knowlink.inject.models.ragged import BiGru
from knowlink.inject.models.sembert import TAG_WIDTH, SemBert

ROLES = ["V", "ARG0", "ARG3"]


def frame(predicate, tags):
    return {"predicate": predicate, "tags": tags.split()}


def test_two_words_give_two_vectors_however_they_are_split(untrained, encoder):
    model, prepare = untrained("classify", encoder, ROLES, inject="sembert")
    (item,) = prepare({"text": "reconstructing dormitories", "frames": [frame(0, "B-V B-ARG3")]})
    assert len(item.places) > 6
    assert model.read([item]).words.shape == (2, 64 + TAG_WIDTH)
    assert item.tags.tolist() == [[1] * 3, [5] * 3]


def test_tags_stay_with_their_words_in_a_text_of_many_windows(untrained, encoder, land):
    words = (land.nouns * 20)[:100]
    tags = ["B-ARG0" if word == land.nouns[2] else "O" for word in words]
    example = {"words": words, "frames": [{"predicate": 0, "tags": tags}]}
    (item,) = untrained("ner", encoder, ROLES, inject="sembert", length=24)[1](example)
    parts = [part for part, _ in item.apart()]
    tagged = [
        item.document.text[start:end]
        for part in parts
        for start, end, own in zip(part.words.starts, part.words.ends, part.tags, strict=True)
        if own.any()
    ]
    assert len(parts) > 4 and tagged == [land.nouns[2]] * tags.count("B-ARG0")


@pytest.mark.parametrize("reader", ["gru", "linear"])
def test_an_output_does_not_depend_on_the_batch(untrained, encoder, problems, reader):
    model, prepare = untrained("classify", encoder, ["port", "thus"], inject="sembert", tag_reader=reader)
    items = prepare(*problems.splits("classify")[1][:5], {"text": "", "frames": []})
    alone = torch.cat([model.read([item]).summary for item in items])
    torch.testing.assert_close(model.read(items).summary, alone, atol=1e-5, rtol=0)


def test_frames_are_the_first_three_of_each_sentence_padded_with_the_fullest(untrained):
    prepare = untrained("classify", None, ROLES, inject="sembert")[1]
    frames = [frame(0, "B-V O O"), frame(1, "B-ARG0 B-V B-NEW"), frame(2, "O O B-V"), frame(2, "B-ARG3 I-ARG3 B-V")]
    tags = [prepare({"text": "the and with", "frames": frames[:count]})[0].tags.T.tolist() for count in (0, 2, 4)]
    assert tags == [[[0] * 3] * 3, [[1, 0, 0], [3, 1, 7], [3, 1, 7]], [[1, 0, 0], [3, 1, 7], [0, 0, 1]]]
    verbs = [{"start": at, "end": at + 4, "roles": [{"start": at, "end": at + 4, "role": "V"}]} for at in (0, 6)]
    assert prepare({"text": "Took. With", "frames": verbs})[0].tags.T.tolist() == [[1, 0, 1]] * 3


def test_the_text_side_is_a_convolution_over_each_padded_word():
    layer, counts = SemBert(8, 2, 3, gru=True), np.array([1, 5, 3, 2])
    pieces, kernel = torch.randn(11, 8), layer.convolution.weight.view(8, 3, 8).transpose(1, 2)
    words = [functional.pad(each.T, (0, max(0, 3 - len(each)))) for each in pieces.split(counts.tolist())]
    expected = torch.stack([functional.conv1d(each, kernel, layer.convolution.bias).relu().amax(1) for each in words])
    found = layer(pieces, np.array([0, 1, 6, 9]), counts, np.zeros((4, 3), int), np.array([4]))
    torch.testing.assert_close(found[:, :8], expected)


def test_the_gru_is_torchs_bidirectional_one():
    ours, theirs, rows = BiGru(4, 3), torch.nn.GRU(4, 3, bidirectional=True), torch.randn(9, 4)
    reverse = {f"{name}_reverse": value for name, value in ours.backwards.state_dict().items()}
    theirs.load_state_dict(ours.forwards.state_dict() | reverse)
    expected = torch.cat([theirs(each)[0] for each in rows.split([2, 6, 1])])
    torch.testing.assert_close(ours(rows, np.array([2, 0, 6, 1])), expected)


def test_a_trained_tagger_finds_predicates_and_roles_and_travels_with_the_model(finetune, problems, tmp_path):
    train, test = problems.sentences(300, 0), problems.sentences(40, 1)
    report = finetune(tagger := tmp_path / "tagger", "srl", train, test=test, steps=70)
    assert report["test"]["f1"] > 90 and report["test"]["predicate_f1"] > 95
    (answer,) = knowlink.predict(tagger, [{"words": test[0]["words"]}])
    assert [{key: each[key] for key in ("predicate", "tags")} for each in answer.extra["frames"]] == test[0]["frames"]

    labelled = [{"text": " ".join(each["words"]), "label": len(each["frames"])} for each in train[:20]]
    with pytest.raises(InputError, match='sembert needs "frames"'):
        finetune(tmp_path / "model", "classify", labelled, inject="sembert")
    report = finetune(tmp_path / "model", "classify", labelled, inject="sembert", roles=tagger)
    assert report["train"]["with_knowledge"] == 100
    tagger.rename(tmp_path / "gone")
    assert knowlink.TaskModel.open(tmp_path / "model").evaluate(labelled)["with_knowledge"] == 100
    with pytest.raises(InputError, match="for the task srl, not classify"):
        finetune(tmp_path / "other", "classify", labelled, inject="sembert", roles=tmp_path / "model")


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([frame(0, "B-V")], "it has 2 words, but a frame has 1 tags"),
        ([frame(2, "B-V O")], "the predicate 2"),
        ([frame(0, "V O")], "a frame needs predicate and tags"),
        ([{"start": 0, "end": 99, "roles": []}], "outside the text"),
        ("none", "a frame needs"),
    ],
)
def test_bad_frames_are_refused(untrained, frames, cause):
    with pytest.raises(InputError, match=cause):
        untrained("classify", inject="sembert")[1]({"words": ["the", "port"], "frames": frames})
