"""What is unusual about how a graph's outputs are wired, whatever its nodes are."""

import onnx

from oracles.onnx_graphs import graphs


def unusual_outputs(model: onnx.ModelProto) -> str:
    """In words that go into ids, or empty."""
    graph = model.graph
    outputs = [output.name for output in graph.output]
    made = {name for node in graph.node if node.op_type != "Constant" for name in node.output}
    if not set(outputs).isdisjoint(name for node in graph.node for name in graphs.names_read(node)):
        return "an output that a node reads"
    if not made.issuperset(outputs):
        return "an output that is a constant or an input"
    return "an output that is listed twice" if len(set(outputs)) < len(outputs) else ""
