"""Says in words how a breaking input differs from the example."""

from collections.abc import Callable

from generators.inputs.plan import has_shapes
from generators.inputs.space import InputSpace
from generators.inputs.variants import SPECIAL_FILLS, Fill, Variant

Fails = Callable[[Variant], bool | None]  # None if that cannot be told
_INPUTS_NAMED = 3


def describe_break(variant: Variant, space: InputSpace, fails: Fails) -> str:
    changed = [index for index, dim in enumerate(space.dims) if variant.sizes[index] != dim.example]
    sizes = " and ".join(_describe_size(variant, space, index, fails) for index in changed)
    filled = [(one, fill) for one, fill in zip(space.inputs, variant.fills, strict=True) if fill != Fill.EXAMPLE]
    values = [f"{one.name} {SPECIAL_FILLS[one.role].get(fill, 'has other values')}" for one, fill in filled]
    where = f"where {' and '.join(values[:_INPUTS_NAMED])}" if values else ""
    return f"fails {', '.join(filter(None, [sizes, where]))}"


def _describe_size(variant: Variant, space: InputSpace, index: int, fails: Fails) -> str:
    dim, size = space.dims[index], variant.sizes[index]

    def outcomes(*sizes: int) -> set[bool]:
        others = (variant.resized(index, dim.nearest(other)) for other in sizes)
        told = (fails(other) for other in others if other != variant and has_shapes(other, space))
        return {outcome for outcome in told if outcome is not None}

    at = f"{dim.name} = {size}"
    if abs(size - dim.example) == dim.step:
        around = [dim.example + steps * dim.step for steps in (-2, -1, 1, 2)]
        others = [other for other in around if other > 1 and other != size and dim.nearest(other) == other]
        if min(others, default=dim.example) < dim.example and outcomes(*others) == {True}:
            return f"at {at}, and at each other size tried but the example's {dim.example}"
    if size > dim.example and outcomes(size - dim.step) == {False} and outcomes(size + dim.step, 2 * size) == {True}:
        return f"from {at} on"
    if size < dim.example and outcomes(size + dim.step) == {False} and outcomes(size - dim.step, 1) == {True}:
        return f"up to {at}"
    return f"at {at}"
