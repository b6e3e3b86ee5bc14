"""What ERNIE-THU's model must be like, in each family."""

from collections import Counter

import numpy as np
import pytest
import torch
from helpers import doc
from torch.nn import functional
from transformers import AutoModel
from world import tiny_model

import knowlink
from knowlink import InputError, KnowlinkError
from knowlink.inject.lesson import Pretraining
from knowlink.inject.models.fusion import Fusion


@pytest.fixture(scope="module")
def vectors(tmp_path_factory, land):
    knowlink.embed(path := tmp_path_factory.mktemp("vectors") / "v", kb=land.kb, dimensions=12, epochs=20)
    return path


@pytest.fixture
def model(encoder):
    model = knowlink.from_pretrained(encoder)
    torch.manual_seed(0)
    model.fusion = Fusion(model.encoder, ["a", "b", "c"], functional.normalize(torch.randn(3, 12)))
    return model.eval().requires_grad_(False)


def test_with_no_entities_it_is_the_base_encoder(model, encoder):
    batch = model.tokenize(["the with the", doc("[the] took", "unknown")])
    expected = AutoModel.from_pretrained(encoder)(batch["input_ids"], batch["attention_mask"])[0]
    real = batch["attention_mask"].bool()
    assert torch.equal(model(**batch)[real], expected[real])


def test_an_entity_reaches_only_the_upper_layers(model):
    def layers(entity):
        batch = model.tokenize([doc("the [with] the", entity)])
        with model.fusion.fusing(batch.pop("entities")):
            return model.encoder(**batch, output_hidden_states=True).hidden_states

    one, other = layers("a"), layers("b")
    assert torch.equal(one[1], other[1]) and not torch.allclose(one[2], other[2], atol=1e-3)


def test_an_aggregator_computes_the_papers_fusion(model):
    batch, seen = model.tokenize([doc("[the] with [the]", "a", "b")]), {}
    (up, down), aggregator = model.fusion._blocks[0], model.fusion.aggregators[0]
    up.register_forward_pre_hook(lambda _, inputs: seen.update(w=inputs[0][0]))
    down.register_forward_pre_hook(lambda _, inputs: seen.update(h=inputs[0][0]))
    aggregator.output_norm.register_forward_hook(lambda *call: seen.update(out=call[2]))
    model(**batch)
    aligned, given = batch["entities"][0] >= 0, model.fusion.vectors[:2]
    e = aggregator.attention_norm(given + aggregator.attention(given, given, given)[0])
    inner = functional.linear(seen["w"], up.weight, up.bias)
    inner[aligned] += e @ aggregator.inward.weight.T
    assert torch.allclose(seen["h"], h := functional.gelu(inner), atol=1e-5)
    assert torch.allclose(seen["out"], functional.layer_norm(e + aggregator.outward(h[aligned]), [12]), atol=1e-4)


def test_a_mention_has_one_alignment_at_its_first_piece(model):
    batch = model.tokenize([doc("the [with the with] the", "c")])
    (place,) = (batch["entities"][0] >= 0).nonzero()[0]
    assert batch["entities"][0].tolist().count(-1) == batch["entities"].numel() - 1
    assert batch["input_ids"][0, :place].tolist() == model.tokenizer("the")["input_ids"][:-1]


def test_a_text_is_encoded_alone_as_in_a_batch(model):
    documents = [doc("[the] with", "a"), doc("the with the"), doc("[with] the [the] with [the] the", "b", "c", "a")]
    for document, states in zip(documents, model(**model.tokenize(documents)), strict=True):
        (alone,) = model(**model.tokenize(document))
        assert torch.allclose(alone, states[: len(alone)], atol=1e-5)


def test_too_long_a_text_is_refused_and_the_longest_is_read(model):
    assert model(torch.full((1, model.positions), 7)).shape[1] >= 510
    with pytest.raises(InputError, match="the model reads"):
        model.tokenize(["the " * 600])


def test_hidden_entities_leave_the_input_but_stay_candidates(course, encoder, vectors):
    lesson, fates = Pretraining(run := course("ernie-thu", encoder, vectors=vectors)), Counter()
    objective = run.objectives["entity_autoencoder"]
    for each in (example for number in range(8) for example in run.kinds[0].train(number, 0)):
        places, labels, _, parts = each.targets[objective.name]
        assert [objective._ids[row] for row in labels] == [site.span.entity for site in each.sites() if site.whole]
        for given, label, fate in zip(each.entities[places], labels, parts or [], strict=True):
            assert fate == ("hidden" if given < 0 else "kept" if given == label else "swapped")
        fates.update(parts)
    assert [fates[fate] / fates.total() for fate in ("swapped", "hidden", "kept")] == pytest.approx(
        [0.05, 0.15, 0.8], abs=0.025
    )
    batch = run.kinds[0].train(0, 0)[:3]
    for each in batch:
        each.entities[:] = -1
    asked = objective.asked(batch, lesson.model.encode(batch))
    logits, columns = objective.logits(asked)
    own = (objective.head(asked.states) * lesson.model.fusion.vectors[asked.labels]).sum(1)
    assert logits.shape[1] == len(set(asked.labels.tolist())) > 1
    assert torch.allclose(logits[range(len(own)), columns], own, atol=1e-5)


def test_the_table_never_changes_and_the_result_loads_whole(pretrain, encoder, vectors, land, tmp_path, monkeypatch):
    trained, finish = [], Pretraining.finish
    monkeypatch.setattr(Pretraining, "finish", lambda self: trained.append(self.model) or finish(self))
    report = pretrain(tmp_path / "out", "ernie-thu", encoder=encoder, vectors=vectors)
    assert report["details"]["entity_autoencoder"]["parts"].keys() == {"hidden", "swapped", "kept"}
    loaded = knowlink.from_pretrained(tmp_path / "out")
    assert np.array_equal(loaded.fusion.vectors, knowlink.Vectors.read(vectors).entities)
    batch = loaded.tokenize(land.train[:2])
    batch["token_type_ids"] = torch.ones_like(batch["input_ids"])
    assert torch.allclose(loaded(**batch), trained[0].eval()(**batch), atol=1e-6)
    assert not torch.allclose(loaded(**batch), loaded(**batch | {"entities": None}), atol=1e-3)
    assert not torch.allclose(loaded(**batch), loaded(**batch | {"token_type_ids": None}), atol=1e-3)


def test_a_family_with_other_layers_is_refused(course, land, tmp_path):
    with pytest.raises(KnowlinkError, match="cannot be fused into a modernbert"):
        course("ernie-thu", tiny_model(tmp_path, "ModernBert", land, head=True), kb=land.kb)
