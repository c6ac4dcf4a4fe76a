"""The grower, for programs of ONNX nodes. A node is accepted if ONNX's checks pass it and something runs it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from generators.catalogue import Args
from generators.eager.execution import Rejected, to_torch
from generators.grow.builder import Below, Builder
from generators.grow.draw import Value, require
from generators.grow.recipe import Recipe
from generators.onnx_ops.catalogue import declaration_of, patterns
from generators.onnx_ops.draw import OUTPUTS, NodeDraw, with_the_other_attributes
from generators.onnx_ops.schemas import Schema, exists, schema_of
from generators.onnx_ops.tracing import Tracer
from generators.onnx_ops.writing import literal_dtype
from generators.program import values
from generators.program.program import ONNX_NODE, Body, Call, Leaf, LeafKind, Program, Ref, Tensor

_AS_A_LEAF = 0.2  # of the sizes, axes and the like that are inputs. The others are plain initializers
_DEEPEST = 2


class GraphBuilder(Builder):
    _draw: NodeDraw

    def __init__(self, below: Below, recipe: Recipe, tracer: Tracer) -> None:
        super().__init__(below, recipe)
        self.opset, self._tracer, self._draw = tracer.opset, tracer, NodeDraw(self)
        self._contents: dict[str, Tensor] = {}
        self._declaring: list[Schema | None] = []  # a function has none
        self._depth = 0

    @property
    def schema(self) -> Schema:
        assert self._declaring[-1] is not None
        return self._declaring[-1]

    def _add(self, name: str) -> None:
        start = len(self._calls)
        if name in patterns():
            self._in_a_pattern = True
            try:
                patterns()[name](self._draw)
            finally:
                self._in_a_pattern = False
        else:
            first, *_ = self.add_call(name, self.declare(name))
            if name == "Optional":
                self._draw.call("OptionalGetElement", first)
            elif not first.is_tensor:
                self._draw.call("SequenceAt", first, position=self._draw.choice([0, -1]))
        self._uncounted += max(len(self._calls) - start - 1, 0)

    def declare(self, name: str, main: Value | None = None) -> Args:
        require(exists(name, self.opset))
        self._focus = main
        self._declaring.append(schema_of(name, self.opset))
        try:
            operands = declaration_of(name)(self._draw)
            return with_the_other_attributes(self._draw, operands) if self._declaring[-1] else operands
        finally:
            self._focus = None
            self._declaring.pop()

    def add_leaf(self, tensor: Tensor, kind: LeafKind, value_class: str = "") -> Value:
        leaf = super().add_leaf(tensor, kind, value_class)
        self._contents[leaf.name] = tensor
        return leaf

    def add_call(self, name: str, arguments: Args) -> list[Value]:
        """A keyword that this version of the op does not have is left out."""
        require(exists(name, self.opset))
        keywords, schema = dict(arguments.kwargs), schema_of(name, self.opset)
        count = keywords.pop(OUTPUTS, 1)
        if schema:
            kept = ((key, value) for key, value in keywords.items() if schema.own_name(key))
            keywords = {key: self._in_some_form(schema, key, value, arguments.args) for key, value in kept}
        results = tuple(f"v{len(self._values) + i}" for i in range(count))
        call = Call(name, ONNX_NODE, arguments.args, tuple(keywords.items()), results)
        call = call.map_atoms(lambda atom: Ref(atom.name) if isinstance(atom, Value) else atom)
        at_hand = {key: self._contents[key] for key, value in self._values.items() if value.is_tensor}
        made = self._tracer.results_of(call, self._calls, at_hand)
        self._contents |= made
        for key in results:
            self._values[key] = Value(key, to_torch(made[key])) if made else Value(key, torch.empty(0), packed=call)
        self._calls.append(call)
        return [self._values[key] for key in results]

    def _in_some_form(self, schema: Schema, key: str, value: Any, operands: Sequence[Any]) -> Any:
        """Plain numbers for an input stay so, or become a leaf. They must if they are to have the data's dtype."""
        formal = schema.input_named.get(schema.own_name(key))
        if formal is None or isinstance(value, Value):
            return value
        main = next((operand for operand in operands if isinstance(operand, Value)), None)
        if main and formal.variable == schema.inputs[0].variable and not schema.inputs[0].is_optional:
            return self._draw.numbers(value, main.dtype)
        if self._draw.chance(_AS_A_LEAF / 4 if self._in_a_pattern else _AS_A_LEAF):
            return self._draw.given(np.asarray(value, literal_dtype(formal, value)))
        return value

    def body(self, examples: Sequence[np.ndarray], write: Callable[..., Sequence[Value]]) -> Body:
        """It sees the values around it, and its new leaves are the program's."""
        if self._depth == _DEEPEST:
            raise Rejected("the bodies are nested too deeply")
        calls, before = self._calls, set(self._values)
        self._calls, self._depth = list(calls), self._depth + 1
        try:
            parameters = [self._add_parameter(values.from_array(example)) for example in examples]
            returns = write(*parameters)
            own = tuple(self._calls[len(calls) :])
        finally:
            self._calls, self._depth = calls, self._depth - 1
            for name in set(self._values) - before - {leaf.name for leaf in self._leaves}:
                self.ignore(self._values[name])
        return Body(tuple(Ref(one.name) for one in parameters), own, tuple(Ref(one.name) for one in returns))

    def _add_parameter(self, example: Tensor) -> Value:
        name = f"v{len(self._values)}"
        self._values[name], self._contents[name] = Value(name, to_torch(example)), example
        return self._values[name]

    def may_read_sizes(self) -> bool:
        return False

    def complete(self, program: Program) -> Program:
        """Its symbolic axes are only declared: it is run at one size."""
        if self._dynamic:
            program = replace(program, leaves=tuple(map(self._with_symbolic_axes, program.leaves)))
        return program.tidy()

    def _with_symbolic_axes(self, leaf: Leaf) -> Leaf:
        axes = tuple(axis for axis in range(len(leaf.value.shape)) if self._draw.chance(0.5))
        return replace(leaf, dynamic_axes=axes) if leaf.kind == "input" and self._value_classes[leaf.name] else leaf
