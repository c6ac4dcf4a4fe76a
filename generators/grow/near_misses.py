"""From a program to one that differs in one respect. An optimizer goes wrong on what nearly fits its pattern."""

import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from generators.catalogue import catalogue
from generators.eager.execution import Rejected
from generators.grow.builder import Builder
from generators.grow.recipe import Recipe
from generators.program import values
from generators.program.dtypes import FLOATS
from generators.program.program import LEAF_KINDS, Arg, Call, Leaf, Program, Ref, Tensor, with_atoms
from generators.shrink.tensors import retyped, static

Change = Callable[[Program, Recipe, random.Random], Program | None]

_TRIES = 8
_SECOND_CHANGE_SHARE = 0.3
_FURTHER_OP_SHARE = 0.1
_LENGTHS = (1, 1, 2, 3, 4, 8, 16)
_NEUTRAL_OPS = ("clone", "neg", "relu", "abs")


def near_miss(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    """None if PyTorch accepts none that was tried."""
    if program.has_bodies or any(call.op not in catalogue() for call in program.calls):
        return None
    example = static(program, 0)
    for _ in range(_TRIES):
        changed = rng.choice(_CHANGES)(example, recipe, rng)
        if changed and rng.random() < _SECOND_CHANGE_SHARE:
            changed = rng.choice(_CHANGES)(changed, recipe, rng)
        if changed and changed != example and (grown := _grown_again(changed, recipe, rng)):
            return grown
    return None


def _grown_again(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    builder = Builder(rng.randrange, recipe)
    with suppress(Rejected):
        builder.adopt(program)
        if recipe.ops and rng.random() < _FURTHER_OP_SHARE:
            builder.attempt(rng.choice(recipe.ops), len(program.calls) + 1)
        return builder.finish()
    return None


# Calls


def _with_call(program: Program, old: Call, *new: Call) -> Program:
    position = next(index for index, call in enumerate(program.calls) if call is old)
    return replace(program, calls=(*program.calls[:position], *new, *program.calls[position + 1 :]))


def _with_another_number(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    places = [
        (call, place, atom)
        for call in program.calls
        for place, atom in enumerate(call.atoms())
        if isinstance(atom, int | float) and not call.layer
    ]
    if not places:
        return None
    call, place, number = rng.choice(places)
    return _with_call(program, call, with_atoms(call, {place: rng.choice(_numbers_near(number))}))


def _numbers_near(number: float) -> list[Arg]:
    if isinstance(number, bool):
        return [not number]
    if isinstance(number, int):
        return [number + 1, number - 1, -number, -1, 0, float(number)]
    return [number * 2, number / 2, -number, number * 1.001, number + 1e-9, 0.0, 1.0]


def _without_a_keyword(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    places = [(call, key) for call in program.calls for key, _ in call.kwargs]
    if not places:
        return None
    call, key = rng.choice(places)
    return _with_call(program, call, replace(call, kwargs=tuple(one for one in call.kwargs if one[0] != key)))


def _with_operands_swapped(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    calls = [call for call in program.calls if len(call.args) == 2 and isinstance(call.args[1], Ref)]
    calls = [call for call in calls if not call.mutates and not call.layer]
    if not calls:
        return None
    call = rng.choice(calls)
    return _with_call(program, call, replace(call, args=call.args[::-1]))


def _with_a_sibling(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    """An op that takes its arguments alike."""
    call = rng.choice(program.calls)
    declaration = catalogue()[call.op].declaration
    siblings = [entry for entry in catalogue().values() if entry.declaration is declaration and entry.name != call.op]
    if not siblings or call.layer:
        return None
    sibling = rng.choice(siblings)
    return _with_call(program, call, replace(call, op=sibling.name, spelling=sibling.spellings[0]))


def _with_an_op_between(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    call, op = rng.choice(program.calls), rng.choice(_NEUTRAL_OPS)
    if len(call.results) != 1:
        return None
    inner = f"v{sum(len(one.results) for one in program.calls)}"
    between = Call(op, catalogue()[op].spellings[0], (Ref(inner),), results=call.results)
    return _with_call(program, call, replace(call, results=(inner,)), between)


# Leaves


def _with_leaf(program: Program, leaf: Leaf) -> Program:
    return replace(program, leaves=tuple(leaf if one.name == leaf.name else one for one in program.leaves))


def _with_another_kind_of_leaf(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    if len(program.leaves) < 2:
        return None
    leaf = rng.choice(program.leaves[1:])
    return _with_leaf(program, replace(leaf, kind=rng.choice(LEAF_KINDS[1:]) if leaf.kind == "input" else "input"))


def _with_another_rank(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    """Of one leaf, which then broadcasts in another way."""
    if not program.leaves:
        return None
    leaf = rng.choice(program.leaves)
    own, other = leaf.value.shape, rng.choice(program.leaves).value.shape
    shape = rng.choice([(1, *own), (2, *own), (*own, 1), own[1:], own[:-1], own[-1:], (), other, other[-1:], own[::-1]])
    return _with_leaf(program, replace(leaf, value=_reshaped(leaf.value, shape, rng)))


def _with_another_length(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    """For all axes of one length."""
    lengths = sorted({length for leaf in program.leaves for length in leaf.value.shape})
    if not lengths:
        return None
    old, new = rng.choice(lengths), rng.choice(_LENGTHS)
    for leaf in program.leaves:
        shape = tuple(new if length == old else length for length in leaf.value.shape)
        program = _with_leaf(program, replace(leaf, value=_reshaped(leaf.value, shape, rng)))
    return program


def _reshaped(tensor: Tensor, shape: tuple[int, ...], rng: random.Random) -> Tensor:
    return tensor if shape == tensor.shape else values.resample(tensor, shape, rng.getrandbits(32))


def _with_another_constant(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    """In all of its elements, or in the last."""
    leaves = [leaf for leaf in program.leaves if leaf.kind != "input" and leaf.value.dtype in FLOATS]
    leaves = [leaf for leaf in leaves if leaf.value.size]
    if not leaves:
        return None
    leaf = rng.choice(leaves)
    array = values.to_array(leaf.value).astype(np.float64)
    start = rng.choice([0, array.size - 1])
    array.flat[start:] = rng.choice(_numbers_near(float(array.flat[0])))
    return _with_leaf(program, replace(leaf, value=values.from_array(values.convert(array, leaf.value.dtype))))


def _in_another_dtype(program: Program, recipe: Recipe, rng: random.Random) -> Program | None:
    if not program.leaves:
        return None
    return retyped(program, program.leaves[0].value.dtype, rng.choice(recipe.dtypes))


# These need no catalogue, and leave the numbers among the arguments alone.
CHANGES_OF_OPERANDS: tuple[Change, ...] = (
    _without_a_keyword,
    _with_operands_swapped,
    _with_another_kind_of_leaf,
    _with_another_rank,
    _with_another_length,
    _with_another_constant,
    _in_another_dtype,
)
_CHANGES: tuple[Change, ...] = (
    _with_another_number,
    _with_another_number,
    _without_a_keyword,
    _with_operands_swapped,
    _with_a_sibling,
    _with_an_op_between,
    _with_another_kind_of_leaf,
    _with_another_rank,
    _with_another_rank,
    _with_another_length,
    _with_another_constant,
    _in_another_dtype,
)
