import json
import runpy
import shutil

import pytest
import torch
import transformers
from helpers import EXAMPLES, answers, run, write
from land import FAMILIES
from safetensors.torch import load_file
from world import tiny_model

import knowlink
from knowlink import InputError, KnowlinkError, Linker
from knowlink.encode import export
from knowlink.encode.manifest import Manifest
from knowlink.inject import Draft, Objective, Recipe, SentenceObjective, Targets
from knowlink.inject.lesson import Pretraining
from knowlink.inject.recipes import BUILT_IN
from knowlink.train import loop


@pytest.fixture(scope="module")
def extras(land):
    """What each recipe can use besides the corpus and the knowledge base."""
    pairs = [(a, b) for n, a in enumerate(land.nouns + land.towns + land.rivers) for b in land.adjectives]
    return {
        "ernie": {"dialogues": land.dialogues},
        "ernie-2": {"relevance": land.relevance},
        "libert": {"pairs": pairs},
    }


@pytest.mark.parametrize("recipe", BUILT_IN)
def test_each_recipe_runs_in_each_family_and_loads_with_automodel(pretrain, recipe, encoder, land, extras, tmp_path):
    report = pretrain(
        tmp_path / "out",
        recipe,
        encoder=encoder,
        corpus=land.train[:40],
        batch_tokens=256,
        dev_batches=1,
        **extras.get(recipe, {}),
    )
    assert not report["left_out"] and all(each["steps"] and each["targets"] for each in report["details"].values())
    assert json.loads((tmp_path / "out" / "training.json").read_text()) == report
    model, loading = transformers.AutoModel.from_pretrained(tmp_path / "out", output_loading_info=True)
    batch = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("the with", return_tensors="pt")
    assert not loading["missing_keys"]
    assert torch.allclose(model(**batch)[0], knowlink.from_pretrained(tmp_path / "out")(**batch), atol=1e-6)
    assert not torch.allclose(model(**batch)[0], transformers.AutoModel.from_pretrained(encoder)(**batch)[0], atol=1e-3)


@pytest.mark.parametrize(
    ("objectives", "steps"),
    [
        (["masked_spans", "span_boundary"], 60),
        (["masked_knowledge"], 60),
        (["capitals"], 20),
        (["token_document"], 20),
        (["next_sentence"], 250),
        (["replaced_entities"], 250),
        (["dialogue"], 150),
        (["sentence_order"], 80),
        (["sentence_distance"], 80),
        (["discourse"], 30),
        (["relevance"], 30),
        (["word_pairs"], 40),
        (["entity_autoencoder"], 40),
    ],
    ids=str,
)
def test_each_objective_learns(pretrain, objectives, steps, land, extras, model_of, tmp_path):
    given = {name: value for each in extras.values() for name, value in each.items()}
    if objectives[0] in ("next_sentence", "replaced_entities"):
        # To match one town with another in seconds, a random model needs few towns and large weights.
        shutil.copytree(model_of("Bert"), wide := tmp_path / "wide")
        transformers.AutoConfig.from_pretrained(wide, initializer_range=0.1).save_pretrained(wide)
        given |= {"encoder": wide, "from_scratch": True}
        first, second = ([land.document(n) for n in range(town, 960, 8)] for town in (0, 1))
        second = [each | {"text": each["text"].replace("with", "took")} for each in second]
        given |= {"corpus": first + second, "kb": land.kb[:2] + land.kb[8:10]}
    elif objectives == ["token_document"]:
        given["corpus"] = [each | {"text": each["text"] + " port" * 15} for each in land.train]
    elif objectives == ["word_pairs"]:
        given["kb"] = None
    report = pretrain(tmp_path / "out", Recipe([objectives]), steps=steps, length=32, dev_batches=12, **given)
    for name, each in report["details"].items():
        assert each["after"] > each["majority"] + 0.2 * (100 - each["majority"]), (name, each)


def test_a_result_works_as_an_encoder_and_as_a_start(pretrain, land, tmp_path):
    pretrain(tmp_path / "one", "ernie-thu")
    table = knowlink.from_pretrained(tmp_path / "one").fusion.vectors
    pretrain(tmp_path / "two", "ernie-thu", encoder=tmp_path / "one", kb=None)
    assert torch.equal(knowlink.from_pretrained(tmp_path / "two").fusion.vectors, table)
    linker = Linker.build(tmp_path / "index", land.kb, encoder=tmp_path / "two")
    assert answers(linker, f"the [{land.kb[3]['name']}]") == ["t3"]
    assert (
        "entity layers are dropped"
        in pretrain(tmp_path / "two", "bert", encoder=tmp_path / "one", kb=None, overwrite=True)["notes"][0]
    )
    assert knowlink.from_pretrained(tmp_path / "two").fusion is None


def test_the_english_default_stays_for_english_unless_it_is_taught_more(
    pretrain, land, model_of, tmp_path, monkeypatch
):
    monkeypatch.setattr(export, "ENGLISH", str(model_of("Bert")))
    for lang, english in {"en": True, "fr": False}.items():
        pretrain(tmp_path / lang, "bert", corpus=[each | {"lang": lang} for each in land.train[:30]], steps=1)
        assert Manifest.read(export.encoder_folder(str(tmp_path / lang))).english_only is english


def test_stages_are_scored_and_what_is_left_out_is_said_first(pretrain, tmp_path, caplog):
    report = pretrain(tmp_path / "out", "ernie-2", steps=24, without=["capitals"], vectors="nowhere")
    assert caplog.messages[:2] == [
        "left out relevance: it needs --relevance",
        "no objective of this run uses --vectors",
    ]
    names = ["masked_knowledge", "token_document", "sentence_order", "sentence_distance", "discourse"]
    assert list(report["objectives"]) == names
    for number, name in enumerate(names):
        stages = report["details"][name]["by_stage"]
        assert [score is not None for score in stages] == [stage >= number for stage in range(5)]
        assert stages[-1] == report["objectives"][name]
    assert sum(each["steps"] for each in report["details"].values()) == 24


def test_without_takes_a_batch_along_only_if_it_brings_its_data(course, land):
    def batches(*arguments, **options):
        run = course(*arguments, **options)
        return [[[name for name, _ in run.weights[kind]] for kind, _ in stage] for stage in run.stages]

    assert batches("bert", without=["NSP"]) == [[["masked_words"]]]
    assert batches("ernie", without=["masked_phrases"]) == [[["masked_words"]], [["masked_entities"]]]
    assert batches("ernie", dialogues=land.dialogues)[1] == [["masked_phrases"], ["dialogue", "masked_words"]]


@pytest.mark.parametrize(
    ("recipe", "schedule"), [("ernie-2", {"steps": 18}), ("ernie-thu", {"steps": None, "epochs": 0.1})]
)
def test_an_interrupted_run_resumes_to_the_same_weights(pretrain, recipe, schedule, tmp_path, monkeypatch):
    options = schedule | {"dropout": True, "dev_batches": 1}
    whole, step = pretrain(tmp_path / "whole", recipe, **options), loop.Loop._step

    def failing(self):
        if self._standing.step == 15:
            raise KeyboardInterrupt
        step(self)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(loop.Loop, "_step", failing)
        pretrain(tmp_path / "resumed", recipe, **options)
    with pytest.raises(KnowlinkError, match="other data or settings"):
        pretrain(tmp_path / "resumed", recipe, **options, seed=1)
    monkeypatch.setattr(Pretraining, "begin", None)
    assert pretrain(tmp_path / "resumed", recipe, **options) | {"minutes": 0} == whole | {"minutes": 0}
    for file in ("model.safetensors", "knowlink_model.safetensors"):
        torch.testing.assert_close(
            *(load_file(tmp_path / name / file) for name in ("whole", "resumed")), rtol=0, atol=0
        )


@pytest.fixture
def headless(encoder, tmp_path):
    shutil.copytree(encoder, folder := tmp_path / "headless")
    transformers.AutoModel.from_pretrained(encoder).save_pretrained(folder)
    return folder


def test_a_missing_head_is_warmed_up_with_the_encoder_frozen_and_is_saved(course, headless, tmp_path):
    lesson = Pretraining(course(["masked_words"], headless, steps=6, batch_tokens=512))
    weights = {name: weight.clone() for name, weight in lesson.model.encoder.named_parameters()}
    with torch.no_grad():
        cold = lesson.evaluate()["masked_words/loss"]
        lesson.begin()
        assert lesson.evaluate()["masked_words/loss"] < cold - 1
    torch.testing.assert_close(dict(lesson.model.encoder.named_parameters()), weights, rtol=0, atol=0)
    lesson.finish()
    lesson.model.save_pretrained(tmp_path / "out")
    ids, theirs = torch.tensor([[0, 9, 4, 2]]), transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "out")
    assert torch.allclose(theirs(ids).logits[0], lesson.model.word_logits(lesson.model(ids)[0]), atol=1e-5)


@pytest.mark.parametrize("encoder", FAMILIES[:1], indirect=True)
def test_a_head_is_saved_only_once_it_is_trained(pretrain, headless, tmp_path):
    assert "no masked-word head" in pretrain(tmp_path / "a", "bert", encoder=headless, kb=None)["notes"][0]
    pretrain(tmp_path / "b", "bert", encoder=headless, without=["mlm"])
    assert [knowlink.from_pretrained(tmp_path / name).has_head for name in "ab"] == [True, False]


def test_from_scratch_needs_no_weights(pretrain, model_of, tmp_path):
    shutil.copytree(model_of("Roberta"), tmp_path / "shape", ignore=shutil.ignore_patterns("*.safetensors"))
    details = pretrain(tmp_path / "out", "bert", encoder=tmp_path / "shape", from_scratch=True, steps=60)["details"]
    assert details["masked_words"]["loss_after"] < details["masked_words"]["loss_before"] - 0.3


def test_bf16(pretrain, tmp_path):
    assert pretrain(tmp_path / "out", "ernie-thu", precision="bf16", steps=2)["objectives"]["entity_autoencoder"] >= 0


def test_weights_scale_the_losses(course):
    def loss(weights):
        (lesson := Pretraining(course(weights)).eval()).begin()
        return lesson(loop.Step(0, 1, 0)).item()

    words, sentence = (loss({"masked_words": a, "next_sentence": b}) for a, b in [(1, 0), (0, 1)])
    assert loss({"masked_words": 2, "next_sentence": 0.5}) == pytest.approx(2 * words + 0.5 * sentence)


def test_the_documented_recipe_file(course, land):
    run = course(EXAMPLES / "recipe.toml", kb=land.kb, steps=40)
    assert run.options["masked_words"].whole_words and run.weights[1] == (
        ("replaced_entities", 1),
        ("masked_words", 0.5),
    )
    assert Pretraining(run).plan(40).ends == [10, 40]


def test_the_documented_objective(pretrain, land, tmp_path):
    custom = runpy.run_path(EXAMPLES / "objective.py")["recipe"]
    corpus = [each | {"text": each["text"].replace(f" {land.nouns[0]} ", " 12345678 ")} for each in land.train]
    numbers = pretrain(tmp_path / "out", custom, corpus=corpus, steps=40)["details"]["numbers"]
    assert numbers["after"] > numbers["majority"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"mark": lambda _, example, rng: Targets(example.opens, example.opens)}, "places must be whole numbers"),
        ({"mark": lambda *_: Targets([999], [0])}, "below the example's length"),
        ({"mark": lambda *_: Targets([1, 2], [0])}, "1 labels, but 2 places"),
        ({"mark": lambda *_: Targets([1], [0.7])}, "an index of its classes"),
        ({"mark": lambda *_: Targets([1], [2])}, "an index of its classes"),
        ({"mark": lambda *_: None}, "finds nothing to predict"),
        ({"classes": "number"}, "two names or more"),
        ({"draft": lambda _, item, rng: Draft([item], "a")}, "an index of its classes"),
        ({"draft": lambda *_: Draft(["a string"], 0)}, "a list of Text objects"),
        ({"draft": lambda *_: None}, "finds nothing to predict"),
    ],
)
def test_a_mistake_in_an_objective_is_named(course, members, message):
    mine = type(
        "Mine",
        (SentenceObjective if "draft" in members else Objective,),
        {"name": "mine", "classes": ("a", "b")} | members,
    )
    with pytest.raises(InputError, match=f"mine.*{message}"):
        course([mine])


def test_an_objective_may_skip_passages(course):
    class Thus(SentenceObjective):
        name, classes = "thus", ("no", "yes")

        def draft(self, passage, rng):
            return Draft([passage.sentences(2)], "Thus" in passage.text) if passage.size > 2 else None

    assert {each.label for each in course([Thus]).kinds[0].train(0, 0)} == {True}


def test_given_minutes_replace_a_recipes_steps():
    recipe = Recipe([["capitals"]], steps=12)
    assert [recipe.configured(given)[0].steps for given in ({}, {"minutes": 1})] == [12, None]
    with pytest.raises(InputError, match="give steps or minutes, not both"):
        recipe.configured({"minutes": 1, "steps": 3})


RAW = [{"id": str(n), "text": f"the {'a' * n}"} for n in range(1, 30)]


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("bart", {}, "there is no recipe 'bart'"),
        ("bert", {"without": ["sbo"]}, "no objective 'sbo'; it has masked_words, next_sentence"),
        ("bert", {"without": ["mlm", "nsp"]}, "no objective is left"),
        ("spanbert", {"without": ["masked_spans"]}, "span_boundary needs an objective that masks"),
        ("bert", {"masked_words.rate": 2}, "masked_words.rate cannot be 2"),
        ("bert", {"masked_spans": {"rate": 0.1}}, "no objective 'masked_spans' to set"),
        ("bert", {"stpes": 3}, "there is no setting 'stpes'"),
        ("bert", {"length": 600}, "reads at most 512"),
        ("bert", {"corpus": RAW[:1]}, "too small"),
        ("bert", {"corpus": []}, "has no text"),
        ("wklm", {"corpus": RAW}, "replaced_entities needs mentions"),
        ("ernie", {"corpus": RAW, "without": ["masked_phrases"]}, "masked_entities needs mentions"),
        ("libert", {"kb": None}, "word_pairs needs --pairs"),
        ("ernie-thu", {"kb": None}, "needs --vectors"),
        ("ernie-thu", {"kb": [{"id": "Q1", "name": "x", "types": ["y"]}]}, "ids look like 'Q1'"),
        ("ernie-2", {"continual": 0.5}, "continual must be below"),
        ("ernie-2", {"relevance": [{"text": "a", "text_pair": "b", "label": 1}]}, "different labels, not 1"),
    ],
)
def test_refusals_leave_nothing(pretrain, tmp_path, recipe, options, message):
    with pytest.raises(InputError, match=message):
        pretrain(tmp_path / "out", recipe, **options)
    assert not list(tmp_path.iterdir())


def test_an_objective_that_would_be_idle_is_refused(course, land):
    with pytest.raises(InputError, match="token_document finds nothing to predict in this data, beside dialogue"):
        course(["dialogue", "token_document"], dialogues=land.dialogues)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[stages]\n", "line 1"),
        ("[[stage]]\n", "unknown field `stage`"),
        ('[[stages]]\nbatches = [["masked_word"]]', "there is no objective 'masked_word'"),
        ('[[stages]]\nbatches = [["masked_words", "masked_spans"]]', "both mask pieces"),
        ('[[stages]]\nbatches = [["next_sentence", "discourse"]]', "both draw the input"),
        ('[[stages]]\nbatches = [{objectives = ["capitals"], share = 0}]', "positive share"),
        ('[settings]\nlength = 1\n[[stages]]\nbatches = [["capitals"]]', "length cannot be 1"),
        ("#" * 70_000, "65,536 bytes"),
    ],
    ids=range(8),
)
def test_a_bad_recipe_file_is_refused_with_its_cause(tmp_path, text, message):
    (path := tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(InputError, match=f"recipe.toml: .*{message}"):
        Recipe.read(path)


def test_models_that_cannot_be_pre_trained_are_refused(pretrain, land, model_of, tmp_path):
    with pytest.raises(KnowlinkError, match="no mask token"):
        pretrain(tmp_path / "out", "bert", encoder=tiny_model(tmp_path / "bare", "Bert", land))
    shutil.copytree(model_of("Bert"), tmp_path / "decoder")
    transformers.GPT2Config().save_pretrained(tmp_path / "decoder")
    with pytest.raises(KnowlinkError, match="gpt2 model is no masked language model"):
        pretrain(tmp_path / "out", "bert", encoder=tmp_path / "decoder")


@pytest.mark.parametrize("recipe", BUILT_IN)
def test_a_preview_shows_every_objective(recipe, land, extras, model_of):
    shown = knowlink.preview(
        recipe, model_of("Roberta"), land.train[:40], kb=land.kb, length=40, **extras.get(recipe, {})
    )
    assert {name for each in shown for name, words in each.targets.items() if words} == Recipe.read(
        recipe
    ).objectives.keys()
    assert "⟦<mask>⟧" in shown[0].text + shown[1].text and shown[0].text.startswith("<s> ")


def test_the_command(land, model_of, tmp_path):
    corpus, kb = write(tmp_path / "corpus.jsonl", land.train[:40]), write(tmp_path / "kb.jsonl", land.kb)
    command = [
        "pretrain",
        tmp_path / "out",
        "--recipe",
        "wklm",
        "--encoder",
        model_of("Bert"),
        "--corpus",
        corpus,
        "--kb",
        kb,
    ]
    assert " → " in run(*command, "--preview", "--format", "lines").stdout and not (tmp_path / "out").exists()
    report = json.loads(
        run(*command, "--steps", 2, "--without", "mlm", "--set", "replaced-entities.rate=0.3", "--json").stdout
    )
    assert (
        list(report["objectives"]) == ["replaced_entities"] and report["settings"]["replaced_entities"]["rate"] == 0.3
    )
