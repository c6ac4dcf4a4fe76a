"""Reruns an ONNX model with its intermediates nudged, to see how far rounding alone can move its outputs.

Inputs and constants are exact, and so is whatever only moves, selects or compares them. Only the difference between a
nudged run and a plain one counts, so an op that is computed wrongly here widens no tolerance.
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from generators.program.values import is_float
from oracles.backends.base import Failed, Refused
from oracles.backends.mixed_evaluator import Hook, run_mixed
from oracles.checks.tolerance import MARGIN, NUDGED_RUNS, OpenElements, Spread, distance, ulps
from oracles.onnx_graphs import graphs
from oracles.onnx_graphs.node_kinds import MOVES
from oracles.results.outputs import Feeds

EXACT_OPS = MOVES | frozenset(
    """Abs Ceil Clip ConcatFromSequence Constant ConstantOfShape Dropout EyeLike Floor GlobalMaxPool Hardmax If Loop Max
    MaxUnpool Min Neg OneHot ReduceMax ReduceMin ReverseSequence Round Scan Scatter SequenceAt Sign TopK Trilu Unique
    Where""".split()  # noqa: SIM905
)
HOLD_NUMBERS = ("Constant", "ConstantOfShape")  # which a converter to float16 rounds
# One rounding of an exact result, or nearly: their error is relative.
_RELATIVE = frozenset(["Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal", "Pow", "Exp", "DequantizeLinear", "Range"])
_ARITHMETIC: dict[str, Callable[..., Any]] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
# Their error shrinks with their terms. Any other op may hold an absolute error near its zeros.
_SUMS = frozenset(
    """AveragePool Conv ConvTranspose CumSum Einsum Gemm GlobalAveragePool MatMul Mean ReduceMean ReduceSum
    Sum""".split()  # noqa: SIM905
)
# `onnx.reference` takes these one element at a time, which is too slow to do over and over.
_SLOW = frozenset("AveragePool Conv ConvTranspose DeformConv Erf GridSample LpPool MaxPool Resize RoiAlign".split())  # noqa: SIM905
_MASK = 1e4  # the least that models subtract to hide an element
_TABLE_ERROR = 1.25 / 256  # between quantizers, Softmax is an integer kernel that works from a table of 8 bits
_LAST_LAYERS = 3
_NARROW_ULPS = 8
_ROUGH_ULPS = 64  # more than ordinary rounding adds up to

Outputs = Sequence[np.ndarray]


def spread(model: onnx.ModelProto, feeds: Feeds, expected: Outputs) -> Spread:
    return Reruns(model, feeds).around(expected)


def narrow_spread(expected: Outputs) -> Spread:
    """At no cost: a float32 may be off by about 1e-5 of its output's usual size, and all else by next to nothing."""
    share = _NARROW_ULPS * ulps("float32")
    run = [
        np.asarray(array - np.copysign(share * _usual_size(array), array), array.dtype)
        if array.dtype == np.float32
        else array
        for array in expected
    ]
    return Spread([run])


class Reruns:
    """`distrusted` are the types of the nodes that `onnx.reference` has got wrong."""

    def __init__(self, model: onnx.ModelProto, feeds: Feeds, distrusted: Collection[str] = ()) -> None:
        self._model, self._feeds, self._delegated = model, feeds, _SLOW.union(distrusted)

    def around(self, expected: Outputs) -> Spread:
        plain, *nudged = self._runs or [[]]
        if len(nudged) < NUDGED_RUNS / 2 or list(map(_form, plain)) != list(map(_form, expected)):
            return _rough_spread(self._model, expected)
        # The last quantizer has had the margin before it rounded, so after it one step passes and two do not.
        weights = [1.25 / MARGIN if quantizers else 1.0 for quantizers in _last_quantizers(self._model)]
        return Spread([list(map(_moved, expected, plain, run, weights)) for run in nudged])

    @cached_property
    def _runs(self) -> list[Outputs]:
        """The plain one first."""
        operands: dict[str, Sequence[Any]] = {}
        depths = _depths_of_quantizers(self._model)
        hooks: list[Hook] = [
            partial(_recording, operands),
            *(_Nudger(seed, operands, depths) for seed in range(NUDGED_RUNS)),
        ]
        runs: list[Outputs] = []
        for hook in hooks:
            try:
                runs.append(run_mixed(self._model, self._feeds, self._delegated, hook))
            except (Refused, Failed):  # a nudge may have pushed an index out of its range
                if not runs:
                    break
        return runs


def _recording(operands: dict[str, Sequence[Any]], node: onnx.NodeProto, run: Callable[..., Any], inputs: Any) -> Any:
    if _quantizes(node):
        operands[node.output[0]] = inputs
    return run(*inputs)


class _Nudger:
    """Seed 0 nudges everything up and seed 1 down; later ones toss a coin for each element."""

    def __init__(self, seed: int, plain_operands: dict[str, Sequence[Any]], depths: dict[str, int]) -> None:
        self._seed, self._rng, self._plain_operands = seed, np.random.default_rng(seed), plain_operands
        self._depths = depths
        self._from_tables: set[str] = set()

    def __call__(self, node: onnx.NodeProto, run: Callable[..., Any], inputs: Sequence[Any]) -> Sequence[Any]:
        if _quantizes(node):
            return self._quantized(node, run, inputs)
        outputs: Sequence[Any] = run(*inputs)
        op, first = node.op_type, outputs[0]
        if op == "Softmax":
            self._from_tables.update(node.output)
        if op in EXACT_OPS or not inputs or not _has_floats(first) or _is_exact(node, inputs, first):
            return outputs
        if op in ("Cast", "CastLike"):  # a runtime that computes float16 wider may never round to it
            is_skippable = first.dtype == np.float16 and _has_floats(inputs[0])
            return [np.where(first == inputs[0], first, self._nudge(first))] if is_skippable else outputs
        if op in _RELATIVE:
            return [self._nudge(first)]
        # An op with roundings inside it is as good as the exact op on slightly different operands.
        operands = [self._nudge(one) if i == 0 or op in ("Sum", "Mean") else one for i, one in enumerate(inputs)]
        terms = np.size(inputs[0]) / first.size
        if op in ("MatMul", "Gemm"):
            terms = inputs[0].shape[-1]
        growth = max(1.0, math.sqrt(terms) / 8) if first.itemsize > 2 else 1.0
        least = 0.0 if op in _SUMS else 1.0
        share = 1.0 if first.itemsize > 2 else 0.25  # half precision is summed wider, and rounded once
        return [
            self._nudge(out, share * max(_usual_size(out), least), growth) if _has_floats(out) else out
            for out in run(*operands)
        ]

    def _quantized(self, node: onnx.NodeProto, run: Callable[..., Any], inputs: Sequence[Any]) -> Sequence[Any]:
        """One step off, where the result lies as near to a tie as its operands have moved.

        A quantized output cannot be given a margin, so the last few quantizers exaggerate how far that is. If all
        did, it would compound.
        """
        outputs: Sequence[Any] = run(*inputs)
        if outputs[0].dtype.kind not in "iu":
            return run(self._nudge(inputs[0]), *inputs[1:])
        depth = self._depths.get(node.output[0], _LAST_LAYERS)
        factor = (MARGIN if self._seed < 2 or self._seed % 2 else -MARGIN) if depth < _LAST_LAYERS else 1
        plain = self._plain_operands.get(node.output[0], inputs)
        operands = [_exaggerated(one, other, factor, depth == 0) for one, other in zip(plain, inputs, strict=True)]
        # Only one of the floats, or the nudges would cancel: the input, or else the scale of the result.
        floats = [i for i, one in enumerate(operands) if _has_floats(one)]
        chosen = 0 if floats[0] == 0 else floats[-1]
        operands[chosen] = self._nudge(operands[chosen])
        if node.op_type == "QuantizeLinear" and node.input[0] in self._from_tables:
            operands[0] = (operands[0] * (1 + self._signs(inputs[0].shape) * _TABLE_ERROR)).astype(inputs[0].dtype)
        other = run(*operands)
        if len(other) > 2 and np.any(other[2] != outputs[2]):  # it counts from another zero point
            return outputs
        step = np.sign(other[0].astype(np.int64) - outputs[0])
        return [np.asarray(outputs[0] + step).astype(outputs[0].dtype), *outputs[1:]]

    def _nudge(self, array: Any, scale: float = 0.0, growth: float = 1.0) -> Any:
        if not _has_floats(array):
            return array
        wide = array.astype(np.float64)
        step = (np.abs(wide) + scale) * ulps(array.dtype.name) * growth
        # The lowest float is a mask, as -inf is, and no result of rounding.
        is_rounded = np.abs(wide) < float(ml_dtypes.finfo(array.dtype).max)
        return np.where(is_rounded, wide + self._signs(wide.shape) * step, wide).astype(array.dtype)

    def _signs(self, shape: tuple[int, ...]) -> Any:
        return 1 - 2 * (self._rng.integers(0, 2, shape, np.int8) if self._seed > 1 else self._seed)


def _quantizes(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(("QLinear", "QGemm")) or node.op_type.endswith("QuantizeLinear")


def _has_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > 0 and is_float(value)


def _is_exact(node: onnx.NodeProto, inputs: Sequence[Any], result: np.ndarray) -> bool:
    """Arithmetic on whole numbers that fits. Nudged, `(1 - mask) * lowest` would hide every key."""
    if node.op_type in ("ScatterElements", "ScatterND"):
        return bool(graphs.attributes_of(node).get("reduction", b"none") in (b"none", b"min", b"max"))
    if node.op_type not in _ARITHMETIC or not all(np.all(one == np.floor(one)) for one in inputs):
        return False
    wide = [one.astype(np.float64) for one in inputs]
    return bool(np.array_equal(_ARITHMETIC[node.op_type](*wide), result.astype(np.float64)))


def _usual_size(array: np.ndarray) -> float:
    """Like its largest element, but neither a mask nor an outlier says how precise the others are."""
    sizes = np.abs(array.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if np.any(sizes < _MASK / 2):
        sizes = sizes[sizes < _MASK / 2]
    return float(min(sizes.max(), 8 * np.median(sizes))) if sizes.size else 0.0


def _exaggerated(plain: Any, nudged: Any, factor: float, rounding_too: bool) -> Any:
    if plain is None or plain.shape != nudged.shape or np.array_equal(plain, nudged):
        return nudged
    wide = plain.astype(np.float64)
    moved = nudged.astype(np.float64) - wide
    least = 0 if rounding_too or not is_float(plain) else _ROUGH_ULPS * ulps(plain.dtype.name) * _usual_size(plain)
    wide = np.where(np.isfinite(moved) & (np.abs(moved) > least), wide + factor * moved, nudged)
    if plain.dtype.kind in "iu":
        wide = np.clip(wide, np.iinfo(plain.dtype).min, np.iinfo(plain.dtype).max)
    return np.asarray(wide).astype(plain.dtype)


def _last_quantizers(model: onnx.ModelProto) -> list[set[str]]:
    """For each output that only holds quantized values, dequantized or not: the results of the nodes that made them."""
    sources: dict[str, set[str]] = {}
    for node in model.graph.node:
        data = node.input if node.op_type == "Concat" else node.input[:1]
        if _quantizes(node):
            sources[node.output[0]] = {node.output[0]}
        elif (node.op_type in MOVES or node.op_type == "DequantizeLinear") and all(name in sources for name in data):
            sources |= dict.fromkeys(node.output, set[str]().union(*(sources[name] for name in data)))
    return [sources.get(output.name, set()) for output in model.graph.output]


def _depths_of_quantizers(model: onnx.ModelProto) -> dict[str, int]:
    """By the name of a value: the fewest quantizers between it and a quantized output."""
    depths = dict.fromkeys(set[str]().union(*_last_quantizers(model)), 0)
    for node in reversed(model.graph.node):
        if known := [depths[name] for name in node.output if name in depths]:
            depth = min(known) + _quantizes(node)
            depths.update((name, min(depth, depths.get(name, depth))) for name in node.input)
    return depths


def _form(array: np.ndarray) -> tuple[object, ...]:
    return array.dtype, array.shape


def _moved(expected: np.ndarray, plain: np.ndarray, nudged: np.ndarray, weight: float) -> np.ndarray:
    """The expected output, moved as a nudged run has moved from the plain one."""
    if nudged.shape != plain.shape:
        return nudged
    gap = distance(plain, nudged)
    if not is_float(expected):
        return np.where(gap == 0, expected, np.where(nudged != expected, nudged, plain))
    with np.errstate(all="ignore"):
        moved = np.where(np.isfinite(gap), expected.astype(np.float64) + weight * gap, np.nan)
        # An infinity that a nudge makes finite lies at the border of the range, and so may be anything.
        moved = np.where(~np.isfinite(expected) & (gap > 0), 0, moved)
        return np.asarray(moved).astype(expected.dtype)


def _rough_spread(model: onnx.ModelProto, expected: Outputs) -> Spread:
    """Without reruns: far more than ordinary rounding, and far less than a wrong op. Steps cannot be bounded so."""
    reason = "the model cannot be rerun to tell rounding from wrong"
    if any(_quantizes(node) for graph in graphs.all_graphs(model.graph) for node in graph.node):
        return Spread(open=[OpenElements(reason)])
    run = list(expected)
    for index, array in enumerate(expected):
        if _has_floats(array):
            share = ulps(array.dtype.name) * (_ROUGH_ULPS if array.itemsize > 2 else 4)
            wide = array.astype(np.float64)
            size = np.nan_to_num(np.abs(wide), posinf=0) + _usual_size(array)
            run[index] = np.asarray(wide - np.copysign(share * size, wide)).astype(array.dtype)
    masks = [np.full(array.shape, not is_float(array)) for array in expected]
    return Spread([run], [OpenElements(reason, masks)])
