"""What the findings of one cause have in common, whatever their symptoms and ops.

A key follows from one specimen alone, so no finding's cause depends on which others there are. It is never stored, and
may change from release to release. The patterns below were fitted to torch 2.13: where one stops matching, findings are
listed apart that could have been joined, or share a row and a report. None is ever dropped.
"""

import re

from corpus import identity
from corpus.corners import dtypes_of
from corpus.findings import Mechanism, Specimen
from generators.program.elements import elements
from generators.program.program import AUTOCAST, family
from generators.program.traits import DTYPE_TRAITS, AnyTrait, Keyword, Trait
from oracles.results.blame import (
    EXPORTER,
    UNDETERMINED,
    ExportStage,
    Function,
    Machinery,
    NamedCause,
    Node,
    Pass,
    is_of_a_type_of_node,
)
from oracles.results.failures import INTERFACE_FLAWS, STEP_ERRORS, TYPE_FLAWS, Flaw, Symptom, Verdict

Key = tuple[str, ...]

_TYPES = "types"
_TYPE_TRAITS = frozenset([*DTYPE_TRAITS, Trait.LARGE_INTEGERS, Keyword("dtype"), Keyword(AUTOCAST)])
# Such a pass has code for each op. Any other does one thing.
_PASS_FOR_MANY_OPS = re.compile(
    "fold|peephole|inference|inline|promotion|preprocess|decompos|functionali|inplace|TransposeOptimizer", re.IGNORECASE
)
_TOOLS_PASS_FOR_MANY_OPS = re.compile("constant_folding|inference|dead_node|subgraphs")
_PLUMBING = re.compile(r"_helper$|cast")  # it does as its caller says
_DECORATION = re.compile(r"^_*(aten_)?|_?[123]d(?![a-z])|_with_indices|_onnx$|_+$")
# A function and its mirror image are written side by side, and mended in one go.
_MIRRORS = {"min": "max", "amin": "amax", "argmin": "argmax", "lt": "gt", "le": "ge", "left": "right"}
_ASSERTION = re.compile(r'INTERNAL ASSERT FAILED at "?\S*/([\w.]+)"?:(\d+)')
_DOTTED_NAME = re.compile(r"\w+(\.\w+){2,}")
_RESHAPES = ("reshape", "view", "unflatten", "view_as", "reshape_as", "flatten")
_NEARLY = 1e-4
_SHORT_FUNCTION = 20  # lines of code


def key_of(specimen: Specimen) -> Key | None:
    """None if too little is known of it to join it with another."""
    if specimen.failure.verdict != Verdict.BUG:
        return None
    project, fault = specimen.blame.project, specimen.blame.fault
    if specimen.is_a_transforms:
        key = _in_a_tool(specimen)
        return key and (project, *key)
    if project != EXPORTER:
        key = _in_a_transform_or_backend(specimen)
        return key and (project, *key)
    # In a whole model, only an experiment tells the function at fault from the many others.
    if specimen.case.subject.program is None and not (fault and fault.name):
        return None
    key = _mistake_in_many_ops(specimen) or _place_in_the_exporter(specimen)
    return key and (project, specimen.case.exporter, *key)


# In an exporter


def _mistake_in_many_ops(specimen: Specimen) -> Key | None:
    failure, mechanism, needs = specimen.failure, specimen.mechanism, _needs(specimen)
    is_traced, fault = specimen.case.exporter == "torchscript", specimen.blame.fault
    if mechanism == Mechanism.ALIAS and _circumstance(specimen, needs) == _TYPES:
        return (mechanism,)
    if mechanism == Mechanism.NO_CAST_TO_FLOAT:
        return (mechanism,)
    # Dynamo makes a constant of every Python number in one place. A symbolic function makes its own.
    if mechanism == Mechanism.FLOAT32_CONSTANT and not is_traced:
        return (mechanism,)
    if failure.symptom == Symptom.VALUE and fault and "remove_inplace" in fault.name:
        return (Flaw.LOST_WRITE,)
    if failure.kind in (Flaw.LOST_WRITE, Flaw.NODE_TOO_NEW):
        return (str(failure.kind),)
    # Every node is made by one function, which never asks what the opset allows.
    is_passed_on = not mechanism and needs & DTYPE_TRAITS and not needs & {Keyword("dtype"), Trait.MIXED_DTYPES}
    if failure.kind == Flaw.TYPE_TOO_NEW or (failure.kind == Flaw.TYPE_NOT_ALLOWED and is_traced and is_passed_on):
        return (Flaw.TYPE_NOT_ALLOWED,)
    if failure.symptom == Symptom.DTYPE and Keyword(AUTOCAST) in needs:
        return (Symptom.DTYPE, AUTOCAST)
    if failure.symptom == Symptom.DTYPE and any(op.endswith("_") for op in specimen.ops[-1:]):
        return (Symptom.DTYPE, "in place")
    # One helper quantizes every result, and shrinking has tried the unsigned dtype.
    if is_traced and failure.symptom == Symptom.VALUE and "qint8" in _dtypes(specimen):
        return ("qint8",)
    # To a Reshape node, a size of 0 means the input's size, unless the helper that makes them all says otherwise.
    reshapes = failure.node == "Reshape" or not {_op(specimen), *specimen.ops}.isdisjoint(_RESHAPES)
    if is_traced and Trait.EMPTY in needs and reshapes:
        return ("Reshape", Trait.EMPTY)
    return None


def _place_in_the_exporter(specimen: Specimen) -> Key | None:
    failure, fault, site = specimen.failure, specimen.blame.fault, specimen.blame.site
    raises = failure.symptom in STEP_ERRORS
    if failure.symptom == Symptom.SPECIALIZED:
        return (_op(specimen).lstrip("_"), Trait.DYNAMIC_AXES)
    if isinstance(site, NamedCause) and site.machinery == Machinery.SHAPE_INFERENCE:
        if Trait.NEGATIVE_ARGUMENT in specimen.traits.get(_op(specimen), ()):  # the op's function has passed it on
            return (_op(specimen), "")
        return (site.machinery, _kernel(site.node), _circumstance(specimen, _needs(specimen)))
    if isinstance(site, NamedCause) and site.machinery == Machinery.IMPLICIT_CASTS:
        if "bfloat16" in _dtypes(specimen):
            return (site.machinery, "bfloat16")
        return (site.machinery, str(failure.kind) if raises or failure.kind == Flaw.FLOAT32_PRECISION else "")
    if raises and fault and fault.stage != ExportStage.TRANSLATE and (line := _ASSERTION.search(failure.message)):
        return line.groups()  # whichever pass meets it first
    if raises and fault and not (fault.name or fault.op or site):  # in code that all ops share
        return (fault.stage, _DOTTED_NAME.sub("_", str(failure.kind)))
    if fault is None or not fault.name or fault.stage == ExportStage.TRANSLATE:
        return _in_a_translation(specimen)
    if _PASS_FOR_MANY_OPS.search(fault.name):
        return (fault.stage, *_in_a_pass(specimen, fault.name))
    if raises:  # it may only be where another's mistake comes to light
        return (fault.stage, fault.name, str(failure.kind))
    return (fault.stage, fault.name, _circumstance(specimen, _needs(specimen)) if isinstance(site, Function) else "")


def _in_a_translation(specimen: Specimen) -> Key | None:
    """A function goes by a name like an op's, to meet a failure of which only the op is known, such as a crash."""
    op, needs = _op(specimen), _needs(specimen)
    function = _function(specimen)
    name = op.lstrip("_") if not function or _PLUMBING.search(function) else _DECORATION.sub("", function)
    if name == "size":  # it only reads a shape that was inferred wrongly for what came before it
        name = family(specimen.ops[0]) if specimen.ops else ""
    if modes := {trait for trait in needs if isinstance(trait, Keyword) and trait.mode}:
        if f"_{op}_" in f"_{name}_":  # the op's own code for that mode
            name = op
        else:  # the mode only leads to a function that other ops call too
            needs -= modes
    name = "_".join(_MIRRORS.get(word, word) for word in name.split("_"))
    if not name:
        return None
    if _is_mended_whole(specimen, function) and not modes & needs:
        return (name, "")
    return (name, _circumstance(specimen, needs))


def _is_mended_whole(specimen: Specimen, function: str) -> bool:
    """A symbolic function makes its own constants and casts, so one line can be wrong for dtypes and ranks alike."""
    is_short = any(one.function == function and 0 < one.length <= _SHORT_FUNCTION for one in specimen.blame.functions)
    is_symbolic = specimen.case.exporter == "torchscript" and not _PLUMBING.search(function)
    raiser = specimen.failure.raised_in
    return is_short and is_symbolic and not (raiser and raiser.function == function)


def _function(specimen: Specimen) -> str:
    blame = specimen.blame
    if blame.fault and blame.fault.name:
        translator = blame.fault.translator
        # Another op's function that raises has been handed something that its own op never is.
        is_another_ops = specimen.case.exporter == "torchscript" and not blame.fault.name.startswith("_")
        return translator.function if translator and is_another_ops and specimen.failure.raised_in else blame.fault.name
    if isinstance(blame.site, Function):
        # Whichever function made a bad node may only have done as the op's translator told it to.
        return blame.translators[-1].function if specimen.failure.node and blame.translators else blame.site.name
    return blame.translators[0].function if len(blame.translators) == 1 else ""


# Elsewhere


def _in_a_tool(specimen: Specimen) -> Key | None:
    """A transform that the user has asked for."""
    failure, site, nodes = specimen.failure, specimen.blame.site, identity.nodes_at_fault(specimen)
    if failure.kind in (*INTERFACE_FLAWS, Flaw.TYPE_NOT_ALLOWED):
        return (str(failure.kind),)
    if failure.symptom in STEP_ERRORS:
        return (str(failure.kind), failure.raised_in.function if failure.raised_in else "")
    if isinstance(site, Pass) and not is_of_a_type_of_node(site) and not _TOOLS_PASS_FOR_MANY_OPS.search(site.name):
        return (site.name,)
    if specimen.blame.layout:
        return (specimen.blame.layout,)
    if failure.symptom == Symptom.DTYPE and not site:
        return (failure.symptom,)
    if failure.kind == Flaw.TYPES_DIFFER and specimen.blame.nodes:  # any node that reads the first would fail
        return (_kernel(specimen.blame.nodes[0]),)
    return tuple(dict.fromkeys(map(_kernel, nodes))) or None


def _in_a_transform_or_backend(specimen: Specimen) -> Key | None:
    failure, blame = specimen.failure, specimen.blame
    if failure.symptom == Symptom.SPECIALIZED:  # by a line of the user's
        return None
    if isinstance(blame.site, NamedCause):
        return (blame.site.machinery, blame.site.node)
    if isinstance(blame.site, Node) and blame.project == UNDETERMINED and failure.symptom == Symptom.RUNTIME_ERROR:
        return (blame.site.name, str(failure.kind))  # whichever exporter has made the node
    if isinstance(blame.site, Pass):
        if failure.symptom == Symptom.VALUE and blame.site.name.endswith(" rule") and _has_nearly_0_or_1(specimen):
            return ("a constant is matched with a tolerance",)
        return _in_a_pass(specimen, blame.site.name)
    if isinstance(blame.site, Function):
        return (blame.site.name, str(failure.kind))
    if isinstance(blame.site, Node) and blame.project != UNDETERMINED:
        circumstance = _circumstance(specimen, frozenset(blame.traits))
        if not circumstance:  # a node's attributes are not known, so there is only an error's wording to go by
            return (blame.site.name, str(failure.kind) if failure.symptom == Symptom.RUNTIME_ERROR else "")
        return (_kernel(blame.site.name), circumstance)
    return None


def _in_a_pass(specimen: Specimen, name: str) -> Key:
    needs = _needs(specimen)
    if _PASS_FOR_MANY_OPS.search(name):
        return (name, _op(specimen), "" if specimen.failure.symptom in STEP_ERRORS else _circumstance(specimen, needs))
    # A rewrite that holds only for real numbers is one bug, and one that goes wrong for floats too is another.
    needs_integers = specimen.failure.symptom == Symptom.VALUE and Trait.INTEGERS in needs
    return (name, Trait.INTEGERS) if needs_integers else (name,)


def _kernel(node: str) -> str:
    """Nodes that share their code."""
    return re.sub(r"(?<=^Reduce).*|(?<=^Scatter)Elements|^(Max|Average|Lp)(?=Pool$)", "", node)


def _has_nearly_0_or_1(specimen: Specimen) -> bool:
    program = specimen.case.subject.program
    if program is None:
        return False
    numbers = [atom for call in program.calls for atom in call.atoms() if isinstance(atom, float)]
    fixed = [leaf.value for leaf in program.leaves if leaf.kind != "input" and leaf.value.size == 1]
    numbers += [elements(one)[0] for one in fixed]
    return any(0 < abs(number - exact) < _NEARLY for number in numbers for exact in (0, 1))


# The op at fault, and what it needs


def _op(specimen: Specimen) -> str:
    """It need not be the last."""
    fault = specimen.blame.fault
    if fault and fault.op:
        return family(re.sub(r"^\w+(\.|::)", "", fault.op).partition(".")[0])
    is_only_allocated = "empty" in specimen.core  # and then filled by copies
    return family(specimen.core) if specimen.core and not is_only_allocated else identity.culprit(specimen)


def _dtypes(specimen: Specimen) -> set[str]:
    program = specimen.case.subject.program
    return dtypes_of(program) if program else set()


def _needs(specimen: Specimen) -> frozenset[AnyTrait]:
    traits = specimen.traits.get(_op(specimen))
    return frozenset(identity.strong_traits(specimen)) if traits is None else traits - identity.WEAK_TRAITS


def _circumstance(specimen: Specimen, needs: frozenset[AnyTrait]) -> str:
    """Which part of a function is wrong: one that overlooks dtypes, an edge, a mode, or none of these.

    Values do not count. A formula that is wrong for some is mostly wrong for inf and NaN too.
    """
    failure = specimen.failure
    # A crash on memory that is not its own comes and goes with anything, so shrinking stops at some dtype.
    needs_a_type = bool(needs & _TYPE_TRAITS) and not (failure.symptom == Symptom.CRASH and "SEGV" in str(failure.kind))
    if failure.symptom == Symptom.DTYPE or failure.kind == Flaw.FLOAT32_PRECISION:
        return _TYPES
    if failure.kind in TYPE_FLAWS:
        return _TYPES if needs_a_type else "its own operands' types"
    for edge in (Trait.DYNAMIC_AXES, Trait.EMPTY, Trait.RANK_0):
        if edge in needs:
            return edge
    if needs_a_type:
        return _TYPES
    modes = sorted(str(trait) for trait in needs if isinstance(trait, Keyword) and trait.is_an_option)
    if modes or failure.symptom not in STEP_ERRORS:
        return " ".join(modes)
    return str(failure.kind)  # a line that raises is not the line that builds a wrong graph
