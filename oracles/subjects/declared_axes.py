"""Reads the three ways in which a user declares dynamic axes, into one form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from oracles import messages
from oracles.cases import BadInput
from oracles.subjects.model_driver import specs_by_id, tensors_in


@dataclass(frozen=True)
class Axis:
    """Its size is `factor * dim + offset`, for a dim within the range."""

    dim: str = ""  # if the user has named it
    least: int = 1
    most: int | None = None
    factor: int = 1
    offset: int = 0
    may_be_fixed: bool = False  # by the exporter, as `Dim.AUTO` allows


DeclaredAxes = Mapping[int, Mapping[int, Axis]]  # by a tensor's position among all the tensors of the inputs, and axis


def from_dynamic_shapes(model: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> DeclaredAxes:
    try:
        specs = specs_by_id(model, args, kwargs, dynamic_shapes)
    except KeyError as error:
        raise BadInput(f"`dynamic_shapes` names {error}, which is not among the inputs") from error
    except (TypeError, ValueError) as error:
        raise BadInput(f"`dynamic_shapes` must have the form of the inputs: {messages.summarize(error)}") from error
    declared = {}
    for position, tensor in enumerate(tensors_in((args, kwargs))):
        spec = specs.get(id(tensor)) or {}
        if not isinstance(spec, dict | list | tuple):
            raise BadInput(f"`dynamic_shapes` must give a tensor its axes, like {{0: 'batch'}}, not {spec!r}")
        sizes = spec.items() if isinstance(spec, dict) else enumerate(spec)
        axes = {_within(axis, tensor, "dynamic_shapes"): _axis_of(size) for axis, size in sizes}
        declared[position] = {index: axis for index, axis in axes.items() if axis}
    return declared


def from_dynamic_axes(
    given: Any, values: Mapping[int | str, Any], tensors: Sequence[torch.Tensor], outputs: Sequence[str]
) -> DeclaredAxes:
    """`values` holds each input under its position and its names. What is said of one holds for all its tensors."""
    if not isinstance(given, dict) or not all(isinstance(axes, list | tuple | dict) for axes in given.values()):
        raise BadInput(f"`dynamic_axes` must map inputs to their axes, like {{0: [0]}}, not {given!r}")
    positions, declared = {id(tensor): position for position, tensor in enumerate(tensors)}, {}
    for key, axes in given.items():
        if key in outputs and key not in values:
            continue
        if not tensors_in(values.get(key)):
            known = ", ".join(repr(name) for name, value in values.items() if tensors_in(value))
            raise BadInput(f"`dynamic_axes` names {key!r}, which is no input that holds a tensor: choose from {known}")
        names = axes if isinstance(axes, dict) else dict.fromkeys(axes, "")
        for tensor in tensors_in(values[key]):
            named = {_within(axis, tensor, "dynamic_axes"): Axis(str(name or "")) for axis, name in names.items()}
            declared[positions[id(tensor)]] = named
    return declared


def from_program(program: Any) -> DeclaredAxes:
    """An `ExportedProgram` has symbols for sizes, and knows their ranges."""
    inputs = (node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs)
    examples = [node.meta["val"] for node in inputs if torch.is_tensor(node.meta.get("val"))]
    declared: dict[int, dict[int, Axis]] = {position: {} for position in range(len(examples))}
    for position, example in enumerate(examples):
        for index, size in enumerate(example.shape):
            if not isinstance(size, torch.SymInt) or not size.node.expr.free_symbols:
                continue
            formula, (symbol, *others) = size.node.expr, size.node.expr.free_symbols
            bounds = program.range_constraints.get(symbol)
            if others or bounds is None:  # how it follows the other sizes is found out by trying
                declared[position][index] = Axis()
                continue
            offset = int(formula.subs(symbol, 0))
            most = int(bounds.upper) if bounds.upper.is_Integer else None
            least = int(bounds.lower) if bounds.lower > 2 else 1  # torch writes 2 for any size
            declared[position][index] = Axis(f"_{symbol}", least, most, int(formula.subs(symbol, 1)) - offset, offset)
    return declared


def _within(axis: Any, tensor: torch.Tensor, setting: str) -> int:
    if type(axis) is not int or not -tensor.ndim <= axis < tensor.ndim:
        raise BadInput(f"`{setting}` names the axis {axis!r} of an input of shape {list(tensor.shape)}")
    return axis % tensor.ndim


def _axis_of(size: Any) -> Axis | None:
    if size is None or isinstance(size, int):
        return None
    if isinstance(size, str):
        return Axis(size)
    if isinstance(size, torch.export.Dim):
        root, formula = getattr(size, "root", size), getattr(size, "fn", lambda dim: dim)
        return Axis(root.__name__, *_range_of(root), formula(1) - formula(0), formula(0))
    if not isinstance(size, type(torch.export.Dim.AUTO)):
        raise BadInput(f"`dynamic_shapes` has {size!r} for an axis, which is no Dim, name or None")
    if size.type == torch.export.Dim.STATIC.type:
        return None
    return Axis("", *_range_of(size), may_be_fixed=size.type == torch.export.Dim.AUTO.type)


def _range_of(dim: Any) -> tuple[int, int | None]:
    return max(dim.min or 1, 1), dim.max if isinstance(dim.max, int) else None
