"""Arithmetic, comparisons, logic and bit operations."""

import math

import torch

from generators.catalogue import Args, op
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import anything, is_integer, otherwise, undefined
from generators.grow.draw import Draw, Value


@op(
    "torch.abs torch.absolute",
    "torch.neg - torch.negative",
    "torch.sign",
    "torch.ceil",
    "torch.floor",
    "torch.trunc torch.fix",
    "torch.frac",
)
@op(
    "torch.exp",
    "torch.exp2 torch.special.exp2",
    "torch.expm1 torch.special.expm1",
    "torch.reciprocal",
    "torch.square",
    "torch.signbit",
)
@op("torch.sin", "torch.cos", "torch.tan", "torch.atan", "torch.sinh", "torch.cosh", "torch.tanh", "torch.asinh")
@op("torch.sinc torch.special.sinc", "torch.deg2rad", "torch.rad2deg", "torch.sgn", "torch.positive", "torch.angle")
@op("torch.erf torch.special.erf", "torch.erfc torch.special.erfc", "torch.special.erfcx", "torch.isreal")
@op("torch.special.ndtr", "torch.special.log_ndtr", "torch.special.entr", "torch.i0")
@op("torch.isnan", "torch.isinf", "torch.isfinite", "torch.isneginf", "torch.isposinf")
@op("torch.logical_not", "torch.bitwise_not ~")
def unary(draw: Draw) -> Args:
    return Args(draw.tensor())


@op("torch.sqrt", "torch.rsqrt", "torch.log", "torch.log2", "torch.log10", "torch.log1p", "torch.acosh")
@op("torch.lgamma", "torch.digamma")
def of_positives(draw: Draw) -> Args:
    return Args(draw.tensor(contents="positive"))


@op("torch.asin", "torch.acos", "torch.atanh", "torch.erfinv")
def of_fractions(draw: Draw) -> Args:
    return Args(draw.tensor(contents="fractions"))


@op("torch.logit torch.special.logit")
def logit(draw: Draw) -> Args:
    return Args(draw.tensor(contents="fractions"), eps=draw.optional([1e-3, 0.25]))


@op("torch.round")
def round_(draw: Draw) -> Args:
    return Args(draw.tensor(), decimals=draw.optional([1, 2, 0, -1]))


@op("torch.nan_to_num")
def nan_to_num(draw: Draw) -> Args:
    x = draw.tensor(contents="non-finite")
    return Args(x, nan=draw.optional([1.0, -2.5]), posinf=draw.optional([9.0]), neginf=draw.optional([-9.0]))


@op(
    "torch.mul * torch.multiply",
    "torch.remainder %",
    "torch.fmod",
    "torch.floor_divide //",
    "torch.xlogy",
    "torch.copysign",
)
@op("torch.eq ==", "torch.ne != torch.not_equal", "torch.lt < torch.less", "torch.le <= torch.less_equal")
@op("torch.gt > torch.greater", "torch.ge >= torch.greater_equal", "torch.true_divide", "torch.float_power")
@op("torch.special.xlog1py")
def binary(draw: Draw) -> Args:
    x = draw.tensor()
    other = draw.operand(x)
    return Args(other, x) if draw.chance(0.2) else Args(x, other)


@op("torch.bitwise_and &", "torch.bitwise_or |", "torch.bitwise_xor ^")
def bitwise(draw: Draw) -> Args:
    x = draw.whole_numbers()
    other = draw.operand(x)
    return Args(other, x) if draw.chance(0.2) else Args(x, other)


@op("torch.gcd", "torch.lcm")
def of_two_integers(draw: Draw) -> Args:
    x = draw.whole_numbers(contents="ordinary")
    return Args(x, draw.like(x, contents="ordinary"))


@op("torch.ldexp")
def ldexp(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.indices(6, draw.broadcastable(x.shape), negative=True))


@op("torch.isin")
def isin(draw: Draw) -> Args:
    x = draw.tensor(contents="ties")
    return Args(x, draw.scalar(x) if draw.chance(0.2) else draw.like(x, draw.shape(), "ties"), invert=draw.flag())


@op("torch.maximum torch.max", "torch.minimum torch.min")
@op("torch.fmax", "torch.fmin", "torch.atan2", "torch.hypot", "torch.heaviside")
@op("torch.logaddexp", "torch.logaddexp2", "torch.logical_and", "torch.logical_or", "torch.logical_xor")
def of_two_tensors(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.like(x))


@op("torch.add +", "torch.sub - torch.subtract", "torch.rsub")
def with_alpha(draw: Draw) -> Args:
    return Args(*binary(draw).args, alpha=draw.optional(draw.scalar, 0.2))


@op("torch.div / torch.divide")
def div(draw: Draw) -> Args:
    return Args(*binary(draw).args, rounding_mode=draw.optional(["trunc", "floor"], 0.55))


@undefined("an integer is divided by zero", "remainder", "fmod", "floor_divide", "div")
def divides_integers_by_zero(call: Arguments) -> bool:
    """PyTorch refuses this itself, unless the result is empty."""
    divisor, rounds = torch.as_tensor(call["other"]), call.get("rounding_mode", "floor")
    is_empty = torch.as_tensor(call["self"]).numel() == 0
    return bool(is_empty and rounds and is_integer(divisor) and (divisor == 0).any())


@op("torch.pow **")
def pow_(draw: Draw) -> Args:
    x = draw.tensor()
    return (
        Args(x, draw.choice([2, 3, 0.5, -1, 1, 0, -0.5, 1.5]))
        if draw.chance(0.5)
        else Args(*draw.shuffled([x, draw.operand(x)]))
    )


@undefined("an integer power overflows or has a negative exponent", "pow")
def integer_power_out_of_range(call: Arguments) -> bool:
    return bool(_bad_powers(call).any())


@otherwise("pow")
def power_otherwise(call: Arguments, result: torch.Tensor, seed: int) -> torch.Tensor:
    is_about_a_scalar = not _bad_powers(call).any()
    return anything(result, is_about_a_scalar or _bad_powers(call), seed)


def _bad_powers(call: Arguments) -> torch.Tensor:
    base, exponent = call["self"], call["exponent"]
    dtype = torch.result_type(base, exponent)
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return torch.tensor(False)
    base, exponent = torch.as_tensor(base).double(), torch.as_tensor(exponent).double()
    return (exponent < 0) | (base.abs() ** exponent >= torch.iinfo(dtype).max)


@op("torch.bitwise_left_shift <<", "torch.bitwise_right_shift >>")
def shift(draw: Draw) -> Args:
    x = draw.whole_numbers()
    if draw.chance(0.1):
        return Args(draw.scalar(x), x)
    return Args(x, draw.like(x, contents="positive") if draw.chance(0.5) else draw.integer(0, 6))


_SHIFTS = ("bitwise_left_shift", "bitwise_right_shift", "__lshift__", "__rshift__", "__ilshift__", "__irshift__")


@undefined("a shift by a negative count or by the whole width", *_SHIFTS)
def shift_out_of_range(call: Arguments) -> bool:
    return bool(_bad_counts(call).any())


@otherwise(*_SHIFTS)
def shift_otherwise(call: Arguments, result: torch.Tensor, seed: int) -> torch.Tensor:
    return anything(result, _bad_counts(call), seed)


def _bad_counts(call: Arguments) -> torch.Tensor:
    count, dtype = torch.as_tensor(call["other"]).double(), torch.result_type(call["self"], call["other"])
    return (count < 0) | (count >= 8 * dtype.itemsize)


@op("torch.isclose")
def isclose(draw: Draw) -> Args:
    x = draw.tensor()
    tolerances = {"rtol": draw.optional([0.3, 0.0]), "atol": draw.optional([0.7, 0.0])}
    return Args(x, draw.like(x), **tolerances, equal_nan=draw.flag())


@op("torch.clamp torch.clip")
def clamp(draw: Draw) -> Args:
    x = draw.tensor()
    if draw.chance(0.25):
        return Args(x, min=draw.optional(lambda: draw.like(x), 0.7), max=draw.optional(lambda: draw.like(x), 0.7))
    bounds = [draw.scalar(x), draw.scalar(x)]
    low, high = bounds if draw.chance(0.1) else sorted(bounds)
    return Args(x, min=draw.optional([low], 0.75), max=draw.optional([high], 0.75))


@op("torch.clamp_min", "torch.clamp_max")
def clamp_one_side(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.operand(x))


@op("torch.where!")
def where(draw: Draw) -> Args:
    x = draw.tensor()
    if x.dtype == "bool" and draw.chance(0.8):
        first = draw.scalar() if draw.chance(0.5) else draw.new(draw.broadcastable(x.shape), draw.dtype().name)
        return Args(x, first, draw.operand(first) if isinstance(first, Value) else draw.scalar())
    return Args(draw.mask(draw.broadcastable(x.shape)), *draw.shuffled([x, draw.operand(x)]))


@op("torch.masked_fill")
def masked_fill(draw: Draw) -> Args:
    x = draw.tensor()
    value = draw.like(x, ()) if draw.chance(0.2) else -math.inf if draw.chance(0.15) else draw.scalar(x)
    return Args(x, draw.mask(draw.broadcastable(x.shape)), value)


@op("torch.lerp")
def lerp(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.like(x), draw.operand(x))


@op("torch.addcmul", "torch.addcdiv")
def add_product(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.like(x), draw.like(x), value=draw.optional(lambda: draw.scalar(x)))
