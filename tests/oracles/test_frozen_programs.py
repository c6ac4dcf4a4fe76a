"""A drawn program that is frozen to its example is the exporter's bug, unless the program asked for that."""

from dataclasses import replace

import numpy as np

from generators.eager.layer_state import with_fitting_state
from generators.program.program import Call, Layer, Leaf, Ref
from generators.program.values import from_array, make
from oracles.blame.decide import blame
from oracles.cases import program_case
from tests.support import V0, V1, X, call, plant, program

ORT = ("onnxruntime",)


def resized(shapes, *calls):
    first, *more = (make("float32", shape, "ordinary", 0) for shape in shapes)
    axes = tuple(axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1)
    return replace(program([np.zeros(1)], *calls), leaves=(Leaf("x0", first, "input", axes, tuple(more)),))


def test_a_freeze_in_torchs_own_code_is_a_bug_with_the_shortcuts_and_without(worker):
    pooled = resized([(1, 1, 4, 2), (1, 1, 7, 2)], call("F.adaptive_avg_pool2d", X, 2))
    sound = resized([(3,), (5,)], call("torch.sin", X))
    cases = [program_case(one, "dynamo", 18) for one in (sound, pooled)]
    assert not worker.judge(cases[0], ORT, quick=True).failures
    (quick,), (plain,) = (worker.judge(cases[1], ORT, quick=quick).bugs for quick in (True, False))
    assert (plain.symptom, plain.project, plain.identity) == ("specialized", "exporter", quick.identity)


def test_a_freeze_in_a_decomposition_is_not_laid_on_the_pass_after_it(worker):
    calls = call("F.adaptive_avg_pool2d", X, (2, 1)), call("F.interpolate", V0, size=(Ref("c0"), Ref("c0")))
    pooled = resized([(2, 1, 4, 1), (2, 1, 7, 1)], *calls)
    size = Leaf("c0", from_array(np.ones(1, "int64")), "constant")
    case = program_case(replace(pooled, leaves=(*pooled.leaves, size)), "dynamo", 20)
    (failure,) = worker.judge(case, ORT).bugs
    fault = blame(worker, case, failure).fault
    assert (fault.stage, fault.name) == ("decompose", "")


def test_an_earlier_export_does_not_freeze_a_recurrent_layers_length(worker):
    gru = Call("gru", "torch.gru", (X,), results=("v0", "v1"), unpacks=True, layer=Layer("GRU", (1, 1)))
    fixed = with_fitting_state(replace(program([np.ones((3, 1, 1), "float32")], gru), calls=(gru,)))
    dynamic = replace(fixed, leaves=resized([(3, 1, 1), (5, 1, 1)], call("torch.sin", X)).leaves)
    for one in (fixed, dynamic):
        judgement = worker.judge(program_case(one, "dynamo", 18), ORT)
        assert not judgement.rejected
        assert all(failure.has_model for failure in judgement.failures)


def test_a_python_branch_of_the_program_is_not_compared(worker):
    calls = call(".size", X, 0), call("min", V0, 4, op="sym_min"), call("torch.mul", X, V1)
    judgement = worker.judge(program_case(resized([(3,), (6,)], *calls), "torchscript", 17), ORT)
    assert not judgement.failures
    assert "holds only where" in judgement.caveats[0]


def test_a_wrong_translation_at_a_size_of_one_is_still_a_bug(worker_with, tmp_path):
    worker = worker_with(plant(tmp_path, "sin", "return g.op('Squeeze', g.op('Sin', x)).setType(x.type())"))
    subject = resized([(3, 2), (1, 2)], call("torch.sin", X))
    (bug,) = worker.judge(program_case(subject, "torchscript", 17), ORT).bugs
    assert (bug.symptom, bug.run) == ("shape", 1)
