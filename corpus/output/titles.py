"""Findings in words: a title for each, and one for each group of related ones."""

from collections.abc import Iterable, Mapping
from itertools import groupby

from corpus.findings import Extent, Specimen
from corpus.identity import strong_traits
from generators.program.traits import DTYPE_TRAITS, AnyTrait, Trait
from oracles.cases import Case
from oracles.results.blame import EXPORTER, Machinery, NamedCause, Node, Site
from oracles.results.failures import SILENT, TYPE_FLAWS, Failure, Flaw, Symptom, Verdict
from oracles.stages import Stage

_MESSAGE_LENGTH = 110
_TRAITS = {
    Trait.INTEGERS: "integers",
    Trait.HALF: "half precision",
    Trait.FLOAT64: "float64",
    Trait.MIXED_DTYPES: "mixed dtypes",
    Trait.RANK_0: "a 0-d tensor",
    Trait.HIGH_RANK: "rank 2 or more",
    Trait.EMPTY: "an empty tensor",
    Trait.DYNAMIC_AXES: "dynamic axes",
    Trait.NOT_FINITE: "inf or NaN",
    Trait.ZEROS: "zeros",
    Trait.NEGATIVE_VALUES: "negative values",
    Trait.EQUAL_VALUES: "equal values",
    Trait.EXTREME_FLOATS: "extreme floats",
    Trait.LARGE_INTEGERS: "large integers",
    Trait.PYTHON_SCALAR: "a Python scalar",
    Trait.NEGATIVE_ARGUMENT: "a negative argument",
}
_MACHINERY = {
    Machinery.IMPLICIT_CASTS: "the casts that the exporter adds after translating",
    Machinery.NODE_CREATION: "adding a {node} node",
    Machinery.SHAPE_INFERENCE: "shape inference for {node}",
}


def title(specimen: Specimen) -> str:
    if specimen.failure.kind == Flaw.LOST_WRITE:
        return f"{_ops(specimen)}: the write does not reach other views of the same memory"
    is_a_steps = specimen.is_a_transforms and not specimen.failure.project
    after = f", after {' and '.join(map(str, specimen.case.steps))}," if is_a_steps else ""
    return f"{_subject(specimen)}{after} {_predicate(specimen)}"


def group_title(specimen: Specimen) -> str:
    failure, project = specimen.failure, specimen.blame.project
    traits = strong_traits(specimen)
    who = specimen.case.exporter if project == EXPORTER else project
    if failure.verdict != Verdict.BUG:
        return f"{who}: {failure.verdict}"
    if failure.kind in TYPE_FLAWS:
        operands = next((_trait_words(trait) for trait in traits if trait in DTYPE_TRAITS), "operands")
        ending = (
            "that does not allow them" if failure.kind == Flaw.TYPE_NOT_ALLOWED else "without making their types agree"
        )
        return f"{who}: ops that pass {operands} to a node {ending}"
    if failure.kind == Flaw.FLOAT32_PRECISION:
        return f"{who}: float64 results that have only float32 precision"
    if failure.symptom in SILENT:
        return f"{who}: wrong {failure.symptom}" + (
            f" with {_and(map(_trait_words, traits))}" if traits else f" from {_ops(specimen)}"
        )
    return f"{who}: {failure.symptom.replace('_', ' ')}: {_short(str(failure.kind))}"


def describe_extent(extent: Extent) -> str:
    """For example "int32 only, opsets 11-20; not in dynamo"."""
    dtypes = [name for name, fails in extent.dtypes.items() if fails]
    opsets = [opset for opset, fails in extent.opsets.items() if fails]
    parts = []
    if len(dtypes) == len(extent.dtypes) > 1:
        parts.append("every dtype that PyTorch accepts")
    elif len(extent.dtypes) > len(dtypes) > len(extent.dtypes) / 2:
        parts.append(f"every dtype but {_and(name for name in extent.dtypes if name not in dtypes)}")
    elif dtypes:
        parts.append(f"{_and(dtypes)} only" if len(extent.dtypes) > 1 else _and(dtypes))
    if opsets:
        parts.append(f"{'opsets' if len(opsets) > 1 else 'opset'} {ranges(opsets)}")
    if clear := [opset for opset, fails in extent.opsets.items() if not fails]:
        parts.append(f"not at {ranges(clear)}")
    return "; ".join([", ".join(parts), *_other_exporters(extent.exporters)])


def describe_site(site: Site | None) -> str:
    if isinstance(site, NamedCause):
        return _MACHINERY[site.machinery].format(node=site.node)
    return site.name if site else ""


def describe_steps(case: Case) -> str:
    """For example "dynamo at opset 18, then onnxslim"."""
    return ", then ".join([f"{case.exporter or 'an ONNX file'} at opset {case.opset}", *map(str, case.steps)])


def ranges(numbers: Iterable[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _other_exporters(exporters: Mapping[str, bool]) -> list[str]:
    return [f"{'also' if fails else 'not'} in {name}" for name, fails in exporters.items()]


def _subject(specimen: Specimen) -> str:
    subject = specimen.case.subject
    if subject.name:
        site = specimen.blame.site
        part = site.name if isinstance(site, Node) else ""
        if specimen.ops:
            part = _ops(specimen)
        return f"{part} in {subject.name}" if part else subject.name
    words = _ops(specimen)
    if any(traits & DTYPE_TRAITS for traits in specimen.traits.values()):
        words += f" of {_and(specimen.dtypes)}"
    traits = [_trait_words(trait).removesuffix("=") for trait in strong_traits(specimen) if trait not in DTYPE_TRAITS]
    return f"{words} with {_and(traits)}" if traits and specimen.failure.verdict == Verdict.BUG else words


def _ops(specimen: Specimen) -> str:
    needed = [op for i, op in enumerate(specimen.ops) if i not in specimen.stand_ins]
    names = needed or [f"{op} (or another op)" for op in specimen.ops]
    return " then ".join(names if len(names) <= 4 else [*names[:2], "…", names[-1]]) or "a model"


def _predicate(specimen: Specimen) -> str:
    failure = specimen.failure
    place = _place(failure)
    if failure.verdict == Verdict.GAP:
        return f"is refused by {place}: {_short(failure.message)}"
    if failure.verdict == Verdict.UNSPECIFIED:
        return f"differs where nothing is promised: {_short(str(failure.kind))}"
    match failure.symptom:
        case Symptom.CRASH:
            return f"crashes {place} ({failure.kind})"
        case Symptom.TIMEOUT:
            return f"hangs {place}"
        case Symptom.EXPORT_ERROR:
            return f"fails to export: {_short(failure.message)}"
        case Symptom.RUNTIME_ERROR | Symptom.TRANSFORM_ERROR:
            return f"fails in {place}: {_short(failure.message)}"
        case Symptom.SPECIALIZED:
            return f"is frozen to its example: {_short(failure.message.partition(';')[0])}"
        case Symptom.INVALID_MODEL:
            return _flaw(specimen)
        case Symptom.ACCEPTS_INVALID:
            return f"has an invalid {failure.node} node that {place} accepts, and then {_difference(specimen)}"
    if specimen.blame.is_on(failure.backend):
        return f"in {place} {_difference(specimen)}"
    return _difference(specimen)


def _place(failure: Failure) -> str:
    if failure.backend:
        return f"{failure.backend}'s optimizer" if failure.optimized else failure.backend
    return failure.project or ("the exporter" if failure.stage == Stage.EXPORT else "ONNX's checker")


def _flaw(specimen: Specimen) -> str:
    failure = specimen.failure
    if failure.kind == Flaw.TYPE_TOO_NEW:
        return "is exported at an opset that does not have its dtype"
    if failure.kind == Flaw.UNTRANSLATED:
        return f"is left untranslated, as {failure.node}"
    if failure.kind in TYPE_FLAWS:
        return f"makes an invalid model: {failure.message.partition(' (')[0].partition(' for ')[0]}"
    return f"makes an invalid model: {_short(failure.message)}"


def _difference(specimen: Specimen) -> str:
    failure, mismatch = specimen.failure, specimen.failure.mismatch
    assert mismatch is not None
    verb = "gives" if failure.difference == Symptom.VALUE else "returns"
    if failure.kind == Flaw.DECLARED:
        verb = "is declared to return"
    if failure.difference == Symptom.SHAPE and failure.kind != Flaw.OUTPUT_COUNT:
        verb += " shape"
    return f"{verb} {mismatch.actual}, {specimen.case.subject.reference} gives {mismatch.expected}"


def _trait_words(trait: AnyTrait) -> str:
    return _TRAITS[trait] if isinstance(trait, Trait) else str(trait)


def _short(message: str) -> str:
    return message if len(message) <= _MESSAGE_LENGTH else message[: _MESSAGE_LENGTH - 1] + "…"


def _and(words: Iterable[str]) -> str:
    *first, last = list(words) or [""]
    return f"{', '.join(first)} and {last}" if first else last
