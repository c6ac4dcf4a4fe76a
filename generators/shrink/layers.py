"""Passes that simplify layers. The shrinker then fits each layer's state to its new arguments."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from generators.program.program import Call, Layer, Program, Tensor, map_calls
from generators.program.values import from_array
from generators.shrink.order import plain_values
from generators.shrink.problem import Problem


def drop_constructor_keywords(problem: Problem) -> Iterator[Program]:
    for layer in problem.program.layers:
        yield _with_layer(problem.program, layer, replace(layer, kwargs=()))
        for key, _ in layer.kwargs:
            kept = tuple(pair for pair in layer.kwargs if pair[0] != key)
            yield _with_layer(problem.program, layer, replace(layer, kwargs=kept))


def reduce_sizes(problem: Problem) -> Iterator[Program]:
    """Those that no operand shares. The others go down with the operands' axes."""
    for layer in problem.program.layers:
        for size in (1, 2):
            for i, arg in enumerate(layer.args):
                if type(arg) is int and arg > size:
                    args = (*layer.args[:i], size, *layer.args[i + 1 :])
                    yield _with_layer(problem.program, layer, replace(layer, args=args))
            for key, value in layer.kwargs:
                if type(value) is int and value > size:
                    kwargs = tuple((dict(layer.kwargs) | {key: size}).items())
                    yield _with_layer(problem.program, layer, replace(layer, kwargs=kwargs))


def make_state_plain(problem: Problem) -> Iterator[Program]:
    yield with_state(problem.program, lambda tensor: from_array(plain_values(tensor.dtype, tensor.shape)))


def with_state(program: Program, change: Callable[[Tensor], Tensor]) -> Program:
    for layer in program.layers:
        state = tuple((key, change(tensor)) for key, tensor in layer.state)
        program = _with_layer(program, layer, replace(layer, state=state))
    return program


def _with_layer(program: Program, old: Layer, new: Layer) -> Program:
    """In all of its uses, which so go on sharing their weights."""

    def changed(call: Call) -> Call:
        return replace(call, layer=new) if call.layer and call.layer.digest == old.digest else call

    return replace(program, calls=map_calls(program.calls, changed))
