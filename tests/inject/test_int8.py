import pytest
import torch
from land import FAMILIES
from problems import INJECTIONS

from knowlink import InputError, TaskModel
from knowlink.formats.tasks import as_example
from knowlink.inject.models.int8 import Int8Encoder, can_quantise


def error(found, expected):
    return float((found - expected).norm() / (expected - expected.mean(0)).norm())


def lively(model):
    """Scale a random model's weights up, so that attention, positions and entities all move the states."""
    torch.manual_seed(0)
    for name, weight in model.encoder.named_parameters():
        if name == "second" or "relative_attention_bias" in name or "inward" in name:
            weight.normal_(0, 0.05 if name == "second" else 1)
        elif weight.dim() == 2 and ".layer." in name:
            weight.mul_(5)


@pytest.mark.parametrize("inject", INJECTIONS[:3])
@pytest.mark.parametrize("family", [*FAMILIES, "Camembert"])
def test_states_are_torchs_and_do_not_depend_on_the_batch(untrained, problems, model_of, family, inject, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    model, prepare = untrained("qa", model_of(family), **problems.knowledge(inject))
    lively(model)
    windows = [window for item in prepare(*problems.splits("qa")[1][:40]) for window in item.windows]
    assert can_quantise(model.encoder) and len(set(map(len, windows))) < len(windows) / 2
    int8 = Int8Encoder(model.encoder, model._tree_inputs)
    assert 0 < error(int8(windows), model._encode(windows, None)) < 0.06
    assert int8(windows).equal(torch.cat([int8([each]) for each in windows]))


def test_an_outlying_dimension_does_not_drown_the_others(untrained, problems):
    model, prepare = untrained("classify")
    lively(model)
    for layer in model.encoder.encoder.encoder.layer:
        layer.attention.output.LayerNorm.bias[0] = 100
        layer.intermediate.dense.weight[:, 0] = 0
        layer.output.dense.bias[0] = -100
    windows = [item.windows[0] for item in prepare(*problems.splits("classify")[1][:20])]
    assert error(Int8Encoder(model.encoder)(windows), model._encode(windows, None)) < 0.06


@pytest.mark.parametrize(("family", "quantised"), [("Bert", True), ("ModernBert", False)])
def test_int8_is_the_default_where_the_family_allows(finetune, problems, model_of, family, quantised, tmp_path):
    train, test = problems.splits("classify")
    finetune(tmp_path, "classify", train[:20], model_of(family))
    models = [TaskModel.open(tmp_path, precision=each).cpu() for each in ("auto", "fp32")]
    with torch.no_grad():
        auto, exact = (each.read(next(each.preparer.batches(map(as_example, test[:4])))).words for each in models)
    assert auto.equal(exact) != (quantised and not torch.cuda.is_available())
    with pytest.raises(InputError, match="choose from auto, fp32"):
        TaskModel.open(tmp_path, precision="bf16")
