"""What an op's declaration draws its arguments with."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import torch

from generators.catalogue import OMIT, Args
from generators.eager.execution import MAX_ELEMENTS, Rejected, dtype_name
from generators.grow.recipe import Recipe
from generators.program import values
from generators.program.dtypes import FLOATS, INTEGERS
from generators.program.program import DType, LeafKind, Tensor

T = TypeVar("T")
Shape = tuple[int, ...]

# In every list of options the plainest comes first: Hypothesis shrinks towards it.
_RANKS = (1, 1, 1, 2, 2, 2, 2, 3, 3, 0, 4, 5)
_SIZES = (1, 2, 2, 3, 3, 3, 4, 5)
_LONG_SIZES = (8, 16, 17, 33, 64)  # where vectorized kernels take over, and leave a tail
_VALUE_CLASSES = ("ordinary",) * 4 + ("positive", "fractions", "ties", "ties", "extreme", "extreme", "non-finite")
_OPERAND_KINDS: tuple[LeafKind, ...] = ("input",) * 7 + ("constant", "buffer", "parameter")
_INTEGERS = (1, 2, 0, 3, -1, -2, 5, 7, -3)
_FLOATS = (0.5, 1.0, 2.0, 0.0, -1.0, 0.1, 2.5, -1.5, 3.3, 1e-8, 1e-3, 100.0)
_ODD_INTEGERS = (100, 255, 2**24 + 1, -(2**31), 2**31 + 5, 2**53 + 1)
_ODD_FLOATS = (-0.0, math.inf, -math.inf, 1e10, -1e9, 1e-12, 1.000001, math.pi, math.nan)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor at hand: a leaf or an earlier result. A size is a Python int, with a 0-d tensor to match."""

    name: str
    tensor: torch.Tensor
    number: int | None = None
    packed: Any = None  # a packed sequence, whose steps are the tensor
    is_ignored: bool = False

    @property
    def is_offered(self) -> bool:
        """To later calls, and as an output."""
        return self.is_tensor and not self.is_ignored

    @property
    def is_tensor(self) -> bool:
        """Whether it can be an output."""
        return self.number is None and self.packed is None and not self.is_quantized

    @property
    def is_complex(self) -> bool:
        return self.tensor.is_complex()

    @property
    def is_quantized(self) -> bool:
        return self.tensor.is_quantized

    @property
    def operand(self) -> Any:
        """What a call is given."""
        return self.packed or (self.tensor if self.number is None else self.number)

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)

    @property
    def rank(self) -> int:
        return self.tensor.ndim

    @property
    def dtype(self) -> str:
        return dtype_name(self.tensor)

    def size(self, dim: int) -> int:
        """The length along `dim`; a 0-d tensor counts as one element long."""
        return self.shape[dim] if self.rank else 1


def resized(shape: Shape, dim: int, length: int) -> Shape:
    return tuple(length if axis == dim % len(shape) else size for axis, size in enumerate(shape))


def require(condition: object) -> None:
    """Give up on this attempt at a call unless the condition holds."""
    if not condition:
        raise Rejected("the operands at hand do not suit the op")


class GrowingProgram(Protocol):
    """What a `Draw` needs of the builder, which makes it."""

    below: Callable[[int], int]
    recipe: Recipe
    autocast: Any

    def values(self) -> list[Value]: ...
    def earlier(self, fits: Callable[[Value], bool]) -> Value | None: ...
    def may_read_sizes(self) -> bool: ...
    def shares_memory_with_leaf(self, value: Value) -> bool: ...
    def declare(self, name: str, main: Value | None = None) -> Args: ...
    def add_leaf(self, tensor: Tensor, kind: LeafKind, value_class: str = "") -> Value: ...
    def add_call(self, name: str, arguments: Args) -> list[Value]: ...
    def ignore(self, result: Value) -> None: ...


class Draw:
    """Draws plausible arguments for the real tensors at hand. PyTorch then says whether they are valid."""

    def __init__(self, builder: GrowingProgram) -> None:
        self._builder = builder

    @property
    def program(self) -> GrowingProgram:
        return self._builder

    # Plain choices

    def integer(self, low: int, high: int) -> int:
        """Both ends included."""
        if high < low:
            raise Rejected("nothing to choose from")
        return low + self._builder.below(high - low + 1)

    def choice(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def chance(self, probability: float) -> bool:
        return self.integer(0, 99) >= 100 * (1 - probability)

    def optional(self, options: Callable[[], T] | Sequence[T], probability: float = 0.4) -> T:
        """For a keyword that is sometimes given and sometimes left out."""
        if not self.chance(probability):
            return OMIT
        return options() if callable(options) else self.choice(options)

    def near(self, usual: T, *others: T, probability: float = 0.12) -> T:
        """What an optimizer looks for, or now and then a near miss."""
        return self.choice(others) if self.chance(probability) else usual

    def one_of(self, ops: Sequence[str]) -> str:
        """An op for a place in a pattern: one that the program must hold, if that may stand there."""
        return self.choice([name for name in ops if name in self._builder.recipe.required] or ops)

    def flag(self) -> bool:
        return self.optional([True, True, False], 0.5)

    def integers(self, count: int, low: int, high: int) -> Shape:
        return tuple(self.integer(low, high) for _ in range(count))

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in items]

    def dtype(self) -> DType:
        return DType(self.choice(self._builder.recipe.dtypes))

    def float_dtype(self) -> str:
        """For weights that no operand gives a dtype to."""
        recipe = self._builder.recipe
        return recipe.first_dtype or self.choice([one for one in recipe.dtypes if one in FLOATS])

    def scalar(self, x: Value | None = None) -> bool | int | float:
        """A Python number, mostly of the kind that `x` holds."""
        dtype = x.dtype if x and not self.chance(0.25) else self.choice(["int64", "float32"])
        if dtype == "bool":
            return self.chance(0.5)
        if self.chance(0.06):
            return self.choice(_ODD_FLOATS) if dtype in FLOATS else self.choice(_ODD_INTEGERS)
        return self.choice(_FLOATS) if dtype in FLOATS else self.choice(_INTEGERS)

    # Axes and shapes

    def dim(self, x: Value, extra: int = 0) -> int:
        rank = max(x.rank + extra, 1)
        return self.from_either_end(self.integer(0, rank - 1), rank)

    def dims(self, x: Value) -> Shape:
        rank = max(x.rank, 1)
        return tuple(self.from_either_end(dim, rank) for dim in self.shuffled(range(rank))[: self.integer(1, rank)])

    def dim_or_dims(self, x: Value) -> int | Shape:
        return self.dims(x) if self.chance(0.4) else self.dim(x)

    def from_either_end(self, index: int, length: int) -> int:
        return index - length if self.chance(0.35) else index

    def length(self) -> int:
        return 0 if self.chance(0.02) else self.choice(_SIZES)

    def shape(self, ranks: Sequence[int] | None = None) -> Shape:
        rank = self.choice(ranks or _RANKS)
        if self.chance(0.12):  # equal sides let a mixed-up axis through without an error
            return (self.integer(2, 3),) * rank
        shape = tuple(min(self.length(), 3) if rank > 3 else self.length() for _ in range(rank))
        is_long = 0 < rank < 4 and self.chance(self._builder.recipe.long_axes)
        return (*shape[:-1], self.choice(_LONG_SIZES)) if is_long else shape

    def extent(self, x: Value, dim: int) -> Any:
        """The length of an axis: a literal, or in a program with dynamic axes often `x.size(dim)`."""
        return self.call("size", x, dim) if self._builder.may_read_sizes() and self.chance(0.6) else x.size(dim)

    def at_hand(self, fits: Callable[[Value], bool] = lambda value: True) -> Value | None:
        """An earlier result to go on from or to take sizes from; None at the start."""
        return self._builder.earlier(fits)

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        if not self.chance(0.35):
            return shape
        return tuple(1 if self.chance(0.4) else size for size in shape[self.integer(0, len(shape)) :])

    # Tensors

    def tensor(self, ranks: Sequence[int] | None = None, shape: Shape | None = None, contents: str = "") -> Value:
        """The call's main operand: an earlier result of one of these ranks, or else the program's first input.

        `shape` and `contents` (a value class) are what to prefer for a new input.
        """
        earlier = self._builder.earlier(lambda value: ranks is None or value.rank in ranks)
        if earlier:
            return earlier
        dtype = self._builder.recipe.first_dtype or self.dtype().name
        return self.new(self.shape(ranks) if shape is None else shape, dtype, contents, "input")

    def floats(self, ranks: Sequence[int] | None = None, shape: Shape | None = None, contents: str = "") -> Value:
        """Like `tensor`, for ops that PyTorch has for floats alone. A new input is most often float32."""
        return self._among(("float32", "float32", *FLOATS), ranks, shape, contents)

    def whole_numbers(self, ranks: Sequence[int] | None = None, contents: str = "") -> Value:
        return self._among((*INTEGERS, "bool"), ranks, None, contents)

    def _among(self, dtypes: Sequence[str], ranks: Sequence[int] | None, shape: Shape | None, contents: str) -> Value:
        earlier = self._builder.earlier(lambda value: value.dtype in dtypes and (ranks is None or value.rank in ranks))
        if earlier:
            return earlier
        dtype = self.first_dtype(dtypes)
        return self.new(self.shape(ranks) if shape is None else shape, dtype, contents, "input")

    def first_dtype(self, dtypes: Sequence[str]) -> str:
        """For the program's first input: one of these, unless the recipe has none of them or asks for another."""
        recipe = self._builder.recipe
        return recipe.first_dtype or self.choice([one for one in dtypes if one in recipe.dtypes] or recipe.dtypes)

    def image(self, spatial: int) -> Value:
        """A tensor of batch, channels and `spatial` more axes; now and then without the batch."""
        shape = (self.choice([1, 1, 2]), self.choice([1, 2, 2, 4]), *self.integers(spatial, 2, 7 if spatial < 3 else 4))
        if self.chance(0.06):  # blocked layouts start at 8 or 16 channels
            shape = (shape[0], self.choice([8, 16]), *shape[2:])
        if self.chance(0.05):
            shape = self.choice([(*shape[:-1], 1), (0, *shape[1:])])
        pick = self.floats if self.chance(0.6) else self.tensor
        return pick([spatial + 2, spatial + 1], shape[1:] if self.chance(0.15) else shape)

    def like(self, x: Value, shape: Shape | None = None, contents: str = "") -> Value:
        """A further operand, mostly of `x`'s dtype, and of `shape` or else one that broadcasts with `x`."""
        if self.chance(0.3):
            wanted = x.shape if shape is None else shape
            if known := [value for value in self._builder.values() if value.shape == wanted]:
                return self.choice(known[::-1])
        dtype = self.dtype().name if self.chance(0.12) else x.dtype
        if shape is None:
            shape = (self.length(), *x.shape) if x.rank < 4 and self.chance(0.05) else self.broadcastable(x.shape)
        return self.new(shape, dtype, contents)

    def operand(self, x: Value) -> Any:
        """A tensor that broadcasts with `x`, or a Python number."""
        return self.scalar(x) if self.chance(0.35) else self.like(x)

    def weight(self, x: Value, shape: Shape, contents: str = "ordinary") -> Value:
        kinds: list[LeafKind] = ["input", "parameter", "parameter"]
        return self.new(shape, x.dtype, contents, self.choice(kinds))

    def fixed(self, x: Value, shape: Shape, contents: str = "ordinary") -> Value:
        """A weight that is nearly always known at export, as fusions need it to be."""
        return self.new(shape, x.dtype, contents, self._fixed_kind())

    def constant(self, x: Value, number: float, tensor: bool = False) -> Any:
        """`number` as an operand for `x`: as it is, or as a tensor, whose shape may broadcast `x` to a larger one."""
        if not tensor and self.chance(0.55):
            return int(number) if x.dtype not in FLOATS and float(number).is_integer() else number
        shape = self.choice([(), (), (), (1,), (1,) * x.rank, (1,) * (x.rank + 1), x.shape[-1:], (2, *x.shape)])
        return self.filled(shape, x.dtype, number)

    def filled(self, shape: Shape, dtype: str, number: float) -> Value:
        return self.given(values.convert(np.full(shape, number), dtype), self._fixed_kind())

    def mask(self, shape: Shape) -> Value:
        known = [value for value in self._builder.values() if value.shape == shape and value.dtype == "bool"]
        return self.choice(known) if known and self.chance(0.5) else self.new(shape, "bool")

    def indices(self, length: int, shape: Shape, negative: bool = False) -> Value:
        """Positions along an axis of `length`. They may repeat."""
        if length == 0 and 0 not in shape:
            raise Rejected("an empty axis has no positions")
        low = -length if negative and self.chance(0.4) else 0
        positions = np.random.default_rng(self._seed()).integers(low, max(length, 1), shape)
        return self.given(np.asarray(positions, "int32" if self.chance(0.1) else "int64"))

    def distinct_indices(self, length: int, shape: Shape, axis: int = 0) -> Value:
        """Positions that do not repeat along `axis`, which makes a write through them defined."""
        require(shape and shape[axis] <= length)
        keys = np.random.default_rng(self._seed()).random(resized(shape, axis, length))
        return self.given(keys.argsort(axis).take(np.arange(shape[axis]), axis))

    def given(self, array: np.ndarray, kind: LeafKind | None = None) -> Value:
        return self._builder.add_leaf(values.from_array(array), kind or self.choice(_OPERAND_KINDS))

    def new(self, shape: Shape, dtype: str, contents: str = "", kind: LeafKind | None = None) -> Value:
        value_class = contents if contents and not self.chance(0.15) else self.choice(_VALUE_CLASSES)
        require(min(shape, default=0) >= 0 and math.prod(shape) <= MAX_ELEMENTS)
        tensor = values.make(dtype, shape, value_class, self._seed())
        return self._builder.add_leaf(tensor, kind or self.choice(_OPERAND_KINDS), value_class)

    def writable(self, ranks: Sequence[int] | None = None) -> Value:
        """A main operand that may be written to: never a leaf or a view of one."""
        return self.own(self.tensor(ranks))

    def own(self, x: Value) -> Value:
        return self.call("clone", x) if self._builder.shares_memory_with_leaf(x) else x

    # Further calls

    def call(self, op: str, *args: Any, **kwargs: Any) -> Value:
        """Add a further op to the program, ahead of the one that is being declared."""
        return self.calls(op, *args, **kwargs)[0]

    def calls(self, op: str, *args: Any, **kwargs: Any) -> list[Value]:
        """Like `call`, for an op with several results or none."""
        return self._builder.add_call(op, Args(*args, **kwargs))

    def call_with(self, op: str, arguments: Args) -> Value:
        return self._builder.add_call(op, arguments)[0]

    def ignore(self, *results: Value) -> None:
        """Leave further results of a call unused, as a `_` does."""
        for result in results:
            self._builder.ignore(result)

    def arguments(self, op: str, x: Value | None) -> Args:
        """What the op's own declaration draws, with `x` as its main operand."""
        return self._builder.declare(op, x)

    def apply(self, op: str, x: Value) -> Value:
        """Call the op on `x`, with arguments that its declaration draws. A write without a result gives `x` back."""
        return (self._builder.add_call(op, self.arguments(op, x)) or [x])[0]

    @contextmanager
    def autocast(self, dtype: str) -> Iterator[None]:
        self._builder.autocast = DType(dtype)
        try:
            yield
        finally:
            self._builder.autocast = OMIT

    def _fixed_kind(self) -> LeafKind:
        kinds: list[LeafKind] = ["parameter", "buffer", "constant"]
        return "input" if self.chance(0.05) else self.choice(kinds)

    def _seed(self) -> int:
        return self.integer(0, 2**32 - 1)
