"""Finds the condition on sizes that `torch.export` took for granted, and that other inputs do not meet."""

import copy
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
import torch
from torch.utils import _pytree as pytree

from oracles import messages
from oracles.exporters.base import Inputs, Request
from oracles.exporters.freezing import Comparisons, Freeze, first_fork, is_close

_DECLARED_IN = "non_strict_utils.py"  # where torch takes the ranges that the user has given

Stack = Sequence[traceback.FrameSummary]


def freeze(request: Request, program: Any, inputs: Inputs, expected: Sequence[np.ndarray]) -> Freeze | None:
    leaves = _leaves_for(request, inputs)
    broken = list(_broken_conditions(program, leaves, request.leaf_names))
    try:
        with torch.no_grad():
            outputs = _run(program, leaves)
    except (AssertionError, RuntimeError, IndexError, ZeroDivisionError) as error:
        unexplained = Freeze(f"its captured graph does not raise {messages.summarize(error)}")
    else:
        if is_close(outputs, expected):
            return None  # whatever it took for granted does no harm here
        if not broken and not _has_a_size_below_two(request.inputs, inputs):
            return None  # a decomposition is wrong, which is an ordinary bug
        unexplained = Freeze("every dynamic size is at least 2")
    # The model's own condition comes first: torch's later ones are about the branch that it took.
    found = min(broken, key=lambda one: one.is_torchs, default=unexplained)
    if not found.is_torchs:
        return found
    with torch.no_grad():
        fork = first_fork(lambda one: request.call(request.module, copy.deepcopy(one)), request.inputs, inputs)
    unplaced = next((one for one in broken if not one.stack), found)
    return Freeze.at(unplaced.condition, [fork]) if fork else found


def comparisons(request: Request, program: Any, inputs: Inputs) -> Comparisons:
    environment, sizes, _ = _symbols(program, _leaves_for(request, inputs))
    conditions = (condition for condition, _ in _conditions(environment)) if environment else ()
    relations = {relation for condition in conditions for relation in condition.atoms(sympy.Rel)}
    margins = {relation: _at(relation.lhs - relation.rhs, sizes) for relation in relations}
    return Comparisons({relation: float(margin) for relation, margin in margins.items() if margin.is_Number})


def _leaves_for(request: Request, inputs: Inputs) -> dict[int, Any]:
    """By their position among the inputs' leaves, in the order in which the program takes them."""
    leaves = pytree.tree_leaves(inputs)
    return {position: leaves[position] for position in leaf_order(request)}


def leaf_order(request: Request) -> list[int]:
    """Given `dynamic_axes`, torch passes keywords by position."""
    if request.options.get("dynamic_axes") and not request.options.get("dynamic_shapes"):
        return [feed for feed in request.leaves_by_signature() if isinstance(feed, int)]
    return list(range(len(pytree.tree_leaves(request.inputs))))


def _run(program: Any, leaves: Mapping[int, Any]) -> Any:
    args, kwargs = pytree.tree_unflatten(leaves.values(), program.call_spec.in_spec)
    return program.module()(*args, **kwargs)


def _has_a_size_below_two(example: Inputs, inputs: Inputs) -> bool:
    pairs = zip(pytree.tree_leaves(example), pytree.tree_leaves(inputs), strict=False)
    shapes = ((one.shape, other.shape) for one, other in pairs if torch.is_tensor(one))
    return any(now < 2 <= before for pair in shapes for before, now in zip(*pair, strict=False))


def _symbols(program: Any, leaves: Mapping[int, Any]) -> tuple[Any, dict[Any, int], dict[Any, tuple[int, int]]]:
    """The environment that knows the symbols for sizes, their values here, and the leaf and axis of each."""
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    sizes, places, environment = {}, {}, None
    for name, (position, leaf) in zip(program.graph_signature.user_inputs, leaves.items(), strict=False):
        example: Any = examples.get(name)
        if not torch.is_tensor(example):
            continue
        environment = example.fake_mode.shape_env
        for axis, size in enumerate(example.shape):
            if isinstance(size, torch.SymInt) and size.node._expr.is_Symbol:
                sizes[size.node._expr] = leaf.shape[axis]
                places[size.node._expr] = position, axis
    return environment, sizes, places


def _broken_conditions(program: Any, leaves: Mapping[int, Any], leaf_names: Mapping[int, str]) -> Iterator[Freeze]:
    environment, sizes, places = _symbols(program, leaves)
    names = {symbol: sympy.Symbol(f"{leaf_names[leaf]}.shape[{axis}]") for symbol, (leaf, axis) in places.items()}
    if environment is None:
        return
    for condition, stack in _conditions(environment):
        if _at(condition, sizes) is sympy.false:
            words = _in_words(condition.subs(names))
            is_declared = bool(stack) and stack[-1].filename.endswith(_DECLARED_IN)
            yield Freeze(f"{words}, as declared", is_torchs=False) if is_declared else Freeze.at(words, stack)


def _at(expression: Any, sizes: Mapping[Any, int]) -> Any:
    """As it is, where it has no value: torch's `Mod` raises for a divisor of zero and for a negative number."""
    try:
        return expression.subs(sizes)
    except (ZeroDivisionError, AssertionError):
        return expression


def _in_words(condition: Any) -> str:
    return f"{condition.lhs} {condition.rel_op} {condition.rhs}" if condition.is_Relational else str(condition)


def _conditions(environment: Any) -> Iterator[tuple[Any, Stack]]:
    """torch keeps them in four places."""
    for guard in environment.guards:
        yield guard.expr, _stack_of(guard.sloc)
    for symbol, value in environment.replacements.items():
        yield sympy.Eq(symbol, value), _stack_of(environment.replacements_slocs.get(symbol))
    assertions = [one.expr for some in environment.deferred_runtime_asserts.values() for one in some]
    for symbol, origins in environment.var_to_range_sloc.items():
        bounds = environment.var_to_range[symbol]
        if (bounds.lower, bounds.upper) == (1, 2) and sympy.Eq(symbol, 1) in assertions:  # how it notes a size of 1
            yield sympy.Eq(symbol, 1), _stack_of(origins.upper)
        if bounds.lower.is_Integer and bounds.lower > 2:
            yield symbol >= bounds.lower, _stack_of(origins.lower)
        if bounds.upper.is_Integer:
            yield symbol <= bounds.upper, _stack_of(origins.upper)
    for assertion in assertions:
        yield assertion, ()  # its note does not outlive the capture


def _stack_of(origin: Any) -> Stack:
    frame = getattr(origin, "framework_loc", None)
    return [frame] if isinstance(frame, traceback.FrameSummary) else []
