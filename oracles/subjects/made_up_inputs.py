"""Inputs for an ONNX file that comes without any. They are tried on the model, so that no error is their fault."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from generators.program.dtypes import DTYPES, FLOATS
from oracles.backends.base import Backend
from oracles.backends.registry import WITNESSES
from oracles.cases import BadInput
from oracles.checks import spec
from oracles.given_sizes import GivenSizes
from oracles.onnx_graphs import graphs
from oracles.stages import Stage, during
from oracles.subjects.onnx_inputs.axes import Axes, declared_axes, dims_of, pinned_sizes, shapes_at
from oracles.subjects.onnx_inputs.filling import Filler
from oracles.subjects.onnx_inputs.fitting import Fitting
from oracles.subjects.onnx_inputs.trials import NoWitness, Trials
from oracles.subjects.onnx_inputs.uses import uses_of

_MAX_ELEMENTS = 1 << 26


@dataclass(frozen=True)
class MadeUp:
    arrays: list[np.ndarray]  # in the order of the model's inputs
    pinned: tuple[str, ...]  # the dims whose sizes the user has given


def make_up(model: onnx.ModelProto, given: GivenSizes, witnesses: Sequence[Backend] = WITNESSES) -> MadeUp:
    """Raises `BadInput` if the model takes none of those that are tried, and others might do."""
    wanted = graphs.real_inputs(model)
    axes = declared_axes(wanted, given.shapes)
    dtypes = {value.name: _dtype(value, axes) for value in wanted}
    pinned, trials = pinned_sizes(axes, given), Trials(model, witnesses)
    fitting = Fitting(trials, Filler(axes, dtypes, uses_of(trials.inferred)), pinned)
    for name, shape in shapes_at(axes, dict(fitting.first.sizes)).items():
        if math.prod(shape) > _MAX_ELEMENTS:
            raise BadInput(f"input {name!r} would be {list(shape)}; at most {_MAX_ELEMENTS} elements are made up")
    # With fixed sizes and only floats, an error is the model's or the runtime's.
    leaves_a_choice = bool(dims_of(axes)) or any(dtype not in FLOATS for dtype in dtypes.values())
    try:
        choice = fitting.best() if _is_valid(model) else fitting.first
    except NoWitness:  # and so nobody can be blamed on these
        choice = fitting.first
    is_refused = trials.witness is not witnesses[0]  # whatever the inputs, which is worth a verdict
    if choice is None and leaves_a_choice and not is_refused:
        raise BadInput(_why_none_fit(fitting, axes))
    return MadeUp(list(fitting.feeds(choice or fitting.first).values()), tuple(pinned))


def _dtype(value: onnx.ValueInfoProto, axes: Axes) -> str:
    dtype = graphs.dtype_of(value)
    if dtype is None or dtype not in DTYPES:
        raise BadInput(f"cannot make up input {value.name!r}, which is {dtype or 'of no type'}: give it with --inputs")
    if value.name not in axes:
        raise BadInput(f"the model declares no shape for input {value.name!r}: give it with --shape or --inputs")
    return dtype


def _is_valid(model: onnx.ModelProto) -> bool:
    with during(Stage.CHECK):
        return spec.check_fully(model) is None


def _why_none_fit(fitting: Fitting, axes: Axes) -> str:
    assert fitting.furthest is not None
    choice, misfit = fitting.furthest
    sizes = ", ".join(f"{dim}={size}" for dim, size in choice.sizes)
    at = f"with {sizes}, {misfit.reason}" if sizes else misfit.reason
    if fitting.free:
        return f"cannot make up inputs that the model takes: give sizes with --dim or --shape, or --inputs; {at}"
    if dims_of(axes):
        return f"the model does not run on made-up inputs of the given sizes: give others, or --inputs; {at}"
    return f"cannot make up values that the model takes: give them with --inputs; {at}"
