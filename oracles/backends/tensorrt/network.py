"""The parsed network as plain data, read through TensorRT's public API."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from oracles.backends.tensorrt.library import Parsed, numpy_name


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None


@dataclass(eq=False)
class Layer:
    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attributes: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.attributes.get(name)


@dataclass
class Network:
    feeds: dict[Tensor, np.ndarray]
    layers: list[Layer]  # not in topological order
    outputs: list[Tensor]


def plain(trt: Any, value: Any) -> Any:
    if hasattr(value, "__members__"):
        return value.name
    if isinstance(value, trt.Weights):  # NumPy has no such dtype, and the bindings do not give the bytes
        return "unreadable" if value.size else np.zeros(0)
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, trt.Dims | trt.Permutation):
        return tuple(value) if value.__len__() >= 0 else None
    return value


def read_network(parsed: Parsed) -> Network:
    """Read the network with its inputs fixed to the feeds' shapes. Build first: this changes the network."""
    trt = parsed.trt
    tensors: dict[Any, Tensor] = {}
    scopes: dict[Any, int] = {}
    classes = {name.upper(): cls for name, cls in vars(trt).items() if name.endswith("Layer")}

    def tensor(found: Any) -> Tensor:
        if found not in tensors:
            name = found.name if found.is_network_input or found.is_network_output else f"t{len(tensors)}"
            try:
                dims = plain(trt, found.shape)
            except RuntimeError:  # behind a layer whose shapes do not fit
                dims = None
            shape = None if dims is None else tuple(None if n < 0 else n for n in dims)
            tensors[found] = Tensor(name, numpy_name(found.dtype), shape)
        return tensors[found]

    def layer(found: Any) -> Layer:
        kind = found.type.name  # the downcast below shadows `type`
        inputs = [found.get_input(i) for i in range(found.num_inputs)]
        stem = kind.replace("CONDITIONAL", "IFCONDITIONAL").replace("_", "")
        found.__class__ = classes.get(f"I{stem}LAYER", trt.ILayer)
        source, attributes = found, {}
        if kind == "ATTENTION_INPUT":
            source = found.attention
            inputs = [*inputs[:3], source.mask]
        for name, member in vars(type(source)).items():
            if isinstance(member, property) and name not in ("name", "metadata", "mask") and "PLUGIN" not in kind:
                with contextlib.suppress(RuntimeError, ValueError):  # some getters raise for what is not set
                    attributes[name] = plain(trt, getattr(source, name))
        for name in ("loop", "conditional"):
            if hasattr(found, name):
                attributes[name] = scopes.setdefault(getattr(found, name), len(scopes))
        outputs = [tensor(found.get_output(i)) for i in range(found.num_outputs)]
        read = Layer(kind, [None if each is None else tensor(each) for each in inputs], outputs, attributes)
        if kind == "SHUFFLE":  # permutations are garbage beyond the rank
            for name, side in ("first_transpose", tensor(inputs[0])), ("second_transpose", outputs[0]):
                order = attributes[name][: len(side.shape or ())]
                attributes[name] = None if order == tuple(range(len(order))) else order
        return read

    for found in parsed.inputs:
        if -1 in tuple(found.shape):
            found.shape = parsed.feeds[found.name].shape
    feeds = {tensor(found): parsed.feeds[found.name] for found in parsed.inputs}
    layers = [layer(parsed.network.get_layer(i)) for i in range(parsed.network.num_layers)]
    return Network(feeds, layers, [tensor(found) for found in parsed.outputs])


def describe(network: Network) -> str:
    def typed(tensor: Tensor) -> str:
        dims = "..." if tensor.shape is None else ",".join("?" if n is None else str(n) for n in tensor.shape)
        return f"{tensor.name}: {tensor.dtype}[{dims}]"

    lines = [f"input {typed(tensor)}" for tensor in network.feeds]
    for layer in network.layers:
        parts = ["-" if tensor is None else tensor.name for tensor in layer.inputs]
        for name, value in layer.attributes.items():
            if isinstance(value, np.ndarray):
                value = f"[{', '.join(map(str, value[:8]))}{', ...' * (value.size > 8)}]" if value.size else None
            repeated = name in ("padding_nd", "to_type") or (name, layer.kind) == ("shape", "CONSTANT")
            overridden = layer.kind == "FILL" and name in ("alpha", "beta") and len(layer.inputs) == 3
            if value is not None and not repeated and not overridden:
                parts.append(f"{name}={value}")
        results = ", ".join(map(typed, layer.outputs))
        lines.append(f"{results}{' = ' if results else ''}{layer.kind}({', '.join(parts)})")
    return "\n".join([*lines, f"return {', '.join(tensor.name for tensor in network.outputs)}"])
