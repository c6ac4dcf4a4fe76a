"""What makes two failures one finding.

A signature holds what the minimal case could not do without, and nothing that varies between occurrences of one
cause: no opset, shape, spelling, value or path. So an id is the same on every machine, whatever else a corpus holds.
"""

import hashlib
import json
import re

from corpus.findings import Outline, Specimen, Trigger
from generators.program.program import AUTOCAST, family
from generators.program.traits import (
    DTYPE_TRAITS,
    EDGE_TRAITS,
    SHAPE_TRAITS,
    AnyTrait,
    Keyword,
    Trait,
    TraitsByOp,
    keys_of,
)
from oracles.blame.library_habits import FindingFacts, is_shared, shared_cause
from oracles.cases import Case
from oracles.results.blame import EXPORT_OPTIMIZER, EXPORTER, MODEL, ONNX, UNDETERMINED, Function, Site, TorchOp
from oracles.results.failures import INTERFACE_FLAWS, SILENT, STEP_ERRORS, TYPE_FLAWS, Failure, Flaw, Symptom, Verdict

# Raise it with any change to `signature`, or to the blame that goes into one. A finding of an earlier scheme keeps its
# id until its failure is met again under another, and is then an alias of that.
SCHEME = 2

# These tell one case from another, but one cause shows with and without them.
WEAK_TRAITS = frozenset(
    [
        Trait.ZEROS,
        Trait.NEGATIVE_VALUES,
        Trait.EQUAL_VALUES,
        Trait.EXTREME_FLOATS,
        Trait.PYTHON_SCALAR,
        Trait.NEGATIVE_ARGUMENT,
        Trait.HIGH_RANK,
    ]
)
_DTYPE_KEYWORDS = (Keyword("dtype"), Keyword(AUTOCAST))
_WAY_OUT = "dequantize"  # a quantized tensor cannot be an output, so every op that makes one is followed by it
_WITH = "with"  # the traits follow it


def signature(specimen: Specimen) -> tuple[str, ...]:
    case, failure, project = specimen.case, specimen.failure, specimen.blame.project
    # A backend's bug is the same whichever exporter made the model.
    exporter = case.exporter if project in (EXPORTER, EXPORT_OPTIMIZER, ONNX, UNDETERMINED) else ""
    return (failure.verdict, failure.symptom, project, exporter, *_cause(specimen))


def is_the_same_failure(one: Specimen, other: Specimen) -> bool:
    """Whoever is blamed for each: two minimal programs with the same ops and needs go wrong in the same way."""

    def facts(specimen: Specimen) -> tuple[object, ...]:
        case, failure = specimen.case, specimen.failure
        return case.exporter, case.steps, specimen.ops, strong_traits(specimen), failure.identity

    return bool(one.case.subject.program and other.case.subject.program) and facts(one) == facts(other)


def pending_signature(case: Case, failure: Failure) -> tuple[str, ...]:
    """Nothing is known of its cause yet, so each failing case has its own."""
    return ("pending", case.program.digest, case.exporter, str(case.opset), *map(str, case.steps), *failure.identity)


def short_id(parts: tuple[str, ...]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def ops_that_matter(specimen: Specimen) -> list[str]:
    """By their families."""
    ops = [family(op) for index, op in enumerate(specimen.ops) if index not in specimen.stand_ins]
    return ops[:-1] if len(ops) > 1 and ops[-1] == _WAY_OUT else ops


def culprit(specimen: Specimen) -> str:
    """The last op that matters. Whatever comes before it only prepares its operands."""
    return next(reversed(ops_that_matter(specimen)), "")


def strong_traits(specimen: Specimen) -> tuple[AnyTrait, ...]:
    op = culprit(specimen)
    traits = specimen.traits.get(op, ()) if op else frozenset().union(*specimen.traits.values())
    return tuple(sorted(set(traits) - WEAK_TRAITS, key=str))


def outline(case: Case, failure: Failure, traits: TraitsByOp, is_converted: bool) -> Outline:
    """Its facts are all that blame can turn on and that is known without an experiment."""
    calls = case.subject.program.calls if case.subject.program else ()
    facts = (
        case.exporter,
        f"converted to {case.opset}" if is_converted else "",
        " ".join(f"{step.transform}:{step.option}" for step in case.steps),
        *failure.identity,
        failure.raised_in.function if failure.raised_in else "",
        # An op that also returns its indices, say, has a translation of its own.
        " ".join(sorted(str(len(call.results)) for call in calls)),
    )
    ops = sorted(f"{family(op)}_" if op.endswith("_") else family(op) for op in case.subject.ops)
    pairs = frozenset((op, trait) for op, some in traits.items() for trait in some)
    return Outline(facts, tuple(ops), case.opset, pairs)


def trigger(seen: Outline, failure: Failure, minimal: TraitsByOp) -> Trigger:
    """From a failure with a reduced graph, and the traits of the minimal program that it was shrunk to."""
    if failure.symptom not in SILENT and (failure.node or failure.raised_in):
        return Trigger(seen, frozenset())  # the message names the cause
    needs = set()
    for op, trait in seen.traits:
        if op not in minimal:  # it fell away only later, so nothing is known of what it needs
            is_needed = trait not in WEAK_TRAITS
        else:
            went_to_another_dtype = any((op, other) not in seen.traits for other in minimal[op] & DTYPE_TRAITS)
            is_needed = trait in minimal[op] or (trait in DTYPE_TRAITS and went_to_another_dtype)
        if is_needed:
            needs.add((op, trait))
    return Trigger(seen, frozenset(needs))


def matches(trigger: Trigger, failure: Outline) -> bool:
    if trigger.seen.key != failure.key or not trigger.needs <= failure.traits:
        return False
    if Flaw.TYPE_NOT_ALLOWED in failure.facts:  # its signature is the function that makes the node, whatever the call
        return True
    gained = {trait for _, trait in failure.traits - trigger.seen.traits}
    lost = {trait for _, trait in trigger.seen.traits - failure.traits}
    if Trait.INTEGERS in gained | lost:  # most ops are translated in one way for integers and in another for floats
        return False
    # These open a branch of the translation that the trigger has not seen, with bugs of its own.
    return not any(isinstance(trait, Keyword) or trait in EDGE_TRAITS for trait in gained)


def _cause(specimen: Specimen) -> tuple[str, ...]:
    failure, blame = specimen.failure, specimen.blame
    facts = FindingFacts(failure, blame, strong_traits(specimen), specimen.ops[-1] if specimen.ops else "")
    if failure.verdict != Verdict.BUG:
        return (facts.kind, "" if failure.backend else culprit(specimen))
    if failure.symptom == Symptom.SPECIALIZED and blame.project == MODEL and failure.user_line:
        # By the line's text, since an edit above it changes its number.
        return (specimen.case.subject.name, re.sub(r":\d+", "", failure.user_line, count=1))
    if failure.symptom == Symptom.SPECIALIZED and specimen.case.subject.program:
        return ((blame.site or TorchOp(culprit(specimen))).key,)  # the harm varies with the size
    if specimen.is_a_transforms:
        return _in_a_transform(specimen, facts.kind)
    if shared := shared_cause(facts):
        return shared
    if facts.is_in_a_backend and (blame.site or failure.symptom == Symptom.RUNTIME_ERROR):
        return _in_a_backend(specimen, facts.kind)
    if blame.site:
        return _at_a_site(specimen, facts.kind, blame.site)
    if specimen.case.subject.program is None:
        return (facts.kind, failure.node, *(specimen.ops or [specimen.case.subject.name]))
    if failure.symptom in STEP_ERRORS or (failure.is_from_the_checker and not failure.node):
        return (facts.kind,)  # raised in code that all ops share, or about the graph as a whole
    return _in_an_op(specimen, facts.kind, _translator_of_the_op(specimen))


def nodes_at_fault(specimen: Specimen) -> list[str]:
    """The types of the ONNX nodes that a transform gets wrong. A user's whole model has none."""
    return sorted(set(specimen.blame.nodes if specimen.case.subject.program else specimen.ops))


def _in_a_transform(specimen: Specimen, kind: str) -> tuple[str, ...]:
    failure, site = specimen.failure, specimen.blame.site
    if failure.kind in INTERFACE_FLAWS:
        return (kind, site.key if site else "")
    if failure.symptom in STEP_ERRORS:
        return (kind, failure.raised_in.function if failure.raised_in else "")
    if specimen.blame.layout:
        return (site.key if site else "", specimen.blame.layout)
    if failure.symptom == Symptom.DTYPE and not site:  # no node can be spared it, so it is not about any of them
        return (kind,)
    return (site.key if site else "", *(nodes_at_fault(specimen) or [specimen.case.subject.name]))


def _in_a_backend(specimen: Specimen, kind: str) -> tuple[str, ...]:
    """The torch op means nothing to a backend."""
    blame = specimen.blame
    if blame.site is None:  # no node fails alone, as with dynamic axes
        return (kind,)
    traits = set(blame.traits) - WEAK_TRAITS if specimen.failure.symptom in SILENT else ()
    return (kind, blame.site.key, _WITH, *keys_of(traits))


def _at_a_site(specimen: Specimen, kind: str, site: Site) -> tuple[str, ...]:
    failure = specimen.failure
    # The checker and the runtimes have many wordings for one malformed node.
    if failure.is_from_the_checker or (failure.node and failure.symptom == Symptom.RUNTIME_ERROR):
        return (site.key, *_shape_traits(specimen))
    if failure.kind in TYPE_FLAWS:  # one missing cast, whichever node meets it first
        return (Flaw.TYPE_NOT_ALLOWED, site.key)
    return (kind, site.key, failure.node)


def _translator_of_the_op(specimen: Specimen) -> Function | TorchOp:
    translators = specimen.blame.translators
    if len(translators) == 1 and is_shared(translators[0]):
        return Function(translators[0].function)
    return TorchOp(family(specimen.core) or culprit(specimen))


def _in_an_op(specimen: Specimen, kind: str, site: Site) -> tuple[str, ...]:
    """No experiment has named the cause, so the circumstances have to."""
    symptom, calls, traits = specimen.failure.symptom, specimen.case.program.calls, strong_traits(specimen)
    if symptom not in SILENT:
        return (kind if symptom == Symptom.CRASH else "", site.key, *_shape_traits(specimen))
    if symptom == Symptom.DTYPE:  # an op has one rule for its dtype, and an argument that overrides it
        return (site.key, *keys_of(trait for trait in traits if trait in _DTYPE_KEYWORDS))
    if kind == Flaw.FLOAT32_PRECISION:  # one constant or cast, whichever argument leads to it
        return (kind, site.key)
    fewest_calls = 2 if calls[-1].mutates else 1  # a write may not go to an input
    if len(calls) > fewest_calls:
        return (kind, site.key, "after other ops")  # whose needs would pass for the culprit's
    return (kind, site.key, _WITH, *keys_of(traits))


def _shape_traits(specimen: Specimen) -> list[str]:
    return keys_of(SHAPE_TRAITS.intersection(strong_traits(specimen)))
