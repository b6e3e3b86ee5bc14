"""A Hugging Face masked language model, with what pre-training adds to it, and the folder that holds both."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel, AutoModelForMaskedLM, AutoTokenizer
from transformers.modeling_outputs import BaseModelOutput

from knowlink.data.documents import Document, DocumentLike, as_document
from knowlink.data.errors import InputError, KnowlinkError
from knowlink.encode.export import model_folder
from knowlink.encode.pretrained import SAFELY, load_encoder, loading, quiet_transformers
from knowlink.formats.files import PathLike, items_of
from knowlink.graph.vectors import Vectors
from knowlink.inject.examples import NO_ENTITY, Draft, Example, Layout
from knowlink.inject.models.fusion import Fusion
from knowlink.inject.texts import Span, Text, disjoint
from knowlink.train.tower import encode_ragged

FORMAT = 1
ADDITIONS, ADDED_WEIGHTS = "knowlink_model.json", "knowlink_model.safetensors"
# What a fine-tuned model has besides.
TASK, TASK_WEIGHTS = "knowlink_task.json", "knowlink_task.safetensors"


class _Additions(msgspec.Struct):
    format: int
    entities: list[str] = []


class _Given(nn.Module):  # type: ignore[misc]
    """Stands in for the encoder, so that any family's own head can be run on chosen states."""

    def forward(self, *_: Any, inputs_embeds: Tensor, **__: Any) -> Any:
        return BaseModelOutput(last_hidden_state=inputs_embeds)


class KnowledgeEncoder(nn.Module):  # type: ignore[misc]
    """An encoder that reads two token types in any family and, after ERNIE-THU, entities.

    Attributes:
        whole: The Hugging Face model with its masked-word head; `encoder` is the same without the head.
        has_head: Whether that head was ever trained.
        positions: The most tokens that it can read.
        second: What marks token type 1, in a family that has no types of its own.
        fusion: The entity vectors and their layers, if there are any.
    """

    def __init__(self, whole: Any, tokenizer: Any, has_head: bool) -> None:
        super().__init__()
        self.whole, self.tokenizer, self.has_head = whole, tokenizer, has_head
        self.width: int = whole.config.hidden_size
        embeddings = self.encoder.embeddings
        # RoBERTa and its kin count positions from after the padding id.
        reserved = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        self.positions: int = whole.config.max_position_embeddings - (0 if reserved is None else reserved + 1)
        types = getattr(embeddings, "token_type_embeddings", None)
        if types is not None and len(types.weight) == 1:
            embeddings.token_type_embeddings = nn.Embedding.from_pretrained(
                types.weight.detach().repeat(2, 1), freeze=False
            )
            whole.config.type_vocab_size = 2
        self.second = nn.Parameter(torch.zeros(self.words.shape[1])) if types is None else None
        self.fusion: Fusion | None = None

    @property
    def encoder(self) -> Any:
        """The Hugging Face encoder."""
        return self.whole.base_model

    @property
    def words(self) -> Tensor:
        """The table of word embeddings: (vocabulary, embedding)."""
        return self.whole.get_input_embeddings().weight

    @property
    def has_relative_bias(self) -> bool:
        """Whether the family adds `relative_bias` to its attention."""
        return self.encoder.config.model_type == "mpnet"

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        entities: Tensor | None = None,
    ) -> Tensor:
        """Return the last layer's states, (texts, length, width), for what `tokenize` gives."""
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        types = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        return self.states(self.whole.get_input_embeddings()(input_ids), mask, types, entities)

    def tokenize(self, documents: DocumentLike | Iterable[DocumentLike]) -> dict[str, Tensor]:
        """Make a padded batch of texts or linked documents, in which each entity is aligned to its first piece."""
        if not (checked := [as_document(each) for each in items_of(documents, (Document, Mapping))]):
            raise InputError("there is no text to tokenize")
        texts = [
            Text(d.text, disjoint(Span(m.start, m.end, m.ids[0]) for m in d.mentions or () if m.ids)) for d in checked
        ]
        examples = Layout(self.tokenizer, 2**31).examples([Draft([text]) for text in texts], np.random.default_rng(0))
        for document, example in zip(checked, examples, strict=True):
            if len(example) > self.positions:
                raise document.error(f"it has {len(example):,} tokens, and the model reads {self.positions}; split it")
            self.align(example)
        columns = {
            "input_ids": ([each.ids for each in examples], self.tokenizer.pad_token_id or 0),
            "attention_mask": ([np.ones_like(each.ids) for each in examples], 0),
            "entities": ([each.entities for each in examples], NO_ENTITY),
        }
        return {
            name: nn.utils.rnn.pad_sequence([self._tensor(row) for row in rows], True, padding)
            for name, (rows, padding) in columns.items()
        }

    def layout(self, length: int | None, default: int) -> Layout:
        """Lay text out in a user's `length`, which must fit; or else in as much of the `default` as does."""
        if length and length > self.positions:
            raise InputError(f"length cannot be {length}: the encoder reads at most {self.positions} tokens")
        return Layout(self.tokenizer, length or min(default, self.positions))

    def align(self, example: Example) -> None:
        """Put each mention's entity at its first piece. One with no vector counts as unlinked."""
        if self.fusion:
            for site in example.sites():
                if site.whole and site.span.entity in self.fusion.rows:
                    example.entities[site.first] = self.fusion.rows[site.span.entity]

    def encode(self, examples: Sequence[Example], task: Tensor | None = None) -> Tensor:
        """Return the states of all the examples' pieces in a row, (pieces, width). `task` is added to each word."""
        ids, types, entities = (
            self._tensor(np.concatenate([getattr(each, name) for each in examples]))
            for name in ("ids", "types", "entities")
        )
        embedded = self.whole.get_input_embeddings()(ids) + (0 if task is None else task)

        def encode(places: Tensor, mask: Tensor) -> Tensor:
            aligned = entities[places].masked_fill(~mask, NO_ENTITY)
            return self.states(functional.embedding(places, embedded), mask.long(), types[places], aligned)

        return encode_ragged(encode, np.array([len(each) for each in examples]), self.width, ids.device)

    def word_logits(self, states: Tensor) -> Tensor:
        """Run the masked-word head on some states only: (states, vocabulary)."""
        head = copy.copy(self.whole)
        head._modules = head._modules | {head.base_model_prefix: _Given()}
        return head(inputs_embeds=states[None]).logits[0]

    def save_pretrained(self, path: PathLike) -> None:
        """Save a folder that `from_pretrained` loads, and that `AutoModel` loads without the additions."""
        folder = Path(path)
        with quiet_transformers():
            # A head that was never trained would pass for a trained one.
            (self.whole if self.has_head else self.encoder).save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
        added = {name: value.contiguous() for name, value in self.state_dict().items() if not name.startswith("whole.")}
        save_file(added, folder / ADDED_WEIGHTS)
        (folder / ADDITIONS).write_bytes(
            msgspec.json.encode(_Additions(FORMAT, list(self.fusion.rows if self.fusion else ())))
        )

    def states(self, embedded: Tensor, mask: Any, types: Tensor, entities: Tensor | None, **further: Tensor) -> Tensor:
        """Run the encoder on embedded words, (texts, length, embedding), and return (texts, length, width).

        `types` and `entities` are (texts, length). `mask` and `further` go to the encoder as they are.
        """
        with self.fusion.fusing(entities) if self.fusion and entities is not None else nullcontext():
            return self.encoder(attention_mask=mask, **self.typed(embedded, types), **further)[0]

    def typed(self, embedded: Tensor, types: Tensor) -> dict[str, Tensor]:
        """Give embedded words and their types as the family's own inputs."""
        if self.second is None:
            return {"inputs_embeds": embedded, "token_type_ids": types}
        return {"inputs_embeds": embedded + types[..., None] * self.second}

    def relative_bias(self, positions: Tensor) -> Tensor:
        """Return what MPNet adds to its attention at positions (texts, length): (texts, heads, length, length)."""
        layers = self.encoder.encoder
        buckets = layers.relative_position_bucket(positions[:, None] - positions[..., None])
        return layers.relative_attention_bias(buckets).permute(0, 3, 1, 2)

    def add_markers(self, markers: Sequence[str]) -> list[int]:
        """Return the ids of some special tokens. One that is new gets a random embedding like the others'."""
        known, words = len(self.tokenizer), self.words.detach()
        self.tokenizer.add_tokens(list(markers), special_tokens=True)
        if added := len(self.tokenizer) - known:
            self.whole.resize_token_embeddings(max(len(words), known + added), mean_resizing=False)
            self.words.data[known : known + added] = words.mean(0) + words.std(0) * torch.randn(added, words.shape[1])
        return self.tokenizer.convert_tokens_to_ids(list(markers))

    def fuse(self, vectors: Vectors) -> bool:
        """Take entity vectors, and say whether that took new layers: those trained for the same vectors stay."""
        table, old = torch.tensor(vectors.entities).float(), self.fusion
        if old and list(old.rows) == vectors.entity_ids and old.vectors.equal(table):
            return False
        self.fusion = Fusion(self.encoder, vectors.entity_ids, table)
        return True

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.words.device)


def from_pretrained(name: PathLike) -> KnowledgeEncoder:
    """Load the result of `pretrain`, ERNIE-THU's entity layers included, or any Hugging Face encoder."""
    with quiet_transformers():
        return load(model_folder(name)).eval()


def load(folder: Path, scratch: bool = False, head: bool = True) -> KnowledgeEncoder:
    """Load a model's folder, perhaps without its masked-word `head`; or, from `scratch`, only shape and tokenizer."""
    with loading(folder):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if config.is_encoder_decoder or type(config) not in AutoModelForMaskedLM._model_mapping:
        raise KnowlinkError(
            f"{folder}: a {config.model_type} model is no masked language model; choose one such as BERT"
        )
    if head and tokenizer.mask_token_id is None:
        raise KnowlinkError(f"{folder}: its tokenizer has no mask token")
    bare = AutoModel.from_config(config) if scratch else load_encoder(folder)
    with loading(folder):
        model = _with_head(folder, bare, tokenizer, scratch) if head else KnowledgeEncoder(bare, tokenizer, False)
    if len(tokenizer) > len(model.words):
        raise KnowlinkError(
            f"{folder}: its tokenizer has {len(tokenizer):,} tokens, but the model only {len(model.words):,}"
        )
    if not scratch and (folder / ADDITIONS).is_file():
        _load_additions(model, folder)
    return model


def _with_head(folder: Path, bare: Any, tokenizer: Any, scratch: bool) -> KnowledgeEncoder:
    if scratch:
        whole, missing = AutoModelForMaskedLM.from_config(bare.config, dtype=torch.float32), ["head"]
    else:
        whole, loaded = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True, **SAFELY)
        missing = loaded["missing_keys"]
    # A masked language model has no pooler, and `AutoModel` would make a random one for the result.
    if getattr(bare, "pooler", None) is not None:
        whole.base_model.pooler = bare.pooler
    model = KnowledgeEncoder(whole, tokenizer, has_head=not missing)
    model.word_logits(torch.zeros(1, model.width))
    return model


def _load_additions(model: KnowledgeEncoder, folder: Path) -> None:
    with loading(folder):
        additions = msgspec.json.decode((folder / ADDITIONS).read_bytes(), type=_Additions)
    if additions.format != FORMAT:
        raise KnowlinkError(f"{folder}: model format {additions.format} needs a newer knowlink")
    with loading(folder):
        weights = load_file(folder / ADDED_WEIGHTS)
        if additions.entities:
            model.fusion = Fusion(model.encoder, additions.entities, weights["fusion.vectors"].clone())
        model.load_state_dict(model.whole.state_dict(prefix="whole.") | weights)
