"""Further inputs for one export: fresh values, to catch inputs baked in as constants, and values that ops trip over."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from generators.eager.execution import Rejected, trace
from generators.grow.draw import Draw
from generators.program import values
from generators.program.dtypes import FLOATS
from generators.program.program import Leaf, Program, Tensor

ValueClasses = Mapping[str, str]  # by leaf; empty for one whose values were given, such as indices

ODD_CLASSES = ("extreme", "non-finite")
_HARD_CLASSES = ("ties", "large")
_FEW_CALLS = 4
_MOST_INPUTS_IN_TURN = 3
_AROUND = (1, 1, -1, 0.9, 1.1, -0.9, -1.1, 2, 0)


def with_fresh_values(draw: Draw, program: Program, classes: ValueClasses) -> Program:
    return with_run(program, lambda leaf: fresh(draw, leaf, classes[leaf.name], leaf.value.shape)) or program


def with_hard_values(draw: Draw, program: Program, classes: ValueClasses) -> Program:
    """Running a model again costs far less than exporting one, and many bugs show only on such values."""
    program = _with_a_blank_row(draw, program, classes)
    program = _at_its_own_constants(draw, program, classes)
    # Behind many ops, odd values mostly leave the result open, which is slow to find out.
    for value_class in _HARD_CLASSES if len(program.calls) > _FEW_CALLS else (*_HARD_CLASSES, *ODD_CLASSES):
        # Each input keeps its own class now and then, so that an odd value also meets ordinary ones.
        hard = {name: value_class if own and not draw.chance(0.25) else own for name, own in classes.items()}
        program = with_fresh_values(draw, program, hard)
    return _with_one_input_not_finite(draw, program, classes) if len(program.calls) == 1 else program


def _with_one_input_not_finite(draw: Draw, program: Program, classes: ValueClasses) -> Program:
    """Each in turn. An op may ignore one operand, which a NaN in another would hide."""
    free = [leaf.name for leaf in program.inputs if classes[leaf.name] and leaf.value.dtype in FLOATS]
    for name in free[:_MOST_INPUTS_IN_TURN] if len(free) > 1 else ():
        program = with_fresh_values(draw, program, {**classes, name: "non-finite"})
    return program


def _with_a_blank_row(draw: Draw, program: Program, classes: ValueClasses) -> Program:
    """As padding leaves it in a batch or in a mask: all zero, all true, or all minus infinity."""
    tables = [leaf for leaf in program.inputs if classes[leaf.name] and leaf.value.size and len(leaf.value.shape) > 1]
    if not tables:
        return program
    chosen = tables[-1] if draw.chance(0.5) else draw.choice(tables)  # a mask mostly comes last
    array = values.to_array(chosen.value)
    blanks = [0, 1] if not values.is_float(array) else [0] if chosen is tables[0] else [0, -np.inf, -np.inf]
    array[..., draw.integer(0, array.shape[-2] - 1), :] = draw.choice(blanks)
    return with_run(program, lambda leaf: values.from_array(array) if leaf is chosen else leaf.value) or program


def _at_its_own_constants(draw: Draw, program: Program, classes: ValueClasses) -> Program:
    """On a threshold, a bound or a step that an argument sets, and to either side of it."""
    numbers = {atom for call in program.calls for atom in call.atoms() if type(atom) is float}
    fixed = (leaf.value for leaf in program.leaves if leaf.kind != "input" and leaf.value.size == 1)
    numbers.update(float(values.to_array(one).flat[0]) for one in fixed if one.dtype in FLOATS)
    pool = [number * factor for number in sorted(filter(_is_moderate, numbers)) for factor in _AROUND]
    if not pool:
        return program

    def value_of(leaf: Leaf) -> Tensor:
        if not classes[leaf.name] or leaf.value.dtype not in FLOATS:
            return leaf.value
        borders = values.from_array(values.convert(pool, leaf.value.dtype))
        return values.resample(borders, leaf.value.shape, draw.integer(0, 2**32 - 1))

    return with_run(program, value_of) or program


def _is_moderate(number: float) -> bool:
    return 1e-30 < abs(number) < 1e6


def fresh(draw: Draw, leaf: Leaf, value_class: str, shape: tuple[int, ...]) -> Tensor:
    seed = draw.integer(0, 2**32 - 1)
    if value_class:
        return values.make(leaf.value.dtype, shape, value_class, seed)
    return values.resample(leaf.value, shape, seed)


def with_run(program: Program, value_of: Callable[[Leaf], Tensor]) -> Program | None:
    """The program with one more set of inputs, if it is valid on them."""
    if not program.inputs:
        return None
    leaves = [
        replace(leaf, more_values=(*leaf.more_values, value_of(leaf))) if leaf.kind == "input" else leaf
        for leaf in program.leaves
    ]
    program = replace(program, leaves=tuple(leaves))
    try:
        trace(program, len(program.inputs[0].more_values))
    except Rejected:
        return None
    return program
