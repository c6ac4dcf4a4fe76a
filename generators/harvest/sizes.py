"""Gives a seed other sizes. Nothing here knows an op: sizes are guessed to go together, and PyTorch is asked."""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from generators.eager.execution import Rejected, as_tensors, run_call, to_torch
from generators.harvest.contents import fresh
from generators.harvest.seeds import Form, Seed, Shape
from generators.program.program import Call, with_atoms

Lengths = Mapping[int, int]  # the new size for each old one

SMALL = 8  # no larger number is an axis, a kernel's size or a stride, unless it is a size too
MOST_ELEMENTS = 1024  # of one leaf
_MOST_GUESSES = 24  # at which of a call's numbers are sizes
# For each try: up to which size an axis stays as it is, and the longest that another becomes.
_SHRINKING = [(SMALL, SMALL)] * 8 + [(4, 6), (3, 4), (2, 3)] * 8


def made_small(seed: Seed, rng: random.Random) -> Seed | None:
    """A valid seed with the same calls, whose tensors are small enough to be printed."""
    as_it_is = resized(seed, {}, rng)
    guesses = (resized(seed, _smaller_lengths(seed, rng, *limits), rng) for limits in _SHRINKING)
    return as_it_is or next(filter(None, guesses), None)


def _smaller_lengths(seed: Seed, rng: random.Random, kept: int, longest: int) -> dict[int, int]:
    return related_lengths(seed, rng, lambda size: size if size <= kept else rng.randint(2, longest))


def related_lengths(seed: Seed, rng: random.Random, new_length: Callable[[int], int]) -> dict[int, int]:
    """A size that is a product or a sum of others mostly stays so, as a width stays heads times their size.

    It may be one by chance, and in several ways. So this is a guess, and worth making again.
    """
    sizes = {size for form in seed.forms.values() for size in form.shape}
    sizes |= {atom for call in seed.calls for atom in call.atoms() if type(atom) is int and atom > SMALL}
    lengths = {0: 0, 1: 1}
    for size in sorted(sizes - {0, 1}):
        products, sums = _products(size, lengths), _sums(size, lengths)
        derived = products if products and (not sums or rng.random() < 0.8) else sums
        is_derived = derived and rng.random() < (0.8 if size > SMALL else 0.4)
        lengths[size] = rng.choice(derived) if is_derived else new_length(size)
    return lengths


def _products(size: int, lengths: Lengths) -> list[int]:
    factors = {2: 2, 3: 3, 4: 4, **lengths}
    pairs = [(one, size // one) for one in lengths if one > 1 and size % one == 0 and size // one in factors]
    return [
        lengths[one] * factor
        for one, other in pairs
        for factor in {factors[other], other}
        if factor <= max(4, factors[other])
    ]


def _sums(size: int, lengths: Lengths) -> list[int]:
    return [lengths[one] + lengths[size - one] for one in lengths if one > 1 and size - one in lengths]


def resized(seed: Seed, lengths: Lengths, rng: random.Random) -> Seed | None:
    """None, unless PyTorch accepts it and it is small."""
    lengths, forms, calls = dict(lengths), dict[str, Form](), list[Call]()
    tensors: dict[str, Any] = {}
    for call in seed.calls:
        for name in call.reads():
            if name not in forms:
                forms[name] = _resized_form(seed, name, lengths)
                if forms[name].size > MOST_ELEMENTS:
                    return None
                tensors[name] = to_torch(fresh(forms[name], rng))
        wanted = [_resized_form(seed, name, lengths) for name in call.results]
        found = _with_fitting_numbers(call, lengths, tensors, [form.shape for form in wanted])
        if found is None:
            return None
        calls.append(found[0])
        for name, form, tensor in zip(call.results, wanted, found[1], strict=True):
            tensors[name], forms[name] = tensor, replace(form, shape=tuple(tensor.shape))
            # What a window or a stride makes of a size is only known now.
            changes = zip(seed.forms[name].shape, form.shape, tensor.shape, strict=True)
            lengths |= {old: new for old, guess, new in changes if old > 1 and new != guess}
    return Seed(tuple(calls), forms)


def _resized_form(seed: Seed, name: str, lengths: Lengths) -> Form:
    """Indices stay below every size that they were below."""
    form = seed.forms[name]
    fitting = [size for other in seed.forms.values() for size in other.shape if size >= form.bound]
    bound = min(min((lengths.get(size, size) for size in fitting), default=SMALL), SMALL) if form.bound else 0
    return replace(
        form, shape=tuple(lengths.get(size, size) for size in form.shape), bound=max(bound, bool(form.bound))
    )


def _with_fitting_numbers(
    call: Call, lengths: Lengths, tensors: dict[str, Any], wanted: list[Shape]
) -> tuple[Call, tuple[Any, ...]] | None:
    """The first guess that gives the wanted shapes, or else the first that gives their ranks. With its results."""
    valid = None
    for guess in itertools.islice(_guesses(call, lengths), _MOST_GUESSES):
        with suppress(Rejected):
            made = as_tensors(run_call(guess, tensors))
            shapes = [tuple(tensor.shape) for tensor in made]
            if shapes == wanted:
                return guess, made
            if not valid and list(map(len, shapes)) == list(map(len, wanted)) and all(map(all, shapes)):
                valid = guess, made
    return valid


def _guesses(call: Call, lengths: Lengths) -> Iterator[Call]:
    """A large number that equals a size is taken for that size at first. A small one may be an axis just as well."""
    numbers = list(call.atoms())
    places = [
        i for i, atom in enumerate(numbers) if type(atom) is int and lengths.get(abs(atom), abs(atom)) != abs(atom)
    ]
    large = tuple(place for place in places if abs(numbers[place]) > SMALL)
    subsets = (some for count in range(len(places)) for some in itertools.combinations(places, count))
    for some in itertools.chain(dict.fromkeys([large, tuple(places)]), (some for some in subsets if some != large)):
        yield with_atoms(call, {i: lengths[abs(numbers[i])] * (1 if numbers[i] > 0 else -1) for i in some})
