"""From a real tensor to its form, and from a form to fresh values."""

import math
import random

import ml_dtypes
import numpy as np
import torch

from generators.eager.execution import dtype_name
from generators.harvest.seeds import Contents, Form, Shape
from generators.program import values
from generators.program.dtypes import FLOATS
from generators.program.program import LeafKind, Tensor

_SAMPLE = 4096
_SMALL_INTEGERS = 8


def form_of(tensor: torch.Tensor, kind: LeafKind) -> Form:
    """No number of the tensor gets into it, but those that every model has. A bound is one more than an index."""
    dtype, shape = dtype_name(tensor), tuple(tensor.shape)
    flat = tensor.detach().cpu().flatten()
    if not flat.numel() or flat.is_complex():
        return Form(dtype, shape, kind)
    sample = flat[:: math.ceil(flat.numel() / _SAMPLE)].double() if dtype in FLOATS else flat.double()
    low, high = float(sample.min()), float(sample.max())
    if dtype not in FLOATS and high > 1 and low >= 0:
        is_ascending = tensor.ndim > 0 and shape[-1] > 2 and bool((tensor[..., 1:] >= tensor[..., :-1]).all())
        return Form(dtype, shape, kind, Contents.ASCENDING if is_ascending else Contents.INDICES, int(high) + 1)
    levels = tuple(level for level in _common_levels(dtype) if bool((sample == level).any()))
    is_weight = dtype in FLOATS and kind in ("parameter", "buffer") and low > -2 and high < 2  # before training
    if not is_weight and bool(torch.isin(sample, torch.tensor(levels, dtype=torch.float64)).all()):
        return Form(dtype, shape, kind, Contents.LEVELS, levels=levels)
    if low >= 0 and high > 0:
        return Form(dtype, shape, kind, Contents.FRACTIONS if high <= 1 else Contents.POSITIVE)
    return Form(dtype, shape, kind)


def _common_levels(dtype: str) -> tuple[float, ...]:
    return (0.0, 1.0, -1.0, -1e4, -1e9, *(_extremes(dtype) if dtype in FLOATS else ()))


def _extremes(dtype: str) -> tuple[float, ...]:
    largest = float(ml_dtypes.finfo(dtype).max)
    return -math.inf, -largest, math.inf, largest


def fresh(form: Form, rng: random.Random) -> Tensor:
    seed = rng.getrandbits(32)
    numbers = np.random.default_rng(seed)
    match form.contents:
        case Contents.INDICES:
            array = numbers.integers(0, min(form.bound, _SMALL_INTEGERS), form.shape)
        case Contents.ASCENDING:
            array = np.sort(numbers.integers(0, min(form.bound, _SMALL_INTEGERS), form.shape))
            array[..., :1] = 0  # as positions and offsets start
        case Contents.LEVELS:
            array = numbers.choice(form.levels, form.shape)
        case _:
            return values.make(form.dtype, form.shape, form.contents, seed)
    return values.from_array(values.convert(array, form.dtype))


def fillings(tensor: Tensor, form: Form) -> list[float]:
    """What a whole part of this tensor may come to be in a real model: padding, or one of its own values."""
    if form.dtype == "bool":
        return [0, 1]
    if form.contents == Contents.LEVELS:
        others = (0.0, 1.0) if form.dtype not in FLOATS or 1 in form.levels else (0.0, *_extremes(form.dtype)[:2])
        return list(dict.fromkeys([*form.levels, *others]))
    return [0, *values.to_array(tensor).real.astype(np.float64).flat[:1]]


def extreme(dtype: str, rng: random.Random) -> float:
    return rng.choice([*_extremes(dtype), 1e4, -1e4, 100.0, -100.0, 1e-8])


def with_a_part_filled(tensor: Tensor, number: float, rng: random.Random) -> Tensor:
    array = values.to_array(tensor)
    if array.size:
        array[_part(tensor.shape, rng)] = values.convert(number, tensor.dtype)
    return values.from_array(array)


def _part(shape: Shape, rng: random.Random) -> tuple[int | slice, ...]:
    """Most often a row. Otherwise all that lies at one position of an axis, or from it on, or before it."""
    positions = [rng.randrange(length) for length in shape]
    if not shape or rng.random() < 0.6:
        return tuple(positions[:-1])
    axis = rng.randrange(len(shape))
    at = positions[axis]
    return (*[slice(None)] * axis, rng.choice([slice(at, at + 1), slice(at, None), slice(at + 1)]))
