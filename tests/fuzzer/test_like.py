import os
import random

import pytest

from corpus.findings import Outcome
from fuzzer.search.aim import BROAD
from fuzzer.search.fresh_programs import FreshPrograms, Space
from fuzzer.search.harvested_programs import HarvestedPrograms, ToMutate
from fuzzer.search.pace import Pace
from fuzzer.search.sources import Mixture, Tried
from generators.harvest.seeds import zoo_seeds
from tests.support import plant

MODEL = """
import os, pathlib, torch

pathlib.Path("pid").write_text(str(os.getpid()))
weight = torch.nn.Parameter(torch.full((300,), 0.7310585))


def model(x):
    return torch.sin(x * weight), torch.empty_like(x).size(0)


inputs = (torch.rand(40, 300) + 5.8125,)
export_kwargs = {"dynamo": False, "opset_version": 17}
"""
# Wrong only for a row of zeros, which the example does not have.
AT_A_ROW_OF_ZEROS = """
largest = g.op('ReduceMax', g.op('Abs', x), axes_i=[-1])
return g.op('Mul', g.op('Sin', x), g.op('Div', largest, largest))
"""


def test_a_bug_near_the_model_is_found_and_replays_without_it(fuzz, tmp_path):
    (tmp_path / "secret_net.py").write_text(MODEL)
    plugin = plant(tmp_path, "sin", AT_A_ROW_OF_ZEROS)
    flags = "--backend onnxruntime --dtype float32 --cases 6 --seed 1 --workers 1 --json --plugin"
    ran = fuzz(f"run --like secret_net.py {flags}", plugin)
    assert (ran.status, ran.json["cases"], ran.json["internal_errors"]) == (0, 6, 0)
    (model,) = ran.json["like"]
    assert (model["seeds"], model["calls"], model["ops"], model["outside"]) == (1, 3, ["mul", "sin"], ["empty_like"])
    assert "secret_net.py: 1 seed with 2 ops, from 3 calls" in ran.err
    assert int((tmp_path / "pid").read_text()) != os.getpid()

    (tmp_path / "secret_net.py").unlink()
    found = fuzz("list --json").json
    assert {(one["exporter"], *one["opsets"], *one["ops"]) for one in found} == {("torchscript", 17, "sin")}
    assert {one["result"] for one in fuzz("replay --json --plugin", plugin).json} == {"still failing"}
    assert not any(b"secret_net" in path.read_bytes() for path in tmp_path.glob("fuzz-corpus.db*"))


@pytest.mark.parametrize(
    ("name", "text", "flags", "message"),
    [
        ("model.onnx", "bytes", "", "give a torch model"),
        ("missing.py", None, "", "there is no such file"),
        ("model.py", "model = 1", "", "does not define `inputs`"),
        ("model.py", "import os; os.abort()", "", "does not run in eager PyTorch"),
        ("model.py", "import torch; model, inputs = torch.rand_like, torch.ones(2)", "", "which calls rand_like"),
        ("model.py", MODEL, "--op cumsum", "calls no op of --op: choose from mul, sin"),
    ],
)
def test_what_cannot_be_searched_is_a_plain_error(fuzz, tmp_path, name, text, flags, message):
    if text:
        (tmp_path / name).write_text(text)
    ran = fuzz(f"run --like {name} --workers 1 --cases 1 {flags}")
    assert (ran.status, message in " ".join(ran.err.split()), "Traceback" in ran.err) == (2, True, False), ran.err


def sources(*focus):
    space, rng = Space(focus, focus, ("float32",), 4), random.Random(0)
    return FreshPrograms(space, rng, Pace(0.01), BROAD, True), HarvestedPrograms(zoo_seeds(), space, rng)


@pytest.mark.parametrize(("op", "has_seeds"), [("softmax", True), ("digamma", False)])
def test_seeds_take_a_share_of_a_campaign_if_they_have_its_op(op, has_seeds):
    proposals = Mixture(*sources(op), 0.2, random.Random(0)).propose(500, 18)
    seeds = [proposal.seed for proposal in proposals if isinstance(proposal, ToMutate)]
    assert (len(proposals), 60 < len(seeds) < 140) == (500, has_seeds)
    assert all(op in [call.op for call in seed.calls] and len(seed.calls) <= 4 for seed in seeds)


def test_seeds_turn_away_from_an_op_that_always_fails():
    _, source = sources("gelu", "cumsum")
    for proposal in source.propose(60, 18):
        fails = any(call.op == "cumsum" for call in proposal.seed.calls)
        source.observe(Tried(proposal, 18, Outcome.BUG if fails else Outcome.PASSED))
    ops = [proposal.recipe.required[0] for proposal in source.propose(200, 18)]
    assert 0 < ops.count("cumsum") < ops.count("gelu") / 5
