"""What the declaration of an ONNX op draws its operands with, and the attributes that follow from its schema."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import onnx

from generators.catalogue import OMIT, Args
from generators.grow.draw import Draw, GrowingProgram, Shape, Value, require
from generators.onnx_ops.schemas import Schema, exists
from generators.program import values
from generators.program.dtypes import FLOATS
from generators.program.program import Body, DType, LeafKind

OUTPUTS = "outputs"  # a keyword that is not passed on: how many results the node is to have
WITH_AXES = (1, 2, 2, 2, 3, 3, 4)  # ranks

_FIRST_OPSET_WITH_NEGATIVE_AXES = 11
# The spec says little about inf, NaN and overflow, so there a majority would prove nothing.
_VALUE_CLASSES = ("ordinary",) * 6 + ("positive", "fractions", "ties", "ties", "ties")
_KINDS: tuple[LeafKind, ...] = ("input",) * 5 + ("constant",) * 3 + ("buffer", "parameter")
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")
# They are about training, about dtypes that programs lack, or about the broadcasting of opset 6.
_LEFT_ALONE = frozenset(
    """broadcast consumed_inputs is_test momentum output_sequence precision round_mode saturate spatial stash_type
    training_mode""".split()  # noqa: SIM905
)


class Operands(Args):
    """What a declaration gives. An attribute that it does not name is drawn from the schema; `OMIT` names one too."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.named = set(kwargs)


class GrowingGraph(GrowingProgram, Protocol):
    opset: int

    @property
    def schema(self) -> Schema:
        """Of the op that is being declared."""

    def body(self, examples: Sequence[np.ndarray], write: Callable[..., Sequence[Value]]) -> Body: ...


class NodeDraw(Draw):
    def __init__(self, builder: GrowingGraph) -> None:
        super().__init__(builder)
        self._graph = builder

    @property
    def opset(self) -> int:
        return self._graph.opset

    @property
    def schema(self) -> Schema:
        return self._graph.schema

    def has(self, keyword: str) -> bool:
        return bool(self.schema.own_name(keyword))

    def existing(self, names: str) -> str:
        """One of these ops that the opset has."""
        return self.choice([name for name in names.split() if exists(name, self.opset)])

    def from_either_end(self, index: int, length: int) -> int:
        return super().from_either_end(index, length) if self.opset >= _FIRST_OPSET_WITH_NEGATIVE_AXES else index

    def length(self) -> int:
        return 0 if self.chance(0.03) else super().length()

    def dtype_among(self, allowed: Sequence[str]) -> str:
        return self.choice([dtype for dtype in self.program.recipe.dtypes if dtype in allowed])

    def data(
        self, ranks: Sequence[int] | None = None, shape: Shape | None = None, contents: str = "", position: int = 0
    ) -> Value:
        """The main operand, in a dtype that the input at this position allows."""
        return self.of(self.schema.inputs[position].dtypes, ranks, shape, contents)

    def of(
        self, dtypes: Sequence[str], ranks: Sequence[int] | None = None, shape: Shape | None = None, contents: str = ""
    ) -> Value:
        """An earlier result, or else a new input. Given only a `shape`, it has just that."""

        def fits(value: Value) -> bool:
            is_shaped = value.rank in ranks if ranks else shape in (None, value.shape)
            return value.dtype in dtypes and is_shaped

        earlier = self.at_hand(fits)
        if earlier:
            return earlier
        return self.new(self.shape(ranks) if shape is None else shape, self.dtype_among(dtypes), contents, "input")

    def picture(self, spatial: int = 0, dtypes: Sequence[str] = ()) -> Value:
        """A batch with channels and `spatial` more axes, or 1 to 3 of them."""
        count = spatial or self.choice([2, 2, 2, 1, 1, 3])
        channels = self.choice([1, 2, 2, 3, 4, 4, 8, 16] if count < 3 else [1, 2])
        shape = (self.choice([1, 1, 2]), channels, *self.integers(count, 2, 6 if count < 3 else 4))
        x = self.of(dtypes or self.schema.inputs[0].dtypes, [spatial + 2] if spatial else [3, 4, 5], shape)
        require(all(x.shape))
        return x

    def beside(self, x: Value, shape: Shape | None = None, contents: str = "") -> Value:
        """A further operand of `x`'s dtype, and of its shape unless one is given."""
        shape = x.shape if shape is None else shape
        known = [value for value in self.program.values() if (value.shape, value.dtype) == (shape, x.dtype)]
        if known and not contents and self.chance(0.1):
            return self.choice(known)
        return self.new(shape, x.dtype, contents)

    def maybe_beside(self, x: Value, shape: Shape, contents: str = "") -> Value:
        return self.optional(lambda: self.beside(x, shape, contents), 0.5)

    def numbers(self, numbers: object, dtype: str) -> Value:
        return self.given(values.convert(numbers, dtype), self.choice(_KINDS[3:]))

    def randoms(self, low: float, high: float, shape: Shape) -> np.ndarray:
        return np.asarray(np.random.default_rng(self._seed()).uniform(low, high, shape))

    def positions(self, length: int, shape: Shape, dtype: str = "int64") -> Value:
        require(length or 0 in shape)
        return self.numbers(np.floor(self.randoms(0, length, shape)), dtype)

    def new(self, shape: Shape, dtype: str, contents: str = "", kind: LeafKind | None = None) -> Value:
        is_rare = not contents and self.chance(0.06 if dtype in FLOATS else 0.2)
        value_class = ("large" if dtype in FLOATS else "extreme") if is_rare else self.choice(_VALUE_CLASSES)
        tensor = values.make(dtype, shape, contents or value_class, self._seed())
        return self.program.add_leaf(tensor, kind or self.choice(_KINDS), contents or value_class)

    def body(self, examples: Sequence[np.ndarray], write: Callable[..., Sequence[Value]]) -> Body:
        """`write` gets a parameter for each example, and returns the body's results."""
        return self._graph.body(examples, write)


def with_the_other_attributes(draw: NodeDraw, operands: Operands) -> Args:
    """Those that the declaration has not named, as far as their type, name and default say what they may be."""
    schema, drawn = draw.schema, dict(operands.kwargs)
    x = next((arg for arg in operands.args if isinstance(arg, Value)), None)
    named = {schema.own_name(key) for key in operands.named}
    for name, attribute in schema.attributes.items():
        is_legacy = name == "axis" and "broadcast" in schema.attributes
        if name not in named and name not in _LEFT_ALONE and not is_legacy and (attribute.required or draw.chance(0.5)):
            drawn[name] = _attribute(draw, attribute, x)
    required = sum(not formal.is_optional for formal in schema.outputs)
    drawn.setdefault(OUTPUTS, draw.integer(max(required, 1), len(schema.outputs)))
    return Args(*operands.args, **drawn)


def _attribute(draw: NodeDraw, attribute: Any, x: Value | None) -> Any:
    name, default, kind = attribute.name, attribute.default_value, int(attribute.type)
    if name in _DTYPE_ATTRIBUTES:
        return DType(draw.dtype_among(draw.schema.outputs[0].dtypes))
    if name in ("axis", "axes") and x:
        require(x.rank)
        return draw.dim(x) if name == "axis" else draw.dims(x)
    if kind == onnx.AttributeProto.INT and default.name and default.i in (0, 1):
        return draw.choice([1 - default.i] * 3 + [default.i])
    if kind == onnx.AttributeProto.FLOAT and default.name:
        return draw.choice([1e-3, 0.25] if name == "epsilon" else [0.5, 2.0, 1.0, 0.25, 1.5])
    return OMIT
