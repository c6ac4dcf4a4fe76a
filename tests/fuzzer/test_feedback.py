import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from corpus.findings import Outcome
from corpus.store.corpus import Corpus
from corpus.store.experience import Example, Experience
from fuzzer.search.feedback import Feedback, ToVary
from fuzzer.search.fresh_programs import Space
from fuzzer.search.pace import Pace
from fuzzer.search.sources import Given, Tried
from generators.eager.execution import trace
from generators.grow.near_misses import near_miss
from generators.grow.recipe import Recipe
from generators.program.program import DType
from oracles.cases import program_case
from tests.support import V0, X, call, program

ORT = ("onnxruntime",)
CLIPPED = program([[[1, -2], [3, 9]]], call("torch.relu", X), call("torch.clamp", V0, 0.5, 6.0))
RUN = "run --exporter torchscript --opset 17 --backend onnxruntime --workers 1 --op softmax --max-nodes 1 --json"


def feedback():
    return Feedback(Space(("relu",), ("relu",), ("float32",), 8), random.Random(0), Pace(0.01), hard_values=False)


def test_a_case_tells_the_branches_rules_and_passes_that_it_reached(worker_with):
    worker = worker_with()
    by_dynamo = worker.explore(program_case(CLIPPED, "dynamo", 18), ORT).reached
    assert "rule FuseSuccessiveClipRelu" in by_dynamo
    assert {place.split()[2] for place in by_dynamo if place.startswith("branch")} >= {"aten_relu", "aten_clamp"}
    by_torchscript = worker.explore(program_case(CLIPPED, "torchscript", 17), ORT).reached
    assert {"pass onnxruntime FuseReluClip"} == {place for place in by_torchscript if "Fuse" in place}


def test_another_keyword_reaches_another_branch(worker):
    def reached(**keywords):
        summed = program([[[1, 2]]], call("torch.cumsum", X, 0, **keywords))
        return worker.explore(program_case(summed, "dynamo", 18), ORT).reached

    assert reached(dtype=DType("float16")) - reached()


def test_only_a_program_that_reaches_something_new_is_kept_and_varied():
    source, other = feedback(), program([[1]], call("torch.relu", X))
    assert source.propose(3, 18) == []
    for one in (CLIPPED, other):
        source.observe(Tried(Given(one), 18, Outcome.PASSED, program=one, reached=frozenset(["branch a"])))
    assert source.unsaved == [Example(CLIPPED, ("branch a",))]
    assert [(type(one), one.program) for one in source.propose(2, 18)] == [(ToVary, CLIPPED)] * 2


def test_near_misses_are_valid_and_differ_in_many_ways():
    recipe = Recipe(8, ("neg",), dtypes=("float32", "int64"), dynamic=0, fresh=0)
    varied = [near_miss(CLIPPED, recipe, random.Random(seed)) for seed in range(60)]
    assert all(trace(one) for one in varied if one)
    assert len({one.form for one in varied if one and one.form != CLIPPED.form}) > 25
    assert sum(one.ops == CLIPPED.ops for one in varied if one) > 25


def test_examples_of_other_versions_are_tried_again_and_then_dropped(tmp_path):
    with Corpus(tmp_path / "c.db", create=True) as corpus:
        old, new = (Experience(corpus, "dynamo onnxruntime", name) for name in ("old", "new"))
        old.record({"relu": {"dynamic": (1, 2)}}, [Example(CLIPPED, ("rule A",))], [])
        assert (old.sweeps(), new.sweeps(), new.examples()) == ({"relu": {"dynamic": (1, 2)}}, {}, [])
        source = feedback()
        source.remember(new.examples(), new.outdated_examples())
        assert source.propose(3, 18) == [Given(CLIPPED)]
        new.record({}, [], [CLIPPED])
        assert old.examples() == []


def stored(path):
    with Corpus(Path(path)) as corpus:
        ((environment,),) = {tuple(row.values()) for row in corpus.file.query("select environment from sweeps")}
        experience = Experience(corpus, "torchscript onnxruntime", environment)
        return experience.sweeps()["softmax"], experience.examples()


def test_the_next_campaign_goes_on_from_the_last_and_a_merge_carries_that(fuzz):
    summary = fuzz(f"{RUN} --cases 12 --seed 1").json
    assert summary["by_exporter"]["torchscript"]["nodes"] == summary["nodes"]
    first, examples = stored("fuzz-corpus.db")
    fuzz(f"{RUN} --cases 12 --seed 2")
    second, more = stored("fuzz-corpus.db")
    assert sum(second["dtype:float32"]) > sum(first["dtype:float32"])
    places = [place for example in more for place in example.places if place.startswith("branch")]
    assert examples == more[: len(examples)] and len(places) == len(set(places)) > 0
    assert fuzz("merge fuzz-corpus.db --corpus merged.db").status == 0
    assert stored("merged.db") == (second, more)


@pytest.mark.parametrize("damage", ["sweeps set counts = x'00'", "examples set program = 'text'"])
def test_damaged_experience_costs_a_warning(fuzz, damage):
    fuzz(f"{RUN} --cases 3 --seed 1")
    with closing(sqlite3.connect("fuzz-corpus.db")) as connection, connection:
        connection.execute(f"update {damage}")
    ran = fuzz(f"{RUN} --cases 3 --seed 2")
    assert (ran.json["cases"], "is damaged" in ran.err) == (3, True)
