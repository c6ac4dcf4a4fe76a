"""From a seed to a program near it: other sizes, dtypes, arguments and values, dynamic axes, a further op."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from generators.catalogue import Args, catalogue
from generators.eager.execution import Rejected, trace
from generators.grow.builder import Builder
from generators.grow.draw import Value
from generators.grow.recipe import Recipe
from generators.harvest import contents
from generators.harvest.dynamic_axes import with_a_dynamic_size
from generators.harvest.seeds import Contents, Form, Seed
from generators.harvest.sizes import related_lengths, resized
from generators.program.dtypes import FLOATS, PARTS_OF
from generators.program.program import (
    AUTOCAST,
    Arg,
    Call,
    DType,
    Leaf,
    Program,
    Ref,
    Tensor,
    atoms,
    with_atoms,
)

Mutation = Callable[[Seed, Recipe, random.Random], Seed | None]

_TRIES = 4
_LENGTHS = (1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17)
_OTHER_DTYPES = {"float32": ("float16", "float16", "float16", "bfloat16", "float64"), "int64": ("int32",)}
_MOST_RUNS = 8
_DYNAMIC_SHARE = 0.6
_FURTHER_OP_SHARE = 0.15
_EXTREME_SHARE = 0.1  # in a tensor that is no mask, where an extreme mostly shows what every campaign shows


def program_near(seed: Seed, recipe: Recipe, rng: random.Random) -> Program | None:
    """A valid program of at most `recipe.nodes` calls. A mutation that PyTorch rejects is left out."""
    if any(call.op not in catalogue() for call in seed.calls):  # as on an older torch
        return None
    for mutation, share in _MUTATIONS:
        if rng.random() < share:
            seed = next(filter(None, (mutation(seed, recipe, rng) for _ in range(_TRIES))), seed)
    allowed = _in_allowed_dtypes(seed, recipe, rng)
    if allowed is None:
        return None
    for program in _programs(allowed, recipe, rng):
        if len(program.calls) <= recipe.nodes and _is_valid(program, 0):
            return program.tidy()
    return None


def _programs(seed: Seed, recipe: Recipe, rng: random.Random) -> Iterator[Program]:
    if rng.random() < _FURTHER_OP_SHARE and (longer := _with_a_further_op(seed, recipe, rng)):
        yield longer
    if recipe.dynamic and rng.random() < _DYNAMIC_SHARE and (dynamic := _with_dynamic_axes(seed, rng)):
        yield dynamic
    for _ in range(_TRIES):
        yield _with_filled_runs(_program(seed, rng), seed.forms, rng)


def _program(seed: Seed, rng: random.Random) -> Program:
    """A program without an input would be folded to a constant."""
    leaves = [Leaf(name, contents.fresh(form, rng), form.kind) for name, form in seed.leaves.items()]
    if leaves and all(leaf.kind != "input" for leaf in leaves):
        leaves[0] = replace(leaves[0], kind="input")
    return Program(tuple(leaves), seed.calls, seed.outputs)


def _is_valid(program: Program, run: int) -> bool:
    try:
        trace(program, run)
    except Rejected:
        return False
    return True


# Seeds


def _with_other_sizes(seed: Seed, recipe: Recipe, rng: random.Random) -> Seed | None:
    return resized(seed, related_lengths(seed, rng, lambda size: rng.choice([size, rng.choice(_LENGTHS)])), rng)


def _with_another_dtype(seed: Seed, recipe: Recipe, rng: random.Random) -> Seed | None:
    present = {form.dtype for form in seed.leaves.values()}
    pairs = [(old, new) for old in sorted(present) for new in _OTHER_DTYPES.get(old, ()) if new in recipe.dtypes]
    return _retyped(seed, *rng.choice(pairs), rng) if pairs else None


def _in_allowed_dtypes(seed: Seed, recipe: Recipe, rng: random.Random) -> Seed | None:
    """As in any program, masks and indices beside the data keep their dtypes."""
    dtypes = [PARTS_OF.get(form.dtype, form.dtype) for form in seed.leaves.values()]
    main = next((dtype for dtype in dtypes if dtype in FLOATS), next(iter(dtypes), None))
    return seed if main is None or main in recipe.dtypes else _retyped(seed, main, rng.choice(recipe.dtypes), rng)


def _retyped(seed: Seed, old: str, new: str, rng: random.Random) -> Seed | None:
    """A cast stays as it is half of the time: a model in half precision still computes its norms in float32."""
    forms = {name: replace(form, dtype=new) if form.dtype == old else form for name, form in seed.forms.items()}
    calls = seed.calls
    if rng.random() < 0.5:
        calls = tuple(call.map_atoms(lambda atom: DType(new) if atom == DType(old) else atom) for call in calls)
    return resized(Seed(calls, forms), {}, rng)


def _with_another_argument(seed: Seed, recipe: Recipe, rng: random.Random) -> Seed | None:
    position = rng.randrange(len(seed.calls))
    call = rng.choice([_with_a_drawn_keyword, _with_a_drawn_keyword, _with_a_nudged_number])(
        seed, position, recipe, rng
    )
    if call is None or call == seed.calls[position]:
        return None
    return resized(replace(seed, calls=(*seed.calls[:position], call, *seed.calls[position + 1 :])), {}, rng)


def _with_a_drawn_keyword(seed: Seed, position: int, recipe: Recipe, rng: random.Random) -> Call | None:
    """One option is left out, or is as the op's own declaration draws it for this operand."""
    call = seed.calls[position]
    options = dict(call.kwargs)
    if not call.reads() or not any(map(str.isalpha, call.spelling)):
        return None
    for _ in range(_TRIES):
        drawn = _declared(call, seed.forms[call.reads()[0]], recipe, rng)
        if drawn is None or len(drawn.args) != len(call.args):  # it requires what the model gives by keyword
            continue
        # PyTorch lets some options through together that its manual forbids. The declaration knows which go together.
        keys = list(drawn.kwargs) if options.keys() - {AUTOCAST} <= drawn.kwargs.keys() else []
        keys += [key for key in options if key not in drawn.kwargs]
        if keys := [key for key in keys if not _holds_a_tensor([drawn.kwargs.get(key), options.get(key)])]:
            key = rng.choice(keys)
            others = tuple(option for option in call.kwargs if option[0] != key)
            return replace(call, kwargs=(*others, (key, drawn.kwargs[key])) if key in drawn.kwargs else others)
    return None


def _declared(call: Call, operand: Form, recipe: Recipe, rng: random.Random) -> Args | None:
    builder = Builder(rng.randrange, replace(recipe, dynamic=0))
    try:
        return builder.declare(call.op, builder.add_leaf(contents.fresh(operand, rng), "input"))
    except Rejected:
        return None


def _holds_a_tensor(argument: Arg) -> bool:
    return any(isinstance(atom, Value | Ref) for atom in atoms(argument))


def _with_a_nudged_number(seed: Seed, position: int, recipe: Recipe, rng: random.Random) -> Call | None:
    call = seed.calls[position]
    numbers = [(place, atom) for place, atom in enumerate(call.atoms()) if type(atom) in (int, float)]
    if not numbers:
        return None
    place, number = rng.choice(numbers)
    others = [number + 1, number - 1, -number] if type(number) is int else [number * 2, number / 2, -number]
    return with_atoms(call, {place: rng.choice(others)})


_MUTATIONS: Sequence[tuple[Mutation, float]] = (
    (_with_other_sizes, 0.7),
    (_with_another_argument, 0.3),
    (_with_another_dtype, 0.2),
)


# Programs


def _with_a_further_op(seed: Seed, recipe: Recipe, rng: random.Random) -> Program | None:
    """The grower takes the seed's calls as its own, and goes on from there."""
    if len(seed.calls) >= recipe.nodes:
        return None
    builder = Builder(rng.randrange, recipe)
    with suppress(Rejected):
        builder.adopt(_program(seed, rng))
        if builder.attempt(rng.choice(recipe.ops), recipe.nodes):
            return builder.finish()
    return None


def _with_dynamic_axes(seed: Seed, rng: random.Random) -> Program | None:
    dynamic = with_a_dynamic_size(seed, rng)
    if dynamic is None:
        return None
    program, forms = _program(seed, rng), dynamic.other.forms
    leaves = []
    for leaf in program.leaves:
        lengths = enumerate(zip(leaf.value.shape, forms[leaf.name].shape, strict=True))
        leaves.append(replace(leaf, dynamic_axes=tuple(axis for axis, (first, second) in lengths if first != second)))
    program = Program(tuple(leaves), dynamic.calls, program.outputs)
    resizing = _with_run(program, {leaf.name: contents.fresh(forms[leaf.name], rng) for leaf in program.inputs})
    return resizing and _with_filled_runs(resizing, forms, rng)


def _with_filled_runs(program: Program, forms: Mapping[str, Form], rng: random.Random) -> Program:
    """Further inputs, in each of which a whole part of one tensor holds one value, as padding and masks have it.

    A run costs far less than an export. A tensor of few values goes first, with each of them.
    """
    plans = [
        (leaf.name, number) for leaf in program.inputs for number in contents.fillings(leaf.value, forms[leaf.name])
    ]
    rng.shuffle(plans)
    few = [plan for plan in plans if forms[plan[0]].contents == Contents.LEVELS]
    plans = [*few, *few, *(plan for plan in plans if plan not in few)][:_MOST_RUNS]
    floats = [leaf for leaf in program.inputs if leaf.value.dtype in FLOATS]
    if floats and rng.random() < _EXTREME_SHARE:
        leaf = rng.choice(floats)
        plans.append((leaf.name, contents.extreme(leaf.value.dtype, rng)))
    for name, number in plans:
        tensors = {leaf.name: contents.fresh(forms[leaf.name], rng) for leaf in program.inputs}
        tensors[name] = contents.with_a_part_filled(tensors[name], number, rng)
        program = _with_run(program, tensors) or program
    return program


def _with_run(program: Program, tensors: Mapping[str, Tensor]) -> Program | None:
    leaves = (
        replace(leaf, more_values=(*leaf.more_values, tensors[leaf.name])) if leaf.kind == "input" else leaf
        for leaf in program.leaves
    )
    longer = replace(program, leaves=tuple(leaves))
    return longer if _is_valid(longer, longer.run_count - 1) else None
