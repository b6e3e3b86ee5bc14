import json
import shutil

import pytest
import torch
import transformers
from helpers import doc, run, write
from problems import INJECTIONS, TASKS
from safetensors.torch import load_file

import knowlink
from knowlink import InputError, KnowlinkError, TaskModel
from knowlink.inject.recipes import BUILT_IN
from knowlink.inject.tuning import model as tuning
from knowlink.train import loop


def score(report):
    return report["test"][report["metric"]]


def rounded(documents):
    """Give the answers, with scores so coarse that the order of a sum cannot change them."""
    return [
        json.loads(each.to_json(), parse_float=lambda text: pytest.approx(float(text), abs=3e-4)) for each in documents
    ]


def plain(documents):
    return [each.to_dict() for each in documents]


@pytest.mark.parametrize("inject", INJECTIONS)
@pytest.mark.parametrize("task", TASKS)
def test_each_pairing_learns_what_only_its_knowledge_can_tell(finetune, problems, task, inject, tmp_path):
    train, test = problems.splits(task, cued=not inject)
    # Entity layers start from nothing, behind the encoder's own small random weights.
    steps = 160 if inject == "ernie-thu" else 80
    report = finetune(tmp_path / "model", task, train, test=test, steps=steps, **problems.knowledge(inject))
    assert score(report) > 90
    assert report["train"]["with_knowledge"] == report["test"]["with_knowledge"] == (100 if inject else 0)
    assert TaskModel.open(tmp_path / "model", precision="fp32").evaluate(test).items() <= report["test"].items()
    reopened = TaskModel.open(tmp_path / "model")
    assert reopened.evaluate(test)[report["metric"]] == pytest.approx(score(report), abs=2)
    assert plain(reopened.predict_many(test[:8])) == rounded(map(reopened.predict, test[:8]))


@pytest.mark.parametrize("inject", INJECTIONS[:3])
def test_without_true_knowledge_the_problem_cannot_be_learned(finetune, problems, inject, tmp_path):
    train, test = problems.splits("typing")
    control = {"shuffled": True} if inject else {}
    assert score(finetune(tmp_path, "typing", train, test=test, steps=80, **problems.knowledge(inject), **control)) < 65


@pytest.mark.parametrize("inject", INJECTIONS)
def test_each_family_predicts_the_same_after_saving_and_alone(
    finetune, problems, encoder, inject, tmp_path, monkeypatch
):
    train, test = problems.splits("relation")
    before, save = [], TaskModel.save

    def saving(self, folder):
        before.extend(self.predict_many(test[:8]))
        save(self, folder)

    monkeypatch.setattr(TaskModel, "save", saving)
    finetune(tmp_path / "model", "relation", train[:40], encoder, length=20, **problems.knowledge(inject))
    model = TaskModel.open(shutil.move(tmp_path / "model", tmp_path / "moved"), precision="fp32")
    assert plain(model.predict_many(test[:8])) == plain(before) == rounded(map(model.predict, test[:8]))
    assert len({each.extra["label_score"] for each in before}) > 1
    _, loaded = transformers.AutoModel.from_pretrained(tmp_path / "moved", output_loading_info=True)
    assert not loaded["missing_keys"]


@pytest.mark.parametrize("recipe", BUILT_IN)
def test_every_recipes_result_can_be_fine_tuned(pretrain, finetune, problems, land, recipe, tmp_path):
    pretrain(tmp_path / "taught", recipe, corpus=land.train[:20], dev_batches=1, steps=2)
    for task in TASKS:
        train, test = problems.splits(task)
        report = finetune(tmp_path / task, task, train[:10], tmp_path / "taught", test=test[:3], steps=1)
        assert report["test"]["examples"] == 3
        assert any("entity layers are dropped" in note for note in report["notes"]) == (recipe == "ernie-thu")


def test_pre_trained_entity_layers_are_kept_and_the_vectors_never_change(pretrain, finetune, problems, land, tmp_path):
    knowlink.embed(tmp_path / "vectors", kb=land.kb, epochs=1, dimensions=8)
    pretrain(tmp_path / "taught", "ernie-thu", vectors=tmp_path / "vectors", dev_batches=1, steps=2)
    train = [doc("the [port]", f"t{n}", label=n % 2) for n in range(8)]
    taught = load_file(tmp_path / "taught" / "knowlink_model.safetensors")
    for name, vectors in {"own": None, "same": tmp_path / "vectors", "other": problems.vectors}.items():
        report = finetune(tmp_path / name, "classify", train, tmp_path / "taught", inject="ernie-thu", vectors=vectors)
        tuned = load_file(tmp_path / name / "knowlink_model.safetensors")
        kept = all(torch.allclose(tuned[key], taught[key], atol=0.01) for key in taught if "aggregators" in key)
        assert kept == tuned["fusion.vectors"].equal(taught["fusion.vectors"]) == (name != "other")
        assert any("start afresh" in note for note in report["notes"]) == (name == "other")
    assert any("none of train received" in note for note in report["notes"])
    with pytest.raises(InputError, match="no linked mentions, and there is no --index or --kb"):
        TaskModel.open(tmp_path / "own").predict("the port")


def test_long_texts_are_tagged_and_answered_to_their_end_with_offsets(finetune, problems, tmp_path):
    train, test = problems.splits("ner", cued=True)

    def joined(examples):
        text, mentions = " \n", []
        for each in examples:
            mentions += [m | {"start": m["start"] + len(text), "end": m["end"] + len(text)} for m in each["mentions"]]
            text += each["text"] + " "
        return {"text": text, "mentions": mentions}

    report = finetune(tmp_path / "ner", "ner", [joined(train)], test=[joined(test)], length=48, steps=120)
    (answer,) = knowlink.predict(tmp_path / "ner", [{"text": joined(test)["text"]}])
    last = joined(test)["mentions"][-1]
    assert score(report) > 85 and (answer.mentions[-1].end, answer.mentions[-1].type) == (last["end"], last["type"])

    nouns = problems.land.nouns
    questions = [
        doc(f"{'the ' * (n % 50)}[{nouns[n % 6]}] {'and ' * (n % 7)}" if n % 5 else "the " * (n % 40), question="with")
        for n in range(200)
    ]
    questions = [each | {"answers": each["mentions"]} for each in questions]
    finetune(tmp_path / "qa", "qa", questions, length=24, steps=100)
    asked = [{"text": text, "question": "with"} for text in (f"{'the ' * 300}{nouns[0]}", "the " * 9, "")]
    answers = [each.extra["answers"] for each in knowlink.predict(tmp_path / "qa", asked)]
    assert [(each["start"], each["text"]) for each in answers[0]] == [(1200, nouns[0])] and answers[1:] == [[], []]


def test_recomputing_a_long_text_gives_the_same_weights(finetune, problems, tmp_path, monkeypatch):
    train = [{"text": " ".join(problems.names[n : n + 60]), "label": n} for n in range(2)]
    monkeypatch.setitem(tuning._TOKENS_AT_ONCE, "cpu", 64)
    for name, kept in {"kept": 1000, "recomputed": 1}.items():
        monkeypatch.setattr(tuning, "_MOST_KEPT", kept)
        finetune(tmp_path / name, "classify", train, length=32, **problems.knowledge("ernie-thu"))
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("kept", "recomputed")))


@pytest.mark.parametrize("inject", INJECTIONS)
def test_each_injection_trains_in_bf16(finetune, problems, model_of, inject, tmp_path):
    for task in ("relation", "qa"):
        train, test = problems.splits(task)
        given = {"dev": test[:4], "precision": "bf16", "steps": 2} | problems.knowledge(inject)
        assert finetune(tmp_path / task, task, train[:9], model_of("MPNet"), **given)["dev"]["examples"] == 4


@pytest.mark.parametrize("schedule", [{"steps": 20}, {"steps": None, "epochs": 4}])
def test_an_interrupted_run_resumes_to_the_same_weights(finetune, problems, schedule, tmp_path, monkeypatch):
    train, dev = problems.splits("typing")
    options = schedule | {"dropout": True, "dev": dev[:9]} | problems.knowledge("kbert")
    whole, step = finetune(tmp_path / "whole", "typing", train[:80], **options), loop.Loop._step

    def failing(self):
        if self._standing.step == 15:
            self._save()
            raise KeyboardInterrupt
        step(self)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(loop.Loop, "_step", failing)
        finetune(tmp_path / "resumed", "typing", train[:80], **options)
    with pytest.raises(KnowlinkError, match="other data or settings"):
        finetune(tmp_path / "resumed", "typing", train[:80], **options | {"kb": problems.kb[:-1]})
    assert finetune(tmp_path / "resumed", "typing", train[:80], **options)["dev"] == whole["dev"]
    for file in ("model.safetensors", "knowlink_task.safetensors"):
        torch.testing.assert_close(
            *(load_file(tmp_path / name / file) for name in ("whole", "resumed")), rtol=0, atol=0
        )


def test_examples_that_are_in_train_too_are_scored_apart(finetune, tmp_path):
    train = [{"text": "the", "label": 1}, {"text": "and", "label": False}]
    test = [*train, {"text": "the", "text_pair": "and", "label": "new"}]
    report = finetune(tmp_path / "model", "classify", train, test=test, steps=30)
    assert (report["test"]["accuracy"], report["test"]["not_in_train"]["accuracy"]) == (66.67, 0)
    assert report["notes"] == ["1 of the labels of test, such as 'new', are not in train"]
    answers = list(knowlink.predict(tmp_path / "model", [{"text": "the", "source": "web"}, {"text": "and"}]))
    assert json.dumps([each.extra["label"] for each in answers]) == "[1, false]" and answers[0].extra["source"] == "web"
    with pytest.raises(InputError, match="knowlink's own"):
        finetune(tmp_path / "other", "classify", train, test=answers)


@pytest.mark.parametrize(
    ("task", "given", "cause"),
    [
        ("tagging", {}, "there is no task 'tagging'"),
        ("srl", {"inject": "kbert"}, "srl takes no --inject kbert"),
        ("classify", {"inject": "wklm"}, "there is no injection 'wklm'"),
        ("classify", {"inject": "kbert"}, "kbert needs a --kb"),
        ("classify", {"inject": "ernie-thu"}, "ernie-thu needs --vectors"),
        ("classify", {"branches": 1}, "'branches' is for --inject kbert"),
        ("classify", {"inject": "kbert", "facts": "colours"}, "facts cannot be 'colours'"),
        ("classify", {"pooling": "cls"}, "choose from auto, mean, first"),
        ("classify", {"minutes": 1}, "give steps or minutes, not both"),
        ("classify", {"epochs": 1}, "give steps or epochs, not both"),
        ("classify", {"length": 9999}, "reads at most 512"),
        ("classify", {"train": []}, "there are no examples"),
        ("classify", {"train": [{"text": "a", "label": 1}]}, "every example has the label 1"),
        ("classify", {"train": [{"text": "北京", "label": n} for n in (0, 1)]}, "unknown to the encoder's tokenizer"),
    ],
)
def test_what_cannot_work_is_refused(finetune, task, given, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        finetune(tmp_path / "model", task, **{"train": [{"text": "the", "label": n} for n in (0, 1)]} | given)
    assert not any(tmp_path.iterdir())


def test_a_model_is_not_overwritten_by_accident_and_leaves_no_old_knowledge(finetune, pretrain, problems, tmp_path):
    train, folder = problems.splits("classify")[0][:9], tmp_path / "model"
    finetune(folder, "classify", train, **problems.knowledge("kbert"))
    with pytest.raises(KnowlinkError, match="already here"):
        finetune(folder, "classify", train)
    with pytest.raises(KnowlinkError, match="no trained model of this kind"):
        pretrain(folder, "bert", overwrite=True)
    for name in ("knowledge/facts.json", "knowledge/names.trie", "knowlink_task.safetensors", "knowlink_task.json"):
        shutil.copytree(folder, damaged := tmp_path / name.replace("/", "-"))
        (damaged / name).write_bytes((damaged / name).read_bytes()[:30])
        with pytest.raises(KnowlinkError, match=f"{damaged}.*(damaged|cannot load)"):
            TaskModel.open(damaged)
    for name in ("tokenizer.json", "knowlink_model.json"):
        (shutil.copytree(folder, tmp_path / name) / name).unlink()
        with pytest.raises(KnowlinkError, match=f"it lacks {name}"):
            TaskModel.open(tmp_path / name)
    finetune(folder, "classify", train, overwrite=True)
    assert not any((folder / "knowledge").iterdir())


def test_the_commands(problems, model_of, tmp_path):
    train, test = (write(tmp_path / f"{n}.jsonl", each[:20]) for n, each in enumerate(problems.splits("ner")))
    (triples := tmp_path / "kb.spo").write_text("".join(f"{e['name']}\tand\t{e['types'][0]}\n" for e in problems.kb))
    command = "finetune", tmp_path / "model", "--task", "ner", "--encoder", model_of("Bert"), "--train", train
    command += "--inject", "kbert", "--kb", triples
    preview = run(*command, "--preview").stdout
    assert "└─ and port" in preview and "####" in preview and not (tmp_path / "model").exists()
    report = json.loads(run(*command, "--test", test, "--steps", 3, "--set", "branches=1", "--json").stdout)
    assert report["test"]["with_knowledge"] == 100 and 0 <= report["test"]["f1"] <= 100
    lines = run("predict", tmp_path / "model", "-", "--format", "lines", input="the port\n\nand\n").stdout.splitlines()
    assert [json.loads(each)["text"] for each in lines] == ["the port", "", "and"]
    assert "this is the input too" in run("predict", tmp_path / "model", test, "-o", test).stderr
