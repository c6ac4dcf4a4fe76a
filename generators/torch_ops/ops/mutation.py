"""In-place ops. Each draws its arguments as its functional twin does."""

from functools import partial

from generators.catalogue import Args, catalogue, op
from generators.grow.draw import Draw, Value, require

# fmt: off
TWINS = (
    "add", "sub", "mul", "div", "pow", "remainder", "fmod", "floor_divide", "neg", "abs", "sqrt", "exp", "floor",
    "round", "relu", "sigmoid", "tanh", "clamp", "clamp_min", "nan_to_num", "lerp", "addcmul", "addmm", "cumsum",
    "eq", "lt", "logical_and", "logical_not", "bitwise_and", "bitwise_or", "bitwise_xor", "tril", "triu", "fill",
    "masked_fill", "masked_scatter", "scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy",
    "index_fill", "index_put", "squeeze", "unsqueeze", "transpose",
)
# fmt: on
_STATEMENTS = {"add": "+=", "sub": "-=", "mul": "*=", "div": "/=", "bitwise_and": "&=", "bitwise_or": "|="}


def in_place(draw: Draw, twin: str) -> Args:
    drawn = catalogue()[twin].declaration(draw)
    x, *rest = drawn.args
    require(isinstance(x, Value))
    return Args(draw.own(x), *rest, **drawn.kwargs)


for _twin in TWINS:
    op(f".{_twin}_ {_STATEMENTS.get(_twin, '')}")(partial(in_place, twin=_twin))
for _twin in ("hardtanh", "leaky_relu", "elu", "threshold"):
    op(f"F.{_twin}_")(partial(in_place, twin=_twin))


@op(".zero_")
def zero(draw: Draw) -> Args:
    return Args(draw.writable())


@op(".copy_")
def copy(draw: Draw) -> Args:
    x = draw.writable()
    return Args(x, draw.like(x))


@op(".fill_diagonal_")
def fill_diagonal(draw: Draw) -> Args:
    x = draw.writable([2])
    return Args(x, draw.scalar(x), wrap=draw.optional([True], 0.2))
