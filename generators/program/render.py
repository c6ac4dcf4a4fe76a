"""A program as Python source. That source is what gets exported, and what a report shows."""

import ast
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from generators.program import graph_text, quantized_layers
from generators.program.dtypes import ALL_DTYPES
from generators.program.program import (
    AUTOCAST,
    ONNX_NODE,
    Arg,
    Body,
    Call,
    DType,
    InvalidProgram,
    Layer,
    Leaf,
    Program,
    Ref,
    Tensor,
    atoms,
    map_atoms,
)
from generators.program.values import is_float, to_array

# Where the module keeps things: buffers and parameters by their names, and layers by their digests.
Attributes = Mapping[str, str]
_NONE: Attributes = {}

IMPORTS = "from math import inf, nan\n\nimport torch\nimport torch.nn.functional as F\n"
# By a text in a program's source: the import without which PyTorch does not know that op.
_OP_IMPORTS = {
    "torch.ops.quantized_decomposed.": "import torch.ao.quantization.fx._decomposed\n",
    " torchvision.": "import torchvision\n",
}
_NN_IMPORT = "from torch import nn\n"
OPERATORS = frozenset(["+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "~", "<<", ">>"])
OPERATORS |= {"==", "!=", "<", "<=", ">", ">="}
PROPERTIES = frozenset([".T", ".mT", ".mH", ".real", ".imag"])
AUGMENTED = {"+=": "iadd", "-=": "isub", "*=": "imul", "/=": "itruediv", "&=": "iand", "|=": "ior"}

# What each construct calls the functions that it takes.
_BODY_NAMES = {"cond": ("true_fn", "false_fn"), "while_loop": ("cond_fn", "body_fn"), "scan": ("combine_fn",)}
# In stored programs, a branch of `torch.cond` may be one of these expressions over two operands, and not a `Body`.
BRANCHES = (
    "x.clone()", "y.clone()", "x + y", "x * y", "x - 1", "x * 2", "x + 0", "x.abs()", "x.relu()", "x.flip(-1)",
    "x.sin()", "x / y", "x.softmax(-1)", "x.cumsum(0)", "x.sum()", "y.amax()", "torch.zeros_like(x)",
    "torch.cat([x, y])", "x.clamp(-1, 1)", "torch.where(x > y, x, y)", "x + torch.ones(1, dtype=x.dtype)",
)  # fmt: skip

_NAME = re.compile(r"_?[A-Za-z][A-Za-z0-9_]*")
_VALUE_NAME = re.compile(r"[a-z][0-9]+")
_STATE_KEY = re.compile(r"\w+(\.\w+)*", re.ASCII)


def render(program: Program) -> str:
    """A file in the form that `fuzz check` takes: it defines `model` and `inputs`. For ONNX nodes, only a listing."""
    if program.is_a_graph:
        lines = [*map(_graph_leaf, program.leaves), *graph_text.node_lines(program.calls)]
        return "\n".join([*lines, f"return {', '.join(program.outputs)}\n"])
    source = render_class(program)
    imports = IMPORTS + _NN_IMPORT if " nn." in source else IMPORTS
    imports += op_imports(source)
    lines = [imports, "", source, "", "model = Model().eval()"]
    inputs = program.inputs
    lines.append(f"inputs = {_tuple([render_tensor(leaf.value) for leaf in inputs])}")
    if more := list(zip(*(leaf.more_values for leaf in inputs), strict=True)):
        lines.append(f"more_inputs = [{', '.join(_tuple([render_tensor(value) for value in run]) for run in more)}]")
    if dynamic := {i: list(leaf.dynamic_axes) for i, leaf in enumerate(inputs) if leaf.dynamic_axes}:
        lines.append(f"dynamic_axes = {dynamic}")
    return "\n".join(lines) + "\n"


def _graph_leaf(leaf: Leaf) -> str:
    dims = ["?" if axis in leaf.dynamic_axes else str(size) for axis, size in enumerate(leaf.value.shape)]
    kind = graph_text.KINDS.get(leaf.kind, leaf.kind)
    return f"{leaf.name}: {leaf.value.dtype}[{', '.join(dims)}] = {render_values(to_array(leaf.value))}  # {kind}"


def op_imports(source: str) -> str:
    return "".join(line for text, line in _OP_IMPORTS.items() if text in source)


def render_class(program: Program) -> str:
    state = [leaf for leaf in program.leaves if leaf.kind in ("buffer", "parameter")]
    lines = ["class Model(torch.nn.Module):"]
    attributes = {leaf.name: f"self.{_value_name(leaf.name)}" for leaf in state}
    attributes |= {layer.digest: f"self.m{i}" for i, layer in enumerate(program.layers)}
    members = [line for layer in program.layers for line in render_layer(attributes[layer.digest], layer)]
    members += map(_declare, state)
    if members:
        lines += ["    def __init__(self):", "        super().__init__()"]
        lines += [*(f"        {line}" for line in members), ""]
    lines.append(f"    def forward({', '.join(['self', *(_value_name(leaf.name) for leaf in program.inputs)])}):")
    body = [_declare(leaf) for leaf in program.leaves if leaf.kind == "constant"]
    body += _statements(program.calls, attributes)
    body.append("return " + ", ".join(_arg(Ref(name), attributes) for name in program.outputs))
    return "\n".join(lines + _indented(_indented(body))) + "\n"


def _statements(calls: Sequence[Call], attributes: Attributes) -> Iterator[str]:
    for dtype, some in itertools.groupby(calls, lambda call: call.autocast):
        lines = [line for call in some for line in render_call(call, attributes).split("\n")]
        yield from [f"with {render_autocast(dtype)}:", *_indented(lines)] if dtype else lines


def _indented(lines: Sequence[str]) -> list[str]:
    return [line and f"    {line}" for line in lines]


def render_autocast(dtype: Arg) -> str:
    return f'torch.autocast("cpu", dtype={_arg(dtype, _NONE)})'


def render_call(call: Call, attributes: Attributes = _NONE) -> str:
    if call.bodies:
        return "\n".join(_construct(call, attributes))
    expression = render_expression(call, attributes)
    if not call.results:
        return expression
    names = [_value_name(name) for name in call.results]
    if call.spelling in AUGMENTED:
        target, operand = (_arg(arg, attributes) for arg in call.args)
        return f"{names[0]} = {target}\n{names[0]} {call.spelling} {operand}"
    if call.nesting:
        return f"{_nested_targets(call.nesting, names)} = {expression}"
    return f"{_tuple(names) if call.unpacks and len(names) == 1 else ', '.join(names)} = {expression}"


def _construct(call: Call, attributes: Attributes) -> Iterator[str]:
    """Each body as an inner function, then the call. Its results are nested as those of its last body are."""
    names, results = list(_BODY_NAMES.get(call.op, ())), list(call.results)
    if len(names) != len(call.bodies) or len(results) != len(list(atoms(call.bodies[-1].returns))):
        raise InvalidProgram(f"the functions do not fit the call of {call.op!r}")
    for name, body in zip(names, call.bodies, strict=True):
        yield from (*_function(name, body, attributes), "")
    args = [names.pop(0) if isinstance(arg, Body) else _arg(arg, attributes) for arg in call.args]
    args += [f"{_name(key)}={_arg(value, attributes)}" for key, value in call.kwargs if key != AUTOCAST]
    targets = _bare(map_atoms(call.bodies[-1].returns, lambda _: Ref(results.pop(0))), attributes)
    yield f"{targets} = {'.'.join(map(_name, call.spelling.split('.')))}({', '.join(args)})"


def _function(name: str, body: Body, attributes: Attributes) -> list[str]:
    names = [_arg(one, attributes) if isinstance(one, Ref) else f"group{i}" for i, one in enumerate(body.parameters)]
    groups = [(one, group) for one, group in zip(body.parameters, names, strict=True) if not isinstance(one, Ref)]
    lines = [f"{_bare(one, attributes)} = {group}" for one, group in groups]
    lines += [*_statements(body.calls, attributes), f"return {_bare(body.returns, attributes)}"]
    return [f"def {name}({', '.join(names)}):", *_indented(lines)]


def _lambda(body: Body, attributes: Attributes) -> str:
    """For a title, and not to be run: each result is written where it is read, if all can be."""
    parameters = " " + ", ".join(_arg(one, attributes) for one in body.parameters)
    text = _arg(body.returns, attributes)
    for call in reversed(body.calls):
        if call.mutates or call.unpacks:
            return f"lambda{parameters.rstrip()}: ..."
        expression = render_expression(call, attributes)
        is_bare = call.spelling not in OPERATORS or call.results[0] in re.split(r", ", text.strip("(,)"))
        parts = re.split(rf"\b{_value_name(call.results[0])}\b", text)
        text = (expression if is_bare else f"({expression})").join(parts)
    return f"lambda{parameters.rstrip()}: {text}"


def _bare(names: Arg, attributes: Attributes) -> str:
    """Without the parentheses that a tuple does not need."""
    text = _arg(names, attributes)
    return text[1:-1] if isinstance(names, tuple) and len(names) > 1 else text


def render_expression(call: Call, attributes: Attributes = _NONE) -> str:
    if call.spelling == ONNX_NODE:
        return graph_text.node_text(call)
    args = [_arg(arg, attributes) for arg in call.args]
    keywords = [f"{_name(key)}={_arg(value, attributes)}" for key, value in call.kwargs if key != AUTOCAST]
    if call.layer:  # in a title, its constructor stands for it
        callee = attributes.get(call.layer.digest) or render_constructor(call.layer)
        return f"{callee}({', '.join(args + keywords)})"
    if call.spelling == "torch.cond" and not call.bodies:
        branches = (dict(call.kwargs).get(*entry) for entry in (("true_fn", BRANCHES[0]), ("false_fn", BRANCHES[1])))
        return f"torch.cond({args[0]}, {', '.join(map(_branch, branches))}, {_tuple(args[1:])})"
    if call.spelling in AUGMENTED:  # what the statement calls
        return f"torch.Tensor.__{AUGMENTED[call.spelling]}__({', '.join(args)})"
    if call.spelling in PROPERTIES:
        return args[0] + call.spelling
    if call.spelling in ("[]", "[]="):
        item = f"{args[0]}[{_subscript(call.args[1], attributes)}]"
        return item if call.spelling == "[]" else f"{item} = {args[2]}"
    if call.spelling in OPERATORS:
        operands = [f"({arg})" if arg.startswith("-") else arg for arg in args]
        return f" {call.spelling} ".join(operands) if len(operands) == 2 else call.spelling + operands[0]
    if call.spelling.startswith("."):
        return f"{args[0]}.{_name(call.spelling[1:])}({', '.join(args[1:] + keywords)})"
    return f"{'.'.join(map(_name, call.spelling.split('.')))}({', '.join(args + keywords)})"


def render_layer(variable: str, layer: Layer) -> list[str]:
    """The lines that make it."""
    lines = [f"{variable} = {render_constructor(layer)}"]
    if quantized_layers.is_quantized(layer):
        return lines + _packing(variable, layer)
    if layer.state:
        entries = (f'    "{_name(key, _STATE_KEY)}": {render_tensor(tensor)},' for key, tensor in layer.state)
        is_float32 = all(tensor.dtype == "float32" for _, tensor in layer.state)  # only `assign` keeps other dtypes
        lines += [f"{variable}.load_state_dict({{", *entries, "})" if is_float32 else "}, assign=True)"]
    return lines


def _packing(variable: str, layer: Layer) -> list[str]:
    """The lines that give a quantized layer its weights and the grid of its result."""
    state, options = dict(layer.state), dict(layer.kwargs)
    given = [key for key in quantized_layers.OUTPUT_GRID if key in options]
    lines = [f"{variable}.{key} = {_arg(options[key], _NONE)}" for key in given]
    if "weight" not in state:
        return lines
    weight, scales = render_tensor(state["weight"]), quantized_layers.weight_scales(state["weight"])
    if options.get(quantized_layers.PER_CHANNEL):
        grids = f"torch.tensor({scales}), torch.tensor({[0] * len(scales)}), 0"
        weight = f"torch.quantize_per_channel({weight}, {grids}, torch.qint8)"
    else:
        weight = f"torch.quantize_per_tensor({weight}, {max(scales, default=1.0)}, 0, torch.qint8)"
    bias = render_tensor(state["bias"]) if "bias" in state else "None"
    return [*lines, f"{variable}.set_weight_bias(", f"    {weight},", f"    {bias},", ")"]


def render_constructor(layer: Layer) -> str:
    args = [_arg(arg, _NONE) for arg in layer.args]
    keywords = [f"{_name(key)}={_arg(value, _NONE)}" for key, value in quantized_layers.constructor_keywords(layer)]
    module = "torch.ao.nn" if quantized_layers.is_quantized(layer) else "nn"
    return f"{module}.{'.'.join(map(_name, layer.name.split('.')))}({', '.join(args + keywords)})"


def render_tensor(tensor: Tensor) -> str:
    dtype = f"dtype={_arg(DType(tensor.dtype), _NONE)}"
    if tensor.size == 0:
        return f"torch.zeros({tensor.shape}, {dtype})"
    return f"torch.tensor({render_values(to_array(tensor))}, {dtype})"


def render_values(array: np.ndarray) -> str:
    """Nested lists of the shortest literals that give back the same bits."""
    if array.ndim:
        return f"[{', '.join(render_values(array[i, ...]) for i in range(len(array)))}]"
    if array.dtype.kind == "c":
        return _complex_literal(float(str(array.real[()])), float(str(array.imag[()])))
    return repr(float(str(array[()]))) if is_float(array) else repr(array.item())


def _complex_literal(real: float, imag: float) -> str:
    """Python works out `1-0j` as a sum, which loses the sign of a zero, and has no literal for inf or NaN."""
    short = repr(complex(real, imag))
    is_exact = math.isfinite(real) and math.isfinite(imag) and repr(complex(ast.literal_eval(short))) == short
    return short if is_exact else f"complex({real!r}, {imag!r})"


def _declare(leaf: Leaf) -> str:
    name, value = _value_name(leaf.name), render_tensor(leaf.value)
    if leaf.kind == "parameter":
        return f"self.{name} = torch.nn.Parameter({value}, requires_grad=False)"
    return f'self.register_buffer("{name}", {value})' if leaf.kind == "buffer" else f"{name} = {value}"


def _nested_targets(nesting: Arg, names: list[str]) -> str:
    if not isinstance(nesting, tuple) or sum(map(bool, atoms(nesting))) != len(names):
        raise InvalidProgram(f"the results {names} do not fit {nesting!r}")
    rest = iter(names)

    def target(part: Arg) -> str:
        if isinstance(part, tuple | list):
            return _tuple([target(item) for item in part])
        return next(rest) if part else "_"

    return target(nesting)[1:-1]


def _branch(body: Arg) -> str:
    if body not in BRANCHES:
        raise InvalidProgram(f"not a branch: {body!r}")
    return f"lambda x, y: {body}"


def _subscript(index: Arg, attributes: Attributes) -> str:
    if isinstance(index, tuple) and index:
        return ", ".join(_subscript(item, attributes) for item in index)
    if isinstance(index, slice):
        parts = ["" if part is None else _arg(part, attributes) for part in (index.start, index.stop, index.step)]
        return ":".join(parts if index.step is not None else parts[:2])
    return _arg(index, attributes)


def _arg(arg: Arg, attributes: Attributes) -> str:
    match arg:
        case Ref(name):
            return attributes.get(_value_name(name), name)
        case DType(name) if name in ALL_DTYPES:
            return f"torch.{name}"
        case Body():
            return _lambda(arg, attributes)
        case tuple():
            return _tuple([_arg(item, attributes) for item in arg])
        case list():
            return f"[{', '.join(_arg(item, attributes) for item in arg)}]"
        case slice():
            return f"slice{_arg((arg.start, arg.stop, arg.step), attributes)}"
        case float() if math.isnan(arg):
            return "nan"
        case complex():
            return _complex_literal(arg.real, arg.imag)
        case None | bool() | int() | float() | str():
            return repr(arg)
    if arg is Ellipsis:
        return "..."
    raise InvalidProgram(f"not an argument: {arg!r}")


def _tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _name(text: str, pattern: re.Pattern[str] = _NAME) -> str:
    # Programs come out of other people's corpora: a name must never become code.
    if not isinstance(text, str) or not pattern.fullmatch(text):
        raise InvalidProgram(f"not a plain name: {text!r}")
    return text


def _value_name(text: str) -> str:
    return _name(text, _VALUE_NAME)
