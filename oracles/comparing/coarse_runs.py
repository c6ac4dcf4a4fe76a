"""Runs a float32 model with each value moved as far as a lower precision may move it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from oracles.comparing.stepper import Stepper
from oracles.results.outputs import Feeds
from oracles.subjects.onnx_rounding import EXACT_OPS, HOLD_NUMBERS

_RANDOM_RUNS = 12
_HALF_STEP = 2.0**-10  # of a value
_CODES = 255
_GRIDS = (1, 2, 3)  # in steps. Rounding makes values equal, which no noise does

Move = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of values, given the step of each


def coarse_runs(stepper: Stepper, feeds: Feeds, is_quantized: bool) -> list[list[np.ndarray]]:
    """Raises `Failed`."""
    rng = np.random.default_rng(0)
    moves: list[Move] = [partial(_to_a_grid, width) for width in _GRIDS]
    moves += [np.add, np.subtract]
    moves += [lambda values, steps: values + steps * rng.choice([-1, 1], values.shape)] * _RANDOM_RUNS
    return [_run(stepper, feeds, move, is_quantized) for move in moves]


def _run(stepper: Stepper, feeds: Feeds, move: Move, is_quantized: bool) -> list[np.ndarray]:
    def moved(value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype != np.float32 or not value.size:
            return value
        steps = _quantizers_steps(value) if is_quantized else _halfs_steps(value)
        return np.where(np.isfinite(steps) & (steps > 0), move(value, steps), value).astype(np.float32)

    def hook(node: onnx.NodeProto, run: Callable[..., Any], inputs: Sequence[Any]) -> Sequence[Any]:
        # A quantizer leaves most constants as they are, such as the scales of a Resize.
        given = feeds if is_quantized else {**stepper.constants, **feeds}
        results = run(*(moved(one) if name in given else one for name, one in zip(node.input, inputs, strict=True)))
        is_exact = is_quantized if node.op_type in HOLD_NUMBERS else node.op_type in EXACT_OPS
        return list(results if is_exact else map(moved, results))

    return stepper.outputs(feeds, hook)


def _halfs_steps(values: np.ndarray) -> np.ndarray:
    """Zero for what float16 holds exactly."""
    half = values.astype(np.float16)
    return np.where(half == values, 0, np.maximum(np.abs(np.spacing(half)), _HALF_STEP * np.abs(values) / 2))


def _quantizers_steps(values: np.ndarray) -> np.ndarray:
    return np.full(values.shape, np.ptp([0, values.min(), values.max()]) / _CODES)


def _to_a_grid(width: int, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.asarray(np.round(values / (width * steps)) * (width * steps))
