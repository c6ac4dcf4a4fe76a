"""A failure, made ready for a report. Plain data that imports nothing heavy."""

from dataclasses import dataclass
from enum import Enum, auto


class Start(Enum):
    """Where a script starts. Maintainers further down the way need no PyTorch."""

    SUBJECT = auto()
    UNTRANSFORMED_MODEL = auto()
    FINISHED_MODEL = auto()


@dataclass(frozen=True)
class Repro:
    script: str
    model: bytes  # empty where the export fails
    graph: str  # the model as text
    nodes: tuple[tuple[str, tuple[str, ...], tuple[str, ...]], ...] = ()  # each with its inputs and outputs, to draw
