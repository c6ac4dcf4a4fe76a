"""Which elements of a torch model's outputs nobody promises.

One run finds the ops whose result is undefined, or may overflow on the way. Further runs give those ops other results
that they might have had. What then changes is open, and nothing else is.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from generators.eager.aten_mode import AtenMode, aten_name, call_torch, named_arguments, plain_tensors
from generators.eager.undefined import (
    Guarded,
    OtherResult,
    operands_before,
    other_result,
    refuse_what_corrupts,
    why_undefined,
)
from generators.origins import raise_if_ours
from oracles.checks.aten_kinds import is_float_tensor
from oracles.checks.overflow import arithmetic_hazard
from oracles.checks.tolerance import OpenElements, Spread, changed_elements

Rerun = Callable[[AtenMode], list[np.ndarray]]  # computes a model's outputs with the given mode active

_OTHER_RUNS = 7


def with_open_points(spread: Spread, run: Rerun) -> Spread:
    survey = _Survey()
    base = run(survey)
    spread = replace(spread, meets_nan=survey.meets_nan)
    if not survey.found:
        return spread
    reason = "; ".join(dict.fromkeys(one.reason for one in survey.found.values()))
    others = (rerun(run, _Otherwise(survey.found, seed)) for seed in range(_OTHER_RUNS))
    usable = [outputs for outputs in others if outputs and len(outputs) == len(base)]
    return replace(spread, open=[OpenElements(reason, changed_elements(base, usable) if usable else ())])


def rerun(run: Rerun, mode: AtenMode) -> list[np.ndarray] | None:
    """None if the model does not take the values that the mode gives it."""
    try:
        return run(mode)
    except Exception as error:
        raise_if_ours(error, but_for_objections=True)
        return None


@dataclass(frozen=True)
class _OpenOp:
    reason: str
    other_result: OtherResult


Place = tuple[int, str]  # an op's position in the run, and its name


class _Survey(Guarded):
    def __init__(self) -> None:
        super().__init__()
        self.found: dict[Place, _OpenOp] = {}
        self.meets_nan = False
        self._positions = itertools.count()

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, before = aten_name(func), operands_before(func, args)
        place, result = (next(self._positions), name), call_torch(func, args, kwargs)
        if not name.startswith(("empty", "new_empty")):  # whose memory may hold anything
            self.meets_nan |= any(
                is_float_tensor(one) and bool(one.isnan().any()) for one in plain_tensors((before, result))
            )
        if reason := why_undefined(func, args, named_arguments(func, before, kwargs), result):
            self.found[place] = _OpenOp(reason, partial(other_result, name))
        elif hazard := arithmetic_hazard(func, before, kwargs, result):
            self.found[place] = _OpenOp(*hazard)
        return result


class _Otherwise(AtenMode):
    def __init__(self, found: Mapping[Place, _OpenOp], seed: int) -> None:
        super().__init__()
        self._found, self._seed = found, seed
        self._positions = itertools.count()

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        refuse_what_corrupts(func, args, kwargs)
        open_op = self._found.get((next(self._positions), aten_name(func)))
        if open_op is None:
            return call_torch(func, args, kwargs)
        call = named_arguments(func, operands_before(func, args), kwargs)
        result = call_torch(func, args, kwargs)
        other = open_op.other_result(call, result, self._seed)
        is_written = func._schema.is_mutable and result is args[0]
        if is_written and 0 in result.stride():  # elements that share memory cannot be given different values
            return result.fill_(other.flatten()[0]) if result.numel() else result
        return result.copy_(other) if is_written else other
