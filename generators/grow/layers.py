"""Drawing a layer with its state, and the inputs that it is called on."""

from typing import Any

import numpy as np

from generators.catalogue import Args, op_of_layer
from generators.eager.layer_state import state_shapes
from generators.grow.draw import Draw, Shape, Value, require
from generators.program import values
from generators.program.dtypes import FLOATS
from generators.program.program import Layer, Tensor, atoms

_MOST_WEIGHTS = 4000  # of one layer, since a report prints them all


def new_layer(draw: Draw, dtype: str, name: str, *args: Any, **kwargs: Any) -> Layer:
    """With a state as after training: nothing in it is at its default."""
    layer = Layer(name, args, tuple(Args(**kwargs).kwargs.items()))
    require(not any(isinstance(atom, Value) for atom in atoms((args, tuple(kwargs.values())))))
    shapes = state_shapes(layer)
    require(not shapes or (dtype in FLOATS and sum(map(np.prod, shapes.values())) <= _MOST_WEIGHTS))
    rng = np.random.default_rng(draw.integer(0, 2**32 - 1))
    scale = draw.near(1.0, 4.0, 0.1)
    state = tuple((key, _weights(rng, key, shape, scale, dtype)) for key, shape in shapes.items())
    return Layer(name, args, layer.kwargs, state)


def _weights(rng: np.random.Generator, key: str, shape: Shape, scale: float, dtype: str) -> Tensor:
    """Mostly small, so that gates and softmaxes do not saturate and hide what went into them."""
    low, high = (0.2, 3) if key.endswith("running_var") else (-scale, scale)
    return values.from_array(values.convert(rng.uniform(low, high, shape).round(2), dtype))


def use(draw: Draw, layer: Layer, *args: Any, **kwargs: Any) -> list[Value]:
    return draw.calls(op_of_layer(layer), *args, layer=layer, **kwargs)


def use_once_or_twice(draw: Draw, layer: Layer, x: Value) -> Value:
    """Now and then its weights are shared: with a second branch, or with a second step."""
    y = use(draw, layer, x)[0]
    if not draw.chance(0.1):
        return y
    return use(draw, layer, y if y.shape == x.shape and draw.chance(0.5) else input_like(draw, x, x.shape))[0]


def input_like(draw: Draw, x: Value, shape: Shape) -> Value:
    """An input and no constant, so that its axes can be dynamic together with those of `x`."""
    return draw.new(shape, x.dtype, "ordinary", "input")


def batch_of_sequences(draw: Draw, width: int, batch_first: bool, unbatched: float = 0.1) -> Value:
    """Lengths start at 2, as torch.export takes an axis of 1 for fixed."""
    batch, time = draw.near(draw.integer(2, 3), 1, probability=0.25), draw.near(draw.integer(2, 5), 1, probability=0.05)
    if draw.chance(unbatched):
        return draw.floats([2], (time, width), "ordinary")
    return draw.floats([3], (batch, time, width) if batch_first else (time, batch, width), "ordinary")
