"""The grids that tensors are quantized to, and the ways onto one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from generators.catalogue import Args
from generators.grow.draw import Draw, Shape, Value
from generators.program.dtypes import integer_range
from generators.program.program import DType

DECOMPOSED = "torch.ops.quantized_decomposed"
# Ordinary values lie within about 9 of zero: the finer scales saturate on them, and the coarser ones do not.
_SCALES = (0.1, 0.25, 0.05, 0.0173, 0.02, 0.5, 0.0784, 1.0, 2**-5, 0.0039)
_NARROW_RANGES = {"int8": ((-127, 127), (-64, 63), (-8, 7), (0, 127)), "uint8": ((0, 127), (0, 15), (1, 255))}


@dataclass(frozen=True)
class Grid:
    """The numbers `scale * (k - zero_point)`, for k from `low` to `high`."""

    scale: float
    zero_point: int
    low: int
    high: int
    dtype: str

    @property
    def bounds(self) -> tuple[int, int, DType]:
        return self.low, self.high, DType(self.dtype)


def grid(draw: Draw, dtypes: Sequence[str] = ("int8", "uint8"), narrow: float = 0.0) -> Grid:
    """`narrow` is the chance of a range that does not fill the dtype."""
    dtype = draw.choice(dtypes)
    low, high = integer_range(dtype)
    if dtype in _NARROW_RANGES and draw.chance(narrow):
        low, high = draw.choice(_NARROW_RANGES[dtype])
    middle = (low + high + 1) // 2
    zero_point = draw.choice([middle, middle, low, draw.integer(low, high), min(middle + 3, high)])
    return Grid(draw.choice(_SCALES), middle if dtype == "int32" else zero_point, low, high, dtype)


def channel_scales(draw: Draw, count: int, dtype: str = "float32") -> Value:
    return draw.given(np.array([draw.choice(_SCALES) for _ in range(count)], dtype), "buffer")


def channel_zero_points(draw: Draw, count: int, on: Grid, dtype: str) -> Value:
    points = [on.zero_point] * count if draw.chance(0.5) else draw.integers(count, on.low, on.high)
    return draw.given(np.array(points, dtype), "buffer")


def integers_on(draw: Draw, shape: Shape, on: Grid, is_input: bool = False) -> Value:
    rng = np.random.default_rng(draw.integer(0, 2**32 - 1))
    integers = rng.integers(max(on.low, -9999), min(on.high, 9999) + 1, shape)
    return draw.given(np.asarray(integers, on.dtype), "input" if is_input else "buffer")


def quantized_tensor(draw: Draw, x: Value, dtype: str = "") -> Value:
    """`x` as one of PyTorch's quantized tensors, which carry their grid with them."""
    on = grid(draw, [dtype] if dtype else ["uint8", "uint8", "uint8", "int8"])
    arguments = Args(x, on.scale, on.zero_point, DType(f"q{on.dtype}"))
    return draw.call_with("quantize_per_tensor", arguments.spelled("torch.quantize_per_tensor"))


def to_integers(draw: Draw, x: Value, on: Grid) -> Value:
    arguments = Args(x, on.scale, on.zero_point, *on.bounds)
    return draw.call_with("quantize_per_tensor", arguments.spelled(f"{DECOMPOSED}.quantize_per_tensor"))


def from_integers(draw: Draw, integers: Value, on: Grid) -> Value:
    return draw.call("dequantize_per_tensor", integers, on.scale, on.zero_point, *on.bounds)
