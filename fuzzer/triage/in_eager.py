"""What triage asks eager PyTorch about a program. Runs in a worker."""

from dataclasses import replace

from generators.catalogue import catalogue
from generators.eager import execution
from generators.eager.decompose import decompose, only_aten_op
from generators.program.program import Program, Tensor
from oracles.stages import Stage, enter


def values_of(program: Program, run: int) -> dict[str, Tensor]:
    """Every value by name, or none if PyTorch gives the program no defined result."""
    enter(Stage.EAGER)
    try:
        return execution.trace(program, run)
    except execution.Rejected:
        return {}


def decomposed(program: Program) -> Program | None:
    enter(Stage.EAGER)
    return decompose(program)


def with_usual_names(program: Program) -> Program:
    calls = tuple(replace(call, spelling=catalogue()[call.op].spellings[0]) for call in program.calls)
    return replace(program, calls=calls)


def core_of(program: Program, index: int) -> str:
    enter(Stage.EAGER)
    return only_aten_op(program, index)
