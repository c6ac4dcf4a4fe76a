"""Ops that need a package or an opset."""

import pytest

from generators.catalogue import catalogue, ops_left_out
from generators.eager.execution import Rejected, trace
from generators.program.program import Ref
from oracles.cases import program_case
from tests.support import X, Y, call, program

with_torchvision = pytest.mark.skipif("nms" not in catalogue(), reason="it needs torchvision")
without_torchvision = pytest.mark.skipif("nms" in catalogue(), reason="torchvision is installed")
BOXES = [[0, 0, 2, 2], [0, 0, 2, 1]]


def nms(scores, threshold, boxes=BOXES):
    return program([boxes, scores], call("torchvision.ops.nms", X, Y, threshold))


def test_an_onnx_op_is_refused_before_its_opset_and_judged_from_it(worker):
    subject = program([[[[[1, 2]]]], [[[0.6]]], [[[0.8]]]], call("torch.onnx.ops.rotary_embedding", X, Y, Ref("x2")))
    before, since = (worker.judge(program_case(subject, "dynamo", n), ("onnxruntime",), quick=True) for n in (22, 23))
    assert [(one.verdict, "needs opset 23" in one.message) for one in before.failures] == [("gap", True)]
    assert not since.failures and not since.rejected


@without_torchvision
def test_asking_for_an_op_that_is_left_out_says_what_is_missing(fuzz):
    assert "roi_align" in ops_left_out()
    ran = fuzz("run --op nms --cases 1 --workers 1")
    assert ran.status == 2 and "needs torchvision" in " ".join(ran.err.split())


@with_torchvision
def test_nms_is_defined_but_for_ties_and_improper_boxes():
    assert trace(nms([1, 2], 0.4))["v0"].shape == (1,)
    for subject in (nms([1, 1], 0.4), nms([1, 2], 0.5), nms([1, 2], 0.4, [[2, 2, 0, 0], [0, 0, 2, 1]])):
        with pytest.raises(Rejected, match="is open"):
            trace(subject)


@with_torchvision
def test_a_region_outside_the_batch_never_reaches_the_kernel():
    subject = program([[[[[1, 2], [3, 4]]]], [[7, 0, 0, 1, 1]]], call("torchvision.ops.roi_align", X, Y, 1))
    with pytest.raises(Rejected, match="not in the batch"):
        trace(subject)
