"""What the oracles say. Plain data that imports nothing heavy."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    PASS = "pass"
    BUG = "bug"
    GAP = "gap"
    UNSPECIFIED = "unspecified"


class Symptom(StrEnum):
    """In the order of the list: crashes and silent wrong results first."""

    CRASH = "crash"
    VALUE = "value"
    ACCEPTS_INVALID = "accepts_invalid"
    SHAPE = "shape"
    DTYPE = "dtype"
    TIMEOUT = "timeout"
    RUNTIME_ERROR = "runtime_error"
    INVALID_MODEL = "invalid_model"
    EXPORT_ERROR = "export_error"


class Depth(StrEnum):
    """How far a backend took a model."""

    PARSE = "parse"
    BUILD = "build"
    TRANSLATION = "translation"
    CPU = "cpu"
    GPU = "gpu"

    @property
    def meaning(self) -> str:
        return {
            Depth.PARSE: "parsed; not run",
            Depth.BUILD: "parsed and built; not run",
            Depth.TRANSLATION: "parsed network evaluated on the CPU; not run on a GPU",
            Depth.CPU: "run on the CPU",
            Depth.GPU: "run on a GPU",
        }[self]


@dataclass(frozen=True)
class Installation:
    version: str
    path: str
    depth: Depth
    warning: str = ""
