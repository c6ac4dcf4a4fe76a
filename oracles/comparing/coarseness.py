"""Finds a quantizer whose scale is far too wide for its values. Its noise would explain any error."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx

from oracles.backends.base import Failed
from oracles.comparing import quantized_ops
from oracles.comparing.dither import TURNS
from oracles.comparing.explaining import relative_error
from oracles.comparing.overflow import describe_node
from oracles.comparing.trial import Trial

_LITTLE = 16  # it uses one part in so many of its codes, or less
_TELLING_SIZE = 8
_MOST_TRIED = 4
_MOST_OF_IT = 0.5


def coarse_quantizer(trial: Trial, output: int, error: float) -> str:
    """In words, if one alone accounts for most of the output's relative `error`."""
    used: list[tuple[int, int, onnx.NodeProto]] = []

    def note(node: onnx.NodeProto, run: Callable[..., Any], inputs: Sequence[Any]) -> Sequence[Any]:
        results: Sequence[Any] = run(*inputs)
        if quantized_ops.scale_of_the_result(node, inputs) is not None and results[0].dtype.kind in "iu":
            codes = results[0]
            if codes.size >= _TELLING_SIZE:
                used.append((int(codes.max()) - int(codes.min()) + 1, 1 << 8 * codes.itemsize, node))
        return results

    plain = trial.stepper().outputs(trial.feeds, note)[output]
    narrow = [(span, count, node) for span, count, node in used if span * _LITTLE <= count]
    for span, count, node in narrow[:_MOST_TRIED]:
        with suppress(Failed):
            moved = trial.stepper().outputs(trial.feeds, partial(_off_by_one, node.output[0]))[output]
            # A whole step has twelve times the variance of rounding.
            if moved.shape == plain.shape and relative_error(plain, moved) / np.sqrt(TURNS) > _MOST_OF_IT * error:
                return f"the {describe_node(node)} uses {span} of its {count} codes"
    return ""


def _off_by_one(name: str, node: onnx.NodeProto, run: Callable[..., Any], inputs: Sequence[Any]) -> Sequence[Any]:
    results: Sequence[Any] = run(*inputs)
    if node.output[0] != name:
        return results
    codes, limits = results[0], np.iinfo(results[0].dtype)
    moved = codes + np.random.default_rng(0).choice([-1, 1], codes.shape)
    return [moved.clip(limits.min, limits.max).astype(codes.dtype), *results[1:]]
