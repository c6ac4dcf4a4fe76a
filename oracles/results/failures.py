"""What the oracles say. Plain data that imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from generators.program.traits import TraitsByOp
from oracles.stages import Stage


class Verdict(StrEnum):
    PASS = "pass"
    BUG = "bug"
    GAP = "gap"
    UNSPECIFIED = "unspecified"


class Symptom(StrEnum):
    """In the order of the list: crashes and silent wrong results first."""

    CRASH = "crash"
    VALUE = "value"
    SPECIALIZED = "specialized"
    ACCEPTS_INVALID = "accepts_invalid"
    SHAPE = "shape"
    DTYPE = "dtype"
    TIMEOUT = "timeout"
    RUNTIME_ERROR = "runtime_error"
    INVALID_MODEL = "invalid_model"
    EXPORT_ERROR = "export_error"
    TRANSFORM_ERROR = "transform_error"


DEATHS = (Symptom.CRASH, Symptom.TIMEOUT)
SILENT = (Symptom.VALUE, Symptom.SHAPE, Symptom.DTYPE)  # no message names their cause
STEP_ERRORS = (Symptom.EXPORT_ERROR, Symptom.TRANSFORM_ERROR)


# A failure's kind is what it has in common with its other occurrences, whatever the dtype, shape or opset.
# `str` of a kind is its key in stored corpora and in ids, and so never changes.


class Flaw(StrEnum):
    """The kinds that the checks tell apart by themselves."""

    PLAIN = ""  # nothing more is known than the symptom
    TYPE_NOT_ALLOWED = "type not allowed"
    TYPES_DIFFER = "types differ"
    TYPE_TOO_NEW = "type newer than the opset"
    NODE_TOO_NEW = "node newer than the opset"
    UNTRANSLATED = "untranslated"
    DECLARED = "declared"  # the model's own claim about an output is wrong
    INFERRED = "inferred"  # so is what follows from its nodes
    OUTPUT_COUNT = "output count"
    FLOAT32_PRECISION = "float32 precision"
    LOST_WRITE = "lost write"
    INTERFACE = "interface"  # a shipped file has other inputs or outputs than its original
    INPUT_NAMES = "input names"  # a transform has changed these, or their order
    OUTPUT_NAMES = "output names"
    INPUT_TYPES = "input types"  # their dtypes, shapes or dynamic axes
    SHAPE_RANGE = "range of shapes"  # a backend takes the model for single shapes, and not for their whole range
    OVERFLOW = "overflow"  # of float16, or of a quantizer's range


TYPE_FLAWS = (Flaw.TYPE_NOT_ALLOWED, Flaw.TYPES_DIFFER)
INTERFACE_FLAWS = (Flaw.INPUT_NAMES, Flaw.OUTPUT_NAMES, Flaw.INPUT_TYPES)


@dataclass(frozen=True)
class Wording:
    """A library's error, without its names, numbers, dtypes and paths."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Excuse:
    """Why nobody promises a result."""

    reason: str

    def __str__(self) -> str:
        return self.reason


@dataclass(frozen=True)
class Miscomputed:
    """What goes wrong in an invalid model that a backend accepts, or in an export that is frozen to its example."""

    symptom: Symptom

    def __str__(self) -> str:
        return self.symptom


@dataclass(frozen=True)
class Crash:
    how: str  # a signal's name, or an exit status

    def __str__(self) -> str:
        return self.how

    @property
    def description(self) -> str:
        return f"the process dies of {self.how}"


class Limit(StrEnum):
    TIME = "time limit"
    MEMORY = "memory limit"


@dataclass(frozen=True)
class OverLimit:
    limit: Limit
    amount: float  # seconds or megabytes

    def __str__(self) -> str:
        return self.limit

    @property
    def description(self) -> str:
        if self.limit == Limit.TIME:
            return f"no answer within {self.amount:g} s"
        return f"more than {self.amount:.0f} MB of memory taken"


Kind = Flaw | Wording | Excuse | Miscomputed | Crash | OverLimit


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
class CodeLocation:
    """A function, located relative to the folder that it was imported from."""

    function: str
    file: str
    line: int
    length: int = field(default=0, compare=False)  # its lines of code, if known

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
    kind: Kind
    message: str
    stage: Stage = Stage.EXPORT
    backend: str = ""
    optimized: bool = False  # whether the backend's optimizer was on
    run: int = 0  # which set of inputs
    depth: Depth | None = None
    node: str = ""  # the type of the ONNX node at fault, where that is known
    mismatch: Mismatch | None = None
    raised_in: CodeLocation | None = None
    user_line: str = ""
    details: str = ""  # a traceback, or the checker's whole message
    project: str = ""  # at fault, where that is plain without an experiment, as when a transform raises
    user_module: str = ""  # the module of the user's model that runs `user_line`
    breaking_input: str = ""  # in words, if a search has found it

    @property
    def backends(self) -> tuple[str, ...]:
        """All that are needed to see it again."""
        return (self.backend,) if self.backend else ()

    @property
    def difference(self) -> Symptom:
        """What its mismatch is about: a value, a shape or a dtype."""
        return self.kind.symptom if isinstance(self.kind, Miscomputed) else self.symptom

    @property
    def has_model(self) -> bool:
        """Whether the case gets as far as a finished ONNX model."""
        return self.stage not in (Stage.EXPORT, Stage.TRANSFORM)

    @property
    def is_from_the_checker(self) -> bool:
        """ONNX's checker has many wordings for one malformed node, so its wording names no cause."""
        return self.symptom == Symptom.INVALID_MODEL and isinstance(self.kind, Wording)

    @property
    def identity(self) -> tuple[str, ...]:
        """What the shrinker holds fixed."""
        optimized = "optimized" if self.optimized else ""
        return (self.verdict, self.symptom, self.backend, optimized, str(self.kind), self.node)


@dataclass(frozen=True)
class Judgement:
    failures: tuple[Failure, ...] = ()
    depths: Mapping[str, Depth] = field(default_factory=dict)  # of each backend that took the model
    traits: Mapping[int, TraitsByOp] = field(default_factory=dict)  # of each run that has a failure
    operand_dtypes: tuple[str, ...] = ()  # of each call's first operand
    rejected: str = ""  # why eager PyTorch gives the program no defined result
    caveats: tuple[str, ...] = ()  # what could not be compared, though nothing was seen to differ
    inputs_judged: int = 0  # the sets of inputs that some backend has run
    reached: frozenset[str] = frozenset()  # places inside the libraries, if the search has asked

    @property
    def unchecked(self) -> tuple[str, ...]:
        """Why something was not compared. With no bug and none of these, the case has passed."""
        lesser = (failure for failure in self.failures if failure.verdict != Verdict.BUG)
        reasons = (f"{failure.backend or failure.project or 'export'}: {failure.message}" for failure in lesser)
        return tuple(dict.fromkeys([*reasons, *self.caveats]))

    def traits_of(self, failure: Failure) -> TraitsByOp:
        return self.traits.get(failure.run, {})

    @property
    def bugs(self) -> tuple[Failure, ...]:
        return tuple(failure for failure in self.failures if failure.verdict == Verdict.BUG)

    def much_like(self, failure: Failure) -> Failure | None:
        """For the same program in another dtype, where a wrong value may become a loss of precision, or the reverse."""
        kinds = (Flaw.PLAIN, Flaw.FLOAT32_PRECISION)
        if failure.symptom != Symptom.VALUE or failure.kind not in kinds:
            return self.like(failure)
        return next(filter(None, (self.like(replace(failure, kind=kind)) for kind in kinds)), None)

    def like(self, failure: Failure) -> Failure | None:
        return next((other for other in self.failures if other.identity == failure.identity), None)
