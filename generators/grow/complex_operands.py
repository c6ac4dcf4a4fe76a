"""The ways into complex numbers and out of them. Ops see a complex tensor only where a declaration asks for one."""

from collections.abc import Sequence

from generators.grow.draw import Draw, Shape, Value, require
from generators.program.dtypes import COMPLEX_OF, PARTS_OF

COMPLEX_NUMBERS = (1j, 2j, 1 + 2j, -0.5j, 0.5 - 1.5j, 2 + 0j)
_WAYS_OUT = ("view_as_real",) * 5 + ("abs", "abs", "real", "imag", "angle")


def real_signal(draw: Draw, ranks: Sequence[int] | None = None, shape: Shape | None = None) -> Value:
    """A main operand in a dtype that has a complex twin."""
    x = draw.floats(ranks, shape, "ordinary")
    require(x.dtype in COMPLEX_OF)
    return x


def complex_tensor(draw: Draw, ranks: Sequence[int] | None = None, shape: Shape | None = None) -> Value:
    """A complex main operand: made from an earlier result, or else a new input, whole or in parts."""
    if x := draw.at_hand(lambda one: one.dtype in (*COMPLEX_OF, *PARTS_OF) and (ranks is None or one.rank in ranks)):
        return x if x.is_complex else _with_a_second_part(draw, x)
    dtype = draw.first_dtype(["float32", "float32", "float32", "float64"])
    require(dtype in COMPLEX_OF)
    shape = draw.shape(ranks or [1, 1, 2, 2, 3, 3, 4, 0]) if shape is None else shape
    if draw.chance(0.35):
        return draw.new(shape, COMPLEX_OF[dtype], "ordinary", "input")
    if draw.chance(0.6):
        return draw.call("view_as_complex", draw.new((*shape, 2), dtype, "ordinary", "input"))
    return _with_a_second_part(draw, draw.new(shape, dtype, "ordinary", "input"))


def _with_a_second_part(draw: Draw, x: Value) -> Value:
    return draw.call(draw.choice(["complex", "complex", "polar"]), x, draw.new(x.shape, x.dtype, "ordinary"))


def complex_like(draw: Draw, z: Value, shape: Shape) -> Value:
    """A further operand, as a model holds a table of rotations or a filter: complex itself, or as pairs."""
    if draw.chance(0.5):
        return draw.new(shape, z.dtype, "ordinary")
    return draw.call("view_as_complex", draw.new((*shape, 2), PARTS_OF[z.dtype], "ordinary"))


def to_real(draw: Draw, z: Value) -> Value:
    way = draw.one_of(_WAYS_OUT)
    return draw.call(way, draw.call("resolve_conj", z) if way == "view_as_real" and z.tensor.is_conj() else z)
