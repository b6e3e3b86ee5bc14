import pytest
from huggingface_hub import constants

from knowlink import KnowlinkError
from knowlink.encode import export
from knowlink.encode.export import model_folder


def test_only_a_model_that_the_cache_holds_whole_needs_no_hub(tmp_path, monkeypatch):
    def download(*_, **__):
        raise OSError("the hub was asked")

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(export, "snapshot_download", download)
    (snapshot := tmp_path / "models--some--model/snapshots/1").mkdir(parents=True)
    (refs := tmp_path / "models--some--model/refs").mkdir()
    (refs / "main").write_text("1")
    for name in ("config.json", "model.safetensors", "vocab.json"):
        (snapshot / name).touch()
    with pytest.raises(KnowlinkError, match="the hub was asked"):
        model_folder("some/model")
    (snapshot / "merges.txt").touch()
    assert model_folder("some/model") == snapshot
