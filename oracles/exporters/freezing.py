"""How an export comes to hold only for its example."""

import sys
import traceback
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch.utils import _pytree as pytree

from generators.eager.execution import torch_to_array
from generators.origins import is_our_file
from generators.program.values import is_float
from oracles.checks.tolerance import distance, tolerance, ulps

T = TypeVar("T")


@dataclass(frozen=True)
class Freeze:
    """Something that was so for the example, and that the export has taken to be always so."""

    condition: str
    is_torchs: bool = True  # whether torch's own code asked for it, and not the model's
    stack: Sequence[traceback.FrameSummary] = ()  # where, if that is known; the innermost frame last
    is_excused: bool = False  # whether it is no bug in a drawn program, though torch's own code asked for it

    @classmethod
    def at(cls, condition: str, stack: Sequence[traceback.FrameSummary]) -> "Freeze":
        return cls(condition, not stack or is_in_torch(stack[-1]), stack)


@dataclass(frozen=True)
class Comparisons:
    """The comparisons whose outcome an export has taken for granted."""

    # Of sizes: the left side less the right, under a key that is the same for other inputs. It changes sign at an edge.
    margins: Mapping[Hashable, float] = field(default_factory=dict)
    thresholds: tuple[float, ...] = ()  # with which values are compared


def is_in_torch(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(torch.__path__[0])


def first_fork(run: Callable[[T], object], one: T, other: T) -> traceback.FrameSummary | None:
    """The place at which a model's own Python code goes different ways for two sets of inputs."""
    last = None
    for step, other_step in zip(_instructions(run, one), _instructions(run, other), strict=False):
        if step != other_step:
            return last and traceback.FrameSummary(last.code.co_filename, last.line, last.code.co_name)
        last = step
    return None


class _Instruction(NamedTuple):
    code: CodeType
    offset: int
    line: int


def _instructions(run: Callable[[T], object], inputs: T) -> list[_Instruction]:
    seen = []

    def follow(frame: FrameType, event: str, _: object) -> Any:
        if event == "opcode":
            seen.append(_Instruction(frame.f_code, frame.f_lasti, frame.f_lineno))
        elif event == "call":
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            if package == "torch" or package in sys.stdlib_module_names or is_our_file(frame.f_code.co_filename):
                return None
            frame.f_trace_opcodes = True
        return follow

    before = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if some frame asked beforehand
    sys.settrace(follow)
    try:
        run(inputs)
    finally:
        sys.settrace(before)
    return seen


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
