import random

import numpy as np
import pytest

from corpus.identity import signature
from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.known_triggers import KnownTriggers
from fuzzer.triage.plainer_causes import plainer_cause
from fuzzer.triage.shrinker import Shrinker
from fuzzer.triage.triage import triage
from generators.grow.builder import grow
from generators.grow.recipe import Recipe
from generators.program.render import render_call
from generators.program.values import to_array
from generators.shrink.order import is_simpler
from oracles.cases import program_case
from tests.support import A0, T0, V0, V1, X, Y, body, call, plant, plugin, program

ORT = ("onnxruntime",)
SAFE_OPS = ("add", "mul", "abs", "neg", "relu", "sigmoid", "unsqueeze", "cat", "sum", "flip")


def failing_case(worker, subject, opset=17):
    case = program_case(subject, "torchscript", opset)
    judgement = worker.judge(case, ORT, quick=True)
    return FailingCase(case, judgement.bugs[0], judgement.traits_of(judgement.bugs[0])) if judgement.bugs else None


def minimal(worker, toolchain, subject, opset=17):
    return triage(worker, failing_case(worker, subject, opset), KnownTriggers(), toolchain).specimen


def test_shrinking_keeps_the_failure_and_ends_at_one_signature(worker_with, toolchain, tmp_path):
    worker = worker_with(plant(tmp_path, "sin", "return g.op('Cos', x)"))
    rng, signatures, known = random.Random(0), [], KnownTriggers()
    while len(signatures) < 12:
        drawn = grow(rng.randrange, Recipe(6, SAFE_OPS, ("sin",), ("float32", "float16")))
        failing = drawn and failing_case(worker, drawn)
        if not failing or failing.failure.symptom != "value":
            continue
        result = triage(worker, failing, KnownTriggers(), toolchain)
        shrunk = result.specimen.case
        assert worker.judge(shrunk, ORT).like(failing.failure)
        assert not is_simpler(drawn, shrunk.program, toolchain.inventory.spellings)
        assert [render_call(one) for one in shrunk.program.calls] == ["v0 = torch.sin(x0)"]
        for trigger in result.triggers:
            known.add(trigger, "sin")
        assert triage(worker, failing, known, toolchain).known_as == "sin"
        signatures.append(signature(result.specimen))
    assert len(set(signatures)) == 1


def test_what_the_failure_needs_stays(worker_with, toolchain, tmp_path):
    worker = worker_with(
        plant(tmp_path, "neg", "return g.op('Where', g.op('IsNaN', x), g.op('Sub', x, x), g.op('Abs', x))")
    )
    values = np.array([[-3.5, -1], [-2, 7.25]], np.float64)
    found = minimal(
        worker, toolchain, program([values], call("-", X, op="neg"), call("torch.relu", X), outputs=("v1", "v0"))
    )
    assert to_array(found.case.program.leaves[0].value).tolist() == [1]
    assert (found.ops, found.dtypes) == (("neg",), ("float32",))


def test_a_pair_of_ops_stays_a_pair(worker_with, toolchain, tmp_path):
    worker = worker_with(plant(tmp_path, "sin", "return g.op('Cos' if x.node().kind() == 'onnx::Exp' else 'Sin', x)"))
    chain = call("torch.abs", X), call("torch.exp", V0), call("torch.sin", V1)
    assert minimal(worker, toolchain, program([[0.5, 2]], *chain)).ops == ("exp", "sin")


def test_a_consequence_gives_way_to_its_cause(worker_with, toolchain, tmp_path):
    worker = worker_with(plant(tmp_path, "sin", "return g.op('Cast', g.op('Sin', x), to_i=7)"))
    found = minimal(worker, toolchain, program([[1, 2]], call("torch.sin", X), call("torch.cos", V0)))
    assert (found.ops, found.failure.symptom) == (("sin",), "dtype")


def test_a_bug_in_the_first_call_is_not_the_cause_if_the_failure_shows_without_it(worker_with, toolchain, tmp_path):
    worker = worker_with(
        plant(tmp_path, "exp", "return g.op('Exp', g.op('Neg', x) if x.type().scalarType() == 'Float' else x)", "e.py"),
        plant(tmp_path, "neg", "return g.op('Abs' if x.node().kind() == 'onnx::Exp' else 'Neg', x)"),
    )
    chain = call("torch.exp", X), call("torch.neg", V0)
    failing = failing_case(worker, program([np.array([0.5, 2])], *chain))
    shrinker = Shrinker(worker, failing_case(worker, program([[0.5, 2]], *chain)), toolchain.inventory.spellings)
    assert plainer_cause(worker, shrinker, failing) is None
    assert [other.case.subject.ops for other in shrinker.others.values()] == [("exp",)]


def test_a_consequence_leaves_no_trigger_with_its_cause(worker_with, toolchain, tmp_path):
    worker = worker_with(plant(tmp_path, "sin", "return g.op('Cast', g.op('Sin', x), to_i=7)"))
    failing = failing_case(worker, program([[1, 2]], call("torch.sin", X), call("torch.cos", V0)))
    assert {one.seen.ops for one in triage(worker, failing, KnownTriggers(), toolchain).triggers} == {("sin",)}


def test_another_failure_on_the_way_is_kept(worker_with, toolchain, tmp_path):
    worker = worker_with(plant(tmp_path, "sin", "return g.op('Cos', x) if x.type().dim() == 2 else [][0]"))
    result = triage(worker, failing_case(worker, program([[[1, 2]]], call("torch.sin", X))), KnownTriggers(), toolchain)
    assert [other.failure.symptom for other in result.others] == ["export_error"]


def test_a_failure_that_does_not_show_again_is_no_finding(worker, worker_with, toolchain, tmp_path):
    failing = failing_case(worker_with(plant(tmp_path, "sin", "return x")), program([[1, 2]], call("torch.sin", X)))
    assert triage(worker, failing, KnownTriggers(), toolchain).specimen is None


def one_finding(worker, toolchain, twins):
    """The failure of the first. The twins must not have become one by shrinking to the same ops."""
    one, other = (minimal(worker, toolchain, twin) for twin in twins)
    assert one.ops != other.ops
    assert signature(one) == signature(other)
    return one.failure


@pytest.mark.parametrize(("ops", "symptom"), [(("sin", "cos"), "crash"), (("exp", "tanh"), "export_error")])
def test_a_failure_in_adding_a_node_is_one_finding(worker_with, toolchain, ops, symptom):
    twins = [program([[1, 2]], call(f"torch.{op}", X)) for op in ops]
    assert one_finding(worker_with(plugin("node_creation")), toolchain, twins).symptom == symptom


def test_a_wrong_dtype_of_several_in_place_ops_is_one_finding(worker_with, toolchain):
    twins = [program([[1], [1]], call("torch.clone", X), call(write, V0, Y)) for write in (".mul_", ".sub_")]
    assert one_finding(worker_with(plugin("in_place")), toolchain, twins).symptom == "dtype"


def test_the_lost_writes_of_several_ops_are_one_finding(worker, worker_with, toolchain):
    # `contiguous` returns the tensor itself, so the exporter has no view to follow.
    alias = call("torch.clone", X), call(".contiguous", V0)
    twins = [program([[-1]], *alias, call(write, V1), outputs=("v0",)) for write in (".relu_", ".neg_")]
    assert not any(failing_case(worker, twin) for twin in twins)
    assert one_finding(worker_with(plugin("in_place")), toolchain, twins).kind == "lost write"


def test_a_composite_op_gives_way_to_the_op_inside_it(worker_with, toolchain, tmp_path):
    worker = worker_with(plant(tmp_path, "tanh", "return g.op('Sin', x)"))
    assert minimal(worker, toolchain, program([[1, 2]], call("F.tanhshrink", X))).ops == ("tanh",)


def test_a_plain_ops_bug_inside_a_body_is_that_ops_finding(worker_with, toolchain):
    worker = worker_with(plugin("dynamo_translation"))
    branches = body(1, call("torch.abs", A0), call("torch.sin", T0)), body(1, call("torch.neg", A0))
    case = program_case(program([np.array(True), [1.0]], call("torch.cond", X, *branches, (Y,))), "dynamo", 20)
    judgement = worker.judge(case, ORT, quick=True)
    failing = FailingCase(case, judgement.bugs[0], judgement.traits_of(judgement.bugs[0]))
    assert triage(worker, failing, KnownTriggers(), toolchain).specimen.ops == ("sin",)
