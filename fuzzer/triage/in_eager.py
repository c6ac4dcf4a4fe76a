"""What triage asks eager PyTorch about a program. Runs in a worker."""

from dataclasses import replace

from generators.catalogue import catalogue
from generators.eager import execution
from generators.eager.decompose import decompose, only_aten_op
from generators.eager.layer_calls import without_layer
from generators.eager.layer_state import with_fitting_state
from generators.program.program import Program, Tensor
from oracles.stages import Stage, enter


def values_of(program: Program, run: int) -> dict[str, Tensor]:
    """Every value by name, or none if PyTorch gives the program no defined result."""
    enter(Stage.EAGER)
    try:
        return execution.trace(program, run)
    except execution.Rejected:
        return {}


def with_fitting_layers(program: Program) -> Program | None:
    """None if PyTorch does not accept a layer's arguments."""
    enter(Stage.EAGER)
    try:
        return with_fitting_state(program)
    except execution.Rejected:
        return None


def as_functions(program: Program, index: int) -> Program | None:
    enter(Stage.EAGER)
    return without_layer(program, index)


def decomposed(program: Program) -> Program | None:
    enter(Stage.EAGER)
    return decompose(program)


def with_usual_names(program: Program) -> Program:
    calls = tuple(replace(call, spelling=catalogue()[call.op].spellings[0]) for call in program.calls)
    return replace(program, calls=calls)


def core_of(program: Program, index: int) -> str:
    enter(Stage.EAGER)
    return only_aten_op(program, index)
