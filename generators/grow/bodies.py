"""Grows the bodies that `cond`, `while_loop` and `scan` take, from the same catalogue as the program around them."""

from collections.abc import Callable
from typing import Any

import torch

from generators.catalogue import catalogue
from generators.eager.execution import Rejected
from generators.grow.builder import Builder
from generators.grow.draw import Draw, Value, require
from generators.program.program import Body, LeafKind, Ref, Tensor, map_atoms

_TRIES = 4
_DEEPEST = 2
# Most calls in a body are of these. An op that fails anywhere would hide what only fails in a body.
# fmt: off
_EVERYDAY = (
    "add", "mul", "sub", "relu", "tanh", "sigmoid", "sin", "abs", "neg", "where", "clamp", "softmax", "linear",
    "matmul", "layer_norm", "gelu", "sum", "mean", "cat", "reshape", "transpose", "getitem", "setitem", "add_",
    "zeros_like", "arange", "cumsum", "masked_fill", "to", "cond",
)
# fmt: on


class _BodyBuilder(Builder):
    """It sees the values around it, and its new leaves are the outer program's."""

    def __init__(self, outer: Builder) -> None:
        super().__init__(outer.below, outer.recipe)
        self._outer, self._dynamic, self._values = outer, outer._dynamic, dict(outer._values)
        self.depth: int = outer.depth + 1 if isinstance(outer, _BodyBuilder) else 1
        if self.depth > _DEEPEST:
            raise Rejected("the bodies are nested too deeply")

    def grow(self, examples: tuple[Any, ...], write: Callable[..., Any]) -> Body:
        parameters = map_atoms(examples, self._add_parameter)
        returns = write(self._draw, *parameters)
        return Body(map_atoms(parameters, _ref), tuple(self._calls), map_atoms(returns, _ref))

    def _add_parameter(self, example: torch.Tensor) -> Value:
        name = f"v{len(self._values)}"
        self._values[name] = Value(name, example.clone())
        return self._values[name]

    def add_leaf(self, tensor: Tensor, kind: LeafKind, value_class: str = "") -> Value:
        leaf = self._outer.add_leaf(tensor, kind, value_class)
        self._values[leaf.name] = leaf
        return leaf

    def may_read_sizes(self) -> bool:
        return self._dynamic

    def shares_memory_with_leaf(self, value: Value) -> bool:
        """To a body, all that it has not made is a leaf."""
        made = {name for call in self._calls for name in call.results}
        given = (one.tensor for name, one in self._values.items() if name not in made)
        return any(tensor.untyped_storage() is value.tensor.untyped_storage() for tensor in given)

    def go_on_from(self, x: Value) -> Value:
        """The result of one more op, or `x` if none of a few will take it."""
        for _ in range(_TRIES):
            before = list(self._calls), dict(self._values)
            try:
                result = self._apply(self._some_op(), x)
                require(result.is_tensor)
                return result
            except Rejected:
                self._calls, self._values = before
        return x

    def _apply(self, name: str, x: Value) -> Value:
        form = self._form_of(name)
        if form is None:
            return self._draw.apply(name, x)
        self._focus = x
        try:
            form(self._draw)
        finally:
            self._focus = None
        return self._values[self._calls[-1].results[0]] if self._calls[-1].results else x

    def _some_op(self) -> str:
        if not self._draw.chance(0.25):
            return self._draw.choice(_EVERYDAY)
        companions = [name for name in self.recipe.ops if name in catalogue() and name not in self.recipe.required]
        return self._draw.choice(companions or list(catalogue()))


def _ref(value: Value) -> Ref:
    return Ref(value.name)


def body(draw: Draw, examples: tuple[Any, ...], write: Callable[..., Any]) -> Body:
    """`write` gets a `Draw` for the inside and a parameter for each example tensor, and returns the body's results."""
    assert isinstance(draw.program, Builder)
    return _BodyBuilder(draw.program).grow(examples, write)


def some_steps(inside: Draw, x: Value) -> Value:
    assert isinstance(inside.program, _BodyBuilder)
    for _ in range(inside.choice([1, 1, 1, 2, 2, 3, 0])):
        x = inside.program.go_on_from(x)
    return x
