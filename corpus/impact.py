"""How likely a real model is to meet a finding, and how badly. It orders the list, the triage queue and the search."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from corpus.corners import corners_of, likely_corners, needs_large_values, options_needed
from corpus.findings import Bisection, Impact, Specimen
from corpus.identity import ops_that_matter
from corpus.numbers import is_slight
from generators.program.program import family
from generators.program.traits import AnyTrait, Trait
from oracles.results.blame import UNDETERMINED
from oracles.results.failures import DEATHS, Depth, Flaw, Symptom, Verdict

DEPRECATED_EXPORTER = "torchscript"
OLDEST_USUAL_OPSET = 11

_HIGH_FROM, _MEDIUM_FROM = 12, 4  # points
_CORNER = -15  # one leaves only the very worst above low
_FLOATS = "floats"
# The nodes of everyday vision and language models, quantized ones too.
_USUAL_NODES = frozenset(
    """Add ArgMax AveragePool BatchNormalization Cast Clip Concat ConstantOfShape Conv ConvTranspose CumSum
    DequantizeLinear Div Equal Erf Exp Expand Flatten Gather Gelu Gemm GlobalAveragePool Greater HardSigmoid HardSwish
    Identity InstanceNormalization LSTM LayerNormalization LeakyRelu Less MatMul MaxPool Mul Neg Not Pad Pow
    QuantizeLinear Range ReduceMax ReduceMean ReduceSum Relu Reshape Resize ScatterND Shape Sigmoid Slice Softmax Split
    Sqrt Squeeze Sub Tanh Tile TopK Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
)


class Reason(NamedTuple):
    points: int
    words: str


@dataclass(frozen=True)
class Rating:
    reasons: tuple[Reason, ...]

    @property
    def points(self) -> int:
        return sum(reason.points for reason in self.reasons)

    @property
    def impact(self) -> Impact:
        if self.points >= _HIGH_FROM:
            return Impact.HIGH
        return Impact.MEDIUM if self.points >= _MEDIUM_FROM else Impact.LOW


def rate(
    specimen: Specimen, opsets: Collection[int] = (), is_minimal: bool = True, regression: Bisection | None = None
) -> Rating:
    """By its most ordinary case. `opsets` are others at which it has been seen.

    Until a failure `is_minimal`, it gets the benefit of the doubt: its opset and odd values may well not matter.
    """
    if specimen.failure.verdict != Verdict.BUG:
        return Rating((Reason(4 * _CORNER, "it is not a bug"),))
    shown = specimen.ordinary or specimen
    corners = corners_of(shown) if is_minimal else likely_corners(shown)
    reasons = [_harm(shown), _route(specimen), _use(specimen)]
    reasons += [Reason(_CORNER, f"it needs {corner}") for corner in corners]
    if is_minimal:
        reasons += _lesser_needs(specimen)
        reasons += [*_opset(specimen, max(specimen.case.opset, shown.case.opset, *opsets)), *_doubts(specimen)]
    if regression:  # models that worked now break, and its owner has a change to look at
        reasons.insert(0, Reason(4, f"it is {regression.words}"))
    return Rating(tuple(reasons))


def hides_the_harm(specimen: Specimen) -> bool:
    """Whether its minimal case makes it look milder than its ordinary case shows it to be, whatever the opset."""
    ordinary = specimen.ordinary
    if ordinary is None:
        return False
    return _harm(ordinary).points > _harm(specimen).points or len(corners_of(ordinary)) < len(corners_of(specimen))


def _harm(specimen: Specimen) -> Reason:
    failure = specimen.failure
    if failure.symptom in DEATHS:
        return Reason(6, "it takes the process down" if failure.symptom == Symptom.CRASH else "it hangs")
    if failure.mismatch is None:
        if failure.symptom == Symptom.SPECIALIZED:
            return Reason(4, "the export holds only for its example")
        return Reason(0, "it ends in an error, so nobody ships it unawares")
    if failure.kind == Flaw.DECLARED:
        return Reason(3, f"the model declares a wrong {failure.difference}, with no error")
    if failure.difference == Symptom.DTYPE:
        return Reason(3, "a wrong dtype, with no error")
    if failure.difference == Symptom.VALUE and is_slight(failure.mismatch):
        return Reason(2, "slightly wrong values, with no error")
    return Reason(
        8, "wrong values, with no error" if failure.difference == Symptom.VALUE else "a wrong shape, with no error"
    )


def _route(specimen: Specimen) -> Reason:
    is_a_backends = specimen.blame.is_on(specimen.failure.backend) or specimen.failure.optimized
    if specimen.case.is_a_graph and specimen.failure.backend == "reference":
        return Reason(-3, "it is in onnx.reference, which nobody ships")
    if specimen.case.is_a_graph:
        return Reason(5, "it is drawn in ONNX, and may be in a form that no exporter makes")
    if is_a_backends or specimen.is_a_transforms or not specimen.case.exporter:
        return Reason(10, "it does not depend on the exporter")
    if specimen.case.exporter == DEPRECATED_EXPORTER:
        return Reason(0, "it is in the deprecated TorchScript exporter")
    return Reason(10, "it is in the default exporter")


def _use(specimen: Specimen) -> Reason:
    """By the rarest op that matters, since a model needs them all to meet it."""
    if specimen.case.subject.name or specimen.failure.user_line:
        return Reason(12, "a user's own model meets it")
    ops = ops_that_matter(specimen)
    if not ops:
        return Reason(5, "many ops meet it")
    if specimen.case.is_a_graph:
        rare = [op for op in ops if op not in _USUAL_NODES]
        return Reason(0, f"few models have {rare[0]} nodes") if rare else Reason(4, "everyday models have its nodes")
    uses = {op: _kind_of_numbers(specimen.traits.get(op, ())) for op in ops}
    count, op = min((_usage()["ops"].get(op, {}).get(kind, 0), op) for op, kind in uses.items())
    what, total = op if uses[op] == _FLOATS else f"{op} on {uses[op]}", _usage()["architectures"]
    if not count:  # an op that they do not use is still used on floats, if anywhere
        return Reason(0 if uses[op] == _FLOATS else -2, f"none of {total} real architectures uses {what}")
    return Reason(5 if count > total / 4 else 4, f"{count} of {total} real architectures use {what}")


def _kind_of_numbers(traits: Collection[AnyTrait]) -> str:
    if Trait.COMPLEX in traits:
        return "complex numbers"
    return "integers" if Trait.INTEGERS in traits else _FLOATS


def _lesser_needs(specimen: Specimen) -> Iterator[Reason]:
    """Real models have these, but most do not."""
    if needs_large_values(specimen.ordinary or specimen):
        yield Reason(-3, "it needs large values")
    if specimen.passing_shape:
        yield Reason(-3, "it does not show at every shape")
    if specimen.case.subject.program and not specimen.failure.user_line:
        if specimen.dtypes == ("bool",) and specimen.failure.difference == Symptom.DTYPE:
            yield Reason(-3, "it needs arithmetic on bools")
        if options := options_needed(specimen):
            yield Reason(-2, f"it needs the argument {options[0]}")


def _opset(specimen: Specimen, newest: int) -> Iterator[Reason]:
    if specimen.case.subject.program is None:  # the user has chosen it
        return
    if newest < OLDEST_USUAL_OPSET:
        yield Reason(_CORNER, f"it has been seen only below opset {OLDEST_USUAL_OPSET}")
    elif specimen.spares_the_default_opset:
        yield Reason(-3, "it does not show at the default opset")


def _doubts(specimen: Specimen) -> Iterator[Reason]:
    if specimen.blame.project == UNDETERMINED:
        yield Reason(-6, "its owner is not known")
    if specimen.failure.depth == Depth.TRANSLATION:
        yield Reason(-3, "it has not been run on a GPU")


def is_in_real_models(op: str) -> bool:
    return family(op) in _usage()["ops"]


@cache
def _usage() -> Mapping[str, Any]:
    """Written by benchmarks/op_usage.py."""
    table: Mapping[str, Any] = json.loads(resources.files("corpus").joinpath("op_usage.json").read_text("utf-8"))
    return table
