import random

from corpus.findings import Outcome
from fuzzer.search.aim import AIMED, BROAD
from fuzzer.search.fresh_programs import FreshPrograms, Space, fits
from fuzzer.search.pace import Pace
from fuzzer.search.sources import Given, ToDraw, Tried
from generators.grow.recipe import Recipe
from generators.program.dtypes import DTYPES
from tests.support import X, call, program

OPS = ("sin", "cos", "tan")


def source(*focus):
    return FreshPrograms(
        Space(OPS, focus or OPS, DTYPES, 8), random.Random(0), Pace(0.04), AIMED if focus else BROAD, True
    )


def recipes(fresh, count, outcome):
    for _ in range(count):
        (proposal,) = fresh.propose(1, 18)
        result, drawn = outcome(proposal.recipe), program([[1]], call("torch.sin", X))
        fresh.observe(Tried(proposal, 18, result, program=drawn, is_blocked=result.is_failure))
        yield proposal.recipe


def test_an_aimed_search_starts_ordinary_stays_with_a_dtype_that_fails_and_reaches_the_corners():
    drawn = list(
        recipes(source("sin"), 200, lambda one: Outcome.BUG if one.first_dtype == "float32" else Outcome.PASSED)
    )
    assert all(one.is_ordinary and one.first_dtype == "float32" for one in drawn[:16])
    assert sum(one.first_dtype == "float32" for one in drawn) > 100
    assert len({one.first_dtype for one in drawn}) >= 8


def test_an_op_that_has_no_floats_is_ordinary_in_int64():
    outcomes = {"float32": Outcome.BARREN}
    drawn = list(recipes(source("sin"), 10, lambda one: outcomes.get(one.first_dtype, Outcome.PASSED)))
    assert [one.first_dtype for one in drawn] == ["float32"] + ["int64"] * 9


def test_ops_that_are_aimed_at_together_meet():
    drawn = recipes(source("sin", "cos"), 100, lambda _: Outcome.PASSED)
    assert {("sin", "cos"), ("cos", "sin")} <= {one.required for one in drawn}


def test_most_aimed_programs_are_dynamic_but_for_an_op_whose_sizes_are_refused():
    def outcome(recipe):
        return Outcome.GAP if recipe.dynamic and recipe.required == ("sin",) else Outcome.PASSED

    drawn = list(recipes(source("sin", "cos"), 300, outcome))
    sines, cosines = ([one.dynamic for one in drawn if one.required == (op,)] for op in ("sin", "cos"))
    assert len(sines) > 80
    assert sum(sines) / len(sines) < 0.35 < 0.5 < sum(cosines) / len(cosines)


def test_a_long_pattern_fits_where_as_many_ops_do_not():
    long = program([[1]], *[call("torch.sin", X)] * 9)
    assert fits(ToDraw(Recipe(1, (), ("pattern:attention_block",)), 0), long, 8)
    assert not fits(Given(long), long, 8)


def test_a_campaign_can_be_aimed_at_a_pattern(fuzz):
    flags = "--op running_sum --opset 17 --exporter torchscript --backend onnxruntime --max-nodes 2 --cases 1 --seed 2"
    summary = fuzz(f"run {flags} --workers 1 --json").json
    assert summary["nodes"] > 2
