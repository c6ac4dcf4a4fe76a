"""A program of ONNX nodes as a model.

A keyword is an attribute or an input, whichever the opset asks for, and plain numbers for an input become an
initializer. So one program can be written at many opsets.
"""

import itertools
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from generators.eager.execution import Rejected
from generators.onnx_ops.schemas import FUNCTION, Formal, Schema, element_type, exists, schema_of
from generators.program.program import Arg, Body, Call, DType, Leaf, Program, Ref, atoms
from generators.program.values import convert, to_array

_LOCAL = "local"  # the domain of the model's own functions
_FIRST_IR_WITH_PLAIN_WEIGHTS, _FIRST_IR_WITH_FUNCTIONS = 4, 8
_FIRST_OPSET_WITH_ANY_CONSTANT = 9
_ATTRIBUTE = onnx.AttributeProto
_CONVERSIONS: dict[int, Any] = {
    _ATTRIBUTE.INT: lambda value: int(np.ravel(value)[0]),
    _ATTRIBUTE.FLOAT: lambda value: float(np.ravel(value)[0]),
    _ATTRIBUTE.STRING: str,
    _ATTRIBUTE.INTS: lambda value: list(map(int, np.ravel(value))),
    _ATTRIBUTE.FLOATS: lambda value: list(map(float, np.ravel(value))),
    _ATTRIBUTE.STRINGS: lambda value: list(map(str, np.ravel(value))),
    _ATTRIBUTE.TENSOR: lambda value: numpy_helper.from_array(np.asarray(value)),
}
_BODY_NAMES = {"If": ("then_branch", "else_branch")}
_COUNTERS = {"Loop": ("int64", "bool")}

Names = Mapping[str, str]  # of the program's values, in the model


def write_model(program: Program, opset: int) -> onnx.ModelProto:
    """Its outputs have no types yet. Raises `Rejected` if the opset has no place for a call or a keyword."""
    return _Writer(program, opset).model()


def feeds_of(program: Program, model: onnx.ModelProto) -> dict[str, np.ndarray]:
    wanted = {value.name for value in model.graph.input}
    return {leaf.name: to_array(leaf.value) for leaf in program.inputs if leaf.name in wanted}


def literal_dtype(formal: Formal, literal: Arg) -> str:
    """For numbers whose dtype no other operand decides."""
    kind = np.asarray(literal).dtype.kind
    plainest = {"b": "bool", "f": "float32"}.get(kind, "int64")
    return plainest if plainest in formal.dtypes or not formal.dtypes else formal.dtypes[0]


class _Writer:
    def __init__(self, program: Program, opset: int) -> None:
        self._program, self._opset = program, opset
        self._leaves = {leaf.name: leaf for leaf in program.leaves}
        self._numbers: list[onnx.TensorProto] = []
        self._functions: list[onnx.FunctionProto] = []
        self._counter = itertools.count()
        self._read: set[str] = set(program.outputs)
        self._is_in_a_function = False

    def model(self) -> onnx.ModelProto:
        nodes = self._nodes(self._program.calls, {})
        leaves = [leaf for leaf in self._program.leaves if leaf.name in self._read]
        has_constants = self._opset >= _FIRST_OPSET_WITH_ANY_CONSTANT
        as_nodes = [leaf for leaf in leaves if leaf.kind == "buffer" and has_constants]
        weights = [_tensor(leaf) for leaf in leaves if leaf.kind != "input" and leaf not in as_nodes]
        graph = helper.make_graph(
            [*(_constant(_tensor(leaf)) for leaf in as_nodes), *nodes],
            "drawn",
            [_declaration(leaf) for leaf in leaves if leaf.kind in ("input", "parameter")],
            [onnx.ValueInfoProto(name=name) for name in self._program.outputs],
            [*weights, *self._numbers],
        )
        version = max(_oldest_ir(self._opset), _FIRST_IR_WITH_FUNCTIONS if self._functions else 0)
        return helper.make_model(graph, ir_version=version, opset_imports=self._imports(), functions=self._functions)

    def _imports(self) -> list[onnx.OperatorSetIdProto]:
        return [helper.make_opsetid("", self._opset), *([helper.make_opsetid(_LOCAL, 1)] if self._functions else [])]

    def _nodes(self, calls: Sequence[Call], names: Names) -> list[onnx.NodeProto]:
        nodes: list[onnx.NodeProto] = []
        for call in calls:
            if not exists(call.op, self._opset):
                raise Rejected(f"there is no {call.op} at opset {self._opset}")
            schema = schema_of(call.op, self._opset)
            nodes += self._node(call, schema, names) if schema else [self._function_call(call, names)]
        return nodes

    def _node(self, call: Call, schema: Schema, names: Names) -> list[onnx.NodeProto]:
        """After the nodes that hold its numbers, if it needs any."""
        keywords = {schema.own_name(key): value for key, value in call.kwargs}
        operands = [arg for arg in call.args if not isinstance(arg, Body)]
        formals = schema.formals_for(len(operands), list(keywords))
        if "" in keywords or len(formals) != len(operands):
            raise Rejected(f"{call.op} takes other arguments at opset {self._opset}")
        given = [*zip(formals, operands, strict=True)]
        given += [(schema.input_named[key], value) for key, value in keywords.items() if key in schema.input_named]
        helpers: list[onnx.NodeProto] = []
        inputs = []
        for formal in schema.inputs:
            own = [self._operand(formal, value, given, names, helpers) for one, value in given if one is formal]
            inputs += own or [""]
        while inputs and not inputs[-1]:
            inputs.pop()
        node = helper.make_node(call.op, inputs, [names.get(name, name) for name in call.results])
        node.attribute.extend(
            self._attribute(schema, *item) for item in keywords.items() if item[0] in schema.attributes
        )
        for key, body in zip(_BODY_NAMES.get(call.op, ("body",)), call.bodies, strict=False):
            node.attribute.append(helper.make_attribute(key, self._subgraph(body, names, _COUNTERS.get(call.op, ()))))
        return [*helpers, node]

    def _operand(
        self, formal: Formal, value: Arg, given: Sequence[tuple[Formal, Arg]], names: Names, helpers: list[Any]
    ) -> str:
        if isinstance(value, Ref):
            self._read.add(value.name)
            return names.get(value.name, value.name)
        peers = [other for one, other in given if one.variable == formal.variable and isinstance(other, Ref)]
        known = [self._leaves[peer.name].value.dtype for peer in peers if peer.name in self._leaves]
        dtype = known[0] if known else literal_dtype(formal, value)
        array = np.asarray(value, dtype) if dtype == "int64" else convert(value, dtype)
        tensor = numpy_helper.from_array(array, f"{formal.name}{next(self._counter)}")
        if self._is_in_a_function:
            helpers.append(_constant(tensor))
        else:
            self._numbers.append(tensor)
        return str(tensor.name)

    def _attribute(self, schema: Schema, key: str, value: Arg) -> onnx.AttributeProto:
        if isinstance(value, Ref):
            if value.name not in self._leaves:
                raise Rejected("an attribute cannot be computed")
            value = to_array(self._leaves[value.name].value)
        kind = schema.kinds[key]
        if kind not in _CONVERSIONS or not np.size(value):
            raise Rejected("the attribute is of no plain kind")
        plain = element_type(value.name) if isinstance(value, DType) else _CONVERSIONS[kind](value)
        return helper.make_attribute(key, plain)

    def _inside(self, body: Body, names: Names) -> tuple[list[str], list[onnx.NodeProto], list[str]]:
        """Its parameters, nodes and results, under names that no other part of the model has."""
        scope = next(self._counter)
        names = {**names, **{ref.name: f"{ref.name}_{scope}" for ref in body.own}}
        nodes, results = self._nodes(body.calls, names), []
        made = {name for node in nodes for name in node.output}
        for ref in atoms(body.returns):
            self._read.add(ref.name)
            name = names.get(ref.name, ref.name)
            if name not in made or name in results:  # each result needs a node of its own
                nodes.append(helper.make_node("Identity", [name], [name := f"result{next(self._counter)}"]))
            results.append(name)
        return [names[ref.name] for ref in atoms(body.parameters)], nodes, results

    def _subgraph(self, body: Body, names: Names, leading: Sequence[str]) -> onnx.GraphProto:
        """`leading` are the dtypes of its first parameters, which nothing may be there to infer them from."""
        parameters, nodes, results = self._inside(body, names)
        inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in some] for some in (parameters, results))
        for value, dtype in zip(inputs, leading, strict=False):
            value.type.CopyFrom(helper.make_tensor_type_proto(element_type(dtype), ()))
        return helper.make_graph(nodes, f"body{next(self._counter)}", inputs, outputs)

    def _function_call(self, call: Call, names: Names) -> onnx.NodeProto:
        """What the body reads from around it is passed as further inputs."""
        operands = [arg for arg in call.args if isinstance(arg, Ref)]
        if call.op != FUNCTION or len(call.bodies) != 1 or len(operands) != len(call.bodies[0].parameters):
            raise Rejected("the operands do not fit the function")
        (body,), was_in_a_function, self._is_in_a_function = call.bodies, self._is_in_a_function, True
        parameters, nodes, results = self._inside(body, names)
        self._is_in_a_function = was_in_a_function
        around = list(dict.fromkeys(names.get(one.name, one.name) for one in body.atoms() if isinstance(one, Ref)))
        name = f"function{len(self._functions)}"
        self._functions.append(helper.make_function(_LOCAL, name, parameters + around, results, nodes, self._imports()))
        self._read.update(ref.name for ref in operands)
        inputs = [names.get(ref.name, ref.name) for ref in operands] + around
        return helper.make_node(name, inputs, [names.get(one, one) for one in call.results], domain=_LOCAL)


@cache
def _oldest_ir(opset: int) -> int:
    return max(helper.find_min_ir_version_for([helper.make_opsetid("", opset)]), _FIRST_IR_WITH_PLAIN_WEIGHTS)


def _tensor(leaf: Leaf) -> onnx.TensorProto:
    return numpy_helper.from_array(to_array(leaf.value), leaf.name)


def _constant(tensor: onnx.TensorProto) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [tensor.name], value=tensor)


def _declaration(leaf: Leaf) -> onnx.ValueInfoProto:
    """Symbolic axes of one length share a name."""
    dims = [f"n{size}" if axis in leaf.dynamic_axes else size for axis, size in enumerate(leaf.value.shape)]
    return helper.make_tensor_value_info(leaf.name, element_type(leaf.value.dtype), dims)
