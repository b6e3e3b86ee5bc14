"""Find the folder of the encoder that a user names."""

import os
from contextlib import suppress
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from knowlink.encode.export import model_folder
from knowlink.formats.files import PathLike

# A tokenizer that has no tokenizer.json is made from one of these sets of files.
_VOCABULARIES = [("vocab.txt",), ("vocab.json", "merges.txt"), ("sentencepiece.bpe.model",), ("spm.model",)]


def folder_of(encoder: PathLike, weights: bool = True) -> Path:
    """Return a Hugging Face model's folder. The hub is asked only if the cache lacks some of the model."""
    name = os.fspath(encoder)
    # The hub refuses a path as a name.
    with suppress(ValueError):
        if not Path(name).is_dir() and isinstance(config := try_to_load_from_cache(name, "config.json"), str):
            held = {file.name for file in Path(config).parent.iterdir()}
            if "model.safetensors" in held and any(map(held.issuperset, _VOCABULARIES)):
                name = str(Path(config).parent)
    return model_folder(name, weights)
