"""Arithmetic on complex tensors, and the blocks of audio and vision models that work on a spectrum."""

import math
from typing import Any

from generators.catalogue import OMIT, pattern
from generators.grow.complex_operands import COMPLEX_NUMBERS, complex_like, complex_tensor, real_signal, to_real
from generators.grow.draw import Draw, Value, require
from generators.program.dtypes import PARTS_OF
from generators.torch_ops.patterns.common import either_way

_FUNCTIONS = (
    "abs", "angle", "conj", "neg", "exp", "reciprocal", "square", "sqrt", "log", "sgn", "sum", "mean", "cumsum",
    "abs", "angle", "conj", "sum", "mean", "to", "zeros_like",
)  # fmt: skip
# The parts lie along one more axis in ONNX, so each of these has to shift its dims.
_MOVES = (
    "transpose", "permute", "reshape", "view", "flatten", "unflatten", "unsqueeze", "squeeze", "getitem", "getitem",
    "select", "narrow", "cat", "stack", "split", "chunk", "unbind", "flip", "roll", "expand", "repeat", "pad", "t",
    "mT", "mH", "clone", "contiguous", "index_select", "where", "masked_fill", "setitem",
)  # fmt: skip
_PRODUCTS = ("matmul", "matmul", "bmm", "mm", "einsum")


def _operand(draw: Draw, z: Value) -> Any:
    shape = draw.broadcastable(z.shape)
    match draw.choice(["complex", "complex", "real", "real", "real number", "complex number"]):
        case "complex":
            return complex_like(draw, z, shape)
        case "real":
            return draw.new(shape, PARTS_OF[z.dtype], "ordinary")
        case "real number":
            return draw.choice([2, 0.5, 1.5, -1, 3, 1e-3])
    return draw.choice(COMPLEX_NUMBERS)


def _arithmetic(draw: Draw, z: Value) -> Value:
    op = draw.one_of(["mul", "add", "sub", "div"])
    alpha = draw.optional([2, -0.5], 0.15) if op in ("add", "sub") else OMIT
    if draw.chance(0.06):
        return draw.call("pow", z, draw.choice([2, 0.5, 3]))
    other = _operand(draw, z)
    return draw.call(op, *((other, z) if draw.chance(0.3) else (z, other)), alpha=alpha)


def _leave(draw: Draw, z: Value) -> None:
    if z.is_complex and not draw.chance(0.25):
        to_real(draw, z)


@pattern
def complex_arithmetic(draw: Draw) -> None:
    z = _arithmetic(draw, complex_tensor(draw))
    _leave(draw, _arithmetic(draw, z) if draw.chance(0.2) else z)


@pattern
def complex_function(draw: Draw) -> None:
    _leave(draw, draw.apply(draw.one_of(_FUNCTIONS), complex_tensor(draw)))


@pattern
def complex_layout(draw: Draw) -> None:
    _leave(draw, draw.apply(draw.one_of(_MOVES), complex_tensor(draw, [1, 2, 2, 3, 3, 4])))


@pattern
def complex_product(draw: Draw) -> None:
    _leave(draw, draw.apply(draw.one_of(_PRODUCTS), complex_tensor(draw, [2, 2, 3, 1])))


@pattern
def complex_rotation(draw: Draw) -> None:
    """Rotary embeddings: pairs of features are turned by an angle for each position."""
    x = real_signal(draw, [2, 3, 4], (*draw.shape([1, 2]), draw.integer(2, 4), draw.choice([4, 2, 6])))
    require(x.size(-1) % 2 == 0)
    pairs = draw.call("view_as_complex", draw.call("reshape", x, (*x.shape[:-1], -1, 2)))
    angles = draw.weight(x, pairs.shape[-2:])
    if draw.chance(0.3):
        turns = draw.call("exp", either_way(draw, "mul", angles, 1j))
    else:
        turns = draw.call("polar", draw.call("ones_like", angles), angles)
    draw.call("flatten", draw.call("view_as_real", either_way(draw, "mul", pairs, turns)), start_dim=-2)


@pattern
def spectral_filter(draw: Draw) -> None:
    """To a spectrum and back, with a change between."""
    forward, back = draw.choice([("rfft", "irfft"), ("rfft2", "irfft2"), ("fft", "ifft"), ("fft2", "ifft2")])
    x = real_signal(draw, [2, 3, 4], (*draw.shape([1, 2]), draw.integer(3, 8)))
    norm = draw.optional(["ortho", "forward"])
    z = draw.call(forward, x, norm=norm)
    z = _arithmetic(draw, z) if draw.chance(0.8) else draw.call("conj", z)
    size = {"s": (draw.extent(x, -2), draw.extent(x, -1))} if back.endswith("2") else {"n": draw.extent(x, -1)}
    _leave(draw, draw.call(back, z, **size if draw.chance(0.7) else {}, norm=norm))


@pattern
def spectrogram(draw: Draw) -> None:
    """The front end of a speech model, or a mask on the spectrum and the way back to a signal."""
    x = real_signal(draw, [1, 2], (*draw.shape([1, 1, 0]), draw.integer(16, 28)))
    drawn = draw.arguments("stft", x)
    z = draw.call("stft", *drawn.args, **drawn.kwargs | {"return_complex": True})
    if draw.chance(0.3):
        options = {key: value for key, value in drawn.kwargs.items() if key not in ("pad_mode", "return_complex")}
        masked = either_way(draw, "mul", z, draw.new(z.shape[-2:], x.dtype, "fractions"))
        draw.call("istft", masked, drawn.args[1], **options, length=draw.optional(lambda: draw.extent(x, -1)))
        return
    power = draw.call("pow", draw.call("abs", z), 2) if draw.chance(0.7) else draw.call("abs", z)
    bands = draw.call("matmul", draw.fixed(x, (math.ceil(z.size(-2) / 2), z.size(-2)), "fractions"), power)
    draw.call(draw.choice(["log", "log10"]), draw.call("clamp", bands, min=1e-5))
