"""Findings in words: a title for each, and one for each group of related ones."""

import re
from dataclasses import replace

from corpus.corners import given_tensors
from corpus.findings import Mechanism, Specimen
from corpus.identity import strong_traits
from corpus.impact import hides_the_harm
from corpus.numbers import told_apart
from corpus.output.wording import listed
from generators.program.traits import DTYPE_TRAITS, AnyTrait, Trait
from oracles.cases import Case
from oracles.results.blame import EXPORT_OPTIMIZER, EXPORTER, Blame, Machinery, NamedCause, Node, Pass, Site
from oracles.results.failures import INTERFACE_FLAWS, SILENT, TYPE_FLAWS, Failure, Flaw, Symptom, Verdict
from oracles.stages import Stage

_MESSAGE_LENGTH = 110
# What tells one such message from another comes after all this.
_ASSERTION = re.compile(r'(?:\b0 )?INTERNAL ASSERT FAILED at "?\S*/([\w.]+)"?:\d+, please report a bug to PyTorch\.\s*')
_TRAITS = {
    Trait.INTEGERS: "integers",
    Trait.HALF: "half precision",
    Trait.FLOAT64: "float64",
    Trait.COMPLEX: "complex numbers",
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
    Machinery.FUNCTION_BODY: "the function that defines {node}",
}


def title(specimen: Specimen) -> str:
    """One plain sentence. It tells of the ordinary case where the minimal one hides the harm."""
    opset = f" at opset {(specimen.ordinary or specimen).case.opset}" if specimen.spares_the_default_opset else ""
    if specimen.ordinary and hides_the_harm(specimen):
        ordinary = replace(specimen.ordinary, blame=specimen.blame)
        return f"{_subject(ordinary, is_minimal=False)}{opset} {_predicate(ordinary)}"
    return f"{_subject(specimen)}{opset} {_predicate(specimen)}"


def describe_ordinary(ordinary: Specimen) -> str:
    """For example "on float32 of shape [8, 8], at opset 20, it gives 0.0, where PyTorch gives 2.5"."""
    tensors = [f"{tensor.dtype} {list(tensor.shape)}" for tensor in given_tensors(ordinary)]
    where = (f"on {listed(tensors)}, " if tensors else "") + f"at opset {ordinary.case.opset}"
    return f"{where}, it {_difference(ordinary) if ordinary.failure.mismatch else 'fails alike'}"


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
            f" with {listed(map(_trait_words, traits))}" if traits else f" from {_ops(specimen)}"
        )
    return f"{who}: {failure.symptom.replace('_', ' ')}: {_short(str(failure.kind))}"


def describe_site(site: Site | None) -> str:
    if isinstance(site, NamedCause):
        return _MACHINERY[site.machinery].format(node=site.node)
    return site.name if site else ""


def describe_place(blame: Blame) -> str:
    """An experiment tells which op is translated wrongly, but not whether its function or one that it calls is."""
    site, fault = describe_site(blame.site), blame.fault
    if fault is None and [one.function for one in blame.translators[:-1]] == [site]:  # the maker of a bad node
        return f"{blame.translators[-1].function}, which calls {site}"
    if fault is None or fault.translator is None or isinstance(blame.site, NamedCause):
        return site
    outer = fault.translator.function
    inner = next((name for name in (fault.name, site) if name not in ("", outer)), "")
    return f"{outer}, which calls {inner}" if inner else outer


def describe_steps(case: Case) -> str:
    """For example "dynamo at opset 18, then onnxslim"."""
    start = case.exporter or ("an ONNX graph" if case.is_a_graph else "an ONNX file")
    return ", then ".join([f"{start} at opset {case.opset}", *map(str, case.steps)])


def _subject(specimen: Specimen, is_minimal: bool = True) -> str:
    from corpus.output.triggers import trigger_words  # late, since it loads NumPy

    subject = specimen.case.subject
    if subject.name:
        site = specimen.blame.site
        part = site.name if isinstance(site, Node) else ""
        if specimen.ops:
            part = _ops(specimen)
        return f"{part} in {subject.name}" if part else subject.name
    if subject.program and specimen.failure.verdict == Verdict.BUG:
        return trigger_words(specimen, is_minimal)
    # It has not been shrunk, so its arguments and values say nothing.
    has_odd_dtypes = any(traits & DTYPE_TRAITS for traits in specimen.traits.values())
    return f"{_ops(specimen)} of {listed(specimen.dtypes)}" if has_odd_dtypes else _ops(specimen)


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
    if failure.kind == Flaw.LOST_WRITE:
        return "loses its write: other views of the same memory keep their old values"
    after = _after(specimen)
    if failure.kind in INTERFACE_FLAWS:
        return f"has other {failure.kind}{after}: {_short(failure.message)}"
    match failure.symptom:
        case Symptom.CRASH:
            return f"crashes {place}{after} ({failure.kind})"
        case Symptom.TIMEOUT:
            return f"hangs {place}{after}"
        case Symptom.EXPORT_ERROR:
            where = f"in {_rewriter(specimen)}" if specimen.blame.project == EXPORT_OPTIMIZER else "to export"
            return f"fails {where}: {_short(failure.message)}"
        case Symptom.RUNTIME_ERROR if specimen.blame.project in (EXPORTER, EXPORT_OPTIMIZER):
            return f"is exported to a model that {failure.backend} cannot run{after}: {_short(failure.message)}"
        case Symptom.RUNTIME_ERROR if specimen.case.is_a_graph and isinstance(specimen.blame.site, NamedCause):
            return (
                f"cannot run in {place}, for a fault in {describe_site(specimen.blame.site)}: {_short(failure.message)}"
            )
        case Symptom.RUNTIME_ERROR | Symptom.TRANSFORM_ERROR:
            return f"fails in {place}{_pass(specimen) if failure.optimized else ''}{after}: {_short(failure.message)}"
        case Symptom.SPECIALIZED:
            return f"is frozen to its example: {_short(failure.message.partition(';')[0])}"
        case Symptom.INVALID_MODEL:
            return _flaw(specimen, after)
        case Symptom.ACCEPTS_INVALID:
            return f"has an invalid {failure.node} node that {place} accepts, and then {_difference(specimen)}"
    if specimen.blame.is_on(failure.backend):
        return _difference(specimen, f" in {place}{_pass(specimen)}{after}")
    return _difference(specimen, after)


def _after(specimen: Specimen) -> str:
    """What has spoiled the model, unless the error itself comes from there."""
    if specimen.case.steps and specimen.blame.is_on(specimen.failure.backend):  # only their model shows it
        return f" after {listed(map(str, specimen.case.steps))}"
    is_rewritten = specimen.is_a_transforms or specimen.blame.project == EXPORT_OPTIMIZER
    return f" after {_rewriter(specimen)}" if is_rewritten and specimen.failure.stage != Stage.TRANSFORM else ""


def _rewriter(specimen: Specimen) -> str:
    is_the_exporters = specimen.blame.project == EXPORT_OPTIMIZER
    return ("onnxscript's optimizer" if is_the_exporters else listed(map(str, specimen.case.steps))) + _pass(specimen)


def _pass(specimen: Specimen) -> str:
    return f" ({specimen.blame.site.name})" if isinstance(specimen.blame.site, Pass) else ""


def _place(failure: Failure) -> str:
    if failure.backend:
        return f"{failure.backend}'s optimizer" if failure.optimized else failure.backend
    return failure.project or ("the exporter" if failure.stage == Stage.EXPORT else "ONNX's checker")


def _flaw(specimen: Specimen, after: str) -> str:
    failure = specimen.failure
    if failure.kind == Flaw.TYPE_TOO_NEW:
        return f"makes an invalid model{after}: its dtype is newer than the opset"
    if failure.kind == Flaw.UNTRANSLATED:
        return f"is left untranslated, as {failure.node}"
    if failure.kind in TYPE_FLAWS:
        rule = failure.message.partition(" (")[0]
        # Nearly every node takes float32 somewhere, so then it matters which input is meant.
        return f"makes an invalid model{after}: {rule if 'float32 for' in rule else rule.partition(' for ')[0]}"
    return f"makes an invalid model{after}: {_short(failure.message)}"


def _difference(specimen: Specimen, where: str = "") -> str:
    failure, mismatch = specimen.failure, specimen.failure.mismatch
    assert mismatch is not None
    reference, program = specimen.case.subject.reference, specimen.case.subject.program
    if program and len(program.outputs) > 1 and failure.kind != Flaw.OUTPUT_COUNT:
        where = f" as output {mismatch.output}{where}"
    if failure.difference == Symptom.VALUE:
        expected, actual = told_apart(mismatch.expected, mismatch.actual)
        # A wrong formula may be off by just as little.
        is_rounded = specimen.mechanism == Mechanism.FLOAT32_CONSTANT and failure.kind == Flaw.FLOAT32_PRECISION
        precision = "has only float32 precision: it " if is_rounded and not where else ""
        return f"{precision}gives {actual}{where}, where {reference} gives {expected}"
    verb = "is exported as" if failure.kind == Flaw.DECLARED else "returns"  # what it computes may be wrong too
    if failure.kind == Flaw.INFERRED and specimen.case.is_a_graph:
        verb = "is inferred by ONNX as"
    shape = "shape " if failure.difference == Symptom.SHAPE and failure.kind != Flaw.OUTPUT_COUNT else ""
    return f"{verb} {shape}{mismatch.actual}{where}, where {reference} returns {mismatch.expected}"


def _trait_words(trait: AnyTrait) -> str:
    return _TRAITS[trait] if isinstance(trait, Trait) else str(trait)


def _short(message: str) -> str:
    message = _ASSERTION.sub(r"internal assertion in \1: ", message).removesuffix(": ")
    return message if len(message) <= _MESSAGE_LENGTH else message[: _MESSAGE_LENGTH - 1] + "…"
