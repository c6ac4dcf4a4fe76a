"""What makes two failures one finding.

A signature holds what the minimal case could not do without, and nothing that varies between occurrences of one
cause: no opset, shape, spelling, value or path. So an id is the same on every machine.
"""

import hashlib
import json
import re
from collections.abc import Sequence

from corpus.findings import Specimen, Traits, Trigger
from generators.program.model import family
from oracles.cases import Case, OnnxFile, Script
from oracles.results.failures import (
    DECLARED,
    EXPORT_OPTIMIZER,
    EXPORTER,
    FLOAT32_PRECISION,
    INFERRED,
    LOST_WRITE,
    NODE_TOO_NEW,
    ONNX,
    TYPE_NOT_ALLOWED,
    TYPE_TOO_NEW,
    TYPES_DIFFER,
    UNDETERMINED,
    UNTRANSLATED,
    Failure,
    Symptom,
    Verdict,
)

SCHEME = 1  # raise it with any change to `signature`; old ids then become aliases

# These tell one case from another, but one cause shows with and without them.
WEAK_TRAITS = frozenset(
    ["zeros", "negative values", "equal values", "extreme floats", "a Python scalar", "a negative argument", "rank 2+"]
)
DTYPE_TRAITS = frozenset(["integers", "half precision", "float64", "mixed dtypes"])
SHAPE_TRAITS = frozenset(["a 0-d tensor", "an empty tensor", "dynamic axes"])
_WITH = "with"  # the traits follow it
# Nothing names the cause of these, so the circumstances have to.
SILENT = (Symptom.VALUE, Symptom.SHAPE, Symptom.DTYPE)


def signature(specimen: Specimen) -> tuple[str, ...]:
    case, failure, project = specimen.case, specimen.failure, specimen.blame.project
    # A backend's bug is the same whichever exporter made the model.
    exporter = case.exporter if project in (EXPORTER, EXPORT_OPTIMIZER, ONNX, UNDETERMINED) else ""
    return (failure.verdict, failure.symptom, project, exporter, *_cause(specimen))


def stem(parts: Sequence[str]) -> tuple[str, ...]:
    """A signature without its traits, or nothing if it has none."""
    return tuple(parts[: parts.index(_WITH) + 1]) if _WITH in parts[:-1] else ()


def is_variant(one: Sequence[str], other: Sequence[str]) -> bool:
    """For two signatures of one stem: whether they differ only in what a shrinker could not get rid of.

    Wrong pooling that needs `ceil_mode` and a stride, or `ceil_mode` and padding, is about `ceil_mode`.
    """
    ours, theirs = set(one[len(stem(one)) :]), set(other[len(stem(other)) :])
    return ours <= theirs or theirs <= ours or bool((ours & theirs) - DTYPE_TRAITS)


def pending_signature(case: Case, failure: Failure, traits: Traits) -> tuple[str, ...]:
    return ("pending", case.exporter, *failure.identity, *sorted(traits))


def short_id(parts: tuple[str, ...]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def culprit(specimen: Specimen) -> str:
    """The family of the last op that matters. Whatever comes before it only prepares its operands."""
    ops = [op for index, op in enumerate(specimen.ops) if index not in specimen.stand_ins]
    return family(ops[-1]) if ops else ""


def strong_traits(specimen: Specimen) -> tuple[str, ...]:
    op = culprit(specimen)
    traits = specimen.traits.get(op, ()) if op else frozenset().union(*specimen.traits.values())
    return tuple(sorted(set(traits) - WEAK_TRAITS))


def trigger(exporter: str, failure: Failure, minimal: Traits, original: Traits) -> Trigger:
    """From a minimal program and the one that it was shrunk from, which the trigger then matches."""
    needs = {}
    for op, traits in minimal.items():
        before = original.get(op, traits)
        needs[op] = traits & before
        if (traits - before) & DTYPE_TRAITS:  # shrinking went from one odd dtype to another
            needs[op] |= before & DTYPE_TRAITS
        if failure.symptom not in SILENT and (failure.node or failure.raised_in):
            needs[op] = frozenset()
    return Trigger(exporter, failure.identity, tuple((op, tuple(sorted(needs[op]))) for op in sorted(needs)))


def _cause(specimen: Specimen) -> tuple[str, ...]:
    failure, blame, subject = specimen.failure, specimen.blame, specimen.case.subject
    # Whether a wrong dtype or shape is declared, inferred or returned depends on what the exporter can see.
    kind = "" if failure.kind in (DECLARED, INFERRED) else failure.kind
    is_empty = "an empty tensor" in strong_traits(specimen)
    if failure.verdict != Verdict.BUG:
        return (kind, "" if failure.backend else culprit(specimen))
    if failure.kind in (TYPE_TOO_NEW, LOST_WRITE):
        return (kind,)
    if blame.project == ONNX and failure.node:  # the converter has one adapter for many kinds of node
        return (kind.replace(failure.node, ""),)
    if kind == NODE_TOO_NEW:
        return (kind, failure.node)
    if blame.project == EXPORT_OPTIMIZER and kind == FLOAT32_PRECISION:  # a wrong rewrite may be wrong by little
        kind = ""
    if blame.project == EXPORT_OPTIMIZER and not blame.site and _is_from_the_checker(failure):
        return (kind,)  # it writes that node, whichever op was there before
    if _is_from_the_checker(failure) and failure.node and "a 0-d tensor" in strong_traits(specimen):
        # PyTorch lets it have an axis and ONNX does not, in op after op.
        return (re.sub(r"(?<=^Reduce).*|(?<=^Arg).*", "", failure.node), "a 0-d tensor")
    if blame.site and blame.project in (failure.backend, UNDETERMINED):
        return (
            kind,
            blame.site,
            _WITH,
            *(sorted(set(blame.traits) - WEAK_TRAITS) if failure.symptom in SILENT else ()),
        )
    if failure.symptom == Symptom.RUNTIME_ERROR and blame.project in (failure.backend, UNDETERMINED):
        return (kind,)  # no node fails alone, as with dynamic axes, and the torch op means nothing to a backend
    if failure.symptom == Symptom.SHAPE and blame.project == failure.backend and is_empty:
        return ("an empty tensor",)  # no node fails alone, so it is how the backend holds them
    if failure.symptom == Symptom.DTYPE and specimen.ops and specimen.ops[-1].endswith("_"):
        return ("in place",)  # out of place, the op has the right dtype
    if failure.symptom == Symptom.RUNTIME_ERROR and failure.node and is_empty:
        return (failure.node, "an empty tensor")  # the exporter overlooks one rule of that node, in op after op
    if blame.site and (_is_from_the_checker(failure) or (failure.node and failure.symptom == Symptom.RUNTIME_ERROR)):
        return (blame.site, *_shape_traits(specimen))
    if blame.site and kind in (TYPE_NOT_ALLOWED, TYPES_DIFFER):  # one missing cast, whichever node meets it first
        return (TYPE_NOT_ALLOWED, blame.site)
    if blame.site:
        return (kind, blame.site, failure.node)
    if isinstance(subject, OnnxFile | Script):
        return (kind, failure.node, *(specimen.ops or [specimen.case.name]))
    if failure.symptom == Symptom.EXPORT_ERROR or (_is_from_the_checker(failure) and not failure.node):
        # Raised in code that all ops share, or about the graph as a whole.
        return (kind,)
    op = family(specimen.core) or culprit(specimen)
    if len(blame.translators) == 1 and blame.translators[0].function.startswith("_"):
        op = blame.translators[0].function  # private, so shared by several ops
    if failure.symptom not in SILENT:
        return (kind if failure.symptom == Symptom.CRASH else "", op, *_shape_traits(specimen))
    writes = subject.calls[-1].mutates
    if failure.symptom == Symptom.DTYPE:  # an op has one rule for its dtype, and an argument that overrides it
        return (op, *(trait for trait in strong_traits(specimen) if trait in ("dtype=", "autocast=")))
    if kind == FLOAT32_PRECISION:  # one constant or cast, whichever argument leads to it
        return (kind, op)
    if len(subject.calls) > 1 + writes:  # a write needs one op before it, since it may not go to an input
        return (kind, op, "after other ops")  # whose needs would pass for the culprit's
    return (kind, op, _WITH, *strong_traits(specimen))


def _shape_traits(specimen: Specimen) -> list[str]:
    return [trait for trait in strong_traits(specimen) if trait in SHAPE_TRAITS]


def _is_from_the_checker(failure: Failure) -> bool:
    """ONNX's checker and the runtimes have many wordings for one malformed node, so theirs names no cause."""
    return failure.symptom == Symptom.INVALID_MODEL and failure.kind not in (
        TYPE_NOT_ALLOWED,
        TYPES_DIFFER,
        UNTRANSLATED,
    )
