"""What `fuzz compare` is asked, and what it measures. Plain data that imports nothing heavy."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import ClassVar

from oracles.cases import Case, OnnxFile


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * abs(expected)`."""

    atol: float = 0.0
    rtol: float = 0.0

    def __str__(self) -> str:
        return f"atol {self.atol:g} and rtol {self.rtol:g}"


@dataclass(frozen=True)
class Recording:
    """An .npz file with inputs and outputs."""

    path: str


@dataclass(frozen=True)
class Comparison:
    """A subject whose model is a shipped file, and whose inputs and expected outputs are another's."""

    original: Case | Recording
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
        return self.original.subject.script if isinstance(self.original, Case) else ""

    @property
    def is_made_up(self) -> bool:
        """Said of its inputs."""
        subject = self.original.subject if isinstance(self.original, Case) else None
        return isinstance(subject, OnnxFile) and subject.is_made_up

    @property
    def case(self) -> Case:
        """Nothing is exported, so neither an exporter nor an opset matters."""
        return Case(self, "", 0)


@dataclass(frozen=True)
class OutputError:
    """How far one output lies from the expected one."""

    name: str
    backend: str
    max_error: float | None  # the largest absolute difference; None where only one side is finite
    relative_error: float | None  # the root mean square of the difference, over that of the expected floats
    differing: int  # elements that are not equal
    elements: int

    def __str__(self) -> str:
        if not self.differing:
            return "equal"
        if self.max_error is None:
            return "NaN or infinite where the original is not, or the other way round"
        if self.relative_error is None:
            return f"{self.differing} of {self.elements} elements differ, by up to {self.max_error:.3g}"
        return f"largest error {self.max_error:.3g}, relative error {self.relative_error:.2g}"


@dataclass(frozen=True)
class Measurement:
    judged_by: str  # the tolerance, in words
    errors: tuple[OutputError, ...]


def percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"
