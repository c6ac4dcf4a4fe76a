"""Runs programs in eager PyTorch, which is the judge of what is valid."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import numpy as np
import torch

from generators.catalogue import catalogue, libraries, plugin_functions, require_catalogued
from generators.eager.aten_mode import AtenMode, call_torch
from generators.eager.bodies import RunningBody
from generators.eager.control_flow import CONSTRUCTS
from generators.eager.results import contents, flattened, is_packed, is_quantized, is_sequence, nesting_of
from generators.eager.undefined import Watcher
from generators.origins import raise_if_ours
from generators.program.dtypes import ALL_DTYPES
from generators.program.program import (
    Arg,
    Body,
    Call,
    InvalidProgram,
    Layer,
    Program,
    Ref,
    Tensor,
    layers_of,
    map_atoms,
)
from generators.program.render import render_autocast, render_class, render_expression, render_layer
from generators.program.values import from_array, to_array

MAX_ELEMENTS = 20_000  # in any one result; bounds the work of a case
_GROWTH = 64
_ABOUT_DTYPES = re.compile(r"not implemented for|dtype|type", re.IGNORECASE)


class Rejected(Exception):
    """PyTorch does not accept the call, or does not promise its result."""


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def array_to_torch(array: np.ndarray) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    # An empty array would bring its own strides, which the same tensor in a repro script does not have.
    return torch.from_numpy(array.copy()).clone(memory_format=torch.contiguous_format)


def torch_to_array(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    return tensor.view(torch.int16).numpy().view("bfloat16") if tensor.dtype == torch.bfloat16 else tensor.numpy()


def to_torch(tensor: Tensor) -> torch.Tensor:
    return array_to_torch(to_array(tensor))


def from_torch(tensor: torch.Tensor) -> Tensor:
    return from_array(torch_to_array(tensor))


def build_module(program: Program) -> torch.nn.Module:
    require_catalogued(program)
    namespace = _namespace() | {_stand_in(spelling): construct.plain for spelling, construct in CONSTRUCTS.items()}
    exec(_compile(render_class(program), "<program>", "exec"), namespace)
    del namespace["__name__"]  # or dynamo, to trace a body, tries to import a module of that name
    return namespace["Model"]().eval()


def compiles_its_bodies(program: Program) -> bool:
    """Whether the real `torch.cond` and loops take them, outside an export. That takes a second to find out."""
    require_catalogued(program)
    namespace = _namespace()
    exec(render_class(program), namespace)
    del namespace["__name__"]
    try:
        with _refusals(), torch.no_grad():
            namespace["Model"]().eval()(*input_sets(program)[0])
    except Rejected:
        return False
    return True


def input_sets(program: Program) -> list[tuple[torch.Tensor, ...]]:
    runs = zip(*((leaf.value, *leaf.more_values) for leaf in program.inputs), strict=True)
    return [tuple(map(to_torch, run)) for run in runs] or [()]


def run_call(call: Call, values: dict[str, Any], limit: int = MAX_ELEMENTS) -> Any:
    """What one call returns: nothing, a size (a Python int), a tensor or a sequence of tensors."""
    if call.bodies:
        return _run_construct(call, values, limit)[0]
    code = _compile(render_expression(call, _layer_names(call)), "<call>", "exec" if call.spelling == "[]=" else "eval")
    values = _with_layers(call, values)
    watcher = Watcher()
    with _refusals(), eval(render_autocast(call.autocast), _namespace()) if call.autocast else nullcontext():
        _require_precondition(call, values)
        with watcher:
            result = eval(code, _namespace(), values)
        if not call.mutates:  # when watched, some ops take another path, which accepts more
            result = eval(code, _namespace(), values)
    _require_more_than_a_skipped_check(call, code, values)
    if reason := watcher.verdict():
        raise Rejected(reason)
    if type(result) is int and abs(result) <= MAX_ELEMENTS:
        return result
    if type(result) is bool and not any(torch.is_tensor(values[name]) for name in call.reads()):
        return result  # a comparison of sizes
    with _refusals():  # some kernels make a quantized tensor whose zero point lies outside its dtype
        tensors = list(map(contents, as_tensors(result)))
    for tensor in tensors:
        if (
            not torch.is_tensor(tensor)
            or dtype_name(tensor) not in ALL_DTYPES
            or tensor.numel() > limit
            or min(tensor.shape, default=0) < 0
        ):
            raise Rejected("the result is not a small tensor of a known dtype")
    return result


def _run_construct(call: Call, values: dict[str, Any], limit: int) -> tuple[Any, dict[str, torch.Tensor]]:
    """What it returns, and what its bodies were given on their first and last trips."""
    if call.spelling not in CONSTRUCTS:
        raise InvalidProgram(f"{call.spelling!r} takes no function")
    if call.autocast:
        raise Rejected("a region of autocast is made of plain calls")
    construct = CONSTRUCTS[call.spelling]

    def given(arg: Arg) -> Any:
        if isinstance(arg, Body):
            return RunningBody(arg, values, partial(_results_of, limit=limit), construct.may_repeat_operands)
        return map_atoms(arg, lambda atom: values[atom.name] if isinstance(atom, Ref) else atom)

    args, kwargs = [given(arg) for arg in call.args], {key: given(value) for key, value in call.kwargs}
    with _refusals():
        if not _takes(construct.checked, args, kwargs):
            raise Rejected("the construct takes other arguments")
        result = construct.checked(*args, **kwargs)
    if any(tensor.numel() > limit for tensor in as_tensors(result)):
        raise Rejected("the result is not a small tensor")
    bodies = enumerate(arg for arg in args if isinstance(arg, RunningBody))
    trips = ((index, trip, body.given[trip]) for index, body in bodies for trip in (0, -1))
    return result, {call.given_to(index, trip, name): some[name] for index, trip, some in trips for name in some}


def _results_of(call: Call, values: dict[str, Any], limit: int) -> dict[str, Any]:
    """By name. For a construct, also what its bodies were given."""
    if not values.keys() >= set(call.reads()):
        raise Rejected("the call reads a value that is not there")
    result, inside = _run_construct(call, values, limit) if call.bodies else (run_call(call, values, limit), {})
    made = as_tensors(result)
    if len(made) != len(call.results) or (call.unpacks, call.nesting) != (is_sequence(result), nesting_of(result)):
        raise Rejected("the call returns another number of results")
    return dict(zip(call.results, made, strict=True)) | inside


def run_watched(call: Call, values: dict[str, Any], mode: AtenMode) -> None:
    """For a call that is known to be valid, and has no bodies."""
    values = _with_layers(call, values)
    with mode:
        exec(_compile(render_expression(call, _layer_names(call)), "<call>", "exec"), _namespace(), values)


def _layer_names(call: Call) -> dict[str, str]:
    return {layer.digest: f"layer{i}" for i, layer in enumerate(layers_of((call,)))}


def _with_layers(call: Call, values: dict[str, Any]) -> dict[str, Any]:
    names = _layer_names(call)
    return values | {names[layer.digest]: build_layer(layer) for layer in layers_of((call,))}


def build_layer(layer: Layer) -> torch.nn.Module:
    """Raises `Rejected` if PyTorch does not accept its arguments or its state."""
    return _layer(layer.digest, layer)


@lru_cache(maxsize=64)
def _layer(digest: str, layer: Layer) -> torch.nn.Module:
    """The digest keeps apart what `==` does not, such as 1 and True."""
    source, namespace = "\n".join(render_layer("layer", layer)), _namespace()
    with _refusals():
        exec(source, namespace)
    return namespace["layer"].eval()


def as_tensors(result: Any) -> tuple[Any, ...]:
    return flattened(result)


def trace(program: Program, run: int = 0) -> dict[str, Tensor]:
    """Every value by name, as it was when it was made. Raises `Rejected` unless the program is valid and defined.

    A size appears as a 0-d int64 tensor.
    """
    seen, numbers = _run(program, run)
    if numbers.intersection(program.outputs):
        raise Rejected("only a plain tensor can be an output")
    if run and any(leaf.value.shape != seen[leaf.name].shape for leaf in program.inputs):
        _require_same_graph(program, seen)
    return seen


def outputs_without_views(program: Program, run: int) -> list[np.ndarray] | None:
    """What would come out if no two values shared memory, so that a write reached only the value that it names."""
    values = {leaf.name: to_torch(leaf.value_in(run)) for leaf in program.leaves}
    try:
        for call in program.calls:
            made = as_tensors(run_call(call, values))
            copies = (one.clone() if torch.is_tensor(one) and not call.mutates else one for one in made)
            values.update(zip(call.results, copies, strict=False))
    except Rejected:
        return None
    return [torch_to_array(values[name]) for name in program.outputs]


def sizes(program: Program) -> frozenset[str]:
    """The results that cannot be outputs: Python ints, such as `x.size(0)`, packed sequences and quantized tensors."""
    return _run(program, 0)[1]


def _run(program: Program, run: int) -> tuple[dict[str, Tensor], frozenset[str]]:
    require_catalogued(program)
    seen = {leaf.name: leaf.more_values[run - 1] if run and leaf.more_values else leaf.value for leaf in program.leaves}
    leaves = {name: to_torch(value) for name, value in seen.items()}
    values = dict(leaves)
    # A piece of a real model is as large as it is.
    limit = max([MAX_ELEMENTS, *(_GROWTH * leaf.value.size for leaf in program.leaves)])
    for call in program.calls:
        made = _results_of(call, values, limit)
        values.update(made)
        seen.update((name, from_torch(torch.as_tensor(contents(values[name])))) for name in made)
    if any(tensor._version for tensor in leaves.values()):
        raise Rejected("the program writes to a leaf, which an ONNX model cannot do")
    return seen, frozenset(name for name, value in values.items() if not torch.is_tensor(value) or is_quantized(value))


def _require_same_graph(program: Program, seen: dict[str, Tensor]) -> None:
    """An export holds for other sizes of its dynamic axes, but not for other ranks, which `squeeze` can bring."""
    for name, first in _run(program, 0)[0].items():
        if (first.dtype, len(first.shape)) != (seen[name].dtype, len(seen[name].shape)):
            raise Rejected("a value has another rank or dtype than it had at export")
    for leaf in program.inputs:
        pairs = enumerate(zip(leaf.value.shape, seen[leaf.name].shape, strict=True))
        if any(before != after and axis not in leaf.dynamic_axes for axis, (before, after) in pairs):
            raise Rejected("an axis that is not dynamic changes its size")


def _require_more_than_a_skipped_check(call: Call, code: CodeType, values: dict[str, Any]) -> None:
    """Many ops return early on an empty tensor, before they look at its dtype. That promises nothing."""
    operands = {name: values[name] for name in call.reads() if torch.is_tensor(values[name])}
    if any(tensor.is_quantized and not tensor.numel() for tensor in operands.values()):
        raise Rejected("quantized kernels do not check for an empty tensor")
    if all(tensor.numel() for tensor in operands.values()):
        return
    filled = values | {name: one.new_zeros([size or 1 for size in one.shape]) for name, one in operands.items()}
    try:
        with _refusals(), Watcher():
            _require_precondition(call, filled)
            eval(code, _namespace(), filled)
    except Rejected as error:
        if _ABOUT_DTYPES.search(str(error)):
            raise


def _require_precondition(call: Call, values: dict[str, Any]) -> None:
    holds = catalogue()[call.op].precondition
    if holds is None:
        return
    given = call.map_atoms(lambda atom: values[atom.name] if isinstance(atom, Ref) else atom)
    if call.layer:
        _check_as_a_layer_should(build_layer(call.layer), given)
    elif not _takes(holds, given.args) or not holds(*given.args):
        raise Rejected("the arguments do not fit each other")


def _check_as_a_layer_should(layer: torch.nn.Module, given: Call) -> None:
    """A layer checks its own arguments, except an LSTM on a packed sequence, whose kernel then reads beyond them."""
    sequence: Any = next(iter(given.args), None)
    state = dict(given.kwargs).get("hx")
    if not isinstance(layer, torch.nn.LSTM) or not is_packed(sequence):
        return
    if state is None:
        call_torch(layer.check_input, (sequence.data, sequence.batch_sizes), {})
    else:
        call_torch(layer.check_forward_args, (sequence.data, state, sequence.batch_sizes), {})


def _takes(function: Callable[..., object], args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs or {})
    except TypeError:
        return False
    return True


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError, ArithmeticError, AttributeError) as error:
        raise_if_ours(error, but_for_objections=True)
        raise Rejected(str(error)) from error


@lru_cache(maxsize=4096)
def _compile(source: str, name: str, mode: str) -> CodeType:
    for spelling in CONSTRUCTS:
        source = source.replace(f"{spelling}(", f"{_stand_in(spelling)}(")
    return compile(source, name, mode)


def _stand_in(spelling: str) -> str:
    return "_" + spelling.rpartition(".")[2]


def resolve(spelling: str) -> Any:
    """The function that a catalogued spelling such as `F.pad` names."""
    return eval(spelling, _namespace())


def _namespace() -> dict[str, Any]:
    constructs = {_stand_in(spelling): construct.checked for spelling, construct in CONSTRUCTS.items()}
    constants = {"__name__": "program", "inf": math.inf, "nan": math.nan}
    return {
        **libraries,
        **plugin_functions,
        **constants,
        "torch": torch,
        "F": torch.nn.functional,
        "nn": torch.nn,
        **constructs,
    }
