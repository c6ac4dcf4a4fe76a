"""Inputs for an ONNX file that comes without any. They are tried on the model, so that no error is their fault."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from generators.program import values
from generators.program.dtypes import DTYPES
from oracles.backends.base import Failed, Refused
from oracles.backends.registry import FAST_WITNESS, REFERENCE
from oracles.cases import BadInput
from oracles.checks import spec
from oracles.onnx_graphs import graphs
from oracles.stages import Stage, during
from oracles.subjects.opinions import outputs_of

_MAX_ELEMENTS = 1 << 26
# For a free axis that comes first in some input, which is mostly the batch, and for the other free axes.
_SIZES = ((2, 2), (2, 8), (2, 16), (2, 32), (2, 64), (1, 1), (1, 3), (1, 32), (8, 8), (1, 224), (1, 256), (1, 4096))
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}

Shapes = tuple[tuple[int, ...], ...]


def make_up_inputs(model: onnx.ModelProto, tries: bool = True) -> list[np.ndarray]:
    """The smallest on which the model gives finite outputs, or else the first on which it runs at all."""
    wanted, divisors = graphs.real_inputs(model), _divisors(model)
    choices = _choices_of_shapes(wanted)
    first = next(_fillings(wanted, choices[0], divisors))
    if not tries:
        return first
    runnable, complaint = None, ""
    for shapes in choices:
        for arrays in _fillings(wanted, shapes, divisors):
            try:
                outputs = _run(model, {value.name: array for value, array in zip(wanted, arrays, strict=True)})
            except Refused:
                return first
            except Failed as error:
                complaint = complaint or str(error)
                continue
            if all(output.size and (not values.is_float(output) or np.isfinite(output).all()) for output in outputs):
                return arrays
            runnable = runnable or arrays
            has_empty = not all(output.size for output in outputs)
        if runnable and not has_empty:  # larger sizes would be no more finite
            break
    if runnable is None and _leaves_a_choice(wanted, choices) and _is_valid(model):
        raise BadInput(f"cannot make up inputs that the model takes; give them with --inputs: {complaint}")
    return runnable or first


def _run(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    try:
        return outputs_of(FAST_WITNESS, model, feeds)
    except Refused:
        return outputs_of(REFERENCE, model, feeds)


def _leaves_a_choice(wanted: Sequence[onnx.ValueInfoProto], choices: Sequence[Shapes]) -> bool:
    """With fixed sizes and only floats, an error is the model's or the runtime's."""
    return len(choices) > 1 or any("int" in str(graphs.dtype_of(value)) for value in wanted)


def _is_valid(model: onnx.ModelProto) -> bool:
    with during(Stage.CHECK):
        return spec.check_fully(model) is None


def _choices_of_shapes(wanted: Sequence[onnx.ValueInfoProto]) -> list[Shapes]:
    for value in wanted:
        dtype, declared = graphs.dtype_of(value), graphs.shape_of(value)
        if dtype not in DTYPES or declared is None:
            raise BadInput(f"cannot make up input {value.name!r} ({dtype}, shape {declared}): give it with --inputs")
    choices = list(dict.fromkeys(_shapes(wanted, *sizes) for sizes in _SIZES))
    for value, shape in zip(wanted, choices[0], strict=True):
        if math.prod(shape) > _MAX_ELEMENTS:
            raise BadInput(f"input {value.name!r} has more than {_MAX_ELEMENTS} elements: give it with --inputs")
    # The largest sizes are for a signal, and not for an image.
    return choices[:1] + [shapes for shapes in choices[1:] if max(map(math.prod, shapes)) <= _MAX_ELEMENTS >> 4]


def _shapes(wanted: Sequence[onnx.ValueInfoProto], batch: int, other: int) -> Shapes:
    all_dims = [value.type.tensor_type.shape.dim for value in wanted]
    leading = {dims[0].dim_param for dims in all_dims if dims and dims[0].dim_param}

    def size_of(dim: Any, axis: int) -> int:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        # Exporters name an axis after how it follows from others, as in "past + length".
        with suppress(SyntaxError, ValueError, ZeroDivisionError):
            formula = ast.parse(dim.dim_param, mode="eval").body
            return max(_evaluate(formula, lambda name: batch if name in leading else other), 0)
        return batch if dim.dim_param in leading or axis == 0 else other

    return tuple(tuple(size_of(dim, axis) for axis, dim in enumerate(dims)) for dims in all_dims)


def _evaluate(formula: ast.expr, size_named: Callable[[str], int]) -> int:
    match formula:
        case ast.Name(name):
            return size_named(name)
        case ast.Constant(int(number)):
            return number
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(left, size_named), _evaluate(right, size_named))
    raise ValueError("not a formula of sizes")


def _fillings(
    wanted: Sequence[onnx.ValueInfoProto], shapes: Shapes, divisors: Collection[str]
) -> Iterator[list[np.ndarray]]:
    """Integers are often indices or masks, for which 0 and 1 are the likeliest to be valid; or else lengths."""
    usual = []
    for seed, (value, shape) in enumerate(zip(wanted, shapes, strict=True)):
        dtype = str(graphs.dtype_of(value))
        array = values.to_array(values.make(dtype, shape, "ordinary" if "float" in dtype else "fractions", seed))
        usual.append(np.where(array == 0, 1, array).astype(dtype) if value.name in divisors else array)
    yield usual
    for number in (1, 0, 2):
        yield [
            np.asarray(np.abs(array) / 4 + 0.125).astype(array.dtype)
            if values.is_float(array)
            else np.full_like(array, number or value.name in divisors)
            for value, array in zip(wanted, usual, strict=True)
        ]


def _divisors(model: onnx.ModelProto) -> set[str]:
    """The values whose elements may end up as a divisor. An index or a condition only picks one."""
    nodes = [node for graph in graphs.all_graphs(model.graph) for node in graph.node]
    found: set[str] = set()
    for node in reversed(nodes):
        if node.op_type in ("Div", "Mod"):
            found.update(node.input[1:])
        if found.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            found.update(node.input[:1] if node.op_type.startswith("Gather") else node.input)
    integers = {value.name for value in model.graph.input if "int" in str(graphs.dtype_of(value))}
    return found & integers
