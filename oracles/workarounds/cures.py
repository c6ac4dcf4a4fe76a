"""The changes to an export that may get around a fault. Plain data that imports nothing heavy."""

from dataclasses import dataclass, replace
from typing import TypeVar

from oracles.cases import Case, Script, Step


@dataclass(frozen=True)
class WithoutRule:
    name: str

    def __str__(self) -> str:
        return f"without onnxscript's rewrite {self.name!r}"


@dataclass(frozen=True)
class WithoutOptimizer:
    def __str__(self) -> str:
        return "without the exporter's optimizer"


@dataclass(frozen=True)
class WithoutGrad:
    def __str__(self) -> str:
        return "under torch.no_grad()"


@dataclass(frozen=True)
class Rewrite:
    """One of `rewrites.py`."""

    function: str
    words: str  # what follows the op's name
    dtypes: tuple[str, ...] = ()  # the function's arguments, if it takes any
    brings_other_ops: bool = False

    @property
    def source(self) -> str:
        arguments = ", ".join(f"torch.{dtype}" for dtype in self.dtypes)
        return f"{self.function}({arguments})" if arguments else self.function


@dataclass(frozen=True)
class Rewritten:
    rewrite: Rewrite
    op: str  # such as "aten.mul.Tensor"

    def __str__(self) -> str:
        return f"with {self.op.removesuffix('.default')} {self.rewrite.words}"


@dataclass(frozen=True)
class WithoutPass:
    step: Step
    name: str

    def __str__(self) -> str:
        return f"with {self.name} left out of {self.step}"


@dataclass(frozen=True)
class WithoutTransform:
    step: Step

    def __str__(self) -> str:
        return f"without the transform {self.step}"


@dataclass(frozen=True)
class OtherOpset:
    opset: int

    def __str__(self) -> str:
        return f"at opset {self.opset}"


@dataclass(frozen=True)
class OtherExporter:
    exporter: str
    opset: int

    def __str__(self) -> str:
        return f"with the {self.exporter} exporter at opset {self.opset}"


OfTheExport = WithoutRule | WithoutOptimizer | WithoutGrad | Rewritten | OtherOpset | OtherExporter
Cure = OfTheExport | WithoutPass | WithoutTransform
Cures = tuple[Cure, ...]  # that are applied together
C = TypeVar("C", bound=Cure)

# Each holds every value of the dtype that it stands in for.
_WIDER_INTEGERS = {"uint8": "int32", "int8": "int32", "int16": "int32", "int32": "int64"}
_WIDER_FLOATS = dict.fromkeys(["float16", "bfloat16", "bool", "uint8", "int8", "int16"], "float32")
_WIDER_FLOATS |= dict.fromkeys(["float32", "int32"], "float64")


def _in_dtypes(wider: dict[str, str]) -> list[Rewrite]:
    return [Rewrite("in_dtype", f"computed in {new} for {old}", (old, new)) for old, new in wider.items()]


# The least invasive first.
REWRITES = (
    *_in_dtypes(_WIDER_INTEGERS),  # exact, where a decomposition may go through floats and lose large values
    Rewrite("decomposed", "decomposed by PyTorch", brings_other_ops=True),
    Rewrite("through_its_kernel", "as the ops that its kernel calls", brings_other_ops=True),
    Rewrite("decomposed_twice", "and its parts decomposed by PyTorch"),
    Rewrite("decomposed_as_in_compile", "decomposed as torch.compile does"),
    Rewrite("with_promoted_operands", "on operands of its result's dtype"),
    Rewrite("with_plain_axes", "given its axes in full"),
    *_in_dtypes({"bool": "int32"}),
    *_in_dtypes(_WIDER_FLOATS),
    Rewrite("as_sum_over_count", "as a sum over a count"),
    Rewrite("precomputed", "computed by PyTorch, as a constant"),
    Rewrite("as_gather", "as a lookup of positions"),
    Rewrite("as_matrices", "as a linear map of each axis"),
    Rewrite("interpolated", "interpolated in a table of PyTorch's values"),
)


@dataclass(frozen=True)
class CuredScript(Script):
    """A user's model that is exported with these cures."""

    cures: Cures = ()
    file: str = ""  # of the ONNX model that an export.py has written, which is then the one to be judged


def cured(case: Case, cures: Cures) -> Case:
    assert isinstance(case.subject, Script)
    case = replace(case, subject=CuredScript(case.subject.script, case.subject.inputs, cures))
    for cure in cures:
        match cure:
            case WithoutPass(step, name):
                case = case.skipping(case.steps.index(step), name)
            case WithoutTransform(step):
                case = replace(case, steps=tuple(other for other in case.steps if other != step))
            case OtherOpset(opset):
                case = replace(case, opset=opset)
            case OtherExporter(exporter, opset):
                case = replace(case, exporter=exporter, opset=opset)
    return case


def contexts(cures: Cures) -> list[str]:
    """Source for the context managers in which the export runs, in the names of `rewrites.py` and `onnx_side.py`."""
    found = [f"without_rule({cure.name!r})" for cure in those_of(WithoutRule, cures)]
    if WithoutGrad() in cures:
        found.append("torch.no_grad()")
    if steps := [f"(torch.ops.{cure.op}, {cure.rewrite.source})" for cure in those_of(Rewritten, cures)]:
        found.append(f"rewriting({', '.join(steps)})")
    return found


def those_of(kind: type[C], cures: Cures) -> list[C]:
    return [cure for cure in cures if isinstance(cure, kind)]
