"""Findings in words: a title for each, and one for each group of related ones."""

from collections.abc import Iterable, Mapping
from itertools import groupby

from corpus.findings import Extent, Specimen
from corpus.identity import DTYPE_TRAITS, SILENT, strong_traits
from oracles.cases import OnnxFile, Script
from oracles.results.failures import (
    DECLARED,
    FLOAT32_PRECISION,
    LOST_WRITE,
    OUTPUT_COUNT,
    TYPE_NOT_ALLOWED,
    TYPE_TOO_NEW,
    TYPES_DIFFER,
    UNTRANSLATED,
    Symptom,
    Verdict,
)

_MESSAGE_LENGTH = 110


def title(specimen: Specimen) -> str:
    if specimen.failure.kind == LOST_WRITE:
        return f"{_ops(specimen)}: the write does not reach other views of the same memory"
    return f"{_subject(specimen)} {_predicate(specimen)}"


def group_title(specimen: Specimen) -> str:
    failure, project = specimen.failure, specimen.blame.project
    traits = strong_traits(specimen)
    who = specimen.case.exporter if project == "exporter" else project
    if failure.verdict != Verdict.BUG:
        return f"{who}: {failure.verdict}"
    if failure.kind in (TYPE_NOT_ALLOWED, TYPES_DIFFER):
        operands = next((trait for trait in traits if trait in DTYPE_TRAITS), "operands")
        ending = "that does not allow them" if failure.kind == TYPE_NOT_ALLOWED else "without making their types agree"
        return f"{who}: ops that pass {operands} to a node {ending}"
    if failure.kind == FLOAT32_PRECISION:
        return f"{who}: float64 results that have only float32 precision"
    if failure.symptom in SILENT:
        return f"{who}: wrong {failure.symptom}" + (f" with {_and(traits)}" if traits else f" from {_ops(specimen)}")
    return f"{who}: {failure.symptom.replace('_', ' ')}: {_short(failure.kind)}"


def describe_extent(extent: Extent) -> str:
    """For example "int32 only, opsets 11-20; not in dynamo"."""
    dtypes = [name for name, fails in extent.dtypes.items() if fails]
    opsets = [opset for opset, fails in extent.opsets.items() if fails]
    parts = []
    if len(dtypes) == len(extent.dtypes) > 1:
        parts.append("every dtype that PyTorch accepts")
    elif len(dtypes) > len(extent.dtypes) / 2:
        parts.append(f"every dtype but {_and(name for name in extent.dtypes if name not in dtypes)}")
    elif dtypes:
        parts.append(_and(dtypes) + " only" * (len(extent.dtypes) > 1))
    if opsets:
        parts.append(f"opset{'s' * (len(opsets) > 1)} {ranges(opsets)}")
    if clear := [opset for opset, fails in extent.opsets.items() if not fails]:
        parts.append(f"not at {ranges(clear)}")
    return "; ".join([", ".join(parts), *_other_exporters(extent.exporters)])


def ranges(numbers: Iterable[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _other_exporters(exporters: Mapping[str, bool]) -> list[str]:
    return [f"{'also' if fails else 'not'} in {name}" for name, fails in exporters.items()]


def _subject(specimen: Specimen) -> str:
    subject = specimen.case.subject
    if isinstance(subject, OnnxFile | Script):
        part = _ops(specimen) if specimen.ops else specimen.blame.site
        return f"{part} in {specimen.case.name}" if part else specimen.case.name
    words = _ops(specimen)
    if any(traits & DTYPE_TRAITS for traits in specimen.traits.values()):
        words += f" of {_and(specimen.dtypes)}"
    traits = [trait.removesuffix("=") for trait in strong_traits(specimen) if trait not in DTYPE_TRAITS]
    return f"{words} with {_and(traits)}" if traits and specimen.failure.verdict == Verdict.BUG else words


def _ops(specimen: Specimen) -> str:
    needed = [op for i, op in enumerate(specimen.ops) if i not in specimen.stand_ins]
    names = needed or [f"{op} (or another op)" for op in specimen.ops]
    return " then ".join(names if len(names) <= 4 else [*names[:2], "…", names[-1]]) or "a model"


def _predicate(specimen: Specimen) -> str:
    failure = specimen.failure
    place = failure.backend + "'s optimizer" * failure.optimized
    place = place or ("the exporter" if failure.stage == "export" else "ONNX's checker")
    if failure.verdict == Verdict.GAP:
        return f"is refused by {place}: {_short(failure.message)}"
    if failure.verdict == Verdict.UNSPECIFIED:
        return f"differs where nothing is promised: {_short(failure.kind)}"
    match failure.symptom:
        case Symptom.CRASH:
            return f"crashes {place} ({failure.kind})"
        case Symptom.TIMEOUT:
            return f"hangs {place}"
        case Symptom.EXPORT_ERROR:
            return f"fails to export: {_short(failure.message)}"
        case Symptom.RUNTIME_ERROR:
            return f"fails in {place}: {_short(failure.message)}"
        case Symptom.INVALID_MODEL:
            return _flaw(specimen)
        case Symptom.ACCEPTS_INVALID:
            return f"has an invalid {failure.node} node that {place} accepts, and then {_difference(specimen)}"
    blamed_backend = failure.backend and specimen.blame.project.startswith(failure.backend)
    return (f"in {place} " if blamed_backend else "") + _difference(specimen)


def _flaw(specimen: Specimen) -> str:
    failure = specimen.failure
    if failure.kind == TYPE_TOO_NEW:
        return "is exported at an opset that does not have its dtype"
    if failure.kind == UNTRANSLATED:
        return f"is left untranslated, as {failure.node}"
    if failure.kind in (TYPE_NOT_ALLOWED, TYPES_DIFFER):
        return f"makes an invalid model: {failure.message.partition(' (')[0].partition(' for ')[0]}"
    return f"makes an invalid model: {_short(failure.message)}"


def _difference(specimen: Specimen) -> str:
    failure, mismatch = specimen.failure, specimen.failure.mismatch
    assert mismatch is not None
    judge = "onnx.reference" if isinstance(specimen.case.subject, OnnxFile) else "PyTorch"
    verb = "gives" if Symptom.VALUE in (failure.symptom, failure.kind) else "returns"
    verb = "is declared to return" if failure.kind == DECLARED else verb
    shape = " shape" * (Symptom.SHAPE in (failure.symptom, failure.kind) and failure.kind != OUTPUT_COUNT)
    return f"{verb}{shape} {mismatch.actual}, {judge} gives {mismatch.expected}"


def _short(message: str) -> str:
    return message if len(message) <= _MESSAGE_LENGTH else message[: _MESSAGE_LENGTH - 1] + "…"


def _and(words: Iterable[str]) -> str:
    *first, last = list(words) or [""]
    return f"{', '.join(first)} and {last}" if first else last
