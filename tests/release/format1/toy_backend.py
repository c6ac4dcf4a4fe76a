"""A plugin with a backend: onnx.reference, behind an importer and an optimizer that have planted faults."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from fuzzer.api import Backend, Depth, Failed, Installation, Output, Refused, Result, register_backend

MISREAD = {"Exp": "Softsign"}
MISOPTIMIZED = {"Tanh": "Cosh"}
SCRIPT = """\
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

def run(model, feeds):
    model = onnx.load_from_string(model)
    for node in model.graph.node:
        if node.op_type == "Cosh":
            raise RuntimeError("the kernel broke")
        node.op_type = {swaps}.get(node.op_type, node.op_type)
    return [np.asarray(array) for array in ReferenceEvaluator(model).run(None, feeds)]
"""


class Toy(Backend):
    name, install, cost = "toy", "pip install toy", 2.0
    has_optimizer = True

    def probe(self):
        return Installation("1.0", "toy", Depth.CPU)

    def run(self, model, feeds, optimize=False):
        imported = onnx.load_from_string(model.SerializeToString())
        for node in imported.graph.node:
            if node.op_type == "Round":
                raise Refused("Round is not supported")
            if node.op_type == "Cosh":
                raise Failed("the kernel broke")
            node.op_type = swaps(optimize).get(node.op_type, node.op_type)
        try:
            arrays = ReferenceEvaluator(imported).run(None, dict(feeds))
        except (TypeError, NotImplementedError) as error:
            raise Refused(str(error)) from error
        return Result([Output.of(np.asarray(array)) for array in arrays], Depth.CPU)

    def script(self, model, feeds, optimize=False):
        return SCRIPT.format(swaps=swaps(optimize))

    def explain(self, model, feeds):
        return "toy layers: " + ", ".join(node.op_type for node in model.graph.node)

    def passes(self, model):
        return ["harmless", "swap_tanh"]

    def run_without(self, model, feeds, skipped_pass):
        return self.run(model, feeds, optimize=skipped_pass != "swap_tanh")


def swaps(optimize):
    return MISREAD | MISOPTIMIZED if optimize else MISREAD


register_backend(Toy())
