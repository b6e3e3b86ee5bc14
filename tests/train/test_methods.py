import json
import stat

import numpy as np
import pytest
from helpers import doc, found, run, write
from world import ENTITIES, tiny_model

from knowlink import InputError, KnowlinkError
from knowlink.encode.encoder import Encoder
from knowlink.encode.layout import Excerpt, MarkedLayout

METHODS = ["fast", "moleman", "model-f"]


def cosine(left, right):
    left, right = np.asarray(left, float), np.asarray(right, float)
    return left @ right / np.linalg.norm(left) / np.linalg.norm(right)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_learns_to_use_context_and_links_through_the_ordinary_calls(trained, build, world, method):
    path, report = trained(method)
    assert report["improved"]
    assert report["after"]["mentions"] > report["before"]["mentions"] + 4
    linker = build(world.kb, world.train, dev=world.dev, encoder=path)
    assert linker.info()["trained"] == method
    assert linker.evaluate(world.test)["ambiguous"] > 90
    assert stat.S_IMODE(path.stat().st_mode) == 0o700


def test_the_detector_finds_what_no_name_matches(trained, build, world, tiny):
    text = f"The {world.filler[0]} took {world.unknown[-1]} with {world.cues[3]} {world.filler[1]}."
    before, after = (build(world.kb, world.train, dev=world.dev, encoder=e) for e in (tiny, trained("fast")[0]))
    assert found(before, text) == []
    assert [surface for surface, _ in found(after, text)] == [world.unknown[-1]]
    detected = [[(m.start, m.end) for m in each.mentions] for each in after.link_many(world.test, detect=True)]
    marked = [[(m["start"], m["end"]) for m in each["mentions"]] for each in world.test]
    assert np.mean([ours == theirs for ours, theirs in zip(detected, marked, strict=True)]) >= 0.9


def test_the_detector_has_no_veto_over_an_edit(trained, build, world):
    linker = build(world.kb, world.train, dev=world.dev, encoder=trained("fast")[0])
    linker.add([{"id": "new", "name": world.filler[5]}])
    text = f"The {world.filler[5]} took {world.names[0]} with {world.cues[0]}."
    assert [surface for surface, _ in found(linker, text)] == [world.filler[5], world.names[0]]


def test_model_f_has_one_row_for_each_entity_with_or_without_mentions_or_a_record(trained, build, world):
    corpus = [each for each in world.train if all(mention["entity"] != "e0" for mention in each["mentions"])]
    linker = build(world.kb[:-1], corpus, encoder=trained("model-f")[0])
    linker.label(doc("The [zzz]."), 4, 7, f"e{ENTITIES - 1}")
    query = f"The {world.filler[0]} took {world.names[0]} with {world.cues[0]}."
    rows = linker.nearest(query, 18, 26, count=1000, per_entity=False)
    assert sorted(row.entity for row in rows) == sorted(entity["id"] for entity in world.kb)
    assert all(-1 <= row.score <= 1 and row.evidence.kind == "description" for row in rows)
    assert rows[0].entity == "e0"


def test_moleman_scores_are_symmetric_and_adding_rows_changes_none(trained, build, world):
    first, second = ({**each, "mentions": each["mentions"][:1]} for each in world.test[:2])

    def score(linker, query, row):
        span = query["mentions"][0]
        rows = linker.nearest(query, span["start"], span["end"], count=1000, per_entity=False)
        return next(
            r.score for r in rows if (r.evidence.document, r.evidence.start) == (row["id"], row["mentions"][0]["start"])
        )

    linker = build(corpus=[first, second], encoder=trained("moleman")[0])
    alone = score(linker, first, second)
    assert alone == score(linker, second, first)
    linker.add(world.kb, world.train)
    assert alone == score(linker, first, second)


def test_moleman_indexes_an_entity_that_gives_no_pair(trained, build, world):
    lone = doc("The [zzz] took it.", "lone")
    linker = build(corpus=[*world.train[:5], lone], encoder=trained("moleman")[0])
    assert linker.nearest("The zzz took it.", 4, 7)[0].entity == "lone"


def test_the_marked_layout_reads_the_title(trained, build, world):
    linker = build(corpus=world.train[:5], encoder=trained("moleman")[0])
    plain, titled = (linker.nearest(doc("The zzz.", **keys), 4, 7)[0].score for keys in ({}, {"title": world.cues[0]}))
    assert plain != titled


def torch_vector(folder, heads, laid, prefix=""):
    """Compute a marked vector the slow way, from the Hugging Face model."""
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(folder).eval()
    words = model.get_input_embeddings()(torch.tensor([laid.ids])) + torch.tensor(heads[prefix + "types"][laid.types])
    return heads[prefix + "projection"] @ model(inputs_embeds=words)[0][0, list(laid.pooled)].mean(0).detach().numpy()


@pytest.mark.parametrize("family", ["Bert", "Roberta", "XLMRoberta", "DistilBert", "MPNet"])
def test_the_export_agrees_with_torch_in_the_marked_layout(train, world, tmp_path, family):
    from safetensors.numpy import load_file

    path, towers = tmp_path / "out", family == "Bert"
    method, start = "model-f" if towers else "moleman", tiny_model(tmp_path / "start", family, world)
    report = train(path, encoder=start, method=method, steps=60, batch_tokens=2048)
    encoder, heads = Encoder(path), load_file(path / "heads.safetensors")
    assert report["improved"]
    assert heads["entity_types" if towers else "types"][2:].any()
    layout = MarkedLayout(encoder.tokenizer, encoder.manifest.views["marked"])
    excerpt, named = Excerpt(world.test[0]["text"], 18, 26, "The title"), (world.names[0], world.cues[0])
    (mention,), (description,) = encoder.spans([excerpt])[:, 0], encoder.descriptions([named])[:, 0]
    assert mention.shape == (300,)
    assert cosine(mention, torch_vector(path, heads, layout.mentions([excerpt])[0])) > 0.995
    second = (path / "entities", heads, layout.descriptions([named])[0], "entity_")
    assert cosine(description, torch_vector(*second) if towers else torch_vector(path, heads, second[2])) > 0.995


def test_the_export_agrees_with_automodel_in_the_fast_layout(trained, world, tiny):
    import transformers

    path, text = trained("fast")[0], world.test[0]["text"]
    tokens = transformers.AutoTokenizer.from_pretrained(path)(text, return_tensors="pt")["input_ids"]
    after, before = (transformers.AutoModel.from_pretrained(each)(tokens)[0][0, 4].detach() for each in (path, tiny))
    span = Encoder(path).spans([Excerpt(text, 18, 19)])[0, 0]
    assert cosine(span, after) > 0.995 > 0.9 > cosine(span, before)


def test_the_starting_encoder_is_kept_if_training_does_not_beat_it(trained, train, tmp_path, caplog):
    start = trained("fast")[0]
    report = train(tmp_path / "out", encoder=start, steps=10, learning_rate=1)
    assert not report["improved"]
    assert "did not beat the starting encoder" in caplog.text
    for file in ("model.onnx", "model.safetensors", "heads.safetensors", "knowlink_encoder.json"):
        assert (tmp_path / "out" / file).read_bytes() == (start / file).read_bytes()


def test_a_knowledge_base_alone_is_enough(train, world, tmp_path):
    kb = [
        {
            "id": f"{a} {b}",
            "name": f"{world.names[a]} {world.filler[b]}",
            "aliases": [f"{world.cues[a]} {world.filler[b]}"],
        }
        for a in range(ENTITIES)
        for b in range(20)
    ]
    report = train(tmp_path / "out", kb=kb, corpus=None, dev=None, steps=120, batch_tokens=512)
    assert report["after"]["names"] > report["before"]["names"] + 20
    assert not Encoder(tmp_path / "out").manifest.detector


def test_without_dev_a_tenth_is_held_out_and_dev_texts_are_never_trained_on(world):
    from knowlink.data.documents import as_document
    from knowlink.train.material import Material

    corpus = list(map(as_document, world.train))
    material = Material([], corpus, None)
    assert len(material.dev) == 12
    assert {text.document.id for text in material.dev}.isdisjoint(text.document.id for text in material.texts)
    assert [text.document.id for text in Material([], corpus[:5], corpus[4:6]).dev] == [corpus[5].id]


def test_the_linkers_own_answers_are_not_trained_on(train, clinic, tmp_path):
    answers = clinic.link_many(["He takes warfarin."] * 3)
    with pytest.raises(InputError, match="nothing to train on"):
        train(tmp_path / "out", kb=None, corpus=answers, dev=None)
    assert not list(tmp_path.iterdir())


def test_model_f_pairs_descriptions_in_two_languages(train, world, tmp_path):
    translated = [e | {"descriptions": {"de": e["description"], "fi": "took the"}} for e in world.kb]
    options = {"method": "model-f", "steps": 6}
    with_both, plain = (train(tmp_path / name, kb=kb, **options) for name, kb in (("a", translated), ("b", world.kb)))
    assert with_both["before"] == plain["before"]
    assert with_both["after"] != plain["after"]


@pytest.mark.parametrize(
    "setting", [{"minutes": 0}, {"method": "best"}, {"colour": 1}, {"layers": 1}, {"minutes": float("nan")}]
)
def test_a_bad_setting_is_named(train, tmp_path, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        train(tmp_path / "out", **setting)


def test_a_dev_set_that_the_corpus_holds_is_refused(train, world, tmp_path):
    with pytest.raises(InputError, match="dev has no labelled document"):
        train(tmp_path / "out", dev=world.train[:5])


def test_the_report_gives_the_figures_of_the_checkpoint_that_is_kept(train, tmp_path, monkeypatch):
    from knowlink.train.fast import Fast

    scores = iter([1, 5, 4.9])
    monkeypatch.setattr(Fast, "milestones", lambda *_: {1, 2})
    monkeypatch.setattr(Fast, "evaluate", lambda _: {"score": next(scores)})
    report = train(tmp_path / "out", steps=2)
    assert (report["best_step"], report["after"]) == (2, {"score": 4.9})


def test_a_loaded_model_asks_the_hub_for_no_kernels(tiny):
    from knowlink.encode.pretrained import load_encoder

    assert not load_encoder(tiny).train().use_kernels


def test_layers_cuts_the_published_encoders(train, tmp_path):
    train(tmp_path / "out", method="moleman", steps=6, layers=1, pooling="first", rounds=3, nearest_positives=True)
    assert json.loads((tmp_path / "out/config.json").read_text())["num_hidden_layers"] == 1


def test_only_an_encoder_is_overwritten_and_only_on_request(train, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "notes.txt").write_text("mine")
    with pytest.raises(KnowlinkError, match="no trained model"):
        train(out, steps=1, overwrite=True)
    (out / "notes.txt").rename(tmp_path / "notes.txt")
    train(out, steps=20, method="model-f")
    (tmp_path / "notes.txt").rename(out / "notes.txt")
    with pytest.raises(KnowlinkError, match="--overwrite"):
        train(out, steps=1)
    train(out, steps=20, overwrite=True)
    assert "window" in Encoder(out).manifest.views
    assert (out / "notes.txt").read_text() == "mine"


def test_the_commands_train_and_reencode(world, tiny, trained, build, tmp_path):
    corpus, index = write(tmp_path / "train.jsonl", world.train), build(corpus=world.train, encoder=tiny).path
    options = ["--encoder", tiny, "--steps", 10, "--set", "learning-rate=0.003", "--precision", "bf16", "--json"]
    done = run("train", tmp_path / "out", "--corpus", corpus, *options)
    report = json.loads(done.stdout)
    assert (report["steps"], report["settings"]["learning_rate"], report["dev_labels"]) == (10, 0.003, 36)
    assert "step 10 on dev" in done.stderr
    assert json.loads(run("reencode", index, "--encoder", trained("fast")[0], "--json").stdout)["detector"]
