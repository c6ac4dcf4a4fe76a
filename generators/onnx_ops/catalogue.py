"""The ONNX ops and patterns that are drawn. An op needs a declaration only for what its schema does not say."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache

import onnx

from generators.onnx_ops.draw import WITH_AXES, NodeDraw, Operands
from generators.onnx_ops.schemas import FUNCTION, OLDEST_OPSET, every_op, exists, schema_of
from generators.program.program import PATTERN_PREFIX

Declaration = Callable[[NodeDraw], Operands]
Pattern = Callable[[NodeDraw], object]

_FIRST_OPSET_FOR_PATTERNS = 9
_TAKE_A_FILE = ("ImageDecoder",)  # as bytes
_declared: dict[str, Declaration] = {}
_patterns: dict[str, Pattern] = {}


def node(names: str) -> Callable[[Declaration], Declaration]:
    def register(declaration: Declaration) -> Declaration:
        _declared.update(dict.fromkeys(names.split(), declaration))
        return declaration

    return register


def pattern(function: Pattern) -> Pattern:
    _patterns[PATTERN_PREFIX + function.__name__] = function
    return function


def declaration_of(op: str) -> Declaration:
    _import_the_declarations()
    return _declared.get(op, _from_its_schema)


def patterns() -> dict[str, Pattern]:
    _import_the_declarations()
    return _patterns


@cache
def opsets_by_name() -> dict[str, tuple[int, ...]]:
    """Of each op and pattern that is drawn."""
    opsets = range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1)
    ops = {op: tuple(opset for opset in opsets if _can_be_drawn(op, opset)) for op in (*every_op(), FUNCTION)}
    later = tuple(opset for opset in opsets if opset >= _FIRST_OPSET_FOR_PATTERNS)
    return {op: some for op, some in ops.items() if some} | dict.fromkeys(sorted(patterns()), later)


def _can_be_drawn(op: str, opset: int) -> bool:
    """Without a declaration, only an op of one tensor is: nothing says how further operands must fit it."""
    if declaration_of(op) is not _from_its_schema:
        return exists(op, opset)
    schema = schema_of(op, opset)
    if schema is None or len(schema.inputs) != 1 or not schema.inputs[0].dtypes or op in _TAKE_A_FILE:
        return False
    return not any(one.required and one.name not in ("to", "axis", "axes") for one in schema.attributes.values())


def _from_its_schema(draw: NodeDraw) -> Operands:
    return Operands(draw.data(WITH_AXES if draw.has("axis") else None))


@cache
def _import_the_declarations() -> None:
    package = "generators.onnx_ops.ops"
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
