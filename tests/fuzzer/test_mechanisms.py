from dataclasses import replace
from pathlib import Path

import numpy as np

from corpus.findings import Mechanism, Specimen
from corpus.store.corpus import Corpus
from fuzzer.triage.mechanisms import with_mechanism
from oracles.cases import program_case
from oracles.results.blame import Blame
from tests.support import X, Y, call, plugin, program, specimen

INTEGERS, DOUBLES = np.array([2]), np.array([2.0])


def failing(worker, values, spelling):
    case = program_case(program([values], call(spelling, X)), "torchscript", 17)
    judgement = worker.judge(case, ("onnxruntime",), quick=True)
    return Specimen(case, judgement.bugs[0], Blame("exporter"), judgement.traits_of(judgement.bugs[0]))


def test_an_experiment_tells_a_shared_mistake_from_one_that_looks_like_it(worker_with):
    worker = worker_with(plugin("twin_mistakes"))
    cases = {"sin": INTEGERS, "cos": INTEGERS, "rad2deg": DOUBLES, "sqrt": DOUBLES}
    found = {op: with_mechanism(worker, failing(worker, values, f"torch.{op}")) for op, values in cases.items()}
    assert {op: one.mechanism for op, one in found.items()} == {
        "sin": Mechanism.NO_CAST_TO_FLOAT,
        "cos": None,
        "rad2deg": Mechanism.FLOAT32_CONSTANT,
        "sqrt": None,
    }


def test_an_alias_is_to_blame_only_if_the_usual_name_passes(worker, worker_with, tmp_path):
    (tmp_path / "plant.py").write_text(
        "import torch\ntorch.onnx.register_custom_op_symbolic('aten::mul', lambda g, x, y: g.op('Add', x, y), 9)"
    )
    case = program_case(program([[2], [3]], call("torch.multiply", X, Y, op="mul")), "torchscript", 17)
    found = replace(specimen(), case=case)
    assert with_mechanism(worker, found).mechanism == Mechanism.ALIAS
    assert with_mechanism(worker_with(str(tmp_path / "plant.py")), found).mechanism is None


def test_a_finding_is_not_fixed_while_a_spare_case_fails(fuzz, worker_with):
    faulty = failing(worker_with(plugin("twin_mistakes")), DOUBLES, "torch.tan")
    passing = replace(faulty, case=faulty.case.with_program(program([[2]], call("torch.tan", X))))
    with Corpus(Path("fuzz-corpus.db"), create=True) as corpus:
        origin = corpus.begin(1, {}, {}, ())
        (finding,) = {corpus.add(one, origin)[0] for one in (passing, replace(faulty, is_confirmed=False))}
    (row,) = fuzz("replay --json --workers 1 --plugin", plugin("twin_mistakes")).json
    assert (row["result"], row["status"]) == ("still failing", "open")
    assert "float64" in fuzz("show --no-extent --json", finding).json["source"]
