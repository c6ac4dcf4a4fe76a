from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from generators.eager import execution
from generators.eager.undefined import Watcher
from generators.program.program import Call, Leaf, Program, Ref
from generators.program.values import from_array

t = torch.tensor


def _verdict(compute: Callable[[], object]) -> str:
    with Watcher() as watcher:
        compute()
    return watcher.verdict()


def _shifted_add(x: Any) -> None:
    x[:, 1:].add_(x[:, :-1])


# Each reason, with a call that it applies to and one nearby that is defined.
PAIRS: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
    "cannot hold": (lambda: t([300.0]).to(torch.int8), lambda: t([300]).to(torch.int8)),
    "equal elements": (lambda: t([1, 1]).sort(), lambda: t([1, 1]).sort(stable=True)),
    "random": (lambda: torch.native_dropout(t([1.0]), 0.5, True), lambda: torch.native_dropout(t([1.0]), 0.5, False)),
    "written twice": (lambda: t([0, 0]).put(t([1, -1]), t([2, 3])), lambda: t([0, 0]).put(t([1, 0]), t([2, 3]))),
    "also reads": (lambda: _shifted_add(torch.ones(2, 3)), lambda: (x := torch.ones(2)).add_(x)),
    "share memory": (lambda: torch.ones(3).unfold(0, 2, 1).add_(1), lambda: torch.ones(4).unfold(0, 2, 2).add_(1)),
    "sees memory": (
        lambda: torch.ones(4)[1:].as_strided((2,), (1,)),
        lambda: torch.ones(4).as_strided((2,), (2,)),
    ),
    "out of order": (lambda: torch.bucketize(t([1]), t([2, 0])), lambda: torch.bucketize(t([1]), t([0, 2]))),
    "passed through": (
        lambda: F.pixel_unshuffle(torch.ones(0, 2, 2), 2),
        lambda: F.pixel_unshuffle(torch.ones(1, 2, 2), 2),
    ),
    "not a probability": (
        lambda: F.binary_cross_entropy_with_logits(t([1.0]), t([np.inf])),
        lambda: F.binary_cross_entropy_with_logits(t([np.inf]), t([1.0])),
    ),
    "without input channels": (
        lambda: F.conv1d(torch.ones(1, 0, 1), torch.ones(1, 0, 1)),
        lambda: F.conv1d(torch.ones(0, 1, 1), torch.ones(1, 1, 1)),
    ),
    "singular": (lambda: torch.ones(2, 2).det(), lambda: torch.eye(2).det()),
    "length of a range": (lambda: torch.arange(0, 0.9, 0.3), lambda: torch.arange(0, 1, 0.25)),
    "nothing but padding": (
        lambda: F.max_pool2d(torch.ones(1, 1, 1), 2, 1, 1, 2),
        lambda: F.max_pool2d(torch.ones(1, 3, 3), 2, 1, 1, 2),
    ),
}


@pytest.mark.parametrize("reason", PAIRS)
def test_rules_tell_undefined_calls_from_their_neighbours(reason: str) -> None:
    undefined, defined = PAIRS[reason]
    assert reason in _verdict(undefined)
    assert _verdict(defined) == ""


def _program(op: str, spelling: str, args: tuple[Any, ...], *shapes: tuple[int, ...], results: int = 1) -> Program:
    leaves = tuple(Leaf(f"x{i}", from_array(np.ones(shape, "float32"))) for i, shape in enumerate(shapes))
    names = tuple(f"v{i}" for i in range(results))
    return Program(leaves, (Call(op, spelling, args, results=names, unpacks=results > 1),), names)


def test_a_write_to_an_input_is_rejected() -> None:
    with pytest.raises(execution.Rejected, match="writes to a leaf"):
        execution.trace(_program("add_", ".add_", (Ref("x0"), 1), (2,)))


def test_a_size_as_an_output_is_rejected() -> None:
    with pytest.raises(execution.Rejected, match="can be an output"):
        execution.trace(_program("size", ".size", (Ref("x0"), 0), (2,)))


def test_arguments_that_would_corrupt_memory_never_reach_pytorch() -> None:
    x, h, c, *weights = (Ref(f"x{i}") for i in range(5))
    args = (x, [h, c], weights, False, 1, 0.0, False, False, False)
    execution.trace(_program("lstm", "torch.lstm", args, (2, 3, 1), (1, 3, 1), (1, 3, 1), (4, 1), (4, 1), results=3))
    with pytest.raises(execution.Rejected, match="do not fit"):
        execution.trace(
            _program("lstm", "torch.lstm", args, (2, 3, 1), (1, 3, 1), (1, 1, 1), (4, 1), (4, 1), results=3)
        )


@pytest.mark.parametrize(("axes", "length", "reason"), [((0,), 1, "another rank"), ((), 3, "not dynamic")])
def test_a_further_run_must_fit_the_export(axes: tuple[int, ...], length: int, reason: str) -> None:
    program = _program("squeeze", "torch.squeeze", (Ref("x0"),), (2,))
    leaf = replace(program.leaves[0], dynamic_axes=axes, more_values=(from_array(np.ones(length, "float32")),))
    with pytest.raises(execution.Rejected, match=reason):
        execution.trace(replace(program, leaves=(leaf,)), 1)


def test_a_write_of_a_view_onto_itself_is_defined():
    def add_to_a_column():
        torch.ones(2, 2)[:, 0] += 1

    assert _verdict(add_to_a_column) == ""
    assert _verdict(lambda: torch.mm(x := torch.ones(2, 2), x, out=torch.empty(2, 2))) == ""
    assert _verdict(lambda: torch.arange(3, out=torch.empty(3))) == ""
