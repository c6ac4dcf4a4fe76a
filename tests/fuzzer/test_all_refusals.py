"""All that a backend refuses comes in one run, each at its line or node."""

import pkgutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from fuzzer.models.refusals import all_refusals
from generators.program.values import from_array
from oracles.backends.base import Backend, Failed, Refused
from oracles.backends.registry import BACKENDS, FAST_WITNESS
from oracles.cases import Case, OnnxFile
from oracles.onnx_graphs import graphs
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died
from oracles.results.failures import Crash
from oracles.stages import Activity, Stage

SAME = "(float[2,3] x) => (float[2,3] y)"


class Here:
    """A worker in this process."""

    def run(self, function, args, kwargs):
        return pkgutil.resolve_name(function.name)(*args, **kwargs)


class Picky(Backend):
    name, install = "picky", "-"
    probe = script = None

    def __init__(self, objection):
        self.objection = objection

    def run(self, model, feeds, optimize=False):
        if error := self.objection(model):
            raise error
        return FAST_WITNESS.run(model, feeds)


def first_of(*ops, words="{} is not supported"):
    return lambda model: next((Refused(words.format(n.op_type)) for n in model.graph.node if n.op_type in ops), None)


@pytest.fixture
def listed(monkeypatch, request):
    def run(text, objection):
        monkeypatch.setitem(BACKENDS, "picky", Picky(objection))
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "mine": 1]> g {text}')
        feeds = (("x", from_array(np.ones((2, 3), np.float32))),)
        case, worker = Case(OnnxFile(request.node.name, model.SerializeToString(), feeds), "", 17), WorkerClient(Here())
        refusals = all_refusals(worker, case, worker.judge(case, ("picky",)))
        for one in refusals.found:
            assert worker.judge(one.piece, ("picky",)).like(one.failure)
        return [one.failure.message for one in refusals.found], refusals.caveats

    return run


def all_at_once(model):
    ops = sorted({node.op_type for node in model.graph.node} & {"Sin", "Cos"})
    return ops and Refused(f"not supported: {', '.join(ops)}")


@pytest.mark.parametrize("objection", [first_of("Sin", "Cos"), first_of("Sin", "Cos", words="no"), all_at_once])
def test_every_refused_node_is_named_and_no_other(listed, objection):
    found, caveats = listed(SAME + "{ a = Neg(x) b = Sin(a) c = Abs(b) d = Cos(c) e = Sin(d) y = Neg(e) }", objection)
    assert [message.partition(":")[0] for message in found] == ["at 2 Sin nodes 'b', 'e'", "at the Cos node 'd'"]
    assert caveats == []


def test_a_node_that_is_refused_only_with_dynamic_axes_is_found_behind_another(listed):
    def objection(model):
        is_dynamic = any(None in graphs.shape_of(value) for value in model.graph.input)
        return first_of("Sin", *(["Cos"] if is_dynamic else []))(model)

    found, _ = listed("(float[n,3] x) => (float[n,3] y) { a = Sin(x) y = Cos(a) }", objection)
    assert len(found) == 2


def test_what_only_the_cut_brings_is_no_refusal(listed):
    def objection(model):
        has_uint8 = any(graphs.dtype_of(value) == "uint8" for value in model.graph.output)
        return first_of("Max")(model) or (has_uint8 and Refused("no uint8 outputs"))

    found, _ = listed(SAME + "{ a = Cast<to=2>(x) b = Max(a, a) y = Cast<to=1>(b) }", objection)
    assert found == ["at the Max node 'b': Max is not supported"]


def test_a_sequence_is_left_out_whole(listed):
    nodes = "<int64 i={0}> { s = SequenceConstruct(x) a = SequenceAt(s, i) y = Sin(a) }"
    found, _ = listed(SAME + nodes, first_of("SequenceConstruct", "Sin"))
    assert [message.split()[2] for message in found] == ["SequenceConstruct", "Sin"]


@pytest.mark.parametrize(("declared", "count", "doubts"), [("<float[2,3] b>", 3, 0), ("", 2, 1)])
def test_behind_a_custom_op_it_goes_on_or_says_that_it_cannot(listed, declared, count, doubts):
    nodes = "{ a = Cos(x) b = mine.Own(a) y = Sin(b) }"
    found, caveats = listed(SAME + declared + nodes, first_of("Own", "Sin", "Cos"))
    assert (len(found), sum("could not be tried" in caveat for caveat in caveats)) == (count, doubts)


def test_a_refused_opset_is_laid_at_no_node(listed):
    found, (caveat,) = listed(SAME + "{ y = Sin(x) }", lambda model: Refused("opset 17 is not supported"))
    assert found == [] and "no node could be tried" in caveat


@pytest.mark.parametrize(
    ("error", "words"),
    [(Failed("it broke"), "it fails at the Cos node 'y'"), (Died(Activity(Stage.RUN), Crash("SIGSEGV")), "SIGSEGV")],
)
def test_an_error_behind_a_refusal_is_told_and_loses_nothing(listed, error, words):
    def objection(model):
        return first_of("Sin")(model) or (first_of("Cos")(model) and error)

    found, (caveat,) = listed(SAME + "{ a = Sin(x) y = Cos(a) }", objection)
    assert len(found) == 1 and words in caveat


SCRIPT = """\
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        a = torch.det(x)
        b = x.relu()
        c = torch.det(b)
        return torch.unique(a + c)
model, inputs = Model(), (torch.arange(8.0).reshape(2, 2, 2),)
"""


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_each_refusal_of_tensorrt_has_its_line(fuzz, exporter):
    pytest.importorskip("tensorrt_rtx")
    Path("m.py").write_text(SCRIPT)
    rows = fuzz(f"check m.py --exporter {exporter} --backend tensorrt-rtx --json").json
    assert [(row["verdict"], row["line"].split(":")[1]) for row in rows] == [("gap", "4"), ("gap", "6"), ("gap", "7")]
