"""Views and writes. ONNX has neither, so an exporter must work out who sees each write."""

from generators.catalogue import pattern
from generators.grow.draw import Draw, Value

_VIEWS = (
    "select", "narrow", "getitem", "getitem", "view", "transpose", "permute", "unsqueeze", "squeeze", "flatten",
    "diagonal", "split", "chunk", "unbind", "detach", "expand", "unfold", "as_strided", "contiguous", "to",
)  # fmt: skip
_CHANGES_STRIDES = ("transpose", "transpose", "permute", "permute", "narrow", "diagonal", "expand")
_READS_STRIDES = ("as_strided", "reshape", "flatten", "unfold", "clone")
_WRITES = (
    "add_", "add_", "mul_", "copy_", "copy_", "fill_", "zero_", "setitem", "setitem", "setitem", "relu_", "clamp_",
    "masked_fill_", "index_put_", "index_fill_", "scatter_add_", "neg_", "sub_", "div_",
)  # fmt: skip


def _view(draw: Draw, x: Value) -> Value:
    for _ in range(draw.choice([1, 1, 1, 2])):
        x = draw.apply(draw.choice(_VIEWS), x)
    return x


def _write(draw: Draw, x: Value) -> Value:
    return draw.apply(draw.choice(_WRITES), x)


@pattern
def write_through_view(draw: Draw) -> None:
    base = draw.writable([1, 2, 2, 3])
    _write(draw, _view(draw, base))
    if draw.chance(0.4):
        draw.call("mul", base, 2)


@pattern
def read_view_after_write(draw: Draw) -> None:
    base = draw.writable([1, 2, 2, 3])
    view = _view(draw, base)
    _write(draw, _view(draw, base) if draw.chance(0.3) else base)
    draw.call("mul", view, 2)


@pattern
def writes_in_turn(draw: Draw) -> None:
    """With a copy taken in between, which the later write must not reach."""
    base = draw.writable([1, 2, 2, 3])
    _write(draw, base)
    if draw.chance(0.5):
        op, operands = draw.choice([("clone", []), ("add", [0]), ("mul", [1])])
        draw.call(op, base, *operands)
    _write(draw, base)


@pattern
def augmented_assignment(draw: Draw) -> None:
    """`x[i] += y`, as Python runs it."""
    base = draw.writable([1, 2, 2, 3])
    index = draw.arguments("getitem", base).args[1]
    part = draw.apply(draw.choice(["add_", "mul_", "sub_"]), draw.call("getitem", base, index))
    draw.calls("setitem", base, index, part)


@pattern
def fill_a_new_tensor(draw: Draw) -> None:
    x = draw.tensor([1, 2, 3])
    base = draw.call("new_zeros", x, (draw.integer(2, 3), *(draw.extent(x, dim) for dim in range(x.rank))))
    for _ in range(draw.integer(1, 2)):
        draw.calls("setitem", base, (draw.choice([0, -1, 1, slice(1, None), slice(None, None, 2), slice(None)]),), x)


@pattern
def strided_operand(draw: Draw) -> None:
    """A view that is not contiguous, given to ops whose meaning or decomposition turns on its layout."""
    view = draw.apply(draw.choice(_CHANGES_STRIDES), draw.tensor([2, 3, 4]))
    for op in draw.shuffled(list(_READS_STRIDES))[:2]:
        draw.apply(op, view)
