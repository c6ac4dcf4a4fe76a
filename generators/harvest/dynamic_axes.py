"""Makes axes of a seed dynamic. The model read its sizes from its tensors, and the recording has only the numbers."""

import random
from dataclasses import dataclass

from generators.harvest.seeds import Seed
from generators.harvest.sizes import related_lengths, resized
from generators.program.program import Call, Ref, with_atoms

_TRIES = 6
_SIZE_KEYWORDS = ("size", "shape", "output_size", "end")  # any other, such as a stride, equals a size by chance

Axis = tuple[str, int]  # an input's name, and one of its axes


@dataclass(frozen=True)
class Dynamic:
    calls: tuple[Call, ...]  # with `size` in the place of the numbers that follow an axis
    other: Seed  # at the second size


def with_a_dynamic_size(seed: Seed, rng: random.Random) -> Dynamic | None:
    """Finds a second size at which the weights stay as they are, and sees which numbers have to change with it."""
    sizes = [size for form in seed.leaves.values() if form.kind == "input" for size in form.shape if size > 1]
    for _ in range(_TRIES if sizes else 0):
        other = _with_longer(seed, rng.choices(sizes, k=rng.choice([1, 1, 2])), rng)
        if other and (axes := _changed_axes(seed, other)) and (calls := _reading_sizes(seed, other, axes)):
            return Dynamic(calls, other)
    return None


def _with_longer(seed: Seed, sizes: list[int], rng: random.Random) -> Seed | None:
    longer = {size: size + rng.choice([1, 2, 3, size]) for size in sizes}
    return resized(seed, related_lengths(seed, rng, lambda size: longer.get(size, size)), rng)


def _changed_axes(seed: Seed, other: Seed) -> dict[tuple[int, int], Axis]:
    """By their two lengths. None at all, if a weight has changed."""
    axes: dict[tuple[int, int], Axis] = {}
    for name, form in seed.leaves.items():
        for axis, (first, second) in enumerate(zip(form.shape, other.forms[name].shape, strict=True)):
            if first != second and form.kind != "input":
                return {}
            if first != second:
                axes.setdefault((first, second), (name, axis))
    return axes


def _reading_sizes(seed: Seed, other: Seed, axes: dict[tuple[int, int], Axis]) -> tuple[Call, ...]:
    calls: list[Call] = []
    known: dict[tuple[int, int], Ref] = {}

    def add(op: str, spelling: str, *args: object) -> Ref:
        calls.append(Call(op, spelling, args, results=(f"s{len(calls)}",)))
        return Ref(calls[-1].results[0])

    def size(first: int, second: int) -> Ref | None:
        """An axis, or a multiple or a part of one, or one with a constant added."""
        if (first, second) in axes and (first, second) not in known:
            name, axis = axes[first, second]
            known[first, second] = add("size", ".size", Ref(name), axis)
        for one, two in axes:
            if (first, second) in known:
                break
            if first % one == 0 and first // one * two == second:
                known[first, second] = add("mul", "*", size(one, two), first // one)
            elif first and one % first == 0 and one // first * second == two:
                known[first, second] = add("floor_divide", "//", size(one, two), one // first)
            elif first - one == second - two:
                known[first, second] = add("add", "+", size(one, two), first - one)
        return known.get((first, second))

    for call, twin in zip(seed.calls, other.calls, strict=True):
        pairs = enumerate(zip(call.atoms(), twin.atoms(), strict=True))
        read = {
            place: size(first, second) for place, (first, second) in pairs if type(first) is int and first != second
        }
        if None in read.values() or _fixed_options(call) != _fixed_options(twin):
            return ()
        calls.append(with_atoms(call, read))
    return tuple(calls)


def _fixed_options(call: Call) -> list[tuple[str, object]]:
    return [(key, value) for key, value in call.kwargs if key not in _SIZE_KEYWORDS]
