"""Which tensors a layer holds. They follow from its constructor's arguments."""

from dataclasses import replace
from typing import Any

import numpy as np

from generators.catalogue import catalogue, op_of_layer
from generators.eager.execution import build_layer
from generators.program.program import Call, Layer, Program, Tensor, map_calls
from generators.program.quantized_layers import is_quantized
from generators.program.values import from_array, to_array


def state_shapes(layer: Layer) -> dict[str, tuple[int, ...]]:
    """Raises `Rejected` if PyTorch does not accept the arguments. A count of batches is no part of an export."""
    module: Any = build_layer(replace(layer, state=()))
    if is_quantized(layer):
        packed = {"weight": module.weight(), "bias": module.bias()}
        return {key: tuple(tensor.shape) for key, tensor in packed.items() if tensor is not None}
    state = module.state_dict()
    return {key: tuple(tensor.shape) for key, tensor in state.items() if tensor.is_floating_point()}


def with_fitting_state(program: Program) -> Program:
    """For a program whose layers were given other arguments. Each keeps as much of its state as fits."""
    return replace(program, calls=map_calls(program.calls, _fitted))


def _fitted(call: Call) -> Call:
    if call.layer is None:
        return call
    old = dict(call.layer.state)
    spare = next(iter(old.values()), from_array(np.ones(1, "float32")))
    state = tuple((key, _resized(old.get(key, spare), shape)) for key, shape in state_shapes(call.layer).items())
    op = op_of_layer(call.layer)
    return replace(call, op=op, spelling=catalogue()[op].spellings[0], layer=replace(call.layer, state=state))


def _resized(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return from_array(np.resize(to_array(tensor), shape))
