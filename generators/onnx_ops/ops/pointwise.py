"""Ops that work element by element, and those that make a tensor."""

import numpy as np

from generators.catalogue import OMIT
from generators.grow.draw import Value, require
from generators.onnx_ops.catalogue import node
from generators.onnx_ops.draw import WITH_AXES, NodeDraw, Operands
from generators.program.dtypes import DTYPES, FLOATS, ITEM_SIZE
from generators.program.program import DType

_FIRST_OPSET_THAT_BROADCASTS = 8


def _pair(draw: NodeDraw, contents: str = "") -> list[Value]:
    x = draw.data(contents=contents)
    broadcasts = not draw.has("broadcast") and draw.opset >= _FIRST_OPSET_THAT_BROADCASTS
    return draw.shuffled([x, draw.beside(x, draw.broadcastable(x.shape) if broadcasts else None, contents)])


@node("Add Sub Mul And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual BitwiseAnd BitwiseOr BitwiseXor")
def binary(draw: NodeDraw) -> Operands:
    return Operands(*_pair(draw))


@node("Div Mod")
def division(draw: NodeDraw) -> Operands:
    x, y = _pair(draw, "ordinary")
    require(bool((y.tensor != 0).all()))
    return Operands(x, y, fmod=1 if x.dtype in FLOATS else OMIT)


@node("Max Min Sum Mean")
def variadic(draw: NodeDraw) -> Operands:
    x, y = _pair(draw)
    return Operands(*[x, y, draw.beside(x)][: draw.choice([2, 2, 3, 3, 1])])


@node("Pow")
def power(draw: NodeDraw) -> Operands:
    x = draw.data(contents="positive")
    base, exponent = draw.schema.inputs
    dtype = x.dtype if base.variable == exponent.variable or draw.chance(0.6) else draw.dtype_among(exponent.dtypes)
    shape = x.shape if draw.has("broadcast") else draw.broadcastable(x.shape)
    choices = [0, 1, 2, 3] + ([0.5, -1, -0.5, 1.5] if x.dtype in FLOATS else [])
    return Operands(x, draw.numbers(np.resize(draw.shuffled(choices), shape), dtype))


@node("BitShift")
def shift(draw: NodeDraw) -> Operands:
    x = draw.data()
    return Operands(
        x, draw.positions(8, draw.broadcastable(x.shape), x.dtype), direction=draw.choice(["LEFT", "RIGHT"])
    )


@node("SwiGLU GeGLU")
def gated(draw: NodeDraw) -> Operands:
    x = draw.data()
    return Operands(x, draw.beside(x), approximate=draw.optional(["tanh"]))


@node("Where")
def where(draw: NodeDraw) -> Operands:
    x = draw.data(position=1)
    return Operands(
        draw.new(draw.broadcastable(x.shape), "bool"), *draw.shuffled([x, draw.beside(x, draw.broadcastable(x.shape))])
    )


@node("PRelu")
def prelu(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    return Operands(x, draw.beside(x, draw.broadcastable(x.shape) if draw.schema.version > 6 else (1,)))


@node("LeakyRelu Elu Selu HardSigmoid ThresholdedRelu Swish")
def with_any_alpha(draw: NodeDraw) -> Operands:
    return Operands(draw.data(), alpha=draw.optional([0.5, 2.0, 1.0, 0.0, -0.5], 0.6))


@node("Gelu")
def gelu(draw: NodeDraw) -> Operands:
    return Operands(draw.data(), approximate=draw.optional(["tanh", "tanh", "none"], 0.6))


@node("Log Sqrt Log1p")
def of_positive_numbers(draw: NodeDraw) -> Operands:
    return Operands(draw.data(contents="positive"))


@node("Asin Acos Atanh")
def of_fractions(draw: NodeDraw) -> Operands:
    return Operands(draw.data(contents="fractions"))


@node("Clip")
def clip(draw: NodeDraw) -> Operands:
    return Operands(draw.data(), min=draw.optional([0, -1, 1, -2.5], 0.7), max=draw.optional([6, 1, 2, 1.5], 0.7))


@node("CastLike")
def cast_like(draw: NodeDraw) -> Operands:
    return Operands(draw.data(), draw.new(draw.shape(), draw.dtype_among(draw.schema.inputs[1].dtypes)))


@node("BitCast")
def bit_cast(draw: NodeDraw) -> Operands:
    x = draw.data()
    integers = [dtype for dtype in DTYPES if "int" in dtype and ITEM_SIZE[dtype] == ITEM_SIZE[x.dtype]]
    return Operands(x, to=DType(draw.choice(integers)))


@node("Dropout")
def dropout(draw: NodeDraw) -> Operands:
    """Before opset 12, nothing says what the mask is outside training."""
    outputs = draw.integer(1, 2) if draw.opset >= 12 else 1
    ratio, training = draw.optional([0.0, 0.25]), draw.optional([False], 0.3)
    return Operands(draw.data(), ratio=ratio, training_mode=training, is_test=1, outputs=outputs)


@node("Range")
def arange(draw: NodeDraw) -> Operands:
    dtype = draw.dtype_among(draw.schema.inputs[0].dtypes)
    step = draw.choice([1, 2, -1, 3, -2, *([0.5, -0.25] if dtype in FLOATS else [])])
    return Operands(*(draw.numbers(number, dtype) for number in (*draw.integers(2, -5, 6), step)))


@node("ConstantOfShape")
def constant_of_shape(draw: NodeDraw) -> Operands:
    dtype = draw.dtype_among(draw.schema.outputs[0].dtypes)
    return Operands(
        input=draw.shape(WITH_AXES), value=draw.optional(lambda: draw.new((1,), dtype, "", "constant"), 0.8)
    )


@node("EyeLike")
def eye_like(draw: NodeDraw) -> Operands:
    return Operands(draw.data([2]), k=draw.optional([1, -1, 2, -3, 6], 0.7))


@node("HannWindow HammingWindow BlackmanWindow")
def window(draw: NodeDraw) -> Operands:
    dtype = draw.optional(lambda: DType(draw.dtype_among(FLOATS)))
    return Operands(size=draw.integer(2, 9), output_datatype=dtype)


@node("MelWeightMatrix")
def mel_weights(draw: NodeDraw) -> Operands:
    sizes = {"num_mel_bins": draw.integer(2, 6), "dft_length": draw.choice([16, 32]), "sample_rate": 8000}
    edges = {"lower_edge_hertz": draw.choice([0.0, 200.0]), "upper_edge_hertz": draw.choice([3000.0, 4000.0])}
    return Operands(**sizes, **edges, output_datatype=OMIT)


@node("RandomNormal RandomUniform")
def random(draw: NodeDraw) -> Operands:
    return Operands(shape=draw.shape(WITH_AXES), low=OMIT)


@node("RandomNormalLike RandomUniformLike Bernoulli")
def random_like(draw: NodeDraw) -> Operands:
    return Operands(draw.of(FLOATS, contents="fractions"), low=OMIT)


@node("Multinomial")
def multinomial(draw: NodeDraw) -> Operands:
    return Operands(draw.data([2], draw.integers(2, 1, 4)), sample_size=draw.optional([2, 3]))
