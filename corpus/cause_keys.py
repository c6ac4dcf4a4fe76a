"""What the findings of one cause have in common, whatever their symptoms and ops.

A key follows from one specimen alone, so no finding's cause depends on which others there are. It is never stored, and
may change from release to release.
"""

import re
import struct

from corpus import identity
from corpus.findings import Mechanism, Specimen
from generators.program.program import AUTOCAST, family
from generators.program.traits import DTYPE_TRAITS, AnyTrait, Keyword, Trait
from oracles.results.blame import EXPORTER, UNDETERMINED, ExportStage, Function, Machinery, NamedCause, Node, Pass
from oracles.results.failures import STEP_ERRORS, TYPE_FLAWS, Flaw, Symptom, Verdict

Key = tuple[str, ...]

_TYPES = "types"
_TYPE_TRAITS = frozenset([*DTYPE_TRAITS, Trait.LARGE_INTEGERS, Keyword("dtype"), Keyword(AUTOCAST)])
# These say where an op works. A shrinker keeps one to get a telling shape, and not for a branch of the translation.
_GEOMETRY = re.compile(r"dim[s12]?|keepdim|start|end|step|offset|stride|padding|dilation|size|scale_factor|min|max")
# Such a pass has code for each op. Any other does one thing.
_PASS_FOR_MANY_OPS = re.compile(
    "fold|peephole|inference|inline|promotion|preprocess|decompos|functionali|inplace|TransposeOptimizer", re.IGNORECASE
)
_NEARLY = 1e-4
_PACKING = {"float16": "<e", "float32": "<f", "float64": "<d"}  # NumPy is too slow to load for a list


def key_of(specimen: Specimen) -> Key | None:
    """None if too little is known of it to join it with another."""
    if specimen.failure.verdict != Verdict.BUG or specimen.failure.symptom == Symptom.SPECIALIZED:
        return None
    project = specimen.blame.project
    if project == EXPORTER:
        # In a whole model, only an experiment tells the function at fault from the many others.
        fault = specimen.blame.fault
        is_placed = specimen.case.subject.program or (fault and fault.is_confirmed)
        key = _in_the_exporter(specimen) if is_placed else None
        return key and (project, specimen.case.exporter, *key)
    key = _in_a_transform_or_backend(specimen)
    return key and (project, *key)


def _in_the_exporter(specimen: Specimen) -> Key | None:
    if shared := _mistake_in_many_ops(specimen):
        return shared
    fault, site = specimen.blame.fault, specimen.blame.site
    if isinstance(site, NamedCause) and site.machinery != Machinery.NODE_CREATION:
        return (site.key,)
    if fault and fault.name and fault.stage != ExportStage.TRANSLATE:
        if specimen.failure.symptom in STEP_ERRORS:  # it may only be where another's mistake comes to light
            return (fault.stage, fault.name, str(specimen.failure.kind))
        if isinstance(site, Function):
            return (fault.stage, fault.name, _circumstance(specimen))
        return (fault.stage, *_in_a_pass(specimen, fault.name))
    function = _function(specimen)
    return (function, _circumstance(specimen)) if function else None


def _mistake_in_many_ops(specimen: Specimen) -> Key | None:
    failure, mechanism, traits = specimen.failure, specimen.mechanism, _needs(specimen)
    is_traced = specimen.case.exporter == "torchscript"
    if mechanism == Mechanism.ALIAS and _circumstance(specimen) == _TYPES:
        return (mechanism,)
    if mechanism == Mechanism.NO_CAST_TO_FLOAT:
        return (mechanism,)
    # Dynamo makes a constant of every Python number in one place. A symbolic function makes its own.
    if mechanism == Mechanism.FLOAT32_CONSTANT and not is_traced:
        return (mechanism,)
    if failure.kind in (Flaw.LOST_WRITE, Flaw.NODE_TOO_NEW):
        return (str(failure.kind),)
    # Every node is made by one function, which never asks what the opset allows.
    is_passed_on = not mechanism and traits & DTYPE_TRAITS and not traits & {Keyword("dtype"), Trait.MIXED_DTYPES}
    if failure.kind == Flaw.TYPE_TOO_NEW or (failure.kind == Flaw.TYPE_NOT_ALLOWED and is_traced and is_passed_on):
        return (Flaw.TYPE_NOT_ALLOWED,)
    is_in_place = any(op.endswith("_") for op in specimen.ops[-1:])
    if failure.symptom == Symptom.DTYPE and (is_in_place or Keyword(AUTOCAST) in traits):
        return (Symptom.DTYPE, AUTOCAST if Keyword(AUTOCAST) in traits else "in place")
    return None


def _in_a_transform_or_backend(specimen: Specimen) -> Key | None:
    failure, blame = specimen.failure, specimen.blame
    if isinstance(blame.site, Pass):
        if failure.symptom == Symptom.VALUE and _has_nearly_0_or_1(specimen) and blame.site.name.endswith(" rule"):
            return ("a constant is matched with a tolerance",)
        return _in_a_pass(specimen, blame.site.name)
    if isinstance(blame.site, Function):
        return (blame.site.name, str(failure.kind))
    if isinstance(blame.site, Node) and blame.project != UNDETERMINED:
        kernel = re.sub(r"(?<=^Reduce).*|(?<=^Scatter)Elements", "", blame.site.name)
        return (kernel, _circumstance(specimen, frozenset(blame.traits)) or _wording(specimen))
    return None


def _in_a_pass(specimen: Specimen, name: str) -> Key:
    if _PASS_FOR_MANY_OPS.search(name):
        return (name, _op(specimen), _circumstance(specimen))
    # A rewrite that holds only for real numbers is one bug, and one that goes wrong for floats too is another.
    needs_integers = specimen.failure.symptom == Symptom.VALUE and Trait.INTEGERS in _needs(specimen)
    return (name, Trait.INTEGERS) if needs_integers else (name,)


def _function(specimen: Specimen) -> str:
    """Spelled as an op is, so that it meets a failure of which only the op is known, such as a crash."""
    blame = specimen.blame
    if any(isinstance(trait, Keyword) and trait.mode for trait in _needs(specimen)):
        name = _op(specimen)  # a mode has a helper of its own, which need not be known
    elif blame.fault and blame.fault.name:
        name = blame.fault.name
    elif isinstance(blame.site, Function):
        name = blame.site.name
    else:
        name = blame.translators[0].function if len(blame.translators) == 1 else _op(specimen)
    return re.sub(r"^_?(aten_)?|_?[123]d(?![a-z])|_with_indices|_onnx$", "", name)


def _op(specimen: Specimen) -> str:
    fault = specimen.blame.fault
    if fault and fault.op:
        return family(re.sub(r"^\w+(\.|::)", "", fault.op).partition(".")[0])
    return family(specimen.core) or identity.culprit(specimen)


def _needs(specimen: Specimen) -> frozenset[AnyTrait]:
    """Of the op at fault, which need not be the last."""
    traits = specimen.traits.get(_op(specimen))
    return frozenset(identity.strong_traits(specimen)) if traits is None else traits - identity.WEAK_TRAITS


def _circumstance(specimen: Specimen, traits: frozenset[AnyTrait] | None = None) -> str:
    """Which part of a function is wrong: one that overlooks dtypes, an edge, a mode, or none of these.

    Values do not count. A formula that is wrong for some is mostly wrong for inf and NaN too.
    """
    failure, traits = specimen.failure, _needs(specimen) if traits is None else traits
    needs_a_type = bool(traits & _TYPE_TRAITS)
    if failure.symptom == Symptom.DTYPE or failure.kind == Flaw.FLOAT32_PRECISION:
        return _TYPES
    if failure.kind in TYPE_FLAWS and needs_a_type:
        return _TYPES
    for edge in (Trait.DYNAMIC_AXES, Trait.EMPTY, Trait.RANK_0):
        if edge in traits:
            return edge
    if needs_a_type:
        return _TYPES
    modes = sorted(
        str(one) for one in traits if isinstance(one, Keyword) and (one.mode or not _GEOMETRY.fullmatch(one.name))
    )
    if modes or failure.symptom not in STEP_ERRORS:
        return " ".join(modes)
    return str(failure.kind)  # a line that raises is not the line that builds a wrong graph


def _wording(specimen: Specimen) -> str:
    return str(specimen.failure.kind) if specimen.failure.symptom == Symptom.RUNTIME_ERROR else ""


def _has_nearly_0_or_1(specimen: Specimen) -> bool:
    program = specimen.case.subject.program
    if program is None:
        return False
    numbers = [atom for call in program.calls for atom in call.atoms() if isinstance(atom, float)]
    fixed = [leaf.value for leaf in program.leaves if leaf.kind != "input" and leaf.value.size == 1]
    numbers += [struct.unpack(_PACKING[one.dtype], one.data)[0] for one in fixed if one.dtype in _PACKING]
    return any(0 < abs(number - exact) < _NEARLY for number in numbers for exact in (0, 1))
