"""Tensor contents: made from a seed and a value class, and converted to and from NumPy."""

from collections.abc import Callable

import ml_dtypes  # also teaches NumPy the name "bfloat16"
import numpy as np

from generators.program.dtypes import FLOATS, PARTS_OF, STORAGE_OF, integer_range
from generators.program.program import Tensor

Rng = np.random.Generator


def to_array(tensor: Tensor) -> np.ndarray:
    return np.frombuffer(tensor.data, tensor.dtype).reshape(tensor.shape).copy()


def from_array(array: np.ndarray) -> Tensor:
    return Tensor(array.dtype.name, tuple(array.shape), array.tobytes())


def is_float(array: np.ndarray) -> bool:
    return array.dtype.name in FLOATS


def as_real(array: np.ndarray) -> np.ndarray:
    """As an ONNX model holds it: the parts of complex numbers lie along one more axis."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def in_64_bits(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def convert(values: object, dtype: str) -> np.ndarray:
    """The nearest values that `dtype` can hold. Unlike a cast, it is defined for all of them."""
    array = np.asarray(values)
    if dtype in PARTS_OF:
        return from_parts(convert(as_real(array.astype(np.complex128)), PARTS_OF[dtype]))
    if dtype == "bool":
        return np.asarray(array != 0)
    array, dtype = array.real, STORAGE_OF.get(dtype, dtype)
    if dtype in FLOATS:
        wide, largest = array.astype(np.float64), float(ml_dtypes.finfo(dtype).max)
        return np.asarray(np.where(np.isfinite(wide), wide.clip(-largest, largest), wide)).astype(dtype)
    low, high = integer_range(dtype)
    if is_float(array):
        array = np.nan_to_num(array.astype(np.float64)).clip(-(2.0**62), 2.0**62)
    return np.asarray(array.astype(np.int64).clip(low, high)).astype(dtype)


def from_parts(parts: np.ndarray) -> np.ndarray:
    """Back from `as_real`. Arithmetic would spread a NaN or an infinity to the other part."""
    return np.ascontiguousarray(parts).view(f"c{2 * parts.itemsize}")[..., 0]


def make(dtype: str, shape: tuple[int, ...], value_class: str, seed: int) -> Tensor:
    if dtype in PARTS_OF:
        return Tensor(dtype, shape, make(PARTS_OF[dtype], (*shape, 2), value_class, seed).data)
    rng = np.random.default_rng(seed)
    dtype, size = STORAGE_OF.get(dtype, dtype), int(np.prod(shape))
    values = rng.integers(0, 2, size) if dtype == "bool" else VALUE_CLASSES[value_class](rng, dtype, size)
    return from_array(convert(values, dtype).reshape(shape))


def resample(tensor: Tensor, shape: tuple[int, ...], seed: int) -> Tensor:
    """A tensor of `shape` whose elements are picked from this one's, so that indices stay in range."""
    pool = to_array(tensor).ravel() if tensor.size else np.zeros(1, tensor.dtype)
    return from_array(np.asarray(pool[np.random.default_rng(seed).integers(0, pool.size, shape)]))


def _ordinary(rng: Rng, dtype: str, size: int) -> np.ndarray:
    if dtype in FLOATS:
        return rng.normal(0, 3, size).round(2)
    return _positive(rng, dtype, size) * (1 if dtype == "uint8" else rng.choice([-1, 1], size))


def _positive(rng: Rng, dtype: str, size: int) -> np.ndarray:
    return rng.uniform(0.1, 6, size).round(2) if dtype in FLOATS else rng.integers(1, 10, size)


def _fractions(rng: Rng, dtype: str, size: int) -> np.ndarray:
    return rng.uniform(0.02, 0.98, size).round(2) if dtype in FLOATS else rng.integers(0, 2, size)


def _ties(rng: Rng, dtype: str, size: int) -> np.ndarray:
    """Few distinct values, so zeros, equal elements and halves that must be rounded."""
    pool = [0, 0, 1, -1, 2, -2] + ([-0.0, 0.5, -0.5, 1.5, 2.5] if dtype in FLOATS else [])
    return rng.choice(pool, size)


def _large(rng: Rng, dtype: str, size: int) -> np.ndarray:
    """As logits and unscaled features are: enough to overflow an `exp`, or to lose a variance beside its mean."""
    if dtype not in FLOATS:
        return _ordinary(rng, dtype, size) * 13
    if rng.random() < 0.25:
        return _ordinary(rng, dtype, size) + rng.choice([-1000, -120, 120, 1000])
    return (rng.choice([-1, 1], size) * np.exp(rng.uniform(np.log(8), np.log(300), size))).round(1)


def _extreme(rng: Rng, dtype: str, size: int) -> np.ndarray:
    if dtype in FLOATS:
        # Nothing subnormal: runtimes may flush those to zero.
        tiny = float(ml_dtypes.finfo(dtype).smallest_normal) * 4
        sizes = np.array([12, 30, 90, 200, 1e4, 1e9, 2.0**24 + 2, 1e20, 1e38, 1e-4, 1e-8, 1e-20]).clip(min=tiny)
        return _sprinkle(rng, _ordinary(rng, dtype, size), np.concatenate([sizes, -sizes]))
    low, high = integer_range(dtype)
    edges = [low, low, high, low + 1, high - 1, -1, -1, -1, 100, 2049, 2**20 + 1]
    edges += [2**24 + 1, -(2**24) - 1, 2**31 + 5, 2**53 + 1, -(2**53) - 1]
    return _sprinkle(rng, _ordinary(rng, dtype, size), np.array([edge for edge in edges if low <= edge <= high]))


def _non_finite(rng: Rng, dtype: str, size: int) -> np.ndarray:
    if dtype not in FLOATS:
        return _wide_integers(rng, dtype, size)
    pool = [[np.inf, -np.inf], [np.nan], [np.inf, -np.inf, np.nan, 0.0]][rng.integers(3)]
    return _sprinkle(rng, _ordinary(rng, dtype, size), np.array(pool))


def _wide_integers(rng: Rng, dtype: str, size: int) -> np.ndarray:
    """Of about a half or a third of the dtype's bits: their products and powers are huge, and still fit."""
    bits = integer_range(dtype)[1].bit_length() // rng.choice([2, 3])
    return rng.integers(2 ** (bits - 1), 2**bits, size) * (1 if dtype == "uint8" else rng.choice([-1, 1], size))


def _sprinkle(rng: Rng, values: np.ndarray, pool: np.ndarray) -> np.ndarray:
    return np.where(rng.random(values.size) < 0.6, rng.choice(pool, values.size), values)


VALUE_CLASSES: dict[str, Callable[[Rng, str, int], np.ndarray]] = {
    "ordinary": _ordinary,
    "positive": _positive,
    "fractions": _fractions,
    "ties": _ties,
    "large": _large,
    "extreme": _extreme,
    "non-finite": _non_finite,
}
