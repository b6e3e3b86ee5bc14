"""Turn a Hugging Face model into an encoder folder, once."""

import json
import logging
import os
import shutil
import tempfile
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import cached_assets_path, snapshot_download, try_to_load_from_cache
from safetensors.numpy import load_file

from knowlink.data import progress
from knowlink.data.arrays import Array
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.data.extras import install_command
from knowlink.encode import bert
from knowlink.encode.devices import open_session
from knowlink.encode.graph import add_types, check_layers, quantise
from knowlink.encode.layout import open_tokenizer
from knowlink.encode.manifest import FORMAT, GRAPH, MANIFEST, STATIC, TOKENIZER, Manifest, View
from knowlink.encode.packing import pack
from knowlink.formats.files import PathLike

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENGLISH_ONLY = "knowlink_english_only"

_MODEL_FILES = ["*config.json", "model*.safetensors*", "*token*.json", "vocab.*", "merges.txt", "*.model"]
# A tokenizer is made from one of these sets of files.
_VOCABULARIES = [[TOKENIZER], ["vocab.txt"], ["vocab.json", "merges.txt"], ["sentencepiece.bpe.model"], ["spm.model"]]
_REFERENCE_TEXTS = ["chronic kidney disease", "The harbour of Lisbon, in 1755."]
_MAX_TOKENS = {"name": 64, "window": 512, "description": 96}

logger = logging.getLogger(__name__)


class Exported(NamedTuple):
    """A model's int8 graph, its static table, its reference vectors and the most tokens that it can read."""

    graph: bytes
    static: Array
    references: dict[str, list[float]]
    positions: int


def default_encoder(english: bool) -> str:
    """Name the model to use when the user names none."""
    return ENGLISH if english else MULTILINGUAL


def is_english_only(name: str, model: Path) -> bool:
    """Say whether a model is the English default, or was pre-trained from it on English alone."""
    return name == ENGLISH or json.loads((model / "config.json").read_bytes()).get(ENGLISH_ONLY) is True


def encoder_folder(name: str, layers: int | None = None) -> Path:
    """Return the encoder folder for a model name, a model folder or an encoder folder; perhaps of its first layers."""
    if not (Path(name) / MANIFEST).is_file():
        return _cached_export(name, layers)
    if layers is not None:
        raise KnowlinkError(f"encoder {name!r} is trained or exported already, so its layers cannot be cut")
    return Path(name)


def install_encoder(name: str, destination: Path, layers: int | None = None) -> None:
    """Copy an encoder to `destination`."""
    source = encoder_folder(name, layers)
    destination.mkdir(mode=0o700)
    for file in Manifest.read(source).files():
        shutil.copyfile(source / file, destination / file)


def model_folder(encoder: PathLike, weights: bool = True) -> Path:
    """Return the folder of a Hugging Face model, downloading it if need be."""
    name = os.fspath(encoder)
    model = Path(name) if Path(name).is_dir() else _downloaded(name)
    if not (model / "config.json").is_file() or (weights and not any(model.glob("*.safetensors"))):
        raise KnowlinkError(f"encoder {name!r} is no Hugging Face model with config.json and safetensors weights")
    return model


def _downloaded(name: str) -> Path:
    if name.startswith((".", "/", "~")):
        raise KnowlinkError(f"encoder {name!r} is no folder")
    try:
        # The hub is asked only if the cache lacks some of the model.
        if isinstance(config := try_to_load_from_cache(name, "config.json"), str):
            held = {file.name for file in Path(config).parent.iterdir()}
            if "model.safetensors" in held and any(map(held.issuperset, _VOCABULARIES)):
                return Path(config).parent
        return Path(snapshot_download(name, allow_patterns=_MODEL_FILES, ignore_patterns="*/*"))
    except Exception as error:  # The hub raises its own errors, its HTTP client's and ValueError.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise KnowlinkError(f"encoder {name!r} is no folder, and cannot be downloaded: {cause}") from None


def _cached_export(name: str, layers: int | None) -> Path:
    model = model_folder(name)
    files = sorted((f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in model.iterdir() if f.is_file())
    state = blake2b(repr((FORMAT, name, model.resolve(), files, layers)).encode(), digest_size=12).hexdigest()
    folder = cached_assets_path("knowlink", "encoders") / state
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, progress.task("Preparing the encoder"):
            logger.info("Exporting %s to %s", name, folder)
            (draft := Path(scratch, "encoder")).mkdir(mode=0o700)
            _export_untrained(model, name, draft, layers)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():  # Otherwise another process finished the same export first.
                    raise
    return folder


def _export_untrained(model: Path, name: str, folder: Path, layers: int | None) -> None:
    graph, static, references, positions = export(model, name, folder / TOKENIZER, layers=layers)
    (folder / GRAPH).write_bytes(graph)
    np.save(folder / STATIC, static)
    width = len(references[_REFERENCE_TEXTS[0]])
    views = {view: View(width, min(most, positions)) for view, most in _MAX_TOKENS.items()}
    # The default models match names as well without it, and it is a ninth of the work.
    views["name"].closing_token = name not in (ENGLISH, MULTILINGUAL)
    Manifest(FORMAT, name, is_english_only(name, model), views, static.shape[1], references).write(folder)


def export(
    model: Path, name: str, tokenizer_path: Path, types: Array | None = None, layers: int | None = None
) -> Exported:
    """Export a model's folder, and write its tokenizer. `types` is a table of token types to add to its words."""
    try:
        config = json.loads((model / "config.json").read_bytes())
        files = model / TOKENIZER, model / "model.safetensors"
        if is_bert := bert.has_bert_layers(config) and all(map(Path.is_file, files)):
            weights = bert.bare_weights(load_file(model / "model.safetensors"))
            if layers is not None:
                check_layers(config["num_hidden_layers"], layers)
                config["num_hidden_layers"] = layers
            graph, embeddings = bert.bert_graph(config, weights), weights[bert.WORD_EMBEDDINGS]
            tokenizer_path.write_bytes((model / TOKENIZER).read_bytes())
            positions = config["max_position_embeddings"]
        else:
            from knowlink.encode.tracing import trace

            graph, embeddings, positions = trace(model, tokenizer_path, layers)
        if types is not None:
            add_types(graph, types, len(embeddings))
        tokenizer, session = open_tokenizer(tokenizer_path), open_session(graph.SerializeToString())
        references = {}
        for text in _REFERENCE_TEXTS:
            ids = np.array([tokenizer.encode(text).ids])
            feed = {"input_ids": ids} | ({} if types is None else {"types": 0 * ids})
            references[text] = session.run(None, feed)[0][0].mean(0).tolist()
    except InputError:
        raise
    except ImportError:
        cause = f"only BERT models with a tokenizer.json work without torch; run: {install_command('train')}"
        raise KnowlinkError(f"encoder {name!r}: {cause}") from None
    except Exception as error:  # A damaged or unsuitable model can fail anywhere in four libraries.
        raise KnowlinkError(f"encoder {name!r} cannot be exported: {error!r:.300}") from error
    quantise(graph)
    if is_bert:
        pack(graph, embeddings.shape[1])
    return Exported(graph.SerializeToString(), _static_table(embeddings), references, positions)


def _static_table(embeddings: Array) -> Array:
    """Keep the tokens' relative lengths, which training has made short for words that say little."""
    centred = embeddings - embeddings.mean(axis=0)
    return np.clip(np.rint(centred * (25 / centred.std())), -127, 127).astype(np.int8)
