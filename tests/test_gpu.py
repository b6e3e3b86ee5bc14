import shutil

import numpy as np
import onnxruntime
import pytest
from helpers import EXAMPLES, doc, invented_names, run

from knowlink import KnowlinkError, Linker, read_documents
from knowlink.encode import devices
from knowlink.encode.encoder import Encoder
from knowlink.encode.layout import Excerpt
from knowlink.encode.vectors import paired_cosines, to_codes, widen
from knowlink.link.search import exact

HAS_CUDA = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
NOTES = EXAMPLES / "notes.jsonl"

needs_gpu = pytest.mark.skipif(not (HAS_CUDA and shutil.which("nvidia-smi")), reason="needs a GPU and onnxruntime-gpu")


def answers(documents):
    return [[(m.start, m.end, m.entity) for m in each.mentions] for each in documents]


def linked(linker, **options):
    return answers(linker.link_many(read_documents(NOTES), **options))


def agree(left, right):
    left, right = (each.reshape(-1, each.shape[-1]) for each in (left, right))
    return paired_cosines(left, rows := np.arange(len(left)), right, rows).min() > 0.99


@needs_gpu
def test_vectors_agree_with_the_processors_alone_or_in_a_batch(encoder_folder):
    cpu, gpu = Encoder(encoder_folder), Encoder(encoder_folder, "cuda")
    names = invented_names(3000)
    excerpts = [Excerpt(" ".join(names[:count]), 0, 8) for count in (1, 5, 40, 400)]
    assert agree(cpu.names(names), together := gpu.names(names))
    assert agree(together[:20], np.concatenate([gpu.names([name]) for name in names[:20]]))
    assert agree(cpu.spans(excerpts), gpu.spans(excerpts))


@needs_gpu
@pytest.mark.parametrize("family", ["Bert", "Roberta", "XLMRoberta", "DistilBert", "MPNet"])
def test_each_familys_two_towers_agree_with_the_processors(family, tmp_path):
    pytest.importorskip("accelerate", reason="needs the train extra")
    from world import World, tiny_model

    from knowlink import train_encoder

    start = tiny_model(tmp_path / "start", family, world := World())
    train_encoder(tmp_path / "out", world.kb, world.train, dev=world.dev, encoder=start, method="model-f", steps=5)
    cpu, gpu = Encoder(tmp_path / "out"), Encoder(tmp_path / "out", "cuda")
    excerpts = [Excerpt(each["text"], 4, 12) for each in world.test]
    named = [(each["name"], each["description"]) for each in world.kb]
    assert agree(cpu.spans(excerpts), gpu.spans(excerpts))
    assert agree(cpu.descriptions(named), gpu.descriptions(named))


@needs_gpu
@pytest.mark.parametrize(("rows", "count"), [(3, 5), (100, 5), (16_384, 1), (16_384, 64), (16_384, 3000)])
def test_exact_search_finds_the_same_rows_and_breaks_ties_alike(rows, count):
    rng = np.random.default_rng(0)
    codes, queries = (to_codes(rng.normal(size=(size, 384))) for size in (rows // 3, 20))
    given = exact.Rows(np.arange(rows), *widen(codes[rng.integers(len(codes), size=rows)])), queries, count
    on_gpu, on_cpu = exact.nearest_by_graph(*given, "cuda"), exact.nearest_among(*given)
    np.testing.assert_array_equal(exact.best_hits(on_gpu, count), exact.best_hits(on_cpu, count))


@needs_gpu
@pytest.mark.parametrize("options", [{}, {"exhaustive": True}, {"exact": True}, {"detect": True}], ids=str)
def test_an_index_from_either_device_links_alike_on_both(clinic, build, options):
    built = build(EXAMPLES / "kb.jsonl", EXAMPLES / "labelled.jsonl", device="cuda")
    with Linker.open(clinic.path, device="cuda") as on_gpu, Linker.open(built.path) as on_cpu:
        for linker in built, on_gpu, on_cpu:
            assert linked(linker, **options) == linked(clinic, **options)


@needs_gpu
def test_a_correction_made_on_one_device_counts_on_the_other(linker):
    with Linker.open(linker.path, device="cuda") as on_gpu:
        on_gpu.label(document := doc("He takes [Coumadin] daily."), 9, 17, "cold")
        assert answers([on_gpu.link(document), linker.link(document)]) == [[(9, 17, "cold")]] * 2


@needs_gpu
def test_the_commands(clinic, encoder_folder, tmp_path):
    index, output, cuda = tmp_path / "index", tmp_path / "linked.jsonl", ["--device", "cuda"]
    for command in (
        ["index", index, "--kb", EXAMPLES / "kb.jsonl", "--corpus", EXAMPLES / "labelled.jsonl", *cuda],
        ["reencode", index, "--encoder", encoder_folder, *cuda],
        ["link", index, NOTES, "-o", output, "--exact", *cuda],
        ["check", index],
    ):
        done = run(*command)
        assert done.returncode == 0, done.stderr
        assert "onnxruntime" not in done.stdout + done.stderr
    assert answers(read_documents(output)) == linked(clinic)


@pytest.mark.skipif(not HAS_CUDA, reason="needs onnxruntime-gpu")
def test_a_gpu_that_cannot_be_used_is_an_error(clinic, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = run("link", clinic.path, NOTES, "--device", "cuda")
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot use the GPU" in done.stderr and "Traceback" not in done.stderr


def test_a_gpu_that_fails_is_not_replaced_by_the_processor_and_stdout_stays_clean(encoder_folder, monkeypatch, capsys):
    attempts = []

    def failing(*_):
        attempts.append(None)
        raise RuntimeError("CUDA failure 2:\nout of memory")

    monkeypatch.setattr(onnxruntime.InferenceSession, "_create_inference_session", failing)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load"))  # noqa: T201
    monkeypatch.setattr(devices, "_load_cuda", devices._load_cuda.__wrapped__)
    with pytest.raises(KnowlinkError, match=r"cannot use the GPU.*CUDA failure 2: out of memory"):
        devices.open_session(str(encoder_folder / "model.onnx"), "cuda")
    assert len(attempts) == 1
    assert capsys.readouterr() == ("", "Failed to load\n")
