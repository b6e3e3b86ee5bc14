import copy
import json
import socket
import subprocess
import sys
import time

import pytest
from helpers import ROOT, write
from world import tiny_model

torch = pytest.importorskip("torch", reason="needs the train extra")
pytest.importorskip("accelerate", reason="needs the train extra")

from safetensors.torch import load_file  # noqa: E402

from knowlink import KnowlinkError  # noqa: E402
from knowlink.train import checkpoints, loop, output  # noqa: E402
from knowlink.train.settings import Schedule  # noqa: E402


class Line(loop.Lesson):
    """Moves one weight toward 1, and is scored by its nearness to `goal`."""

    def __init__(self, goal=1.0, pause=0.0):
        super().__init__()
        self.weight, self.goal, self.pause = torch.nn.Parameter(torch.zeros(1, 1)), goal, pause
        self.enough_steps, self.types = 10**6, set()

    def parameter_groups(self):
        return [{"params": [self.weight], "lr": 0.004}]

    def forward(self, step):
        time.sleep(self.pause)
        product = self.weight @ torch.ones_like(self.weight)
        self.types.add(product.dtype)
        return (product.float() - 1).abs().sum()

    def evaluate(self):
        return {"score": -abs(self.weight.item() - self.goal)}


def run(lesson, folder, seconds=600, **schedule):
    checkpoint, deadline = folder / "checkpoint", time.monotonic() + seconds
    return loop.Loop(lesson, Schedule(**schedule), loop.new_accelerator(), checkpoint, deadline).run()


def test_the_best_checkpoint_is_kept_rather_than_the_last(tmp_path):
    standing = run(lesson := Line(goal=0.5), tmp_path, steps=600, precision="fp32")
    assert [each.step for each in standing.evaluations] == [0, 150, 300, 450, 600]
    assert standing.best.step == 150
    assert lesson.evaluate() == standing.best.figures


@pytest.mark.parametrize(
    ("scores", "slack", "kept"),
    [
        ([1, 5, 4.8, 4.7], 0.5, 3),
        ([1, 5, 4.8, 4.4], 0.5, 2),
        ([1, 5, 5, 4.9], 0, 1),
        ([5, 4.9, 5], 0.5, 0),
        ([4.9, 5, 4.8], 0.5, 1),
    ],
)
def test_a_later_checkpoint_within_the_slack_is_kept_if_it_beats_the_start(tmp_path, scores, slack, kept):
    lesson, weights = Line(), []
    lesson.slack, lesson.milestones = slack, lambda total: set(range(1, total + 1))
    lesson.evaluate = lambda: weights.append(lesson.weight.item()) or {"score": scores[len(weights) - 1]}
    assert run(lesson, tmp_path, steps=len(scores) - 1, precision="fp32").best.step == kept
    assert weights.index(lesson.weight.item()) == kept


def test_minutes_become_steps_that_a_resumed_run_keeps(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_TO_SAVE", 0)
    total = run(Line(pause=0.01), tmp_path, seconds=1).total
    assert 1 < total <= 100
    assert run(Line(), tmp_path, seconds=1000).total == total


@pytest.mark.parametrize(("precision", "expected"), [("bf16", torch.bfloat16), ("fp32", torch.float32)])
def test_precision(tmp_path, precision, expected):
    run(lesson := Line(), tmp_path, steps=2, precision=precision)
    assert lesson.types == {expected}


def test_a_loss_that_is_no_number_stops_the_run(tmp_path):
    (lesson := Line()).forward = lambda step: lesson.weight.sum() * torch.nan
    with pytest.raises(KnowlinkError, match="not a number"):
        run(lesson, tmp_path, steps=2)


def interrupt(monkeypatch, at):
    step = loop.Loop._step

    def failing(self):
        if self._standing.step == at:
            raise KeyboardInterrupt
        step(self)

    monkeypatch.setattr(loop, "_SECONDS_A_CHECKPOINT", 0)
    monkeypatch.setattr(loop.Loop, "_step", failing)


@pytest.mark.parametrize(("method", "at"), [("fast", 11), ("moleman", 26), ("model-f", 20)])
def test_a_resumed_run_equals_an_unbroken_one(train, tmp_path, monkeypatch, caplog, method, at):
    options, states, save = {"method": method, "steps": 30, "batch_tokens": 1024}, {}, checkpoints.save

    def recording(path, standing, parts):
        states[path.parent.stem] = copy.deepcopy(parts)
        save(path, standing, parts)

    monkeypatch.setattr(checkpoints, "save", recording)
    unbroken = train(tmp_path / "unbroken", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, at)
        train(tmp_path / "resumed", **options)
    assert not (tmp_path / "resumed").exists()
    with pytest.raises(KnowlinkError, match="other data or settings"):
        train(tmp_path / "resumed", **options, seed=1)
    with caplog.at_level("INFO", "knowlink.train"):
        resumed = train(tmp_path / "resumed", **options)
    assert f"resuming at step {at} of 30" in caplog.text
    assert resumed["evaluations"] == unbroken["evaluations"]
    torch.testing.assert_close(states["resumed"], states["unbroken"], atol=0, rtol=0)
    for file in ("model.safetensors", "model.onnx"):
        assert (tmp_path / "resumed" / file).read_bytes() == (tmp_path / "unbroken" / file).read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "unbroken"]


def test_a_second_run_is_kept_out_of_the_draft(train, tmp_path):
    with output.drafting(target := tmp_path / "out", b"first", "mark", False):
        (output.draft_of(target) / output.RESULT).mkdir()
        with pytest.raises(KnowlinkError, match="another run"):
            train(target, steps=1)
    assert list(tmp_path.iterdir()) == [target]


def test_the_seed_decides_the_batches(train, tmp_path):
    first, second = (train(tmp_path / str(seed), steps=8, seed=seed)["after"] for seed in (0, 1))
    assert first != second


def test_two_processes_give_the_gradients_of_one(world, tiny, tmp_path, monkeypatch):
    data = {"kb": [each | {"types": ["thing"]} for each in world.kb], "train": world.train, "dev": world.dev}
    files = [tiny_model(tmp_path / "masked", "Bert", world, head=True)]
    files += [write(tmp_path / f"{name}.jsonl", records) for name, records in data.items()]
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    # Each process needs a GPU of its own.
    if torch.cuda.device_count() == 1:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    # The machine's own name need not resolve.
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    for count, prefix in (1, []), (2, ["-m", "torch.distributed.run", *address, "--nproc-per-node=2"]):
        script = [ROOT / "tests/train/gradients.py", tmp_path / str(count), tiny, *files]
        subprocess.run([sys.executable, *prefix, *script], check=True, timeout=300)
    for method in ("fast", "moleman", "model-f", "ernie-thu"):
        one, two = (load_file(tmp_path / str(count) / f"{method}.gradients") for count in (1, 2))
        assert one.keys() == two.keys()
        assert any(".encoder.layer." in name and value.abs().max() > 1e-3 for name, value in one.items())
        torch.testing.assert_close(one, two, atol=2e-5, rtol=1e-3)
        assert json.loads((tmp_path / "2" / method / "training.json").read_text())["steps"] == 3
