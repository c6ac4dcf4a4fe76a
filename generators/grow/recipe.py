"""What a program is to be made of. Plain data that imports nothing heavy."""

from dataclasses import dataclass

from generators.program.dtypes import DTYPES


@dataclass(frozen=True)
class Recipe:
    """`ops` and `required` name ops or patterns. Repeats in `ops` and `dtypes` act as weights."""

    nodes: int  # a pattern counts as one
    ops: tuple[str, ...]
    required: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = DTYPES
    first_dtype: str = ""  # of the first input; otherwise it is drawn from `dtypes`
    avoid: frozenset[tuple[str, str]] = frozenset()  # ops, each with a dtype that its first operand must not have
    dynamic: float = 0.22  # the chance of trying for dynamic axes; a program that reads a size always does
    fresh: float = 0.4  # the chance that a static program gets a second set of inputs
    hard_values: bool = False  # whether it gets a set of each class of values that ops trip over
    is_ordinary: bool = False  # whether its example keeps clear of empty tensors, a 0-d operand, and odd values
    long_axes: float = 0.04  # the chance that a shape ends in a long axis
    in_a_pattern: bool = False  # whether the required ops come within one pattern, where one has them all
