"""`onnx.reference`: a second opinion, not the truth."""

import inspect

import numpy as np
import onnx

from generators.origins import raise_if_ours
from oracles import messages
from oracles.backends import reference_driver
from oracles.backends.base import Backend, Failed, Refused, Result
from oracles.onnx_graphs import graphs, weights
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


class Reference(Backend):
    name = "reference"
    install = "pip install onnx"
    cost = 3.0
    takes_weights_aside = True

    def probe(self) -> Installation:
        return Installation(onnx.__version__, onnx.__path__[0], Depth.CPU)

    def run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> Result:
        bare, given = weights.as_feeds(model)
        given |= {name: array.copy() for name, array in feeds.items()}
        try:
            with np.errstate(all="ignore"):
                arrays = reference_driver.Evaluator(bare).run(None, given)
        except Exception as error:
            raise refusal_or_failure(error) from error
        return Result([Output.of(np.asarray(array)) for array in arrays], Depth.CPU)

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        if runs_as_written(model):
            return _SCRIPT
        return inspect.getsource(reference_driver).partition("\n\n")[2]  # without the docstring


def refusal_or_failure(error: Exception) -> Refused | Failed:
    """For what came out of the evaluator. Raises an error that is ours."""
    if isinstance(error, Refused | Failed):
        return type(error)(str(error), Depth.CPU)
    if not isinstance(error, reference_driver.NotConvertible):
        raise_if_ours(error)
    summary = messages.summarize(messages.root_cause(error))
    refused = isinstance(error, NotImplementedError) or "No implementation" in summary
    return (Refused if refused or messages.is_refusal(summary) else Failed)(summary, Depth.CPU)


def runs_as_written(model: onnx.ModelProto) -> bool:
    """Whether `onnx.reference` by itself does what we do, so that a short script shows the same."""
    opset = graphs.opset_of(model)
    ops = {node.op_type for graph in graphs.all_graphs(model.graph) for node in graph.node if node.input}
    known = (op for op in ops if onnx.defs.has(op, opset))
    is_adapted = "Loop" in ops or any(reference_driver.how_to_run(op, opset)[0] != opset for op in known)
    return not is_adapted and not model.functions
