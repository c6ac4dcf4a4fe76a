"""Depth 2: evaluate a parsed network on the CPU. This tests the parser's translation, and no GPU kernel."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oracles.backends.tensorrt.library import numpy_dtype
from oracles.backends.tensorrt.network import Layer, Network, Tensor

# Layers whose element depends on the same element of each input and on no other.
POINTWISE = frozenset({"ACTIVATION", "CAST", "ELEMENTWISE", "IDENTITY", "PARAMETRIC_RELU", "SELECT", "UNARY"})
# Layers that only move the elements of their first input.
MOVING = frozenset({"GATHER", "PADDING", "REVERSE_SEQUENCE", "SHUFFLE", "SQUEEZE", "UNSQUEEZE"})


class NoVerdict(Exception):
    """The values cannot be told from TensorRT's documentation. `where` picks the elements, for a pointwise rule."""

    def __init__(self, reason: str, where: Any = True) -> None:
        super().__init__(reason)
        self.where = where


def unspecified(where: Any, what: str) -> None:
    if np.any(where):
        raise NoVerdict(f"TensorRT does not specify {what}", where)


@dataclass
class Values:
    """A tensor's elements. Those that are `unknown` are zero, and `reason` says why the first of them is."""

    array: np.ndarray
    unknown: np.ndarray
    reason: str = ""

    @classmethod
    def of(cls, array: Any) -> "Values":
        return cls(np.asarray(array), np.zeros(np.shape(array), bool))

    def without(self, where: Any, reason: str) -> "Values":
        if not (where & ~self.unknown).any():
            return self
        array = np.where(where, np.zeros((), self.array.dtype), self.array)
        return Values(array, np.asarray(self.unknown | where), self.reason or reason)


def first_reason(inputs: Iterable[Values]) -> str:
    return next((each.reason for each in inputs if each.unknown.any()), "")


def apply_pointwise(rule: Callable[..., Any], layer: Layer, inputs: Sequence[Values]) -> Values:
    """The rule sees only known elements, and is asked again without those that it objects to."""
    arrays = np.broadcast_arrays(*(each.array for each in inputs))
    masks = np.broadcast_arrays(*(each.unknown for each in inputs))
    if layer.kind == "SELECT":  # the side that is not chosen does not matter
        masks = (masks[0], np.where(arrays[0], masks[1], masks[2]))
    unknown, reason = np.array(np.any(masks, axis=0)), first_reason(inputs)
    while True:
        known = ~unknown
        try:
            computed = np.asarray(rule(layer, *(array[known] for array in arrays)))
            break
        except NoVerdict as objection:
            if np.all(objection.where):
                raise NoVerdict(reason or str(objection)) from None
            unknown[known], reason = objection.where, reason or str(objection)
    result = np.zeros(unknown.shape, computed.dtype)
    result[known] = computed
    return Values(result, unknown, reason)


def widen(values: np.ndarray) -> np.ndarray:
    """Rules see only bool, int64 and float64."""
    return values if values.dtype == bool else values.astype(np.int64 if values.dtype.kind in "iu" else np.float64)


class Evaluator:
    """Computes tensors on demand, so that an unused output or an untaken branch costs no verdict.

    A rule takes a layer and its inputs' values. One marked `lazy` takes the evaluator and asks it for them.
    Floats are rounded only by casts and as outputs, as if the builder fused all layers, unless `stepwise` is set.
    """

    def __init__(self, network: Network, rules: Mapping[str, Callable[..., Any]], stepwise: bool = False) -> None:
        self.network, self.rules, self.stepwise = network, rules, stepwise
        self.makers = {tensor: layer for layer in network.layers for tensor in layer.outputs}
        self.known: ChainMap[Tensor, Values | NoVerdict] = ChainMap(
            {tensor: Values.of(widen(x)) for tensor, x in network.feeds.items()}
        )

    def outputs(self) -> list[Values | NoVerdict]:
        for layer in self.network.layers:
            if layer.kind == "ASSERTION" and not self.value(layer.inputs[0]).all():
                raise NoVerdict(f"the network's assertion fails: {layer['message']}")
        return [self.output(tensor) for tensor in self.network.outputs]

    def output(self, tensor: Tensor) -> Values | NoVerdict:
        try:
            values = self.elements(tensor)
        except NoVerdict as reason:
            return reason
        with np.errstate(over="ignore"):
            return Values(values.array.astype(numpy_dtype(tensor.dtype)), values.unknown, values.reason)

    def value(self, wanted: Tensor | None) -> Any:
        """For a rule that needs every element."""
        if wanted is None:
            return None
        values = self.elements(wanted)
        if values.unknown.any():
            raise NoVerdict(values.reason)
        return values.array

    def elements(self, wanted: Tensor) -> Values:
        stack = [wanted]  # no recursion: a real model is deeper than Python's stack
        while stack:
            if stack[-1] in self.known:
                stack.pop()
                continue
            layer = self.makers[stack[-1]]
            if layer.kind not in self.rules:
                raise NoVerdict(f"{layer.kind} layers are not evaluated on the CPU")
            lazy = hasattr(self.rules[layer.kind], "lazy")
            if not lazy and (missing := [t for t in layer.inputs if t is not None and t not in self.known]):
                stack += missing
                continue
            with np.errstate(all="ignore"):
                for tensor, result in zip(layer.outputs, self.apply(layer), strict=True):
                    self.known[tensor] = result if isinstance(result, NoVerdict) else self.fit(result, tensor, layer)
        found = self.known[wanted]
        if isinstance(found, NoVerdict):
            raise found
        return found

    def apply(self, layer: Layer) -> list[Values | NoVerdict]:
        """Unknown elements are followed through the layers that allow it. Any other needs all of its inputs."""
        rule = self.rules[layer.kind]
        if hasattr(rule, "lazy"):
            return [Values.of(rule(layer, self))]
        inputs = [self.elements(tensor) for tensor in layer.inputs if tensor is not None]
        if layer.kind in POINTWISE:
            return [apply_pointwise(rule, layer, inputs)]
        if reason := first_reason(inputs):
            arrays, masks = [each.array for each in inputs], [each.unknown for each in inputs]
            if layer.kind == "CONCATENATION":
                return [Values(rule(layer, *arrays), rule(layer, *masks), reason)]
            if layer.kind in MOVING or (layer.kind == "SLICE" and layer["mode"] != "FILL"):
                rest = [self.value(tensor) for tensor in layer.inputs[1:]]
                array, unknown = (np.asarray(rule(layer, data, *rest)) for data in (arrays[0], masks[0]))
                return [Values(array, unknown, reason)]
        results = rule(layer, *map(self.value, layer.inputs))
        if len(layer.outputs) == 1:
            results = [results]
        return [each if isinstance(each, NoVerdict) else Values.of(each) for each in results]

    def fit(self, result: Values, tensor: Tensor, layer: Layer) -> Values:
        """Hold a layer's result to the dtype and the shape that TensorRT inferred."""
        shape, dtype = result.array.shape, numpy_dtype(tensor.dtype)
        if tensor.shape is None:  # a permutation cannot be read without the rank
            raise NoVerdict(f"TensorRT infers no shape for {layer.kind}")
        if len(tensor.shape) != len(shape) or any(n not in (None, m) for n, m in zip(tensor.shape, shape, strict=True)):
            raise NoVerdict(f"{layer.kind} has shape {tensor.shape}, where the documentation gives {shape}")
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            exact = result.array if result.array.dtype.kind == "i" else result.array.astype(object)
            overflows = np.asarray((exact < limits.min) | (exact > limits.max), bool)
            result = result.without(overflows, f"TensorRT does not specify integer overflow in {layer.kind}")
        elif tensor.dtype not in ("bool", "float16", "bfloat16", "float32"):
            raise NoVerdict(f"{tensor.dtype} is not evaluated on the CPU")
        elif tensor.dtype != "bool" and not self.stepwise and layer.kind not in ("CAST", "IDENTITY"):
            dtype = np.dtype(np.float64)
        return Values(widen(result.array.astype(dtype)), result.unknown, result.reason)
