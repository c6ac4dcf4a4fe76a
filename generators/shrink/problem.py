"""What a shrink pass is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from generators.program.program import Program, Tensor
from generators.shrink.order import Spellings


@dataclass(frozen=True)
class Problem:
    """The simplest failing program so far, and what is known of where it fails."""

    program: Program
    spellings: Spellings
    values: Callable[[int], dict[str, Tensor]]  # every value of one run, by name; none if PyTorch rejects the run
    failing_run: int | None  # None if that is unknown: a death does not say which run it came in
    wrong_output: int = 0
    wrong_element: int = 0


# A pass proposes candidates, the boldest first. It need not check that they are valid, simpler or new.
ShrinkPass = Callable[[Problem], Iterator[Program]]
