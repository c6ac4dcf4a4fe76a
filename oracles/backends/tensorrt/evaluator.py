"""Depth 2: evaluate a parsed network on the CPU. This tests the parser's translation, and no GPU kernel."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oracles.backends.tensorrt.library import numpy_dtype
from oracles.backends.tensorrt.network import Layer, Network, Tensor


class NoVerdict(Exception):
    """The values cannot be told from TensorRT's documentation."""


def unspecified(where: Any, what: str) -> None:
    if np.any(where):
        raise NoVerdict(f"TensorRT does not specify {what}")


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
        self.known: ChainMap[Tensor, Any] = ChainMap({tensor: widen(x) for tensor, x in network.feeds.items()})

    def outputs(self) -> list[np.ndarray]:
        for layer in self.network.layers:
            if layer.kind == "ASSERTION" and not self.value(layer.inputs[0]).all():
                raise NoVerdict(f"the network's assertion fails: {layer['message']}")
        with np.errstate(over="ignore"):
            return [self.value(tensor).astype(numpy_dtype(tensor.dtype)) for tensor in self.network.outputs]

    def value(self, wanted: Tensor | None) -> Any:
        if wanted is None:
            return None
        stack = [wanted]  # no recursion: a real model is deeper than Python's stack
        while stack:
            if stack[-1] in self.known:
                stack.pop()
                continue
            layer = self.makers[stack[-1]]
            if layer.kind not in self.rules:
                raise NoVerdict(f"{layer.kind} layers are not evaluated on the CPU")
            rule = self.rules[layer.kind]
            lazy = hasattr(rule, "lazy")
            if not lazy and (missing := [t for t in layer.inputs if t is not None and t not in self.known]):
                stack += missing
                continue
            with np.errstate(all="ignore"):
                results = rule(layer, self) if lazy else rule(layer, *map(self.value, layer.inputs))
                for tensor, result in zip(layer.outputs, results if len(layer.outputs) > 1 else [results], strict=True):
                    self.known[tensor] = result if isinstance(result, NoVerdict) else self.fit(result, tensor, layer)
        if isinstance(self.known[wanted], NoVerdict):
            raise self.known[wanted]
        return self.known[wanted]

    def fit(self, result: Any, tensor: Tensor, layer: Layer) -> np.ndarray:
        """Hold a layer's result to the dtype and the shape that TensorRT inferred."""
        values, dtype = np.asarray(result), numpy_dtype(tensor.dtype)
        if tensor.shape is None:  # a permutation cannot be read without the rank
            raise NoVerdict(f"TensorRT infers no shape for {layer.kind}")
        if len(tensor.shape) != values.ndim or any(
            n not in (None, m) for n, m in zip(tensor.shape, values.shape, strict=True)
        ):
            raise NoVerdict(f"{layer.kind} has shape {tensor.shape}, where the documentation gives {values.shape}")
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            if values.size and not limits.min <= int(values.min()) <= int(values.max()) <= limits.max:
                raise NoVerdict(f"TensorRT does not specify integer overflow in {layer.kind}")
        elif tensor.dtype not in ("bool", "float16", "bfloat16", "float32"):
            raise NoVerdict(f"{tensor.dtype} is not evaluated on the CPU")
        elif tensor.dtype != "bool" and not self.stepwise and layer.kind not in ("CAST", "IDENTITY"):
            return values.astype(np.float64)
        return widen(values.astype(dtype))
