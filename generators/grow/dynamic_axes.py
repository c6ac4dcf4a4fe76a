"""Finds the axes of a program's inputs that PyTorch lets change, and adds runs at other sizes.

It goes by trial and knows no op, so it serves every op, layer and pattern alike.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from generators.grow.draw import Draw
from generators.grow.more_inputs import ValueClasses, fresh, with_run
from generators.program.program import Leaf, Program, Tensor

Axis = tuple[str, int]  # an input's name, and one of its axes
Group = frozenset[Axis]  # axes of one length that change together
Resize = Callable[[int], int]

_TRIALS = 12  # each runs the whole program


def with_dynamic_axes(draw: Draw, program: Program, classes: ValueClasses) -> Program | None:
    """None if no axis can change."""
    sizes = _Sizes(draw, program, classes)
    groups = sizes.free_groups()
    if not groups:
        return sizes.at_multiples()
    resizes: list[Resize] = [
        lambda length: length + draw.choice([1, 1, 3, 2]),  # mostly divisible by nothing that the example is
        lambda length: draw.integer(2, length - 1) if length > 2 else 2 * length + draw.choice([1, 3]),
        lambda length: draw.choice([2, 3]) * length,
    ]
    resized = example = _marking(program, frozenset().union(*groups))
    for resize in resizes:
        resized = sizes.with_groups_resized(resized, groups, resize) or resized
    if resized is example:
        return None
    edge = draw.choice([1, 1, 1, 0])
    return sizes.with_groups_resized(resized, [draw.choice(groups)], lambda _: edge) or resized


class _Sizes:
    def __init__(self, draw: Draw, program: Program, classes: ValueClasses) -> None:
        self._draw, self._program, self._classes = draw, program, classes
        self._shapes = {leaf.name: leaf.value.shape for leaf in program.inputs}
        self._lengths = {(name, axis): size for name, shape in self._shapes.items() for axis, size in enumerate(shape)}
        reads = (call.args for call in program.calls if call.op == "size")
        self._measured = {(x.name, dim % len(self._shapes[x.name])) for x, dim in reads if x.name in self._shapes}

    def free_groups(self) -> list[Group]:
        """Mostly one or two of them, since `torch.export` takes longer with each."""
        wanted, trials = self._draw.choice([1, 1, 2, 2, 4]) + (len(self._measured) > 1), 0
        found: list[Group] = []
        for axis in self._promising_axes():
            for group in self._guesses(axis):
                if len(found) == wanted or trials == _TRIALS or any(group & other for other in found):
                    break
                trials += 1
                if self._at_a_multiple(group, 2):
                    found.append(group)
        return found

    def at_multiples(self) -> Program | None:
        """For axes that are tied in another way than by being equal, such as a length and its half."""
        long = frozenset(axis for axis, length in self._lengths.items() if length > 1)
        return self._at_a_multiple(long, self._draw.choice([2, 3])) if long else None

    def with_groups_resized(self, program: Program, groups: Sequence[Group], resize: Resize) -> Program | None:
        """Each to a length of its own. Where PyTorch does not take them all, one of them alone."""
        targets = {group: resize(self._lengths[min(group)]) for group in groups}
        changed = [group for group in groups if targets[group] != self._lengths[min(group)]]
        tries = [changed, [self._draw.choice(changed)]] if len(changed) > 1 else [[group] for group in changed]
        runs = (self._with_run(program, {axis: targets[group] for group in some for axis in group}) for some in tries)
        return next(filter(None, runs), None)

    def _promising_axes(self) -> list[Axis]:
        """Those whose size is read come first, then the main operand's.

        An axis of length 1 is often there to broadcast, but an example with a batch of 1 is usual too.
        """
        main = next(iter(self._shapes), "")
        takes_ones = self._draw.chance(0.25)
        axes = self._draw.shuffled([axis for axis, length in self._lengths.items() if length])
        is_late = {axis: self._lengths[axis] == 1 and not takes_ones for axis in axes}
        return sorted(axes, key=lambda axis: (is_late[axis], axis not in self._measured, axis[0] != main))

    def _guesses(self, chosen: Axis) -> Iterator[Group]:
        """At what must change with it: axes of its length, at the same place from either end, or anywhere."""
        alike = [axis for axis, length in self._lengths.items() if length == self._lengths[chosen]]
        from_end = frozenset(axis for axis in alike if self._from_end(axis) == self._from_end(chosen))
        from_start = frozenset(axis for axis in alike if axis[1] == chosen[1])
        yield from dict.fromkeys([from_end, frozenset([chosen]), from_start, frozenset(alike)])

    def _from_end(self, axis: Axis) -> int:
        return axis[1] - len(self._shapes[axis[0]])

    def _at_a_multiple(self, axes: frozenset[Axis], factor: int) -> Program | None:
        """A multiple keeps a length divisible by whatever it has to be."""
        return self._with_run(_marking(self._program, axes), {axis: factor * self._lengths[axis] for axis in axes})

    def _with_run(self, program: Program, lengths: Mapping[Axis, int]) -> Program | None:
        def value_of(leaf: Leaf) -> Tensor:
            shape = tuple(lengths.get((leaf.name, axis), size) for axis, size in enumerate(leaf.value.shape))
            if shape == leaf.value.shape and not self._classes[leaf.name]:
                return leaf.value  # offsets and distinct indices would not survive being drawn again
            return fresh(self._draw, leaf, self._classes[leaf.name], shape)

        return with_run(program, value_of)


def _marking(program: Program, axes: frozenset[Axis]) -> Program:
    leaves = (
        replace(leaf, dynamic_axes=tuple(sorted(axis for name, axis in axes if name == leaf.name)))
        for leaf in program.leaves
    )
    return replace(program, leaves=tuple(leaves))
