"""Turn a Hugging Face model into an encoder folder, once."""

import json
import logging
import shutil
import tempfile
from hashlib import blake2b
from pathlib import Path

import numpy as np
from huggingface_hub import cached_assets_path, snapshot_download, try_to_load_from_cache
from safetensors.numpy import load_file

from knowlink.data import progress
from knowlink.data.arrays import Array
from knowlink.data.errors import KnowlinkError
from knowlink.encode import bert
from knowlink.encode.encoder import open_session, open_tokenizer
from knowlink.encode.graph import quantise
from knowlink.encode.manifest import FORMAT, GRAPH, MANIFEST, STATIC, TOKENIZER, Manifest, View

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_MODEL_FILES = ["*config.json", "model*.safetensors*", "*token*.json", "vocab.*", "merges.txt", "*.model"]
_REFERENCE_TEXTS = ["chronic kidney disease", "The harbour of Lisbon, in 1755."]
_MAX_TOKENS = {"name": 64, "window": 512, "description": 96}

logger = logging.getLogger(__name__)


def install_encoder(name: str, destination: Path) -> None:
    """Copy the encoder for a model name, a model folder or an encoder folder to `destination`."""
    source = Path(name) if (Path(name) / MANIFEST).is_file() else _cached_export(name)
    destination.mkdir(mode=0o700)
    for file in Manifest.read(source).files():
        shutil.copyfile(source / file, destination / file)


def _model_folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    try:
        cached = [try_to_load_from_cache(name, file) for file in ("config.json", "model.safetensors", TOKENIZER)]
        if all(isinstance(file, str) for file in cached):
            return Path(str(cached[0])).parent
        return Path(snapshot_download(name, allow_patterns=_MODEL_FILES, ignore_patterns="*/*"))
    except Exception as error:  # The hub raises its own errors, its HTTP client's and ValueError.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise KnowlinkError(f"encoder {name!r} is no folder, and cannot be downloaded: {cause}") from None


def _cached_export(name: str) -> Path:
    model = _model_folder(name)
    if not (model / "config.json").is_file() or not any(model.glob("*.safetensors")):
        raise KnowlinkError(f"encoder {name!r} is no Hugging Face model with config.json and safetensors weights")
    files = sorted((f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in model.iterdir() if f.is_file())
    state = blake2b(repr((FORMAT, name, model.resolve(), files)).encode(), digest_size=12).hexdigest()
    folder = cached_assets_path("knowlink", "encoders") / state
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, progress.task("Preparing the encoder"):
            logger.info("Exporting %s to %s", name, folder)
            (draft := Path(scratch, "encoder")).mkdir(mode=0o700)
            _export(model, name, draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():  # Otherwise another process finished the same export first.
                    raise
    return folder


def _export(model: Path, name: str, folder: Path) -> None:
    try:
        config = json.loads((model / "config.json").read_bytes())
        if bert.is_plain_bert(config) and (model / TOKENIZER).is_file() and (model / "model.safetensors").is_file():
            weights = bert.bare_weights(load_file(model / "model.safetensors"))
            graph, embeddings = bert.bert_graph(config, weights), weights[bert.WORD_EMBEDDINGS]
            shutil.copyfile(model / TOKENIZER, folder / TOKENIZER)
            positions = config["max_position_embeddings"]
        else:
            from knowlink.encode.tracing import trace

            graph, embeddings, positions = trace(model, folder / TOKENIZER)
        tokenizer, session = open_tokenizer(folder / TOKENIZER), open_session(graph.SerializeToString())
        references = {
            text: session.run(None, {"input_ids": np.array([tokenizer.encode(text).ids])})[0][0].mean(0).tolist()
            for text in _REFERENCE_TEXTS
        }
    except ImportError:
        cause = "only BERT models with a tokenizer.json work without torch; run: pip install 'knowlink[train]'"
        raise KnowlinkError(f"encoder {name!r}: {cause}") from None
    except Exception as error:  # A damaged or unsuitable model can fail anywhere in four libraries.
        raise KnowlinkError(f"encoder {name!r} cannot be exported: {error!r:.300}") from error
    quantise(graph)
    (folder / GRAPH).write_bytes(graph.SerializeToString())
    np.save(folder / STATIC, _static_table(embeddings))
    width = len(references[_REFERENCE_TEXTS[0]])
    views = {view: View(width, min(most, positions)) for view, most in _MAX_TOKENS.items()}
    # The default models match names as well without it, and it is a ninth of the work.
    views["name"].closing_token = name not in (ENGLISH, MULTILINGUAL)
    Manifest(FORMAT, name, name == ENGLISH, views, embeddings.shape[1], references).write(folder)


def _static_table(embeddings: Array) -> Array:
    """Keep the tokens' relative lengths, which training has made short for words that say little."""
    centred = embeddings - embeddings.mean(axis=0)
    return np.clip(np.rint(centred * (25 / centred.std())), -127, 127).astype(np.int8)
