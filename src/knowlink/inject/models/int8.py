"""An encoder's layers in int8 on ONNX Runtime, which is how a fine-tuned model predicts on a CPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import ModelProto, NodeProto, TensorProto, helper
from torch import Tensor, nn

from knowlink.data.arrays import Array
from knowlink.encode.bert import bert_graph, has_bert_layers
from knowlink.encode.graph import GraphBuilder, quantise
from knowlink.encode.passes import TOKENS_A_PASS, runs_of
from knowlink.inject.items import ENTITY, ID, TYPE
from knowlink.inject.models.encoder import KnowledgeEncoder
from knowlink.inject.models.fusion import Stream

# Takes a pass's tokens and which are real, and gives its attention mask and the further inputs of its embeddings.
Attending = Callable[[Tensor, Tensor], tuple[Any, dict[str, Tensor]]]

# These families' layers compute what BERT's do, and hold their weights in its order.
_FAMILIES = {"bert", "roberta", "xlm-roberta", "camembert", "distilbert", "mpnet"}
_QUERY, _KEY, _VALUE, _UP = "attention.self.query", "attention.self.key", "attention.self.value", "intermediate.dense"
_MODULES = [_QUERY, _KEY, _VALUE, "attention.output.dense", "attention.output.LayerNorm"]
_MODULES += [_UP, "output.dense", "output.LayerNorm"]
# The modules that read a norm's output: the one before their layer, or the one after its attention.
_NORMED = {_QUERY: 0, _KEY: 0, _VALUE: 0, _UP: 1}
_EMBEDDINGS = [
    *(f"embeddings.{kind}_embeddings.weight" for kind in ("word", "position", "token_type")),
    *(f"embeddings.LayerNorm.{kind}" for kind in ("weight", "bias")),
]
# A model's outlying dimensions are the same in any text.
_SAMPLE = "The harbour of Lisbon was rebuilt after 1755, and aspirin is taken for pain."


def can_quantise(model: KnowledgeEncoder) -> bool:
    """Say whether an encoder's layers are those of BERT."""
    return has_bert_layers(model.encoder.config.to_dict(), _FAMILIES)


class Int8Encoder:
    """Encodes windows. Nothing is padded and each token has its own scale, so a state never depends on its batch.

    The embeddings and ERNIE-THU's aggregators stay in torch, so the graph is cut wherever entities enter.

    Args:
        attending: K-BERT's `tree_inputs`, if the windows are trees.
    """

    def __init__(self, model: KnowledgeEncoder, attending: Attending | None = None) -> None:
        self._model, self._attending = model, attending
        graph, nodes = _layers(model)
        for node in nodes if attending or model.has_relative_bias else ():
            if node.op_type == "MultiHeadAttention":
                node.input.extend(["", "bias"])
        activations = [n for n, node in enumerate(nodes) if node.op_type == "BiasGelu"]
        cuts = activations[-len(model.fusion.aggregators) :] if model.fusion else []
        self._embedded, self._fused = nodes[0].input[0], [(nodes[n].input[0], nodes[n].output[0]) for n in cuts]
        wanted = {"hidden", *(activated for _, activated in self._fused)}
        self._parts = [
            _Part(graph, nodes[start:stop], wanted.union(*(node.input for node in nodes[stop:])))
            for start, stop in pairwise([0, *cuts, len(nodes)])
        ]

    def __call__(self, windows: Sequence[Array]) -> Tensor:
        """Return the states of the windows' tokens in a row: (tokens, width)."""
        passes = runs_of(map(len, windows), TOKENS_A_PASS["cpu"])
        inputs = (self._inputs(torch.as_tensor(np.stack([windows[n] for n in each])).long()) for each in passes)
        # Whole passes side by side beat one pass split over threads.
        with ThreadPoolExecutor(threads := min(len(passes), torch.get_num_threads())) as pool:
            hidden = (pool.map if threads > 1 else map)(self._run, inputs)
            states = {n: own for each in zip(passes, hidden, strict=True) for n, own in zip(*each, strict=True)}
        return torch.as_tensor(np.concatenate([states[n] for n in range(len(windows))]))

    def _inputs(self, tokens: Tensor) -> tuple[dict[str, Array], Tensor]:
        """Embed windows of one length, (windows, length, COLUMNS), and return their entities too."""
        model = self._model
        bias, further = self._attending(tokens, tokens[..., ID] >= 0) if self._attending else (None, {})
        if model.has_relative_bias:
            bias = model.relative_bias(torch.arange(tokens.shape[1])[None]) + (0 if bias is None else bias)
        typed = model.typed(model.whole.get_input_embeddings()(tokens[..., ID]), tokens[..., TYPE])
        values = {self._embedded: model.encoder.embeddings(input_ids=None, **typed, **further).numpy()}
        return values | ({} if bias is None else {"bias": bias.contiguous().numpy()}), tokens[..., ENTITY]

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _run(self, inputs: tuple[dict[str, Array], Tensor]) -> Array:
        (values, entities), fusion = inputs, self._model.fusion
        # Each window has a stream of its own, since in one together they would be padded.
        streams = {n: Stream(fusion, own[None]) for n, own in enumerate(entities) if own.max() >= 0} if fusion else {}
        self._parts[0].run(values)
        for layer, (part, (inner, activated)) in enumerate(zip(self._parts[1:], self._fused, strict=True)):
            for n, stream in streams.items():
                values[inner][n] = stream.enter(layer, torch.as_tensor(values[inner][n, None]))[0].numpy()
            part.run(values)
            for n, stream in streams.items():
                stream.leave(layer, torch.as_tensor(values[activated][n, None]))
        return values["hidden"]


class _Part:
    """Some consecutive nodes of a graph, quantised. It gives those of their values that are `wanted`."""

    def __init__(self, whole: ModelProto, nodes: Sequence[NodeProto], wanted: set[str]) -> None:
        used, made = ({name for node in nodes for name in getattr(node, side)} for side in ("input", "output"))
        constants = [tensor for tensor in whole.graph.initializer if tensor.name in used]
        self._inputs = sorted(used - made - {"", *(tensor.name for tensor in constants)})
        self._outputs = sorted(made & wanted)
        inputs, outputs = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
            for names in (self._inputs, self._outputs)
        )
        part = helper.make_model(
            helper.make_graph(nodes, "part", inputs, outputs, constants),
            opset_imports=whole.opset_import,
            ir_version=whole.ir_version,
        )
        quantise(part)
        options = onnxruntime.SessionOptions()
        # Its own threads serve a lone pass. If they spun, they would slow the passes that run side by side.
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(part.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(self, values: dict[str, Array]) -> None:
        """Add its outputs to the values."""
        outputs = self._session.run(self._outputs, {name: values[name] for name in self._inputs})
        values.update(zip(self._outputs, outputs, strict=True))


def _layers(model: KnowledgeEncoder) -> tuple[ModelProto, list[NodeProto]]:
    """Build the float graph of a BERT that has these layers, and list its nodes after the embeddings.

    The states' outlying dimensions are scaled down before each product, and its weights up (SmoothQuant, Xiao et al.,
    2023). Otherwise they would leave the other dimensions only a few of a token's 255 levels.
    """
    config = model.encoder.config
    layers = next(each for each in model.encoder.modules() if isinstance(each, nn.ModuleList))
    norms = [each for each in model.encoder.modules() if isinstance(each, nn.LayerNorm)]
    scales, weights = _outliers(model, norms[:-1]), dict.fromkeys(_EMBEDDINGS, np.zeros((1, 1), np.float32))
    for depth, layer in enumerate(layers):
        names = (f"encoder.layer.{depth}.{module}.{kind}" for module in _MODULES for kind in ("weight", "bias"))
        weights.update(zip(names, (each.detach().numpy() for each in layer.parameters()), strict=True))
        for module, norm in _NORMED.items():
            name = f"encoder.layer.{depth}.{module}.weight"
            weights[name] = weights[name] * scales[2 * depth + norm]
    shape = {name: getattr(config, name) for name in ("hidden_size", "num_hidden_layers", "num_attention_heads")}
    graph = bert_graph(shape | {"layer_norm_eps": norms[-1].eps}, weights)
    builder, scaled = GraphBuilder("scaled_"), dict[str, str]()
    for node in graph.graph.node:
        if scaled:
            builder.nodes.append(node)
        if node.op_type == "MatMul":
            node.input[0] = scaled.get(node.input[0], node.input[0])
        elif node.op_type == "LayerNormalization" and len(scaled) < len(scales):
            scaled[node.output[0]] = builder.add("Mul", node.output[0], 1 / scales[len(scaled)])
    graph.graph.initializer.extend(builder.constants)
    return graph, builder.nodes


def _outliers(model: KnowledgeEncoder, norms: Sequence[nn.Module]) -> list[Array]:
    """Find what to divide each norm's output by: (width,), in powers of two, which lose nothing."""
    peaks: list[Tensor] = []
    with ExitStack() as hooks, torch.no_grad():
        for norm in norms:
            hooks.enter_context(norm.register_forward_hook(lambda _, __, states: peaks.append(states[0].abs().amax(0))))
        model(torch.as_tensor([model.tokenizer(_SAMPLE)["input_ids"][: model.positions]]))
    return [(each / each.median()).nan_to_num(1, 1).clamp(min=1).log2().div(2).round().exp2().numpy() for each in peaks]
