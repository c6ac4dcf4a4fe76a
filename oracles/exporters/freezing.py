"""How an export comes to hold only for its example."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from generators.eager.execution import torch_to_array
from generators.program.values import is_float
from oracles.checks.tolerance import distance, tolerance, ulps


@dataclass(frozen=True)
class Freeze:
    """Something that was so for the example, and that the export has taken to be always so."""

    condition: str
    is_torchs: bool = True  # whether torch's own code asked for it, and not the model's
    stack: Sequence[traceback.FrameSummary] = ()  # where, if that is known; the innermost frame last

    @classmethod
    def at(cls, condition: str, stack: Sequence[traceback.FrameSummary]) -> "Freeze":
        return cls(condition, not stack or is_in_torch(stack[-1]), stack)


def is_in_torch(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(torch.__path__[0])


def is_close(outputs: Any, expected: Sequence[np.ndarray]) -> bool:
    """Whether a captured graph, run in PyTorch, still computes what its model does."""
    arrays = [torch_to_array(torch.as_tensor(leaf)) for leaf in pytree.tree_leaves(outputs) if leaf is not None]
    if [array.shape for array in arrays] != [array.shape for array in expected]:
        return False
    pairs = zip(expected, arrays, strict=True)
    return all((distance(wanted, got) <= tolerance(wanted) + _slack(wanted)).all() for wanted, got in pairs)


def _slack(expected: np.ndarray) -> float:
    """A captured graph has PyTorch's kernels, but not always the same ones."""
    if not is_float(expected):
        return 0
    size = np.nan_to_num(np.abs(expected.astype(np.float64)), posinf=0).max(initial=0)
    return float(8 * ulps(expected.dtype.name) * size)
