"""Write ONNX graphs, and quantise them so that a text's vector does not depend on its batch."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from knowlink.data.arrays import Array
from knowlink.data.errors import InputError

OPSET = 18
# Without VNNI, ONNX Runtime adds pairs of uint8 x int8 products in 16 bits: 2 * 255 * 64 is the most that fits.
WEIGHT_LIMIT = 64


class GraphBuilder:
    """Collects nodes; an array given as an input becomes a constant."""

    def __init__(self, prefix: str = "n") -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: str | Array, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        domain, _, operator = operator.rpartition(".")
        output = output or f"{self.prefix}{len(self.nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def model(self, width: int) -> onnx.ModelProto:
        """Wrap the nodes as an encoder from `input_ids` to `hidden`."""
        ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])
        hidden = helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["batch", "length", width])
        graph = helper.make_graph(self.nodes, "encoder", [ids], [hidden], self.constants)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def _constant(self, value: Array) -> str:
        self.constants.append(numpy_helper.from_array(value, f"{self.prefix}c{len(self.constants)}"))
        return self.constants[-1].name


def check_layers(depth: int, layers: int) -> None:
    """Refuse to keep more layers than a model has, or none."""
    if not 1 <= layers <= depth:
        raise InputError(f"the layers to keep must be from 1 to the encoder's {depth}, not {layers}")


def add_types(model: onnx.ModelProto, table: Array, words: int) -> None:
    """Add the input `types`, whose rows of `table` are added to those of the embeddings of `words` tokens."""
    tables = {tensor.name for tensor in model.graph.initializer if tuple(tensor.dims) == (words, table.shape[1])}
    place, lookup = next((n, node) for n, node in enumerate(model.graph.node) if tables.intersection(node.input[:1]))
    graph, embedded = GraphBuilder("types_"), lookup.output[0]
    lookup.output[0] = "untyped"
    graph.add("Add", "untyped", graph.add("Gather", table, "types"), output=embedded)
    for node in reversed(graph.nodes):
        model.graph.node.insert(place + 1, node)
    model.graph.initializer.extend(graph.constants)
    model.graph.input.append(helper.make_tensor_value_info("types", TensorProto.INT64, ["batch", "length"]))


def rewrite(model: onnx.ModelProto, nodes: list[onnx.NodeProto], constants: list[onnx.TensorProto]) -> None:
    """Replace a model's nodes and constants."""
    model.graph.CopyFrom(helper.make_graph(nodes, "encoder", model.graph.input, model.graph.output, constants))


def _rounded(weights: Array, axis: int, limit: int) -> tuple[Array, Array]:
    scale = np.maximum(np.abs(weights).max(axis, keepdims=True), 1e-12) / limit
    return np.rint(weights / scale).astype(np.int8), scale.astype(np.float32)


def quantise(model: onnx.ModelProto) -> None:
    """Turn weight products and embedding tables to int8, in place.

    ONNX Runtime's own dynamic quantisation takes one activation scale for the whole batch, so a text's
    vector would depend on its neighbours. Here each token has a scale of its own.
    """
    matrices = {t.name: t for t in model.graph.initializer if len(t.dims) == 2 and t.data_type == TensorProto.FLOAT}
    graph = GraphBuilder("int8_")
    middle, step = np.array(128, np.uint8), np.array(1 / 127, np.float32)
    activations: dict[str, tuple[str, str]] = {}
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            if (x := node.input[0]) not in activations:
                peak = graph.add("ReduceMax", graph.add("Abs", x), np.array([-1]))
                peak = graph.add("Max", peak, np.array(1e-12, np.float32))
                unit = graph.add("Mul", x, graph.add("Div", np.array(1, np.float32), peak))
                activations[x] = graph.add("QuantizeLinear", unit, step, middle), peak
            codes, peak = activations[x]
            weights, scale = _rounded(numpy_helper.to_array(matrices[node.input[1]]), 0, WEIGHT_LIMIT)
            product = graph.add("com.microsoft.MatMulIntegerToFloat", codes, weights, step, scale[0], middle)
            graph.add("Mul", product, peak, output=node.output[0])
        elif node.op_type == "Gather" and node.input[0] in matrices and not any(a.i for a in node.attribute):
            table, scale = _rounded(numpy_helper.to_array(matrices[node.input[0]]), 1, 127)
            rows = graph.add("Cast", graph.add("Gather", table, node.input[1]), to=TensorProto.FLOAT)
            graph.add("Mul", rows, graph.add("Gather", scale, node.input[1]), output=node.output[0])
        else:
            graph.nodes.append(node)
    used = {name for node in graph.nodes for name in node.input}
    constants = [tensor for tensor in model.graph.initializer if tensor.name in used] + graph.constants
    rewrite(model, graph.nodes, constants)
    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def with_float_products(path: Path) -> bytes:
    """Return a quantised graph whose products take the same rounded values as floats, which is what a GPU can run."""
    model, graph = onnx.load(path), GraphBuilder("float_")
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "MatMulIntegerToFloat":
            codes, weights, step, scale, middle = node.input
            floats = numpy_helper.to_array(constants.pop(weights)) * numpy_helper.to_array(constants.pop(scale))
            graph.add("MatMul", graph.add("DequantizeLinear", codes, step, middle), floats, output=node.output[0])
        else:
            graph.nodes.append(node)
    rewrite(model, graph.nodes, [*constants.values(), *graph.constants])
    return model.SerializeToString()
