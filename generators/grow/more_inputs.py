"""Further inputs for one export: fresh values, to catch inputs baked in as constants, and other sizes."""

from collections.abc import Mapping
from dataclasses import replace

from generators.eager.execution import Rejected, trace
from generators.grow.draw import Draw
from generators.program import values
from generators.program.program import Leaf, Program, Tensor

Axes = frozenset[tuple[str, int]]  # an input's name, and one of its axes
ValueClasses = Mapping[str, str]  # by leaf; empty for one whose values were given, such as indices

_TRIES = 4
_HARD_CLASSES = ("ties", "extreme", "non-finite")


def with_fresh_values(draw: Draw, program: Program, classes: ValueClasses) -> Program:
    return _with_run(draw, program, classes, {}) or program


def with_hard_values(draw: Draw, program: Program, classes: ValueClasses) -> Program:
    """Running a model again costs far less than exporting one, and many bugs show only on such values."""
    for value_class in _HARD_CLASSES:
        # Each input keeps its own class now and then, so that an odd value also meets ordinary ones.
        hard = {name: value_class if own and not draw.chance(0.25) else own for name, own in classes.items()}
        program = _with_run(draw, program, hard, {}) or program
    return program


def with_dynamic_axes(draw: Draw, program: Program, classes: ValueClasses) -> Program:
    """Makes axes dynamic that PyTorch lets change, and adds runs at a larger or smaller size, and at 1 or 0."""
    lengths = {(leaf.name, axis): size for leaf in program.inputs for axis, size in enumerate(leaf.value.shape)}
    for attempt in range(_TRIES if lengths else 0):
        axes = _linked_axes(draw, program, lengths, everywhere=attempt == 0 and draw.chance(0.5))
        leaves = [
            replace(leaf, dynamic_axes=tuple(sorted(axis for name, axis in axes if name == leaf.name)))
            for leaf in program.leaves
        ]
        dynamic = replace(program, leaves=tuple(leaves))
        step = draw.choice([1, 2, 3, -1])
        grown = {axis: lengths[axis] + (step if lengths[axis] > 2 else abs(step)) for axis in axes}
        found = _with_run(draw, dynamic, classes, grown)
        if found := found or _with_run(draw, dynamic, classes, {axis: 2 * lengths[axis] or 2 for axis in axes}):
            edge, length = draw.choice([1, 1, 0]), lengths[draw.choice(sorted(axes))]
            shrunk = {axis: edge for axis in axes if lengths[axis] == length}
            return (edge != length and _with_run(draw, found, classes, shrunk)) or found
    return with_fresh_values(draw, program, classes)


def _linked_axes(draw: Draw, program: Program, lengths: Mapping[tuple[str, int], int], everywhere: bool) -> Axes:
    """A guess at axes that must change together: those of one length, at the same place from either end."""
    long = [axis for axis, length in lengths.items() if length > 1]  # torch.export takes 0 and 1 for fixed
    options = long if long and not draw.chance(0.1) else list(lengths)
    if everywhere:
        return frozenset(options)
    ranks = {leaf.name: len(leaf.value.shape) for leaf in program.inputs}
    name, axis = chosen = draw.choice(options)
    alike = [other for other in lengths if lengths[other] == lengths[chosen]]
    from_end = [(other, at) for other, at in alike if at - ranks[other] == axis - ranks[name]]
    return frozenset(draw.choice([from_end, from_end, alike, [other for other in alike if other[1] == axis]]))


def _with_run(
    draw: Draw, program: Program, classes: ValueClasses, lengths: Mapping[tuple[str, int], int]
) -> Program | None:
    """The program with one more set of inputs, if it is valid on them."""

    def fresh(leaf: Leaf) -> Tensor:
        shape = tuple(lengths.get((leaf.name, axis), size) for axis, size in enumerate(leaf.value.shape))
        seed = draw.integer(0, 2**32 - 1)
        if classes[leaf.name]:
            return values.make(leaf.value.dtype, shape, classes[leaf.name], seed)
        return values.resample(leaf.value, shape, seed)

    if not program.inputs:
        return None
    leaves = [
        replace(leaf, more_values=(*leaf.more_values, fresh(leaf))) if leaf.kind == "input" else leaf
        for leaf in program.leaves
    ]
    program = replace(program, leaves=tuple(leaves))
    try:
        trace(program, len(program.inputs[0].more_values))
    except Rejected:
        return None
    return program
