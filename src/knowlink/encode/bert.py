"""Fill an ONNX graph with a BERT checkpoint's weights, so that the BERT family needs no torch."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx

from knowlink.data.arrays import Array
from knowlink.encode.graph import GraphBuilder

WORD_EMBEDDINGS = "embeddings.word_embeddings.weight"


def has_bert_layers(config: Mapping[str, Any], families: Collection[str] = ("bert",)) -> bool:
    """Say whether a configuration is of one of these families, with BERT's own layers and positions."""
    return (
        config.get("model_type") in families
        and config.get("hidden_act", config.get("activation")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )


def bare_weights(checkpoint: Mapping[str, Array]) -> dict[str, Array]:
    """Give the weights the names they have in a BERT with no head."""
    return {
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): np.asarray(value, np.float32)
        for name, value in checkpoint.items()
    }


def bert_graph(config: Mapping[str, Any], weights: Mapping[str, Array]) -> onnx.ModelProto:
    """Build the float graph from `input_ids` (batch, length) to `hidden` (batch, length, width)."""
    graph = GraphBuilder()
    epsilon = config["layer_norm_eps"]

    def product(x: str, layer: str) -> str:
        return graph.add("MatMul", x, weights[f"{layer}.weight"].T)

    def residual(x: str, skip: str, block: str) -> str:
        scale, shift = weights[f"{block}.LayerNorm.weight"], weights[f"{block}.LayerNorm.bias"]
        x = graph.add("Add", graph.add("Add", product(x, f"{block}.dense"), weights[f"{block}.dense.bias"]), skip)
        return graph.add("LayerNormalization", x, scale, shift, epsilon=epsilon)

    def attend(x: str, block: str) -> str:
        parts = [f"{block}.{part}" for part in ("query", "key", "value")]
        bias = np.concatenate([weights[f"{part}.bias"] for part in parts])
        heads = config["num_attention_heads"]
        return graph.add("com.microsoft.MultiHeadAttention", *(product(x, p) for p in parts), bias, num_heads=heads)

    positions = weights["embeddings.position_embeddings.weight"] + weights["embeddings.token_type_embeddings.weight"][0]
    length = graph.add("Shape", "input_ids", start=1)
    x = graph.add(
        "Add",
        graph.add("Gather", weights[WORD_EMBEDDINGS], "input_ids"),
        graph.add("Slice", positions, np.zeros(1, np.int64), length),
    )
    scale, shift = weights["embeddings.LayerNorm.weight"], weights["embeddings.LayerNorm.bias"]
    x = graph.add("LayerNormalization", x, scale, shift, epsilon=epsilon)
    for depth in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{depth}"
        x = residual(attend(x, f"{layer}.attention.self"), x, f"{layer}.attention.output")
        inner = product(x, f"{layer}.intermediate.dense")
        inner = graph.add("com.microsoft.BiasGelu", inner, weights[f"{layer}.intermediate.dense.bias"])
        x = residual(inner, x, f"{layer}.output")
    graph.add("Identity", x, output="hidden")
    return graph.model(config["hidden_size"])
