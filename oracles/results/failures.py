"""What the oracles say. Plain data that imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

# Kinds of failure that more than one package knows. Other kinds are the wording of an error.
TYPE_NOT_ALLOWED, TYPES_DIFFER, TYPE_TOO_NEW = "type not allowed", "types differ", "type newer than the opset"
UNTRANSLATED, FLOAT32_PRECISION, OUTPUT_COUNT = "untranslated", "float32 precision", "output count"
DECLARED, INFERRED, LOST_WRITE, NODE_TOO_NEW = "declared", "inferred", "lost write", "node newer than the opset"

# Who can be blamed, besides the backends and their optimizers.
EXPORTER, EXPORT_OPTIMIZER, ONNX, UNDETERMINED = "exporter", "onnxscript-optimizer", "onnx", "undetermined"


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


DEATHS = (Symptom.CRASH, Symptom.TIMEOUT)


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


class Opinion(StrEnum):
    """What a second backend makes of a model that a first got wrong."""

    RIGHT = "gives the expected result"
    SAME = "gives the same wrong result"
    OTHER = "gives another wrong result"
    FAILS = "fails on the model"
    NONE = "cannot tell"


@dataclass(frozen=True)
class Installation:
    version: str
    path: str
    depth: Depth
    warning: str = ""


@dataclass(frozen=True)
class Component:
    """An exporter or a backend, as found on this machine."""

    name: str
    install: str
    cost: float
    by_default: bool  # a backend in campaigns, an exporter in torch.onnx.export
    installation: Installation | None
    problem: str = ""  # why it cannot be used
    opsets: tuple[int, ...] = ()  # an exporter's own
    converts_to: tuple[int, ...] = ()
    default_opset: int = 0
    batch_size: int = 1
    reruns_are_cheap: bool = False  # a backend's


@dataclass(frozen=True)
class Inventory:
    exporters: tuple[Component, ...]
    backends: tuple[Component, ...]
    versions: Mapping[str, str]
    spellings: Mapping[str, tuple[str, ...]]  # of every catalogued op, the plainest first
    patterns: tuple[str, ...]
    newest_opset: int


@dataclass(frozen=True)
class CodeLocation:
    """A function, located relative to the folder that it was imported from."""

    function: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.function} ({self.file}:{self.line})"


@dataclass(frozen=True)
class Mismatch:
    """Where an output differs. For a value, the element that lies furthest outside its tolerance."""

    output: int
    expected: str
    actual: str
    element: int = 0
    tolerance: float = 0.0


@dataclass(frozen=True)
class Failure:
    """What an oracle saw."""

    verdict: Verdict
    symptom: Symptom
    kind: str  # what the failure has in common with its other occurrences, whatever the dtype, shape or opset
    message: str
    stage: str = "export"  # "export", "check" or "run"
    backend: str = ""
    optimized: bool = False  # whether the backend's optimizer was on
    run: int = 0  # which set of inputs
    depth: Depth | None = None
    node: str = ""  # the type of the ONNX node at fault, where that is known
    mismatch: Mismatch | None = None
    raised_in: CodeLocation | None = None
    user_line: str = ""
    details: str = ""  # a traceback, or the checker's whole message

    @property
    def identity(self) -> tuple[str, ...]:
        """What the shrinker holds fixed."""
        return (self.verdict, self.symptom, self.backend, "optimized" * self.optimized, self.kind, self.node)


@dataclass(frozen=True)
class Judgement:
    failures: tuple[Failure, ...] = ()
    depths: Mapping[str, Depth] = field(default_factory=dict)  # of each backend that took the model
    traits: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by op family; only for a failing program
    operand_dtypes: tuple[str, ...] = ()  # of each call's first operand
    rejected: str = ""  # why eager PyTorch gives the program no defined result

    @property
    def bugs(self) -> tuple[Failure, ...]:
        return tuple(failure for failure in self.failures if failure.verdict == Verdict.BUG)

    def like(self, failure: Failure) -> Failure | None:
        return next((other for other in self.failures if other.identity == failure.identity), None)


@dataclass(frozen=True)
class Blame:
    project: str
    evidence: tuple[str, ...] = ()
    site: str = ""  # the pass, function or node at fault, where an experiment found it
    traits: tuple[str, ...] = ()  # of that node's inputs
    translators: tuple[CodeLocation, ...] = ()
    backend_view: str = ""  # what the backend made of the model


@dataclass(frozen=True)
class Repro:
    """What a report shows of a failure."""

    script: str
    model: bytes  # empty where the export fails
    graph: str  # the model as text
    nodes: tuple[tuple[str, tuple[str, ...], tuple[str, ...]], ...] = ()  # each with its inputs and outputs, to draw
