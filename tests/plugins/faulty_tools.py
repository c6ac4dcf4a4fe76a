"""Transforms that each break their contract in one way, and only on one type of node."""

from fuzzer.api import Contract, Tool, register_transform

HALF = """
    from onnxruntime.transformers.onnx_model import OnnxModel
    converted = OnnxModel(model)
    converted.convert_float_to_float16(keep_io_types=True)
    converted.topological_sort()
    model = converted.model
"""
SWAP = """
    for node in model.graph.node:
        if node.op_type == "Sin" and {!r} != "swap":
            node.op_type = "Tanh"
"""


def tool(tool_name, body, promise=Contract.EXACT):
    @register_transform
    class Faulty(Tool):
        name, contract = tool_name, promise

        def passes(self, model):
            return ["rename", "swap"]

        def script(self, skip):
            return f"def transform(model):{body.format(skip)}    return model\n"


tool("swaps", SWAP)
tool("swaps-in-half", SWAP + HALF, Contract.FLOAT16)
tool("halves", HALF)
tool("reorders", "\n    model.graph.input.reverse()\n")
tool("drops", "\n    del model.graph.input[1:]\n" + SWAP)
tool("fixes", "\n    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3\n")
tool("renames", "\n    model.graph.node[-1].output[0] = model.graph.output[0].name = 'other'\n")
tool("litters", "\n    onnx.save(model, 'litter.onnx')\n")
