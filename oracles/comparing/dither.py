"""Disturbs a model's rounded values by as much as rounding has.

A value on a grid, float16's or a quantizer's, is off by up to half a step: a variance of a twelfth of a squared step.
So there are twelve turns, and each moves another twelfth of the elements by a whole step. Over all of them, the mean
square of how far an output moves is the variance that rounding gives it.
"""

import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx

from oracles.comparing import quantized_ops
from oracles.subjects.onnx_rounding import EXACT_OPS, HOLD_NUMBERS

TURNS = 12
_CODES = 1 << 16  # as many as 16 bits hold
_SIGN, _LARGEST = 0x8000, 0x7BFF  # the bits of a float16
_LARGEST_COUNT = 2048  # up to which float16 holds every whole number


@dataclass(frozen=True)
class Dither:
    """A hook for one run."""

    stored: Collection[str]  # the names of the weights
    fed: Collection[str]  # and of the inputs
    turn: int
    # Equal values have one rounding error, which adds up where independent ones cancel, as over a blank image.
    by_value: bool = False
    steps: int = 1

    def __call__(self, node: onnx.NodeProto, run: Callable[..., Any], inputs: Sequence[Any]) -> Sequence[Any]:
        operands = [
            self._half(name, one) if name in self.stored or name in self.fed else one
            for name, one in zip(node.input, inputs, strict=True)
        ]
        for position in quantized_ops.code_operands(node, inputs):
            name, codes, bits = node.input[position], inputs[position], quantized_ops.packed_bits(node)
            # A weight of one value is held exactly. If that is zero, its scale is 1 and says nothing.
            is_exact = name in self.stored and codes.size and codes.min() == codes.max()
            if name not in self.fed and not is_exact:
                operands[position] = self._packed(name, codes, bits) if bits else self._codes(name, codes)
        if quantized_ops.quantizes_inside(node) and inputs[0].size:
            step = np.ptp([0, inputs[0].min(), inputs[0].max()]) / 255
            codes = np.nan_to_num(inputs[0] / step).astype(np.int16)
            operands[0] = (inputs[0] + step * self._moves(node.input[0], codes)).astype(inputs[0].dtype)
        results: Sequence[Any] = run(*operands)
        if node.op_type in EXACT_OPS and node.op_type not in (*HOLD_NUMBERS, "Loop", "Scan"):
            return results
        return list(map(self._half, filter(None, node.output), results))

    def _half(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype != np.float16 or _holds_counts(value):
            return value
        bits = value.view(np.uint16)
        result, (where, moves) = bits.flatten(), self._sparse_moves(name, bits)
        signs, sizes = result[where] & _SIGN, result[where] & (_SIGN - 1)
        is_rounded = (sizes > 0) & (sizes <= _LARGEST)
        result[where] = signs | np.where(is_rounded, _within(sizes, moves, 1, _LARGEST), sizes)
        return result.view(np.float16).reshape(value.shape)

    def _codes(self, name: str, codes: np.ndarray, most: int | None = None, seed: int = 0) -> np.ndarray:
        result, (where, moves) = codes.flatten(), self._sparse_moves(name, codes, seed)
        limits = np.iinfo(codes.dtype)
        result[where] = _within(result[where], moves, limits.min, most or limits.max)
        return result.reshape(codes.shape)

    def _packed(self, name: str, codes: np.ndarray, bits: int) -> np.ndarray:
        most, result = (1 << bits) - 1, np.zeros_like(codes)
        for shift in range(0, 8, bits):
            result |= self._codes(name, (codes >> shift) & most, most, shift) << shift
        return result

    def _sparse_moves(self, name: str, codes: np.ndarray, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        moves = self._moves(name, codes, seed).ravel()
        where = np.flatnonzero(moves != 0)
        return where, moves[where]

    def _moves(self, name: str, codes: np.ndarray, seed: int = 0) -> np.ndarray:
        """In steps. A tensor has the same ones wherever it is read."""
        moves = _moves_of_a_turn(self.turn, self.steps)[zlib.crc32(name.encode(), seed) % _CODES :]
        if self.by_value and name not in self.stored:
            return np.asarray(moves[codes.astype(np.uint16)])
        return np.tile(moves[: codes.size], -(-codes.size // moves.size))[: codes.size].reshape(codes.shape)


@cache
def _moves_of_a_turn(turn: int, steps: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    turns, signs = rng.integers(0, TURNS, 2 * _CODES), rng.choice([-steps, steps], 2 * _CODES)
    return np.where(turns == turn, signs, 0).astype(np.int8)


def _within(codes: np.ndarray, moves: np.ndarray, least: int, most: int) -> np.ndarray:
    """A code at the end of its range moves the other way."""
    wide = codes.astype(np.int64)
    moved = wide + moves
    return np.where((moved < least) | (moved > most), wide - moves, moved).clip(least, most).astype(codes.dtype)


def _holds_counts(array: np.ndarray) -> bool:
    """Masks, sizes and exponents are exact. Disturbed, `(1 - mask) * lowest` would hide every key."""
    return all(
        bool(np.all((part == np.floor(part)) & (np.abs(part) <= _LARGEST_COUNT)))
        for part in (array.flat[:64], array)  # the first few mostly tell
    )
