"""Let one pass of a BERT graph read texts of several lengths, since each pass must fetch all the weights."""

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnx.parser import parse_graph

from knowlink.encode.graph import GraphBuilder, rewrite

_ATTEND = """attend (int64 run, bool going, float[1, t, w] done) => (bool onward, float[1, u, w] grown) {{
    onward = Identity (going)
    start = Gather (run_starts, run)
    end = Gather (run_ends, run)
    shape = Gather (run_shapes, run)
    {reading}
    attended = com.microsoft.MultiHeadAttention <num_heads = {heads}> (part0, part1, part2, {bias})
    row = Reshape (attended, row_shape)
    grown = Concat <axis = 1> (done, row)
}}"""
_READ = "tokens{n} = Slice ({source}, start, end, token_axis) part{n} = Reshape (tokens{n}, shape)"


def pack(model: onnx.ModelProto, width: int) -> None:
    """Change a graph of `bert_graph` to read all its texts as one row, `input_ids` (1, tokens), in place.

    The further inputs are the tokens' `positions` (tokens,), and the row's `runs` (runs, 2): how many texts, of what
    length. Attention takes the runs in turn, so nothing is padded, and a state is the same to the last bit.
    """
    graph = GraphBuilder("packed_")
    sizes = graph.add("ReduceProd", "runs", np.array([1]))
    graph.add("Sub", graph.add("CumSum", sizes, np.array(0), output="run_ends"), sizes, output="run_starts")
    graph.add("Pad", "runs", np.array([0, 0, 0, 1]), np.array(width), output="run_shapes")
    graph.add("Identity", np.array([1, -1, width]), output="row_shape")
    graph.add("Identity", np.array([1]), output="token_axis")
    count, nothing = graph.add("Size", sizes), np.zeros((1, 0, width), np.float32)
    for node in model.graph.node:
        # A Shape and a Slice had taken the first positions, for texts of one length.
        if node.op_type == "Slice":
            graph.add("Gather", node.input[0], "positions", output=node.output[0])
        elif node.op_type == "MultiHeadAttention":
            reading = " ".join(_READ.format(n=n, source=source) for n, source in enumerate(node.input[:3]))
            body = parse_graph(_ATTEND.format(reading=reading, heads=node.attribute[0].i, bias=node.input[3]))
            graph.add("Loop", count, np.array(True), nothing, body=body, output=node.output[0])
        elif node.op_type != "Shape":
            graph.nodes.append(node)
    model.graph.input.append(helper.make_tensor_value_info("positions", TensorProto.INT64, ["length"]))
    model.graph.input.append(helper.make_tensor_value_info("runs", TensorProto.INT64, ["runs", 2]))
    rewrite(model, graph.nodes, [*model.graph.initializer, *graph.constants])
