"""A case: what is put through the oracles. Plain data that imports nothing heavy."""

from dataclasses import dataclass
from pathlib import PurePath

from generators.program.model import Program, Tensor

OLDEST_OPSET = 6
PLUGIN_MODULE = "fuzz_plugin"  # the `__name__` under which a plugin runs


class BadInput(Exception):
    """Something that the user gave us cannot be used. The message names the cause, in one line."""


@dataclass(frozen=True)
class Script:
    """A user's Python file that defines `model` and `inputs`."""

    path: str


@dataclass(frozen=True)
class OnnxFile:
    """A user's ONNX model and the inputs to run it on."""

    name: str
    model: bytes
    feeds: tuple[tuple[str, Tensor], ...]
    ops: tuple[str, ...] = ()  # the types of its nodes, once it has been cut down


Subject = Program | Script | OnnxFile


@dataclass(frozen=True)
class Case:
    subject: Subject
    exporter: str  # empty for an ONNX model
    opset: int
    optimize: bool = True  # whether the exporter's optimizer is on

    @property
    def name(self) -> str:
        """Of the user's file."""
        if isinstance(self.subject, Script):
            return PurePath(self.subject.path).name
        return self.subject.name if isinstance(self.subject, OnnxFile) else ""

    @property
    def dtypes(self) -> tuple[str, ...]:
        """Of the tensors that the subject is given, the first one's first."""
        if isinstance(self.subject, Program):
            return tuple(dict.fromkeys(leaf.value.dtype for leaf in self.subject.leaves))
        if isinstance(self.subject, OnnxFile):
            return tuple(dict.fromkeys(tensor.dtype for _, tensor in self.subject.feeds))
        return ()
