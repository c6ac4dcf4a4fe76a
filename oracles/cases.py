"""A case: a subject, and the steps that it goes through. Plain data that imports nothing heavy."""

from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import ClassVar, Protocol

from generators.program.program import Program, Tensor
from oracles.stages import Stage

OLDEST_OPSET = 6
ALL_TRANSFORMS = "all"  # in the place of a name, for a campaign
PLUGIN_MODULE = "fuzz_plugin"  # the `__name__` under which a plugin runs


class BadInput(Exception):
    """Something that the user gave us cannot be used. The message names the cause, in one line."""


class Subject(Protocol):
    """What a case starts from. A worker turns it into a `LoadedSubject`, which can be run."""

    reference: ClassVar[str]  # what gives the expected outputs

    @property
    def name(self) -> str:
        """Of the user's file that it comes from, if it does."""

    @property
    def program(self) -> Program | None:
        """Only a program can be shrunk, varied and shown as source."""

    @property
    def script(self) -> str:
        """The path of the Python file that has to be run for it, if there is one."""

    @property
    def ops(self) -> tuple[str, ...]:
        """Its torch ops or its ONNX nodes, unless it is a whole model."""

    @property
    def dtypes(self) -> tuple[str, ...]:
        """Of the tensors that it is given, the first one's first."""


@dataclass(frozen=True)
class ProgramSubject:
    """A program that was drawn, or cut out of a user's model."""

    program: Program
    reference: ClassVar[str] = "PyTorch"
    name = script = ""

    @property
    def ops(self) -> tuple[str, ...]:
        return self.program.ops

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(leaf.value.dtype for leaf in self.program.leaves))


@dataclass(frozen=True)
class GraphSubject(ProgramSubject):
    """A program of ONNX nodes, which needs no exporter."""

    reference: ClassVar[str] = "the majority"


def subject_of(program: Program) -> ProgramSubject:
    return GraphSubject(program) if program.is_a_graph else ProgramSubject(program)


@dataclass(frozen=True)
class Script:
    """A user's torch model: a Python file that defines `model` and `inputs`, or a `.pt2` or TorchScript file."""

    script: str
    inputs: str = ""  # an .npz file with an example, for a file that is no Python
    reference: ClassVar[str] = "PyTorch"
    program = None
    ops = dtypes = ()

    @property
    def name(self) -> str:
        return PurePath(self.script).name


@dataclass(frozen=True)
class OnnxFile:
    """A user's ONNX model, or a piece of one, and the inputs to run it on."""

    name: str
    model: bytes  # empty if it is the file at `path`
    feeds: tuple[tuple[str, Tensor], ...]
    ops: tuple[str, ...] = ()
    path: str = ""  # of a large file, which each worker reads for itself, also for the weights of a piece
    is_made_up: bool = False  # said of its feeds
    pinned: tuple[str, ...] = ()  # the dims whose sizes the user has given, which the search leaves as they are
    reference: ClassVar[str] = "the majority"
    program = None
    script = ""

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(tensor.dtype for _, tensor in self.feeds))


@dataclass(frozen=True)
class Step:
    """One use of a transform."""

    transform: str
    option: str = ""  # the "13" of "version-converter:13"
    skip: str = ""  # a pass to leave out
    stage: Stage = Stage.TRANSFORM  # EXPORT or RUN, where it is part of what an exporter or a backend does

    @classmethod
    def parse(cls, text: str) -> "Step":
        transform, _, option = text.partition(":")
        return cls(transform, option)

    def __str__(self) -> str:
        return f"{self.transform}:{self.option}" if self.option else self.transform


@dataclass(frozen=True)
class Case:
    """The subject is exported, goes through the steps in order, and is then checked and run."""

    subject: Subject
    exporter: str  # empty for an ONNX file or graph
    opset: int
    steps: tuple[Step, ...] = ()
    # An export and a run imply steps of their own, such as an optimizer. Blame lists them all, to leave some out.
    is_spelled_out: bool = False
    # Flattened. If there are any, the case is judged on these alone, in the place of its subject's own inputs.
    inputs: tuple[Tensor, ...] = ()

    @property
    def program(self) -> Program:
        assert self.subject.program is not None, "the subject is a user's file"
        return self.subject.program

    @property
    def is_a_graph(self) -> bool:
        return isinstance(self.subject, GraphSubject)

    def with_program(self, program: Program) -> "Case":
        return replace(self, subject=subject_of(program), inputs=())

    def before(self, position: int) -> "Case":
        return replace(self, steps=self.steps[:position])

    def without(self, position: int) -> "Case":
        return replace(self, steps=self.steps[:position] + self.steps[position + 1 :])

    def skipping(self, position: int, name: str) -> "Case":
        """With one pass of the step at this position left out."""
        step = replace(self.steps[position], skip=name)
        return replace(self, steps=(*self.steps[:position], step, *self.steps[position + 1 :]))


def inputs_beside(model: Path) -> Path:
    """The .npz file of the same name, which need not be there. Its suffix may be in any letter case."""
    spellings = (model.with_suffix(f".{n}{p}{z}") for n in "nN" for p in "pP" for z in "zZ")
    return next(filter(Path.exists, spellings), model.with_suffix(".npz"))


def program_case(program: Program, exporter: str, opset: int) -> Case:
    return Case(subject_of(program), exporter, opset)
