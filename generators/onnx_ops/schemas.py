"""What `onnx.defs` says of the ops of the default domain."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import ml_dtypes  # noqa: F401  # teaches NumPy the name "bfloat16"
import numpy as np
import onnx

from generators.program.dtypes import DTYPES

FUNCTION = "Function"  # stands for a call of a function of the model's own, whose nodes are the call's body
OLDEST_OPSET = 6
_FIRST_OPSET_WITH_FUNCTIONS = 13
_OPTION = onnx.defs.OpSchema.FormalParameterOption
# Inputs that used to be attributes of another name.
_FORMER_NAMES = {"constant_value": "value", "K": "k"}


class Formal:
    """An input or an output."""

    def __init__(self, formal: Any) -> None:
        self.name: str = formal.name
        self.variable: str = formal.type_str  # formals with one variable have one dtype
        self.dtypes = tuple(dtype for dtype in DTYPES if _type_name(dtype) in formal.types)
        self.is_optional: bool = formal.option == _OPTION.Optional
        self.is_variadic: bool = formal.option == _OPTION.Variadic


class Schema:
    """One version of an op. It is read once, since each look at ONNX's own object copies it."""

    def __init__(self, schema: onnx.defs.OpSchema) -> None:
        self.name, self.version = schema.name, schema.since_version
        self.inputs, self.outputs = list(map(Formal, schema.inputs)), list(map(Formal, schema.outputs))
        self.attributes: dict[str, Any] = dict(sorted(schema.attributes.items()))
        self.kinds = {name: int(one.type) for name, one in self.attributes.items()}  # as in `AttributeProto`
        self.input_named = {formal.name: formal for formal in self.inputs}
        self.gives_tensors = all(formal.dtypes for formal in self.outputs)

    def own_name(self, keyword: str) -> str:
        """Of the input or attribute that a keyword stands for in this version. Empty if there is none."""
        names = (keyword, _FORMER_NAMES.get(keyword, ""))
        return next((name for name in names if name in self.input_named or name in self.attributes), "")

    def requires(self, keyword: str) -> bool:
        name = self.own_name(keyword)
        return self.attributes[name].required if name in self.attributes else not self.input_named[name].is_optional

    def formals_for(self, count: int, keywords: Sequence[str]) -> list[Formal]:
        """Operands by position fill the required inputs that no keyword names."""
        free = [formal for formal in self.inputs if formal.name not in keywords and not formal.is_optional]
        return (free + free[-1:] * count if free and free[-1].is_variadic else free)[:count]


@cache
def schema_of(op: str, opset: int) -> Schema | None:
    """None if the op does not exist at this opset."""
    if not onnx.defs.has(op, opset) or (schema := onnx.defs.get_schema(op, opset)).deprecated:
        return None
    return _version(op, schema.since_version)


@cache
def _version(op: str, since: int) -> Schema:
    return Schema(onnx.defs.get_schema(op, since))


def exists(op: str, opset: int) -> bool:
    return opset >= _FIRST_OPSET_WITH_FUNCTIONS if op == FUNCTION else schema_of(op, opset) is not None


def every_op() -> list[str]:
    """Those that have been removed too."""
    return sorted({schema.name for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain})


def element_type(dtype: str) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@cache
def _type_name(dtype: str) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})"
