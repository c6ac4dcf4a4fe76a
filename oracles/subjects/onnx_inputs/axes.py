"""The axes that an ONNX model declares for its inputs, and the sizes that the user gives them."""

import ast
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx

from generators.inputs.space import Size, Sizes
from oracles.cases import BadInput
from oracles.given_sizes import GivenSizes
from oracles.onnx_graphs import graphs

_NAMELESS = ("", "?", "*", "None", "-1")  # two axes that are called so need not be equal
_LONGEST_FORMULA = 200
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda left, right: left // right if right else 0,
}


@dataclass(frozen=True)
class Axis:
    """A number, a dim, or a formula of dims. Exporters name an axis after how it follows from others."""

    text: str
    formula: ast.expr

    @cached_property
    def dims(self) -> tuple[str, ...]:
        return _names_in(self.formula)

    @property
    def is_a_dim(self) -> bool:
        return isinstance(self.formula, ast.Name)

    def at(self, sizes: Sizes) -> int:
        return max(_evaluate(self.formula, sizes), 0)

    @property
    def linear(self) -> Size | None:
        for part in (part for part in ast.walk(self.formula) if isinstance(part, ast.BinOp)):
            multiplies_dims = isinstance(part.op, ast.Mult) and _names_in(part.left) and _names_in(part.right)
            if multiplies_dims or isinstance(part.op, ast.FloorDiv):
                return None
        zeros = dict.fromkeys(self.dims, 0)
        constant = _evaluate(self.formula, zeros)
        return Size(constant, tuple((dim, _evaluate(self.formula, zeros | {dim: 1}) - constant) for dim in self.dims))


Axes = Mapping[str, Sequence[Axis]]  # by the name of an input


def declared_axes(inputs: Sequence[onnx.ValueInfoProto], shapes: Mapping[str, Sequence[int]]) -> Axes:
    """An input that declares no rank has that of its shape in `shapes`, or else is left out."""
    plain = {dim.dim_param for value in inputs for dim in value.type.tensor_type.shape.dim}
    axes = {}
    for value in inputs:
        dims: Sequence[onnx.TensorShapeProto.Dimension] = value.type.tensor_type.shape.dim
        if graphs.shape_of(value) is None:
            if value.name not in shapes:
                continue
            dims = [onnx.TensorShapeProto.Dimension() for _ in shapes[value.name]]
        axes[value.name] = [_axis(dim, f"{value.name}[{i}]", plain) for i, dim in enumerate(dims)]
    return axes


def dims_of(axes: Axes) -> list[str]:
    return list(dict.fromkeys(dim for some in axes.values() for axis in some for dim in axis.dims))


def shapes_at(axes: Axes, sizes: Sizes) -> dict[str, tuple[int, ...]]:
    return {name: tuple(axis.at(sizes) for axis in some) for name, some in axes.items()}


def describe(axes: Iterable[Axis]) -> str:
    return f"[{', '.join(axis.text for axis in axes)}]"


def pinned_sizes(axes: Axes, given: GivenSizes) -> dict[str, int]:
    """Of the dims that `--shape` and `--dim` settle. Raises `BadInput` where they contradict the model."""
    asked = [*_asked_by_dim(axes, given.dims), *_asked_by_shape(axes, given.shapes)]
    sizes: dict[str, int] = {}
    for axis, size, flag in sorted(asked, key=lambda one: (len(one[0].dims), not one[0].is_a_dim)):
        if free := [dim for dim in axis.dims if dim not in sizes]:
            sizes |= _solve(axis, size, sizes | dict.fromkeys(free, 1), free[0])
        if axis.at(sizes) != size:
            others = ", ".join(f"{dim}={sizes[dim]}" for dim in axis.dims)
            raise BadInput(f"{flag} makes the axis {axis.text!r} {size}, which does not go with {others}")
    return sizes


def _asked_by_dim(axes: Axes, dims: Mapping[str, int]) -> Iterable[tuple[Axis, int, str]]:
    known = {dim: Axis(dim, ast.Name(dim)) for dim in dims_of(axes)}
    known |= {axis.text: axis for some in axes.values() for axis in some if axis.dims}
    for name, size in dims.items():
        if name not in known:
            has = f"they are {', '.join(known)}" if known else "all of its sizes are fixed"
            hint = ". That is an input, whose whole shape --shape gives" if name in axes else ""
            raise BadInput(f"--dim {name}: the model's inputs have no axis of that name; {has}{hint}")
        yield known[name], size, f"--dim {name}"


def _asked_by_shape(axes: Axes, shapes: Mapping[str, Sequence[int]]) -> Iterable[tuple[Axis, int, str]]:
    for name, shape in shapes.items():
        if name not in axes:
            hint = ". That is an axis, whose size --dim gives" if name in dims_of(axes) else ""
            raise BadInput(f"--shape {name}: the model has no input of that name; they are {', '.join(axes)}{hint}")
        pairs = list(zip(axes[name], shape, strict=False))
        if len(shape) != len(axes[name]) or any(not axis.dims and axis.at({}) != size for axis, size in pairs):
            raise BadInput(f"--shape {name} is {list(shape)}, but the model takes {describe(axes[name])}")
        yield from ((axis, size, f"--shape {name}") for axis, size in pairs)


def _solve(axis: Axis, size: int, sizes: dict[str, int], dim: str) -> dict[str, int]:
    """With the size of `dim` at which the axis is this long, if there is one."""
    candidates = [size] if axis.is_a_dim else range(min(64 * size, 1 << 16) + 1)
    return sizes | {dim: next((one for one in candidates if axis.at(sizes | {dim: one}) == size), 1)}


def _axis(dim: onnx.TensorShapeProto.Dimension, own_name: str, plain: Collection[str]) -> Axis:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return Axis(str(dim.dim_value), ast.Constant(dim.dim_value))
    text = own_name if dim.dim_param in _NAMELESS else dim.dim_param
    return Axis(text, _formula(text, plain) or ast.Name(text))


def _formula(text: str, plain: Collection[str]) -> ast.expr | None:
    try:
        formula = ast.parse(text, mode="eval").body if len(text) <= _LONGEST_FORMULA else None
        if formula is None or isinstance(formula, ast.Name):
            return None
        _evaluate(formula, dict.fromkeys(_names_in(formula), 1))
    except (SyntaxError, ValueError):
        return None
    is_hyphenated = "-" in text and " " not in text and not set(_names_in(formula)) & set(plain)  # as "batch-size"
    return None if is_hyphenated else formula


def _names_in(formula: ast.expr) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part.id for part in ast.walk(formula) if isinstance(part, ast.Name)))


def _evaluate(formula: ast.expr, sizes: Sizes) -> int:
    match formula:
        case ast.Name(name):
            return sizes[name]
        case ast.Constant(int(number)):
            return number
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(left, sizes), _evaluate(right, sizes))
    raise ValueError("not a formula of sizes")
