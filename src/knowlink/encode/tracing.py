"""Export any Hugging Face encoder to a float ONNX graph. This needs the `train` extra."""

import logging
import warnings
from pathlib import Path

import onnx
import torch
from onnxscript import optimizer
from transformers import AutoTokenizer

from knowlink.data.arrays import Array
from knowlink.encode.graph import OPSET, check_layers
from knowlink.encode.pretrained import load_bare

# RoBERTa and its kin start counting positions at 2.
_RESERVED_POSITIONS = 2


class _HiddenStates(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=torch.ones_like(input_ids)).last_hidden_state


def trace(folder: Path, tokenizer_path: Path, layers: int | None) -> tuple[onnx.ModelProto, Array, int]:
    """Save a model's tokenizer, and return its graph, its token embeddings and the most tokens it can read."""
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    tokenizer.backend_tokenizer.save(str(tokenizer_path))
    model = load_bare(folder, layers, attn_implementation="eager")
    if layers is not None:
        check_layers(model.config.num_hidden_layers, layers)
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    positions = getattr(model.config, "max_position_embeddings", 512) - _RESERVED_POSITIONS
    example = torch.tensor([tokenizer("an example of some length")["input_ids"]] * 2)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _HiddenStates(encoder).eval(),
            (example,),
            input_names=["input_ids"],
            output_names=["hidden"],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},),
            opset_version=OPSET,
            verbose=False,
        )
    # The exporter leaves large weights behind a Transpose, where the quantiser would not see them.
    optimizer.optimize(program.model, input_size_limit=2**31, output_size_limit=2**31)
    return program.model_proto, encoder.get_input_embeddings().weight.detach().numpy(), positions
