"""Passes that simplify a program's leaves: their kinds, dtypes, shapes and values."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from generators.program.program import Arg, DType, Leaf, Program
from generators.program.values import as_real, convert, from_array, from_parts, in_64_bits, to_array
from generators.shrink.layers import with_state
from generators.shrink.order import plain_values
from generators.shrink.problem import Problem

Change = Callable[[np.ndarray], np.ndarray]

# One of each class of dtype. Narrower integers add nothing to a report.
_PLAIN_DTYPES = ("float32", "int64", "int32", "float64", "float16", "complex64")
_FEW_ELEMENTS = 8


def make_static(problem: Problem) -> Iterator[Program]:
    program, failing = problem.program, problem.failing_run
    for run in range(program.run_count) if failing is None else (failing, 0):
        yield static(program, run)
    yield _each(program, lambda leaf: replace(leaf, more_values=()))
    if failing:
        yield program.on_one_more_run(failing)


def make_inputs(problem: Problem) -> Iterator[Program]:
    program = problem.program
    more_runs = program.run_count - 1
    given = [leaf for leaf in program.leaves if leaf.kind != "input"]
    for some in (given, *([leaf] for leaf in given)):
        yield _each(program, lambda leaf: replace(leaf, kind="input", more_values=(leaf.value,) * more_runs), some)
    yield _each(program, lambda leaf: replace(leaf, kind="constant"), given)


def simplify_dtypes(problem: Problem) -> Iterator[Program]:
    program = problem.program
    named = [atom.name for call in program.calls for atom in call.atoms() if isinstance(atom, DType)]
    held = [tensor.dtype for tensor in program.layer_state]
    present = list(dict.fromkeys([leaf.value.dtype for leaf in program.leaves] + held + named))
    for old in present:
        for new in dict.fromkeys([*present, *_PLAIN_DTYPES]):
            yield retyped(program, old, new)
    if "qint8" in named:
        yield retyped(program, "qint8", "quint8")
    if len(program.leaves) > 1:
        # Where the data has the dtype of its indices, only the data can change.
        data = [leaf for leaf in program.leaves if leaf.value.dtype == present[0]]
        for some in (data[:1], data[:1] + data[2:]):
            yield _changed(program, partial(convert, dtype=_PLAIN_DTYPES[0]), some)


def crop(problem: Problem) -> Iterator[Program]:
    """For a piece of a real model, on which every later step would be slow."""
    program = problem.program
    long = {size for leaf in program.leaves for size in leaf.value.shape if size > _FEW_ELEMENTS}
    if not long:
        return
    for length in (2, 4, _FEW_ELEMENTS):
        axes = [
            (leaf.name, axis) for leaf in program.leaves for axis, size in enumerate(leaf.value.shape) if size in long
        ]
        cropped = _each(program, partial(_sliced, axes, slice(length)))
        yield from (cropped, _renumbered(cropped, dict.fromkeys(long, length)))


def leap(problem: Problem) -> Iterator[Program]:
    """Many steps at once. Most failures need little, and each step that succeeds costs an export of its own."""
    program = problem.program
    if not program.leaves or any(leaf.more_values or leaf.dynamic_axes for leaf in program.leaves):
        return
    inputs = _changed(_each(program, lambda leaf: replace(leaf, kind="input")), _plain)
    spelled = tuple(replace(call, spelling=problem.spellings[call.op][0]) for call in program.calls)
    first = program.leaves[0].value.dtype
    for dtype in dict.fromkeys([*_PLAIN_DTYPES[:2], first]):
        for calls in (tuple(replace(call, kwargs=()) for call in spelled), spelled):
            plain = retyped(replace(inputs, calls=calls), first, dtype)
            yield from (_changed(plain, partial(_resized, (1,))), plain)


def pick_the_wrong_element(problem: Problem) -> Iterator[Program]:
    """An elementwise program needs only the element that is wrong."""
    program, element = problem.program, problem.wrong_element
    output = problem.values(0).get(program.outputs[min(problem.wrong_output, len(program.outputs) - 1)])
    if output is None or program.is_dynamic or element >= output.size:
        return
    shape = output.shape
    if all(_broadcasts(leaf.value.shape, shape) for leaf in program.leaves):
        yield _changed(program, lambda array: np.broadcast_to(array, shape).reshape(-1)[element : element + 1])


def flatten(problem: Problem) -> Iterator[Program]:
    """Also gives a 0-d or an empty tensor an ordinary shape."""
    program = problem.program
    if not program.is_dynamic:
        for size in (1, 2):
            yield _changed(program, partial(_resized, (size,)))
    for leaf in program.leaves:
        if not leaf.value.shape:
            yield _changed(program, partial(_resized, (1,)), [leaf])


def fill_empty_tensors(problem: Problem) -> Iterator[Program]:
    program = problem.program
    empty = [leaf for leaf in program.leaves if leaf.value.size == 0]
    for some in (empty, *([leaf] for leaf in empty)):
        for size in (1, 2, 3):
            filled = _changed(program, partial(_filled, size), some)
            yield from (filled, _renumbered(filled, {0: size}))


def drop_axes(problem: Problem) -> Iterator[Program]:
    program = problem.program
    rank = max((len(leaf.value.shape) for leaf in program.leaves), default=0)
    tallest = [leaf for leaf in program.leaves if len(leaf.value.shape) == rank]
    for some in filter(None, (tallest, *([leaf] for leaf in program.leaves))):
        rank = len(some[0].value.shape)
        if rank < 2:
            continue
        for axis in range(rank):
            for end in (0, -1):
                smaller = _each(program, partial(_without_axis, axis, end), some)
                # Arguments that name an axis beyond the dropped one move with it.
                later = {dim: dim - 1 for dim in range(axis + 1, rank)} | {
                    dim - rank: dim - rank + 1 for dim in range(axis)
                }
                yield from (smaller, _renumbered(smaller, later))


def shorten_axes(problem: Problem) -> Iterator[Program]:
    program = problem.program
    axes = [
        (leaf.name, axis, size) for leaf in program.leaves for axis, size in enumerate(leaf.value.shape) if size > 1
    ]
    # Axes of one length often have to stay so.
    together = [[axis for axis in axes if axis[2] == size] for size in sorted({size for *_, size in axes})[::-1]]
    for group in (*together, *([axis] for axis in axes)):
        size = group[0][2]
        for length in sorted({1, 2, size // 2, size - 1} - {size}):
            for part in (slice(length), slice(-length, None)):
                shorter = _each(program, partial(_sliced, [axis[:2] for axis in group], part))
                yield shorter
                if part.start is None:
                    yield _renumbered(shorter, {size: length})


def make_values_plain(problem: Problem) -> Iterator[Program]:
    program = problem.program
    yield _changed(program, _plain)
    for leaf in program.leaves:
        yield _changed(program, _plain, [leaf])


def simplify_values(problem: Problem) -> Iterator[Program]:
    program = problem.program
    for leaf in program.leaves:
        for is_odd in _ODD_VALUES:
            yield _changed(program, partial(_plain_where, is_odd), [leaf])
        for change in _TAMINGS:
            yield _changed(program, partial(_in_float64, change), [leaf])
        if leaf.value.size <= _FEW_ELEMENTS:
            for index in range(leaf.value.size):
                yield _changed(program, partial(_plain_where, partial(_is_at, index)), [leaf])


def static(program: Program, run: int) -> Program:
    """With one of its sets of inputs, and no dynamic axes."""
    return _each(program, lambda leaf: Leaf(leaf.name, leaf.value_in(run), leaf.kind))


def retyped(program: Program, old: str, new: str) -> Program:
    """With one dtype in place of another, in leaves, layers and arguments alike."""
    program = _changed(program, partial(convert, dtype=new), [one for one in program.leaves if one.value.dtype == old])
    program = with_state(program, lambda one: from_array(convert(to_array(one), new)) if one.dtype == old else one)
    calls = (call.map_atoms(lambda atom: DType(new) if atom == DType(old) else atom) for call in program.calls)
    return replace(program, calls=tuple(calls))


_ODD_VALUES: tuple[Change, ...] = (
    lambda wide: ~np.isfinite(wide),
    lambda wide: (np.abs(wide) > 10) | ((np.abs(wide) < 0.01) & (wide != 0)),
    lambda wide: np.abs(wide) <= 10,
)


_TAMINGS: tuple[Change, ...] = (
    lambda wide: np.nan_to_num(wide, nan=-2).clip(-2, 2),
    lambda wide: np.nan_to_num(wide, nan=-100).clip(-100, 100),
    lambda wide: np.where((np.abs(wide) < 0.01) & (wide != 0), np.copysign(0.1, wide), wide),
    np.round,
    np.abs,
    np.ones_like,
    np.zeros_like,
)


def _each(program: Program, change: Callable[[Leaf], Leaf], only: Collection[Leaf] | None = None) -> Program:
    names = {leaf.name for leaf in (program.leaves if only is None else only)}
    return replace(program, leaves=tuple(change(leaf) if leaf.name in names else leaf for leaf in program.leaves))


def _changed(program: Program, change: Change, only: Collection[Leaf] | None = None) -> Program:
    return _each(program, partial(_with_values, change), only)


def _with_values(change: Change, leaf: Leaf) -> Leaf:
    first, *more = (from_array(np.asarray(change(to_array(value)))) for value in (leaf.value, *leaf.more_values))
    return replace(leaf, value=first, more_values=tuple(more))


def _without_axis(axis: int, end: int, leaf: Leaf) -> Leaf:
    def take(array: np.ndarray) -> np.ndarray:
        if array.size and axis < array.ndim:
            return array.take(end, axis)
        return _resized(array.shape[:axis] + array.shape[axis + 1 :], array)

    dynamic = tuple(other - (other > axis) for other in leaf.dynamic_axes if other != axis)
    return replace(_with_values(take, leaf), dynamic_axes=dynamic)


def _sliced(axes: list[tuple[str, int]], part: slice, leaf: Leaf) -> Leaf:
    cut = {axis for name, axis in axes if name == leaf.name} - set(leaf.dynamic_axes)
    return _with_values(lambda array: array[tuple(part if i in cut else slice(None) for i in range(array.ndim))], leaf)


def _renumbered(program: Program, instead: dict[int, int]) -> Program:
    def swap(atom: Arg) -> Arg:
        return instead.get(atom, atom) if type(atom) is int else atom

    return replace(program, calls=tuple(call.map_atoms(swap) for call in program.calls))


def _resized(shape: tuple[int, ...], array: np.ndarray) -> np.ndarray:
    return np.resize(array, shape) if array.size else plain_values(array.dtype.name, shape)


def _filled(size: int, array: np.ndarray) -> np.ndarray:
    return _resized(tuple(length or size for length in array.shape), array)


def _plain(array: np.ndarray) -> np.ndarray:
    return plain_values(array.dtype.name, array.shape)


def _plain_where(is_odd: Change, array: np.ndarray) -> np.ndarray:
    return np.where(is_odd(in_64_bits(array)), _plain(array), array)


def _is_at(index: int, array: np.ndarray) -> np.ndarray:
    return np.arange(array.size).reshape(array.shape) == index


def _in_float64(change: Change, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "c":
        return from_parts(_in_float64(change, as_real(array)))
    wide = array.astype(np.float64)
    changed = change(wide)
    return np.where(changed == wide, array, convert(changed, array.dtype.name))  # large integers keep their low bits


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))
