"""Whose fault a failure is, and where in their code. Plain data that imports nothing heavy."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from generators.program.traits import AnyTrait
from oracles.results.failures import CodeLocation

# The projects that can be blamed, besides backends, their optimizers and the transforms.
EXPORTER, EXPORT_OPTIMIZER, ONNX, UNDETERMINED = "exporter", "onnxscript-optimizer", "onnx", "undetermined"
MODEL = "model"  # the user's own code
FILE = "file"  # a shipped file that differs from its original, whatever has made it so
NODES = " nodes"  # ends the name of a pass that is a tool's whole work on one type of node
IMPLICIT_CASTS_PASS = "_jit_pass_onnx_scalar_type_analysis"  # of the TorchScript exporter


def optimizer_of(backend: str) -> str:
    return f"{backend}-optimizer"


class Opinion(Enum):
    """What a second backend makes of a model that a first got wrong."""

    RIGHT = auto()
    SAME = auto()  # wrong in the same way
    OTHER = auto()  # wrong in another way
    FAILS = auto()
    NONE = auto()  # it cannot tell


@dataclass(frozen=True)
class _Place:
    name: str

    @property
    def key(self) -> str:
        """Its part in a finding's id."""
        return self.name


class Pass(_Place):
    """A pass or a rewrite rule of a transform."""


class Function(_Place):
    """A Python function of the blamed project."""


class Node(_Place):
    """A backend's handling of one type of ONNX node."""


class TorchOp(_Place):
    """Whatever translates a torch op, where no experiment has told which function that is."""


@dataclass(frozen=True)
class Divergence(_Place):
    """The node of a shipped file at which it leaves its original."""

    module: str = ""  # of the original, which computes the same thing
    line: str = ""  # of the user's code, likewise


class Machinery(StrEnum):
    """Shared parts of an exporter or of ONNX that are no Python function. The values are stored keys."""

    IMPLICIT_CASTS = "the casts that the exporter adds after translating"
    NODE_CREATION = "adding a {node} node"
    SHAPE_INFERENCE = "shape inference for {node}"
    FUNCTION_BODY = "the function that defines {node}"


@dataclass(frozen=True)
class NamedCause:
    machinery: Machinery
    node: str = ""  # the type of ONNX node that it was at work on

    @property
    def key(self) -> str:
        return self.machinery.format(node=self.node)


Site = Pass | Function | Node | TorchOp | Divergence | NamedCause


def is_of_a_type_of_node(site: Site | None) -> bool:
    return isinstance(site, Pass) and site.name.endswith(NODES)


@dataclass(frozen=True)
class Translation:
    """Where one ONNX node came from."""

    node: str
    translator: CodeLocation  # the function registered for the torch op
    emitter: CodeLocation  # the function, maybe another op's, that made the node
    origin: str = ""  # the stack at which the torch op was traced
    to: str = ""  # the dtype that a Cast or a Constant gives, where known
    callers: tuple[CodeLocation, ...] = ()  # all of the translating functions at work, the outermost first


class ExportStage(StrEnum):
    """The parts of an export, in order."""

    CAPTURE = "capture"  # torch.export, or the tracer
    DECOMPOSE = "decompose"  # decompositions, functionalization and type promotion, or the JIT's passes on torch's ops
    TRANSLATE = "translate"  # one function for each op
    OPTIMIZE = "optimize"  # onnxscript's optimizer, or the JIT's passes on ONNX nodes
    FINISH = "finish"  # naming the inputs and the outputs, and declaring their types


@dataclass(frozen=True)
class Fault:
    """The first stage of an export that goes wrong, and the innermost function or pass within it."""

    stage: ExportStage
    name: str = ""  # of that function or pass; empty if only the stage is known
    op: str = ""  # the ATen op that it was at work on, such as `aten.copy`
    # Whether the failure goes when that function's result is replaced by PyTorch's, or that pass is left out.
    is_confirmed: bool = False
    user_line: str = ""  # of a user's model, that calls the op
    user_module: str = ""
    translator: CodeLocation | None = None  # the function registered for the op, which may have called the named one


@dataclass(frozen=True)
class Blame:
    project: str
    evidence: tuple[str, ...] = ()
    site: Site | None = None  # where an experiment found it
    traits: tuple[AnyTrait, ...] = ()  # of the inputs of the node at fault
    translators: tuple[CodeLocation, ...] = ()
    backend_view: str = ""  # what the backend made of the model
    fault: Fault | None = None  # within the export
    nodes: tuple[str, ...] = ()  # the types of the fewest ONNX nodes that a transform gets wrong
    layout: str = ""  # or else how the outputs are wired, if no nodes fail without that

    @property
    def functions(self) -> list[CodeLocation]:
        """To look at, the op's own first."""
        own = [self.fault.translator] if self.fault and self.fault.translator else []
        return list({one.function: one for one in (*own, *self.translators)}.values())

    def is_on(self, backend: str) -> bool:
        """Whether it falls on this backend or on its optimizer."""
        return bool(backend) and self.project in (backend, optimizer_of(backend))
