"""What an op's declaration draws its arguments with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

from generators import values
from generators.catalogue import OMIT, Args
from generators.dtypes import FLOATS
from generators.eager import Rejected, dtype_name
from generators.program import DType, LeafKind, Tensor

if TYPE_CHECKING:
    from generators.grow import Builder

T = TypeVar("T")
Shape = tuple[int, ...]

# In every list of options the plainest comes first: Hypothesis shrinks towards it.
_RANKS = (1, 1, 1, 2, 2, 2, 2, 3, 3, 0, 4, 5)
_SIZES = (1, 2, 2, 3, 3, 3, 4, 5)
_VALUE_CLASSES = ("ordinary",) * 4 + ("positive", "fractions", "ties", "ties", "extreme", "extreme", "non-finite")
_OPERAND_KINDS: tuple[LeafKind, ...] = ("input",) * 7 + ("constant", "buffer", "parameter")
_INTEGERS = (1, 2, 0, 3, -1, -2, 5, 7, -3)
_FLOATS = (0.5, 1.0, 2.0, 0.0, -1.0, 0.1, 2.5, -1.5, 3.3, 1e-8, 1e-3, 100.0)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor at hand: a leaf or an earlier result."""

    name: str
    tensor: torch.Tensor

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


class Draw:
    """Draws plausible arguments for the real tensors at hand. PyTorch then says whether they are valid."""

    def __init__(self, builder: "Builder") -> None:
        self._builder = builder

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

    def flag(self) -> bool:
        return self.optional([True, True, False], 0.5)

    def integers(self, count: int, low: int, high: int) -> Shape:
        return tuple(self.integer(low, high) for _ in range(count))

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in items]

    def dtype(self) -> DType:
        return DType(self.choice(self._builder.recipe.dtypes))

    def scalar(self, x: Value | None = None) -> bool | int | float:
        """A Python number, mostly of the kind that `x` holds."""
        dtype = x.dtype if x and not self.chance(0.25) else self.choice(["int64", "float32"])
        if dtype == "bool":
            return self.chance(0.5)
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
        return tuple(min(self.length(), 3) if rank > 3 else self.length() for _ in range(rank))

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

    def image(self, spatial: int) -> Value:
        """A tensor of batch, channels and `spatial` more axes; now and then without the batch."""
        shape = (self.choice([1, 1, 2]), self.choice([1, 2, 2, 4]), *self.integers(spatial, 2, 7 if spatial < 3 else 4))
        if self.chance(0.02):
            shape = (0, *shape[1:])
        return self.tensor([spatial + 2, spatial + 1], shape[1:] if self.chance(0.15) else shape)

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

    def mask(self, shape: Shape) -> Value:
        known = [value for value in self._builder.values() if value.shape == shape and value.dtype == "bool"]
        return self.choice(known) if known and self.chance(0.5) else self.new(shape, "bool")

    def indices(self, length: int, shape: Shape, negative: bool = False) -> Value:
        """Positions along an axis of `length`. They may repeat."""
        if length == 0 and math.prod(shape):
            raise Rejected("an empty axis has no positions")
        low = -length if negative and self.chance(0.4) else 0
        positions = np.random.default_rng(self._seed()).integers(low, max(length, 1), shape)
        return self.given(np.asarray(positions, "int32" if self.chance(0.1) else "int64"))

    def given(self, array: np.ndarray) -> Value:
        return self._leaf(values.from_array(array), None)

    def new(self, shape: Shape, dtype: str, contents: str = "", kind: LeafKind | None = None) -> Value:
        value_class = contents if contents and not self.chance(0.15) else self.choice(_VALUE_CLASSES)
        return self._leaf(values.make(dtype, shape, value_class, self._seed()), kind)

    def writable(self, ranks: Sequence[int] | None = None) -> Value:
        """A main operand that may be written to: never a leaf or a view of one."""
        x = self.tensor(ranks)
        return self.call("clone", x) if self._builder.shares_memory_with_leaf(x) else x

    def call(self, op: str, *args: Any, **kwargs: Any) -> Value:
        """Add a further op to the program, ahead of the one that is being declared."""
        return self._builder.add_call(op, Args(*args, **kwargs))[0]

    def _leaf(self, tensor: Tensor, kind: LeafKind | None) -> Value:
        return self._builder.add_leaf(tensor, kind or self.choice(_OPERAND_KINDS))

    def _seed(self) -> int:
        return self.integer(0, 2**32 - 1)
