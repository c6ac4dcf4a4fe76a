"""What a majority cannot decide in a graph that is drawn in ONNX. No PyTorch has kept such a program clear of it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from generators.program.values import is_float
from oracles.checks.compare import as_number
from oracles.onnx_graphs.graphs import attributes_of
from oracles.results.failures import Failure

_MAGNIFIED_ROUNDING = 1e-3


@dataclass(frozen=True)
class _WrongValue:
    graph: onnx.GraphProto
    values: Mapping[str, np.ndarray]
    output: str
    expected: float
    actual: float
    is_optimized: bool

    @property
    def error(self) -> float:
        return abs(self.actual - self.expected)

    def nodes(self, ending: str) -> list[onnx.NodeProto]:
        return [node for node in self.graph.node if node.op_type.endswith(ending)]


def why_the_value_is_open(model: onnx.ModelProto, values: Mapping[str, np.ndarray], failure: Failure) -> str:
    """For a wrong value. `values` are a witness's, for each tensor of the main graph."""
    mismatch = failure.mismatch
    assert mismatch is not None
    expected, actual = as_number(mismatch.expected), as_number(mismatch.actual)
    wrong = _WrongValue(
        model.graph, values, model.graph.output[mismatch.output].name, expected, actual, failure.optimized
    )
    return next((reason for reason, holds in _RULES.items() if holds(wrong)), "")


def _meets_inf_or_nan(wrong: _WrongValue) -> bool:
    return not all(np.isfinite(array.astype(np.float64)).all() for array in wrong.values.values() if is_float(array))


def _is_a_normalizations_rounding(wrong: _WrongValue) -> bool:
    return bool(wrong.nodes("Normalization")) and wrong.error < _MAGNIFIED_ROUNDING * max(abs(wrong.expected), 1)


def _is_the_position_of_a_tie(wrong: _WrongValue) -> bool:
    pools = (node for node in wrong.nodes("MaxPool") if wrong.output in node.output[1:])
    given = (wrong.values.get(pool.input[0]) for pool in pools)
    return any(array is not None and np.unique(array).size < array.size for array in given)


def _is_a_step_of_a_merged_quantizer(wrong: _WrongValue) -> bool:
    dequantized = {node.output[0] for node in wrong.nodes("DequantizeLinear")}
    quantizers = [node for node in wrong.nodes("QuantizeLinear") if node.op_type == "QuantizeLinear"]
    if not wrong.is_optimized or not any(node.input[0] in dequantized for node in quantizers):
        return False
    scales = [float(wrong.values[node.input[1]].max()) for node in quantizers if node.input[1] in wrong.values]
    return wrong.error <= max(scales, default=0.0)


def _is_beyond_a_sequence(wrong: _WrongValue) -> bool:
    layers = (node for op in ("RNN", "GRU", "LSTM") for node in wrong.nodes(op) if any(node.input[4:5]))
    return 0 in (wrong.expected, wrong.actual) and any(wrong.output == node.output[0] for node in layers)


def _samples_cubically_beyond_the_edge(wrong: _WrongValue) -> bool:
    samplers = map(attributes_of, wrong.nodes("GridSample"))
    return any(b"cubic" in one.get("mode", b"") and one.get("padding_mode", b"zeros") != b"zeros" for one in samplers)


def is_a_stated_limit(message: str) -> bool:
    """For an error of ONNX Runtime: a check that an attribute or a rank is one number, with nothing else to say."""
    return bool(re.search(r"== \d+ was false\.?\s*$", message))


_RULES: dict[str, Callable[[_WrongValue], bool]] = {
    "the graph meets inf or NaN, of which the spec says little": _meets_inf_or_nan,
    "a normalization magnifies rounding where the variance is small": _is_a_normalizations_rounding,
    "ONNX does not say which of equal elements a pool points to": _is_the_position_of_a_tie,
    "ONNX does not say what a recurrent layer gives beyond a sequence's length": _is_beyond_a_sequence,
    "ONNX does not say whether a cubic sample pads its place or each of its taps": _samples_cubically_beyond_the_edge,
    "an optimizer may merge two quantizers in a row, and round once": _is_a_step_of_a_merged_quantizer,
}
