"""What `fuzz compare` is asked, and what it measures. Plain data that imports nothing heavy."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import ClassVar

from oracles.cases import Case


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * abs(expected)`."""

    atol: float = 0.0
    rtol: float = 0.0

    def __str__(self) -> str:
        return f"atol {self.atol:g} and rtol {self.rtol:g}"


@dataclass(frozen=True)
class Comparison:
    """A subject whose model is a shipped file, and whose inputs and expected outputs are another's."""

    original: Case | None  # None where the .npz file at `inputs` holds the outputs too
    path: str  # of the shipped file
    inputs: str = ""  # the path of an .npz file, in the place of the original's own inputs
    tolerance: Tolerance | None = None  # None for what the file's own precision explains
    reference: ClassVar[str] = "the original"
    program = None
    ops = dtypes = ()

    @property
    def name(self) -> str:
        return PurePath(self.path).name

    @property
    def script(self) -> str:
        return self.original.subject.script if self.original else ""

    @property
    def case(self) -> Case:
        """Nothing is exported, so neither an exporter nor an opset matters."""
        return Case(self, "", 0)


@dataclass(frozen=True)
class OutputError:
    """How far one output lies from the expected one. A figure is None where there is none, as for another shape."""

    name: str
    backend: str
    max_error: float | None  # the largest absolute difference; None too where only one side is finite
    relative_error: float | None  # the root mean square of the difference, over that of the expected values
    differing: int | None  # elements that are not equal
    elements: int


@dataclass(frozen=True)
class Measurement:
    judged_by: str  # the tolerance, in words
    errors: tuple[OutputError, ...] = ()


def percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"
