"""The inputs that an ONNX model takes beside its example: which dims can change, together with which, and how far."""

import bisect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from generators.inputs.roles import with_roles
from generators.inputs.space import Dim, Input, InputSpace, Role, Size
from generators.inputs.variants import Variant, arrays_of
from generators.program.dtypes import INTEGERS, integer_range
from generators.program.values import is_float
from oracles.onnx_graphs import graphs
from oracles.results.outputs import Feeds
from oracles.subjects.onnx_inputs.axes import Axis, declared_axes
from oracles.subjects.onnx_inputs.filling import DIVISORS
from oracles.subjects.onnx_inputs.trials import Trials, Trouble
from oracles.subjects.onnx_inputs.uses import Use, uses_of

_STEPS = (1, -1, 2, 4, 8, 16, 32, 64)
_MAX_RUNS = 200


class Suitability:
    """Other inputs suit the model if they bring no trouble that the example does not. Raises `NoWitness`."""

    def __init__(self, trials: Trials, example: Feeds) -> None:
        self.trials = trials
        misfits = trials.misfits(example)
        self.takes_the_example = all(misfit.trouble != Trouble.DOES_NOT_FIT for misfit in misfits)
        self._usual = {(misfit.trouble, misfit.node) for misfit in misfits if misfit.trouble != Trouble.DOES_NOT_FIT}

    def objection(self, feeds: Feeds) -> str:
        return next(
            (one.reason for one in self.trials.misfits(feeds) if (one.trouble, one.node) not in self._usual), ""
        )


def find_space(suitability: Suitability, example: Feeds, pinned: Collection[str]) -> InputSpace:
    """The names of axes do not tell all, so each dim is tried. The `pinned` ones keep their sizes."""
    model = suitability.trials.inferred
    axes = declared_axes(graphs.real_inputs(model), {name: array.shape for name, array in example.items()})
    pairs = [pair for name, array in example.items() for pair in zip(axes[name], array.shape, strict=True)]
    sizes = {axis.text: size for axis, size in pairs if axis.is_a_dim}
    forms = {axis.text: _form(axis, size, sizes, pinned) for axis, size in pairs}
    sizes |= {axis.text: size for axis, size in pairs if axis.dims}
    dims = dict.fromkeys(dim for form in forms.values() for dim, _ in form.terms)
    inputs = [Input(name, array, tuple(forms[axis.text] for axis in axes[name])) for name, array in example.items()]
    uses = uses_of(model)
    declared = _with_roles(InputSpace(tuple(inputs), tuple(Dim(dim, sizes[dim]) for dim in dims)), uses, forms)
    free, ties = _Survey(declared, suitability).free_dims()
    inputs = [replace(one, axes=tuple(_substitute(axis, ties) for axis in one.axes)) for one in inputs]
    forms = {text: _substitute(form, ties) for text, form in forms.items()}
    return _with_roles(InputSpace(tuple(inputs), tuple(free)), uses, forms)


def _form(axis: Axis, size: int, sizes: Mapping[str, int], pinned: Collection[str]) -> Size:
    if set(axis.dims) <= set(pinned):
        return Size(size)
    if axis.linear and set(axis.dims) <= set(sizes) and axis.at(sizes) == size:
        return _substitute(axis.linear, {dim: Size(sizes[dim]) for dim in axis.dims if dim in pinned})
    return Size.of(axis.text)


def _substitute(size: Size, forms: Mapping[str, Size]) -> Size:
    constant, terms = size.constant, dict[str, int]()
    for dim, factor in size.terms:
        form = forms.get(dim, Size.of(dim))
        constant += factor * form.constant
        for other, times in form.terms:
            terms[other] = terms.get(other, 0) + factor * times
    return Size(constant, tuple(terms.items()))


def _with_roles(space: InputSpace, uses: Mapping[str, Use], forms: Mapping[str, Size]) -> InputSpace:
    seen = {one.name: known for one in space.inputs if (known := _as_used(one, uses[one.name], forms))}
    return with_roles(space, seen)


def _as_used(one: Input, use: Use, forms: Mapping[str, Size]) -> Input | None:
    if isinstance(use.table, int) and one.example.dtype.name in INTEGERS:
        return replace(one, role=Role.IDS, low=0, high=min(use.table - 1, integer_range(one.example.dtype.name)[1]))
    if isinstance(use.table, str) and use.table in forms:
        return replace(one, role=Role.INDICES, bound=forms[use.table])
    if use.is_a_setting or (use.table and is_float(one.example)):
        return replace(one, role=Role.FIXED)
    if use.divides and one.example.dtype.name in INTEGERS and np.any(one.example > 1):
        return replace(one, role=Role.IDS, low=DIVISORS[0], high=max(DIVISORS[1], int(one.example.max())))
    return None


class _Survey:
    def __init__(self, space: InputSpace, suitability: Suitability) -> None:
        self._space, self._suitability, self._sizes = space, suitability, space.example_sizes
        self._runs_left = _MAX_RUNS

    def free_dims(self) -> tuple[list[Dim], dict[str, Size]]:
        """Those that lead, and how each of the others follows from them."""
        free, ties = dict[str, Dim](), dict[str, Size]()
        for dim in sorted(self._space.dims, key=lambda dim: dim.example):  # a sum comes after its terms
            if dim.name in ties:
                continue
            step, followers = self._way_to_change(dim, [name for name in self._sizes if name not in (dim.name, *free)])
            if not step:
                free[dim.name] = replace(dim, least=dim.example, most=dim.example)
                continue
            free[dim.name] = self._with_its_range(dim, step, [dim.name, *followers])
            for name in followers:
                form = ties.get(name, Size(self._sizes[name]))
                ties[name] = Size(form.constant - dim.example, (*form.terms, (dim.name, 1)))
        return [free[dim.name] for dim in self._space.dims if dim.name in free], ties

    def _way_to_change(self, dim: Dim, others: Sequence[str]) -> tuple[int, list[str]]:
        """The least step that it can take, and the fewest dims that have to take it too. 0 if there is none."""
        equal = [name for name in others if self._sizes[name] == dim.example]
        longer = [name for name in others if self._sizes[name] > dim.example]
        companies = dict.fromkeys(map(tuple, [[], equal, *([name] for name in longer), [*equal, *longer]]))
        # A size of 1 fits anything, by broadcasting, so a step down to it shows no freedom.
        steps = (step for step in dict.fromkeys([*_STEPS, dim.example]) if step > 0 or dim.example + step > 1)
        for step in steps:
            for company in companies:
                if self._takes([dim.name, *company], step):
                    return step, self._fewest(dim, list(company), step)
        return 0, []

    def _fewest(self, dim: Dim, company: list[str], step: int) -> list[str]:
        for name in list(company) if len(company) > 1 else ():
            fewer = [other for other in company if other != name]
            if self._takes([dim.name, *fewer], step):
                company = fewer
        return company

    def _with_its_range(self, dim: Dim, step: int, moving: Sequence[str]) -> Dim:
        smaller = range(dim.example % abs(step) or abs(step), dim.example, abs(step))
        first = bisect.bisect_left(smaller, True, key=lambda size: self._takes(moving, size - dim.example))
        least = smaller[first] if first < len(smaller) else dim.example
        return replace(dim, least=least, most=dim.example if step < 0 else None, step=abs(step))

    def _takes(self, moving: Collection[str], step: int) -> bool:
        sizes = tuple(size + step if name in moving else size for name, size in self._sizes.items())
        variant = replace(Variant.example(self._space), sizes=sizes)
        least = min(min(shape, default=1) for shape in variant.shapes(self._space))
        if not self._runs_left or least < 0 or any(self._sizes[name] + step < 1 for name in moving):
            return False
        self._runs_left -= 1
        names = (one.name for one in self._space.inputs)
        return not self._suitability.objection(dict(zip(names, arrays_of(variant, self._space), strict=True)))
