"""`onnx.reference`: a second opinion, not the truth."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_scatter_elements import ScatterElements

from generators.origins import raise_if_ours
from oracles import messages
from oracles.backends.base import Backend, Failed, Refused, Result
from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds, Output

_SCRIPT = """\
import onnx.reference


def run(model, feeds):
    try:
        return [np.asarray(output) for output in onnx.reference.ReferenceEvaluator(model).run(None, feeds)]
    except Exception as error:
        raise RuntimeError(error) from error
"""


class Scatter(ScatterElements):
    """The same op under its name before opset 11, which `onnx.reference` lacks."""

    op_domain = ""


class Reference(Backend):
    name = "reference"
    install = "pip install onnx"
    cost = 3.0

    def probe(self) -> Installation:
        return Installation(onnx.__version__, onnx.__path__[0], Depth.CPU)

    def run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> Result:
        try:
            with np.errstate(all="ignore"):
                evaluator = ReferenceEvaluator(model, new_ops=[Scatter])
                arrays = evaluator.run(None, {name: array.copy() for name, array in feeds.items()})
        except Exception as error:
            raise_if_ours(error)
            summary = messages.summarize(messages.root_cause(error))
            refused = isinstance(error, NotImplementedError) or "No implementation" in summary
            raise (Refused if refused or messages.is_refusal(summary) else Failed)(summary, Depth.CPU) from error
        return Result([Output.of(np.asarray(array)) for array in arrays], Depth.CPU)

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        return _SCRIPT
