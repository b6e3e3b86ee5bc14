import json
import shutil
from itertools import chain

import numpy as np
import onnx
import pytest
from helpers import EXAMPLES, answers, invented_names
from huggingface_hub import snapshot_download
from hypothesis import given
from hypothesis import strategies as st

import knowlink
from knowlink import KnowlinkError
from knowlink.encode import export
from knowlink.encode.encoder import Encoder
from knowlink.encode.export import ENGLISH, MULTILINGUAL, install_encoder
from knowlink.encode.layout import Excerpt
from knowlink.encode.manifest import MANIFEST
from knowlink.encode.passes import packed, runs_of

TEXTS = ["renal failure", "kidney failure", "a", "the bridge over the river was closed in 1974", "heart attack"]


def cosines(left, right):
    left, right = np.asarray(left, float), np.asarray(right, float)
    return (left * right).sum(-1) / np.linalg.norm(left, axis=-1) / np.linalg.norm(right, axis=-1)


def torch_states(folder, text, layer=-1):
    import transformers

    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(folder).eval()
    return model(input_ids=tokens["input_ids"], output_hidden_states=True).hidden_states[layer][0].detach().numpy()


def edit_manifest(source, folder, change):
    manifest = json.loads((shutil.copytree(source, folder) / MANIFEST).read_text())
    change(manifest)
    (folder / MANIFEST).write_text(json.dumps(manifest))
    return folder


@pytest.fixture(scope="module")
def encoder(encoder_folder):
    return Encoder(encoder_folder)


def test_codes_do_not_depend_on_the_batch(encoder):
    together = encoder.names(TEXTS * 40)
    assert all((encoder.names([text])[0] == together[place]).all() for place, text in enumerate(TEXTS))
    spans = [Excerpt(text, 0, 1) for text in TEXTS]
    assert (np.concatenate([encoder.spans([span]) for span in spans]) == encoder.spans(spans)).all()


def test_a_graph_of_format_2_gives_the_same_bits_as_a_packed_one(encoder, encoder_folder, tmp_path, monkeypatch):
    folder = edit_manifest(encoder_folder, tmp_path / "e", lambda manifest: manifest.update(format=2))
    monkeypatch.setattr(export, "pack", lambda *_: None)
    graph = export.export(export.model_folder(ENGLISH), ENGLISH, tmp_path / "tokenizer.json").graph
    assert graph != (folder / "model.onnx").read_bytes()
    (folder / "model.onnx").write_bytes(graph)
    words, plain = invented_names(40), Encoder(folder)
    texts = [" ".join(words[: 1 + n % 13]) for n in range(60)] + [" ".join(words * 3)]
    spans = [Excerpt(text, 0, 8) for text in texts]
    assert (plain.names(texts) == encoder.names(texts)).all() and (plain.spans(spans) == encoder.spans(spans)).all()


@given(st.lists(st.integers(0, 30)), st.integers(1, 40))
def test_each_text_is_in_one_pass_and_only_a_lone_text_overfills_one(lengths, most):
    passes = [list(chain(*runs)) for runs in packed(runs_of(lengths, most), lengths, most)]
    assert sorted(chain(*passes)) == [place for place, length in enumerate(lengths) if length]
    assert all(len(each) == 1 or 0 < sum(lengths[place] for place in each) <= most for each in passes)


def test_weights_cannot_overflow_without_vnni(encoder_folder):
    graph = onnx.load(encoder_folder / "model.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = [constants[node.input[1]] for node in graph.node if node.op_type == "MatMulIntegerToFloat"]
    assert len(weights) == 6 * 6
    assert all(2 * 255 * np.abs(each.astype(int)).max() < 2**15 for each in weights)


def test_a_special_token_in_a_text_is_text(encoder):
    assert (encoder.names(["a [SEP] b"]) == encoder.names(["a [ sep ] b"])).all()


def test_wrong_reference_vectors_are_noticed(encoder_folder, tmp_path):
    folder = edit_manifest(encoder_folder, tmp_path / "e", lambda m: next(iter(m["references"].values())).reverse())
    with pytest.raises(KnowlinkError, match="reference vectors"):
        Encoder(folder)


@pytest.mark.parametrize("absent", ["name", "window", "description", "static"])
def test_a_stage_skips_an_absent_view(encoder_folder, tmp_path, build, absent):
    def drop(manifest):
        manifest.update(static_size=0) if absent == "static" else manifest["views"].pop(absent)

    linker = build(
        EXAMPLES / "kb.jsonl", EXAMPLES / "labelled.jsonl", encoder=edit_manifest(encoder_folder, tmp_path / "e", drop)
    )
    (mention,) = linker.link("He takes Coumadin.", exhaustive=True).mentions
    assert mention.candidates[0].entity == "warfarin"


def test_the_filled_graph_agrees_with_transformers(encoder):
    pytest.importorskip("transformers", reason="needs the train extra")
    states = [torch_states(ENGLISH, text) for text in TEXTS]
    whole = encoder.spans([Excerpt(text, 0, 1) for text in TEXTS])[:, 1]
    assert cosines(whole, [each.mean(0) for each in states]).min() > 0.985
    assert cosines(encoder.spans([Excerpt(TEXTS[3], 4, 15)])[0, 0], states[3][2:4].mean(0)) > 0.985


def test_the_first_layers_agree_with_transformers(tmp_path):
    pytest.importorskip("transformers", reason="needs the train extra")
    install_encoder(ENGLISH, tmp_path / "encoder", layers=2)
    whole = Encoder(tmp_path / "encoder").spans([Excerpt(text, 0, 1) for text in TEXTS])[:, 1]
    assert cosines(whole, [torch_states(ENGLISH, text, 2).mean(0) for text in TEXTS]).min() > 0.99


def test_an_index_remembers_its_layers(build, encoder_folder, tmp_path):
    linker = build(EXAMPLES / "kb.jsonl", encoder=ENGLISH, layers=2)
    assert linker.info()["layers"] == 2 and answers(linker, "He takes [warfarine].") == ["warfarin"]
    assert "--layers 2" in knowlink.export(linker.path, tmp_path / "out")["command"]
    graph = next(linker.path.glob("encoder-*/model.onnx"))
    size = graph.stat().st_size
    graph.unlink()
    assert (
        knowlink.check(linker.path).is_sound and next(linker.path.glob("encoder-*/model.onnx")).stat().st_size == size
    )
    for encoder, layers, cause in (ENGLISH, 7, "from 1 to the encoder's 6"), (encoder_folder, 1, "cannot be cut"):
        with pytest.raises(KnowlinkError, match=cause):
            linker.reencode(encoder, layers=layers)
    for asked, kept in (None, 2), (1, 1):
        linker.reencode(layers=asked)
        assert linker.info()["layers"] == kept and answers(linker, "He takes [warfarine].") == ["warfarin"]
    linker.reencode(encoder_folder)
    assert linker.info()["layers"] is None


def test_a_repair_with_another_model_keeps_the_layers_unless_that_is_exported(build, encoder_folder):
    linker = build(EXAMPLES / "kb.jsonl", encoder=ENGLISH, layers=1)
    for encoder, kept in (MULTILINGUAL, 1), (encoder_folder, None):
        next(linker.path.glob("encoder-*/model.onnx")).unlink()
        assert knowlink.check(linker.path, encoder=encoder).is_sound
        assert linker.info()["layers"] == kept


@pytest.mark.parametrize("family", ["Roberta", "DistilBert", "MPNet", "Electra", "ModernBert"])
def test_other_families_export_through_torch(tmp_path, build, family):
    transformers = pytest.importorskip("transformers", reason="needs the train extra")
    transformers.set_seed(0)
    sizes = {"hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
    config = getattr(transformers, f"{family}Config")(vocab_size=30522, pad_token_id=0, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "model")
    source = snapshot_download(ENGLISH, allow_patterns="*token*.json")
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(tmp_path / "model")

    install_encoder(str(tmp_path / "model"), tmp_path / "encoder", layers=1)
    expected = [torch_states(tmp_path / "model", text, 1).mean(0) for text in TEXTS]
    assert cosines(Encoder(tmp_path / "encoder").names(TEXTS), expected).min() > 0.995
    operators = [node.op_type for node in onnx.load(tmp_path / "encoder/model.onnx").graph.node]
    # ModernBERT has one product for queries, keys and values.
    assert (4 if family == "ModernBert" else 6) <= operators.count("MatMulIntegerToFloat") < 8
    assert answers(build(EXAMPLES / "kb.jsonl", encoder=tmp_path / "encoder"), "He takes [warfarin].") == ["warfarin"]
