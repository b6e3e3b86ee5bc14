"""Load Hugging Face models in torch, without running their code. This needs the `train` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModel

from knowlink.data.errors import KnowlinkError

# On a GPU, transformers would otherwise fetch compiled kernels from the Hub whenever a model changes its mode.
SAFELY: dict[str, Any] = {
    "use_safetensors": True,
    "trust_remote_code": False,
    "use_kernels": False,
    "dtype": torch.float32,
}


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Keep transformers' own bars and notes out of the run's."""
    logs = transformers.utils.logging
    level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Turn a failure to load a model into an error that names it."""
    try:
        yield
    except Exception as error:  # A damaged or unsuitable model can fail anywhere in transformers.
        raise KnowlinkError(f"{folder}: cannot load the model: {error!r:.300}") from error


def load_bare(folder: Path, layers: int | None = None, **options: Any) -> Any:
    """Load a model with no head in float32, perhaps at most its first `layers`."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if layers and 0 < layers < config.num_hidden_layers:
        config.num_hidden_layers = layers
        if hasattr(config, "layer_types"):
            config.layer_types = config.layer_types[:layers]
    return AutoModel.from_pretrained(folder, config=config, **SAFELY, **options)


def load_encoder(folder: Path, layers: int | None = None) -> Any:
    """Load a model to train."""
    with loading(folder):
        model = load_bare(folder, layers)
    if model.config.is_encoder_decoder:
        raise KnowlinkError(f"{folder}: an encoder-decoder model cannot be trained; choose an encoder such as BERT")
    return model
