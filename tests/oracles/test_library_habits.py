"""Each named cause, and beside it the failures that it must leave alone."""

from dataclasses import replace

import pytest

from corpus.identity import signature, strong_traits
from generators.program.traits import Trait
from oracles.blame.decide import blame
from oracles.blame.library_habits import SHARED_CAUSES, ExportFacts, FindingFacts, site_in_the_exporter
from oracles.cases import program_case
from oracles.results.blame import (
    EXPORT_OPTIMIZER,
    ONNX,
    UNDETERMINED,
    Blame,
    Function,
    Machinery,
    NamedCause,
    Node,
    Pass,
    Translation,
)
from oracles.results.failures import CodeLocation, Flaw, Mismatch, Symptom, Wording
from tests.support import X, call, plant, program, specimen

IMPLICIT_CASTS = NamedCause(Machinery.IMPLICIT_CASTS)


# Where in an exporter?


def made(node, translator, emitter=None, to=""):
    return Translation(
        node, CodeLocation(translator, "ops.py", 1), CodeLocation(emitter or translator, "ops.py", 1), to=to
    )


def located(*nodes, node="", traits=(), **facts):
    """The site, and the names of the functions to look at."""
    failure = specimen(node=node, mismatch=Mismatch(0, "float16", "float32")).failure
    site, functions = site_in_the_exporter(ExportFacts(failure, nodes, frozenset(traits), **facts))
    return site, [one.function for one in functions]


def test_an_invalid_cast_is_implicit_only_if_no_function_can_have_asked_for_it():
    asked, of_unknown_dtype = made("Cast", "var", to="float32"), made("Cast", "var")
    both = frozenset(["float32", "complex64"])
    assert located(asked, node="Cast", casts_to=both) == (IMPLICIT_CASTS, ["var"])
    assert located(asked, node="Cast", casts_to=frozenset(["float32"]))[0] == Function("var")
    assert located(of_unknown_dtype, node="Cast", casts_to=both)[0] == Function("var")
    assert located(asked, made("Mul", "var"), node="Mul", casts_to=both)[0] == Function("var")


def test_a_bad_node_is_laid_on_the_last_function_that_made_one_of_its_type():
    nodes = made("Log", "log2"), made("Log", "log10", "log"), made("Neg", "neg")
    assert located(*nodes, node="Log") == (Function("log"), ["log", "log10"])
    assert located(*nodes, node="Exp") == located(*nodes) == (None, ["neg", "log10", "log2"])


def test_a_dtype_that_a_cast_took_is_laid_on_whoever_asked_for_that_cast():
    sin, cast, other_cast = made("Sin", "sin"), made("Cast", "to", to="float32"), made("Cast", "long", to="int64")
    assert located(cast, sin, other_cast, cast_took_the_dtype=True) == (Function("to"), ["to", "long", "sin"])
    assert located(made("Cast", "type_as"), cast, cast_took_the_dtype=True)[0] == Function("to")
    assert located(cast, made("Cast", "type_as"), cast_took_the_dtype=True)[0] == Function("type_as")
    assert located(sin, other_cast, cast_took_the_dtype=True)[0] == IMPLICIT_CASTS
    assert located(sin, cast)[0] is None
    assert located(sin)[0] is None


def test_an_ops_own_cast_stays_with_the_op():
    assert located(made("Sum", "sum"), made("Cast", "sum", to="float32"), cast_took_the_dtype=True) == (None, ["sum"])


def test_only_large_integers_are_laid_on_a_helper_that_casts_to_floats():
    helper, large = made("Cast", "relu", "_as_float", "float32"), [Trait.LARGE_INTEGERS]
    assert located(helper, traits=large, wants_integers=True) == (Function("_as_float"), ["_as_float", "relu"])
    assert located(helper, traits=large)[0] is None
    assert located(helper, wants_integers=True)[0] is None
    assert located(replace(helper, to="int32"), traits=large, wants_integers=True)[0] is None
    assert located(made("Cast", "relu", to="float32"), traits=large, wants_integers=True)[0] is None


def test_a_wrong_declaration_is_laid_on_shape_inference_unless_a_node_is_bad():
    pad = made("Pad", "pad")
    assert located(pad, misdeclared_node="Pad") == (NamedCause(Machinery.SHAPE_INFERENCE, "Pad"), ["pad"])
    assert located(pad, misdeclared_node="Pad", node="Pad")[0] == Function("pad")
    assert located(pad)[0] is None


def algorithm(emitter, nodes="Sub Mul ReduceMean Div"):
    return [made(node, "std", emitter) for node in nodes.split()]


@pytest.mark.parametrize(
    ("nodes", "functions"),
    [
        (algorithm("_var") + algorithm("std", "Sqrt"), ["_var"]),
        (algorithm("_var") + algorithm("std", "Constant " * 5), ["_var"]),
        (algorithm("var"), ["std"]),
        (algorithm("_var", "Sub Mul Mul Div"), ["std"]),
        (algorithm("std", "Sqrt Abs Neg Exp") + algorithm("_var"), ["std"]),
        ([*algorithm("_var"), made("Neg", "neg")], ["neg", "std"]),
    ],
    ids=["most nodes", "but for constants", "a public function", "a thin helper", "half of the nodes", "two ops"],
)
def test_a_lone_translator_gives_way_only_to_a_shared_algorithm(nodes, functions):
    assert located(*nodes) == (None, functions)


@pytest.mark.parametrize(
    ("result", "site"),
    [
        ("g.op('Sin', x)", NamedCause(Machinery.SHAPE_INFERENCE, "Sin")),
        ("g.op('Flatten', g.op('Sin', x))", None),
    ],
    ids=["a right output", "a wrong output"],
)
def test_shape_inference_is_named_only_where_the_output_itself_is_right(worker_with, tmp_path, result, site):
    body = f"""
        torch._C._jit_pass_onnx_graph_shape_type_inference = lambda graph, *_: [
            output.setType(output.type().with_sizes([2, 1])) for output in graph.outputs()
        ]
        torch._C._jit_pass_onnx_assign_output_shape = lambda *_: None
        return {result}
    """
    worker = worker_with(plant(tmp_path, "sin", body))
    case = program_case(program([[1, 2]], call("torch.sin", X)), "torchscript", 17)
    (failure,) = worker.judge(case, ("onnxruntime",)).failures
    assert (failure.symptom, failure.kind) == ("shape", Flaw.DECLARED)
    assert blame(worker, case, failure).site == site


# Which failures are one?

EMPTY, RANK_0 = [Trait.EMPTY], [Trait.RANK_0]
CHECKER = {"symptom": Symptom.INVALID_MODEL, "kind": Wording("malformed"), "backend": ""}
TYPE_TOO_NEW = CHECKER | {"kind": Flaw.TYPE_TOO_NEW}
CONVERTER = CHECKER | {"blame": Blame(ONNX)}
NODE_TOO_NEW = CHECKER | {"kind": Flaw.NODE_TOO_NEW, "node": "Range"}
OPTIMIZER = CHECKER | {"blame": Blame(EXPORT_OPTIMIZER), "node": "Slice"}
SCALAR = CHECKER | {"traits": RANK_0, "node": "ReduceMax"}
EMPTY_SHAPE = {"symptom": Symptom.SHAPE, "traits": EMPTY, "blame": Blame("onnxruntime")}
DTYPE = {"symptom": Symptom.DTYPE}
EMPTY_ERROR = {"symptom": Symptom.RUNTIME_ERROR, "kind": Wording("no size"), "traits": EMPTY, "node": "Reshape"}


def sin(fields, **changes):
    return specimen("sin", **fields | changes)


def cos(fields, **changes):
    return specimen("cos", **fields | changes)


# For each row of SHARED_CAUSES: failures that are one, failures that it leaves to others, and failures that it takes
# and keeps apart from the first.
EXAMPLES = {
    "a dtype that is too new": (
        [sin(TYPE_TOO_NEW), cos(TYPE_TOO_NEW)],
        [cos(TYPE_TOO_NEW, kind=Flaw.TYPE_NOT_ALLOWED)],
        [],
    ),
    "a lost write": (
        [specimen(op, kind=Flaw.LOST_WRITE) for op in ("relu_", "neg_")],
        [specimen("relu_")],
        [specimen("relu_", kind=Flaw.TYPE_TOO_NEW)],
    ),
    "the converter": (
        [sin(CONVERTER, node="Sin", kind=Wording("bad Sin")), cos(CONVERTER, node="Cos", kind=Wording("bad Cos"))],
        [cos(CONVERTER), sin(CHECKER, node="Sin", kind=Wording("bad Sin"))],
        [sin(CONVERTER, node="Sin", kind=Wording("no input of Sin"))],
    ),
    "a node that is too new": (
        [sin(NODE_TOO_NEW), cos(NODE_TOO_NEW)],
        [cos(NODE_TOO_NEW, kind=Flaw.UNTRANSLATED)],
        [sin(NODE_TOO_NEW, node="Round")],
    ),
    "the optimizer's malformed node": (
        [sin(OPTIMIZER), cos(OPTIMIZER, node="Pad")],
        [
            sin(OPTIMIZER, blame=Blame(EXPORT_OPTIMIZER, site=Pass("a rule"))),
            sin(OPTIMIZER, blame=Blame("exporter")),
            sin(OPTIMIZER, kind=Flaw.TYPES_DIFFER),
        ],
        [sin(OPTIMIZER, kind=Wording("no such attribute"))],
    ),
    "a reduction of a 0-d tensor": (
        [sin(SCALAR), cos(SCALAR, node="ReduceSum", kind=Wording("no such axis"))],
        [sin(SCALAR, traits=[]), sin(SCALAR, node=""), sin(SCALAR, kind=Flaw.TYPES_DIFFER)],
        [sin(SCALAR, node="ArgMax"), sin(SCALAR, node="Softmax")],
    ),
    "the position in a 0-d tensor": (
        [sin(SCALAR, node="ArgMax"), cos(SCALAR, node="ArgMin")],
        [sin(SCALAR, node="ArgMax", traits=EMPTY)],
        [sin(SCALAR, node="TopK")],
    ),
    "a backend's empty tensors": (
        [sin(EMPTY_SHAPE), cos(EMPTY_SHAPE)],
        [
            sin(EMPTY_SHAPE, symptom=Symptom.VALUE),
            sin(EMPTY_SHAPE, blame=Blame("exporter")),
            sin(EMPTY_SHAPE, blame=Blame("onnxruntime", site=Node("Sin"))),
            sin(EMPTY_SHAPE, traits=[]),
        ],
        [],
    ),
    "an in-place dtype": (
        [specimen("eq_", **DTYPE), specimen("lt_", **DTYPE, blame=Blame("exporter", site=Function("lt")))],
        [
            specimen("eq", **DTYPE),
            specimen("eq_", symptom=Symptom.SHAPE),
            specimen("eq_", **DTYPE, blame=Blame("onnxruntime", site=Node("Equal"))),
        ],
        [],
    ),
    "an in-place dtype that no node gets wrong alone": (
        [specimen(op, **DTYPE, blame=Blame(UNDETERMINED)) for op in ("eq_", "lt_")],
        [specimen("eq_", **DTYPE, blame=Blame(UNDETERMINED, site=Node("Equal")))],
        [],
    ),
    "the exporter's empty tensors": (
        [sin(EMPTY_ERROR), cos(EMPTY_ERROR, kind=Wording("size 0"))],
        [
            sin(EMPTY_ERROR, symptom=Symptom.CRASH),
            sin(EMPTY_ERROR, node=""),
            sin(EMPTY_ERROR, traits=[]),
            sin(EMPTY_ERROR, blame=Blame("onnxruntime")),
            sin(EMPTY_ERROR, blame=Blame(UNDETERMINED)),
        ],
        [sin(EMPTY_ERROR, node="Gather")],
    ),
}


def cause_of(found):
    facts = FindingFacts(found.failure, found.blame, strong_traits(found), found.ops[-1])
    return next((cause for cause in SHARED_CAUSES if cause.applies(facts)), None)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_shared_cause_merges_its_failures_and_no_others(name):
    (first, twin), left, kept_apart = EXAMPLES[name]
    cause = cause_of(first)
    assert cause is not None
    assert signature(twin) == signature(first)
    assert [other for other in left if cause_of(other) is cause] == []
    assert [other for other in (twin, *kept_apart) if cause_of(other) is not cause] == []
    assert signature(first) not in map(signature, left + kept_apart)


def test_every_shared_cause_has_an_example():
    assert {cause_of(twins[0]) for twins, _, _ in EXAMPLES.values()} == set(SHARED_CAUSES)


@pytest.mark.parametrize(
    ("kind", "project", "telling"),
    [
        (Flaw.DECLARED, "exporter", ""),
        (Flaw.INFERRED, "exporter", ""),
        (Flaw.OUTPUT_COUNT, "exporter", "output count"),
        (Flaw.FLOAT32_PRECISION, EXPORT_OPTIMIZER, ""),
        (Flaw.FLOAT32_PRECISION, "exporter", "float32 precision"),
    ],
)
def test_a_kind_counts_only_where_it_tells_causes_apart(kind, project, telling):
    assert FindingFacts(specimen(kind=kind).failure, Blame(project), (), "sin").kind == telling
