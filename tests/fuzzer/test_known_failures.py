"""What a trigger recognises, what it must leave alone, and the samples that measure the shortcuts."""

import json
import random
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from corpus import identity
from corpus.store.corpus import Corpus
from fuzzer.search import sampling
from fuzzer.triage.confirmation import confirm
from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.known_triggers import KnownTriggers
from fuzzer.triage.triage import triage
from oracles.cases import Case, Script, program_case
from oracles.results.failures import CodeLocation
from tests.support import V0, V1, X, call, plant, program, specimen

ORT = ("onnxruntime",)
SIN = program([[1, 2]], call("torch.sin", X))
RUN = "run --opset 17 --backend onnxruntime --op sin --dtype float32 --max-nodes 1 --seed 1 --workers 1"


def outline(traits=(), is_converted=False, **changes):
    one = specimen(traits=traits, **changes)
    return identity.outline(one.case, one.failure, one.traits, is_converted)


def trigger(traits=(), needs=(), **changes):
    return identity.trigger(outline(traits, **changes), specimen().failure, specimen(traits=needs).traits)


def failing_case(worker, subject):
    case = program_case(subject, "torchscript", 17)
    judgement = worker.judge(case, ORT, quick=True)
    return FailingCase(case, judgement.bugs[0], judgement.traits_of(judgement.bugs[0]))


def sample_everything(monkeypatch, name):
    monkeypatch.setattr(sampling, name, lambda seed: sampling.DecayingSample(random.Random(seed), 1, 10**9))


def test_a_trigger_needs_what_shrinking_could_not_do_without():
    known = KnownTriggers([(trigger(["zeros", "mode=", "rank 2+"], needs=["mode="]), "it")])
    assert known.recognise(outline(["mode=", "negative values"], opset=13)) == "it"
    assert known.recognise(outline(["zeros", "rank 2+"])) is None


@pytest.mark.parametrize(
    "other",
    [
        outline(["integers"]),
        outline(["alpha="]),
        outline(["an empty tensor"]),
        outline(is_converted=True),
        outline(raised_in=CodeLocation("helper", "file.py", 1)),
        outline(op="sin_"),
        replace(outline(), ops=("cos", "sin")),
        replace(outline(), ops=("sin", "sin")),
    ],
    ids=["integers", "a keyword", "an edge", "a conversion", "a function", "in place", "another op", "another call"],
)
def test_a_trigger_leaves_alone_what_it_has_not_seen(other):
    known = KnownTriggers([(trigger(), "it")])
    assert (known.recognise(outline()), known.recognise(other)) == ("it", None)


@pytest.mark.parametrize("order", [1, -1])
def test_a_trigger_that_claimed_another_findings_failure_is_no_longer_trusted(order):
    known = KnownTriggers([(trigger(), "old"), (trigger(opset=13), "new")][::order])
    assert [known.recognise(outline(opset=opset)) for opset in (17, 13, 11)] == ["old", "new", None]


def test_the_more_exacting_of_two_triggers_wins():
    known = KnownTriggers([(trigger(), "plain"), (trigger(["zeros"], needs=["zeros"]), "zeros")])
    assert [known.recognise(outline(["rank 2+", *more])) for more in ([], ["zeros"])] == ["plain", "zeros"]


def test_a_bug_beside_a_known_op_is_found(worker_with, toolchain, tmp_path):
    """Sin is wrong for negative values only, and gets none in the longer program."""
    worker = worker_with(
        plant(tmp_path, "sin", "return g.op('Sin', g.op('Abs', x))"),
        plant(tmp_path, "neg", "return x", "neg.py"),
    )
    first = triage(worker, failing_case(worker, program([[-1]], call("torch.sin", X))), KnownTriggers(), toolchain)
    known = KnownTriggers((replace(one, needs=frozenset()), "sin") for one in first.triggers)
    longer = failing_case(worker, program([[1]], call("torch.exp", X), call("torch.sin", V0), call("torch.neg", V1)))
    assert known.recognise_at_once(longer, toolchain.inventory) is None
    assert triage(worker, longer, known.about(longer), toolchain).specimen.ops == ("neg",)
    same = failing_case(worker, program([[-1]], call("torch.sin", X), call("torch.exp", V0)))
    assert triage(worker, same, known.about(same), toolchain).known_as == "sin"


def test_a_trigger_of_the_first_release_recognises_nothing(fuzz, tmp_path):
    (found,) = fuzz(f"{RUN} --cases 1 --json --plugin", plant(tmp_path, "sin", "return x")).json["new_ids"]
    (path,) = tmp_path.glob("*.db")
    old = {"exporter": "torchscript", "identity": specimen().failure.identity, "needs": [["sin", []]]}
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("delete from triggers")
        db.execute("insert into triggers values (?, ?)", [found, json.dumps(old)])
    with Corpus(path) as corpus:
        assert corpus.triggers() == []


def test_a_sample_finds_the_bug_that_a_trigger_hid(fuzz, tmp_path, monkeypatch):
    """Both faults look alike to a trigger. Only blame tells that the second is the runtime's."""
    fuzz(f"{RUN} --cases 8 --plugin", plant(tmp_path, "sin", "return g.op('Cos', x)"))
    (tmp_path / "runtime.py").write_text(
        "import onnxruntime as ort\n"
        "real = ort.InferenceSession\n"
        "ort.InferenceSession = lambda model, *a, **k: real(model.replace(b'Sin', b'Cos'), *a, **k)\n"
    )
    sample_everything(monkeypatch, "of_known_failures")
    ran = fuzz(f"{RUN} --cases 3 --json --plugin runtime.py")
    summary = ran.json
    assert summary["new_bugs"] == 1
    assert summary["hidden"] == summary["known_different"] / summary["known_sampled"] > 0
    assert f"{summary['known_different']} proved different" in ran.err
    assert sorted(row["blame"] for row in fuzz("list --json").json) == ["exporter", "onnxruntime"]
    # The corpus has learned: the old trigger claims these no more.
    assert fuzz(f"{RUN} --cases 3 --json --plugin runtime.py").json["known_different"] == 0


def test_samples_that_are_what_they_seemed_hide_nothing_and_count_once(fuzz, tmp_path, monkeypatch):
    plugin = plant(tmp_path, "sin", "return g.op('Cos', x)")
    assert fuzz(f"{RUN} --cases 1 --json --corpus one.db --plugin", plugin).json["hidden"] is None
    sample_everything(monkeypatch, "of_known_failures")
    summary = fuzz(f"{RUN} --cases 6 --json --plugin", plugin).json
    assert (summary["hidden"], summary["new_bugs"]) == (0, 1)
    assert 0 < summary["known_sampled"] <= summary["known_failures"] == fuzz("list --json").json[0]["hits"] - 1


def test_a_sample_thins_out_and_never_stops():
    sample = sampling.of_known_failures(0)
    early, _, late = (sum(sample.takes_the_next() for _ in range(5000)) for _ in range(3))
    assert early > 2 * late > 0


def test_a_fault_that_needs_the_real_capture_is_found_by_the_sample(fuzz, tmp_path, monkeypatch):
    (tmp_path / "alone.py").write_text(
        "import inspect, torch\nfrom onnxscript import opset18\n\n"
        "def planted(x):\n"
        "    is_traced = any(frame.function == 'export_traced' for frame in inspect.stack(0))\n"
        "    return opset18.Sin(x) if is_traced else opset18.Cos(x)\n\n"
        "custom_translation_table = {torch.ops.aten.sin.default: planted}\n"
    )
    sample_everything(monkeypatch, "of_screened_cases")
    summary = fuzz(f"{RUN.replace('17', '18')} --exporter dynamo --cases 4 --json --plugin alone.py").json
    assert summary["passes_audited"] == summary["passes_overturned"] > 0
    assert summary["new_bugs"] == 1


WRONG_FROM_THE_SECOND_EXPORT_ON = """
planted.calls = getattr(planted, 'calls', 0) + 1
return g.op('Cos' if planted.calls > 1 else 'Sin', x)
"""


def test_a_failure_that_needs_what_its_process_ran_before_is_no_finding(worker_with, toolchain, tmp_path):
    worker = worker_with(plant(tmp_path, "sin", WRONG_FROM_THE_SECOND_EXPORT_ON))
    assert not worker.judge(program_case(program([[3]], call("torch.sin", X)), "torchscript", 17), ORT).failures
    assert triage(worker, failing_case(worker, SIN), KnownTriggers(), toolchain).specimen is None


@pytest.mark.parametrize(("body", "is_real"), [(WRONG_FROM_THE_SECOND_EXPORT_ON, False), ("return x", True)])
def test_a_users_script_is_confirmed_in_a_fresh_process(worker_with, tmp_path, body, is_real):
    (tmp_path / "model.py").write_text(
        "import torch\n\nclass Model(torch.nn.Module):\n    def forward(self, x):\n        return x.sin()\n\n"
        "model, inputs = Model(), (torch.ones(2),)\n"
    )
    worker, case = (
        worker_with(plant(tmp_path, "sin", body)),
        Case(Script(str(tmp_path / "model.py")), "torchscript", 17),
    )
    worker.judge(case, ORT)
    (failure,) = worker.judge(case, ORT).bugs
    assert (confirm(worker, case, failure) is not None) == is_real


def test_each_run_that_measures_the_rate_has_its_own_session(worker_with, tmp_path):
    (tmp_path / "runtime.py").write_text(
        "import itertools, onnxruntime as ort\n"
        "real, count = ort.InferenceSession, itertools.count()\n"
        "def session(model, *a, **k):\n"
        "    return real(model if next(count) else model.replace(b'Sin', b'Cos'), *a, **k)\n"
        "ort.InferenceSession = session\n"
    )
    worker = worker_with(str(tmp_path / "runtime.py"))
    failing = failing_case(worker, SIN)
    assert confirm(worker, failing.case, failing.failure).rate == 1 / 5


def test_a_call_with_more_results_is_not_recognised():
    one = specimen()
    with_indices = replace(one.case.program, calls=(replace(one.case.program.calls[0], results=("v0", "v1")),))
    other = identity.outline(one.case.with_program(with_indices), one.failure, one.traits, False)
    known = KnownTriggers([(trigger(), "it")])
    assert (known.recognise(outline()), known.recognise(other)) == ("it", None)
