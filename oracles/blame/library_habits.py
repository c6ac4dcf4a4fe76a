"""All that knows a particular habit of the libraries under test. Imports nothing heavy.

Nothing here decides whether something fails. These rules only say where a failure is, and which failures are one,
in cases where the experiments would name each op by itself. They were fitted to torch 2.13 and onnxscript 0.7:
with other versions a rule may stop matching, and its failures are then listed op by op.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile

from generators.program.dtypes import FLOATS
from generators.program.traits import AnyTrait, Trait
from oracles.results.blame import (
    EXPORT_OPTIMIZER,
    ONNX,
    UNDETERMINED,
    Blame,
    Function,
    Machinery,
    NamedCause,
    Site,
    Translation,
)
from oracles.results.failures import CodeLocation, Failure, Flaw, Symptom

_NODE_TYPES_OF_AN_ALGORITHM = 4  # a function that makes fewer only does as its caller says

Located = tuple[Site | None, tuple[CodeLocation, ...]]  # a site, and the functions to look at


# Where in an exporter?


@dataclass(frozen=True)
class ExportFacts:
    failure: Failure
    made: Sequence[Translation]  # every node, in the order in which it was made
    traits: frozenset[AnyTrait]
    casts_to: frozenset[str] = frozenset()  # the dtypes that the finished model casts to
    wants_integers: bool = False  # whether the wrong values are of integers or bools
    cast_took_the_dtype: bool = False  # whether the wrong output had the right dtype until a Cast
    misdeclared_node: str = ""  # the type of the node whose output is right, and declared with a wrong shape


def site_in_the_exporter(facts: ExportFacts) -> Located:
    functions = _translating_functions(facts.made)
    for rule in (_invalid_implicit_cast, _maker_of_the_node, _cast_of_the_result, _cast_to_floats, _shape_inference):
        if located := rule(facts, functions):
            return located
    return None, functions


def _invalid_implicit_cast(facts: ExportFacts, functions: tuple[CodeLocation, ...]) -> Located | None:
    """The TorchScript exporter adds casts in a pass of its own, which no translating function asked for."""
    asked = {one.to for one in facts.made if one.node == "Cast"}
    if facts.failure.node == "Cast" and "" not in asked and facts.casts_to - asked:
        return NamedCause(Machinery.IMPLICIT_CASTS), functions
    return None


def _maker_of_the_node(facts: ExportFacts, functions: tuple[CodeLocation, ...]) -> Located | None:
    for one in reversed(facts.made):
        if one.node == facts.failure.node:
            return Function(one.emitter.function), tuple(dict.fromkeys([one.emitter, one.translator]))
    return None


def _cast_of_the_result(facts: ExportFacts, functions: tuple[CodeLocation, ...]) -> Located | None:
    mismatch = facts.failure.mismatch
    if mismatch is None or not facts.cast_took_the_dtype:
        return None
    casters = [one.translator for one in facts.made if one.node == "Cast" and one.to in ("", mismatch.actual)]
    if not casters:
        # The pass is right to promote the operands to the dtype of a constant that the function has put among them.
        is_led_there = any(one.node == "Constant" and one.to == mismatch.actual in FLOATS for one in facts.made)
        return (None if is_led_there else NamedCause(Machinery.IMPLICIT_CASTS)), functions
    if len(functions) > 1:  # the Cast is an op of its own, which many others may lead to
        return Function(casters[-1].function), tuple(dict.fromkeys([casters[-1], *functions]))
    return None


def _cast_to_floats(facts: ExportFacts, functions: tuple[CodeLocation, ...]) -> Located | None:
    """Where a node takes no integers, a helper that several ops share puts them through floats."""
    if not facts.wants_integers or Trait.LARGE_INTEGERS not in facts.traits:
        return None
    for one in facts.made:
        if one.node == "Cast" and one.to in FLOATS and one.emitter != one.translator:
            return Function(one.emitter.function), (one.emitter, *functions)
    return None


def _shape_inference(facts: ExportFacts, functions: tuple[CodeLocation, ...]) -> Located | None:
    if facts.misdeclared_node:
        return NamedCause(Machinery.SHAPE_INFERENCE, facts.misdeclared_node), functions
    return None


def _translating_functions(made: Sequence[Translation]) -> tuple[CodeLocation, ...]:
    """The last first. A lone one gives way to a shared one that makes most of its nodes."""
    computing = [one for one in reversed(made) if one.node != "Constant"]
    functions = tuple(dict.fromkeys(one.translator for one in computing))
    if len(functions) == 1:
        ((emitter, count),) = Counter(one.emitter for one in computing).most_common(1)
        is_thin = len({one.node for one in computing if one.emitter == emitter}) < _NODE_TYPES_OF_AN_ALGORITHM
        if is_shared(emitter) and 2 * count > len(computing) and not is_thin:
            return (emitter,)
    return functions


def innermost_function(made: Sequence[Translation]) -> CodeLocation | None:
    """Of those that translate one op, the innermost shared one that makes all of its nodes, or most of them.

    Another op's own function may be right for that op, and only wrongly called, unless the whole formula is its own.
    """
    computing = [one for one in made if one.node not in ("Constant", "Cast")] or made
    if (lone := _translating_functions(made)) and is_shared(lone[0]) and lone[0] != made[0].translator:
        return lone[0]
    formula = [one for one in computing if one.node not in ("Unsqueeze", "Squeeze")]
    if (
        len({one.node for one in formula}) >= _NODE_TYPES_OF_AN_ALGORITHM
        and len(inside := _common_callers(formula)) > 1
    ):
        return inside[-1]
    common = _common_callers(computing)
    return next(filter(is_shared, reversed(common)), common[0] if common else None)


def _common_callers(made: Sequence[Translation]) -> list[CodeLocation]:
    """The functions that are at work for every one of these nodes, the outermost first."""
    by_depth = zip(*(one.callers for one in made), strict=False)
    return [callers[0] for callers in takewhile(lambda callers: len(set(callers)) == 1, by_depth)]


def is_shared(location: CodeLocation) -> bool:
    """The exporters give a private name to a function that translates several ops."""
    return location.function.startswith("_")


# Which failures are one, whatever their op?


@dataclass(frozen=True)
class FindingFacts:
    failure: Failure
    blame: Blame
    traits: Collection[AnyTrait]  # those that the last op that matters cannot do without
    last_op: str

    @property
    def is_in_a_backend(self) -> bool:
        """Or may be: a failure that nobody is blamed for is placed as a backend's is."""
        return self.blame.project in (self.failure.backend, UNDETERMINED)

    @property
    def kind(self) -> str:
        """As far as it tells one cause from another."""
        # Whether a wrong dtype or shape is declared, inferred or returned depends on what the exporter can see.
        if self.failure.kind in (Flaw.DECLARED, Flaw.INFERRED):
            return ""
        # A wrong rewrite may be wrong by little.
        if self.failure.kind == Flaw.FLOAT32_PRECISION and self.blame.project == EXPORT_OPTIMIZER:
            return ""
        return str(self.failure.kind)


@dataclass(frozen=True)
class SharedCause:
    why: str  # for the reader of this table
    applies: Callable[[FindingFacts], object]
    key: Callable[[FindingFacts], tuple[str, ...]]  # its part in an id


# The first that applies decides.
SHARED_CAUSES = (
    SharedCause(
        "An exporter does not check whether an opset has a dtype, or follow a write through views, for any op.",
        lambda facts: facts.failure.kind in (Flaw.TYPE_TOO_NEW, Flaw.LOST_WRITE),
        lambda facts: (facts.kind,),
    ),
    SharedCause(
        "The version converter has one adapter for many types of node.",
        lambda facts: facts.blame.project == ONNX and facts.failure.node,
        lambda facts: (facts.kind.replace(facts.failure.node, ""),),
    ),
    SharedCause(
        "A node that is newer than the opset comes from one helper, whichever op calls it.",
        lambda facts: facts.failure.kind == Flaw.NODE_TOO_NEW,
        lambda facts: (facts.kind, facts.failure.node),
    ),
    SharedCause(
        "The exporter's optimizer writes a malformed node, whichever op was there before.",
        lambda facts: (
            facts.blame.project == EXPORT_OPTIMIZER and not facts.blame.site and facts.failure.is_from_the_checker
        ),
        lambda facts: (facts.kind,),
    ),
    SharedCause(
        "PyTorch lets a 0-d tensor have an axis and ONNX does not, in one reduction after another.",
        lambda facts: facts.failure.is_from_the_checker and facts.failure.node and Trait.RANK_0 in facts.traits,
        lambda facts: (re.sub(r"(?<=^Reduce).*|(?<=^Arg).*", "", facts.failure.node), Trait.RANK_0),
    ),
    SharedCause(
        "No node gives the wrong shape alone, so it is how the backend holds empty tensors.",
        lambda facts: (
            facts.failure.symptom == Symptom.SHAPE
            and facts.blame.project == facts.failure.backend
            and not facts.blame.site
            and Trait.EMPTY in facts.traits
        ),
        lambda facts: (Trait.EMPTY,),
    ),
    SharedCause(
        "An in-place op is translated as its twin, which has the right dtype for itself.",
        lambda facts: (
            facts.failure.symptom == Symptom.DTYPE
            and facts.last_op.endswith("_")
            and not (facts.is_in_a_backend and facts.blame.site)
        ),
        lambda facts: ("in place",),
    ),
    SharedCause(
        "The exporter overlooks what one node does with an empty tensor, in op after op.",
        lambda facts: (
            facts.failure.symptom == Symptom.RUNTIME_ERROR
            and facts.failure.node
            and Trait.EMPTY in facts.traits
            and not facts.is_in_a_backend
        ),
        lambda facts: (facts.failure.node, Trait.EMPTY),
    ),
)


def shared_cause(facts: FindingFacts) -> tuple[str, ...] | None:
    return next((cause.key(facts) for cause in SHARED_CAUSES if cause.applies(facts)), None)
