"""What a majority cannot decide in a graph that is drawn in ONNX. No PyTorch has kept such a program clear of it."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from generators.program.values import is_float
from oracles.checks.compare import as_number
from oracles.checks.preconditions import broken_precondition
from oracles.checks.tolerance import ulps
from oracles.onnx_graphs.graphs import all_graphs, attributes_of, dtype_of, opset_of, subgraphs
from oracles.onnx_graphs.node_kinds import MOVES
from oracles.results.failures import Failure, Symptom

_MAGNIFIED_ROUNDING = 1e-3
_ROUNDINGS_IN_A_BODY = 2  # at the size of the largest value in the graph
_FIRST_OPSET_WITH_A_DEFINED_MASK = 12


@dataclass(frozen=True)
class _Seen:
    """A failure, with a witness's value for each tensor of the main graph."""

    graph: onnx.GraphProto
    opset: int
    values: Mapping[str, np.ndarray]
    failure: Failure

    @property
    def output(self) -> str:
        assert self.failure.mismatch is not None
        return str(self.graph.output[self.failure.mismatch.output].name)

    @property
    def numbers(self) -> tuple[float, float]:
        """The expected one, and the wrong one."""
        assert self.failure.mismatch is not None
        return as_number(self.failure.mismatch.expected), as_number(self.failure.mismatch.actual)

    @property
    def error(self) -> float:
        return abs(self.numbers[0] - self.numbers[1])

    def nodes(self, pattern: str) -> list[onnx.NodeProto]:
        return [node for node in self.graph.node if re.fullmatch(pattern, node.op_type)]

    def magnitudes(self) -> Iterator[np.ndarray]:
        return (np.abs(array.astype(np.float64)) for array in self.values.values() if is_float(array))


def why_it_is_open(model: onnx.ModelProto, values: Mapping[str, np.ndarray], failure: Failure) -> str:
    """`values` are a witness's."""
    seen = _Seen(model.graph, opset_of(model), values, failure)
    rules = _FOR_ANY_FAILURE | _FOR_A_WRONG_VALUE if failure.symptom == Symptom.VALUE else _FOR_ANY_FAILURE
    return broken_precondition(model, values) or next((reason for reason, holds in rules.items() if holds(seen)), "")


def is_a_stated_limit(message: str) -> bool:
    """For an error of ONNX Runtime: a check that an attribute or a rank is one number, with nothing else to say."""
    return bool(re.search(r"== \d+ was false\.?\s*$", message))


def _meets_an_odd_float(seen: _Seen) -> bool:
    least = np.finfo(np.float32).smallest_normal
    return any((~np.isfinite(sizes) | ((sizes > 0) & (sizes < least))).any() for sizes in seen.magnitudes())


def _counts_computed_floats(seen: _Seen) -> bool:
    computed = {name for node in seen.graph.node if node.op_type != "Constant" for name in node.output}
    counted = (node.input[0] for node in seen.nodes("NonZero|Unique"))
    return any(name in computed and name in seen.values and is_float(seen.values[name]) for name in counted)


def _is_random(seen: _Seen) -> bool:
    """Trial does not always show how far random values reach, as through a `Hardmax`."""
    return bool(seen.nodes("Random.*|Bernoulli|Multinomial"))


def _spreads_beyond_its_window(seen: _Seen) -> bool:
    """The spec's size for the result would need negative pads."""
    for node in seen.nodes("ConvTranspose"):
        attributes, weights = attributes_of(node), seen.values.get(node.input[1])
        is_padded = attributes.get("auto_pad", b"").startswith(b"SAME")
        if is_padded and weights is not None and np.greater(attributes.get("strides", 1), weights.shape[2:]).any():
            return True
    return False


def _has_an_early_mask(seen: _Seen) -> bool:
    return seen.opset < _FIRST_OPSET_WITH_A_DEFINED_MASK and any(node.output[1:] for node in seen.nodes("Dropout"))


def _has_a_doubtful_condition(seen: _Seen) -> bool:
    """One that is no bool, or that a loop without a first one computes: the spec ignores that, and runtimes heed it."""
    for loop in (node for graph in all_graphs(seen.graph) for node in graph.node if node.op_type == "Loop"):
        body = attributes_of(loop)["body"]
        for given, computed in zip(body.input[1:2], body.output[:1], strict=False):
            is_passed_on = any(given.name in node.input and computed.name in node.output for node in body.node)
            if dtype_of(computed) != "bool" or not (any(loop.input[1:2]) or is_passed_on):
                return True
    return False


def _is_a_normalizations_rounding(seen: _Seen) -> bool:
    return bool(seen.nodes(".*Normalization")) and seen.error < _MAGNIFIED_ROUNDING * max(abs(seen.numbers[0]), 1)


def _is_a_bodys_rounding(seen: _Seen) -> bool:
    """`onnx.reference` does not run every body, and then nothing shows how far rounding can move its results."""
    largest = max((float(sizes.max(initial=1)) for sizes in seen.magnitudes()), default=1.0)
    step = max((ulps(array.dtype.name) for array in seen.values.values() if is_float(array)), default=0.0)
    return any(any(subgraphs(node)) for node in seen.graph.node) and seen.error < _ROUNDINGS_IN_A_BODY * step * largest


def _is_the_position_of_a_tie(seen: _Seen) -> bool:
    given = (seen.values.get(pool.input[0]) for pool in seen.nodes("MaxPool") if seen.output in pool.output[1:])
    return any(array is not None and np.unique(array).size < array.size for array in given)


def _pads_by_less_than_nothing(seen: _Seen) -> bool:
    windows = (one for one in map(attributes_of, seen.nodes(".*Pool")) if one.get("auto_pad", b"").startswith(b"SAME"))
    return any(np.greater(one.get("strides", 1), one["kernel_shape"]).any() for one in windows)


def _is_beyond_a_sequence(seen: _Seen) -> bool:
    layers = (node for node in seen.nodes("RNN|GRU|LSTM") if any(node.input[4:5]))
    return 0 in seen.numbers and any(seen.output == node.output[0] for node in layers)


def _samples_cubically_beyond_the_edge(seen: _Seen) -> bool:
    samplers = map(attributes_of, seen.nodes("GridSample"))
    return any(b"cubic" in one.get("mode", b"") and one.get("padding_mode", b"zeros") != b"zeros" for one in samplers)


def _is_a_step_of_merged_quantizers(seen: _Seen) -> bool:
    dequantized, quantizers = {node.output[0] for node in seen.nodes("DequantizeLinear")}, seen.nodes("QuantizeLinear")
    for node in seen.graph.node:
        if node.op_type in MOVES and node.input[0] in dequantized:
            dequantized.update(node.output)
    if not seen.failure.optimized or not any(node.input[0] in dequantized for node in quantizers):
        return False
    return seen.error <= sum(seen.values[node.input[1]].max() for node in quantizers if node.input[1] in seen.values)


_FOR_ANY_FAILURE: dict[str, Callable[[_Seen], bool]] = {
    "the graph meets inf, NaN or a subnormal number, of which the spec says little": _meets_an_odd_float,
    "rounding decides which computed floats are zero or equal": _counts_computed_floats,
    "ONNX's formulas for a transposed SAME disagree where the stride exceeds the window": _spreads_beyond_its_window,
    "before opset 12, ONNX does not say what a Dropout's mask is outside training": _has_an_early_mask,
    "runtimes differ from the spec on a loop's condition that is missing or no bool": _has_a_doubtful_condition,
}
_FOR_A_WRONG_VALUE: dict[str, Callable[[_Seen], bool]] = {
    "the values are random": _is_random,
    "a normalization magnifies rounding where the variance is small": _is_a_normalizations_rounding,
    "a body rounds too": _is_a_bodys_rounding,
    "ONNX does not say which of equal elements a pool points to": _is_the_position_of_a_tie,
    "ONNX's formula for SAME can give negative pads where the stride exceeds the window": _pads_by_less_than_nothing,
    "ONNX does not say what a recurrent layer gives beyond a sequence's length": _is_beyond_a_sequence,
    "ONNX does not say whether a cubic sample pads its place or each of its taps": _samples_cubically_beyond_the_edge,
    "an optimizer may merge two quantizers in a row, and round once": _is_a_step_of_merged_quantizers,
}
