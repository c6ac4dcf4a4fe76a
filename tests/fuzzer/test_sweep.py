from dataclasses import replace

import numpy as np
import pytest

from fuzzer.search.drawing import draw
from fuzzer.search.sweep import Sweep
from generators.grow.recipe import Recipe
from generators.program.facets import facets_of, is_a_pair
from generators.program.values import to_array
from tests.support import X, Y, call, program


def facets_reached(op, programs, drafts):
    sweep, recipe = Sweep(), Recipe(1, (op,), (op,), ("float32",), "float32", dynamic=0, fresh=0, is_ordinary=True)
    for seed in range(programs):
        sweep.record(facets_of(draw(recipe, seed, sweep, drafts), op), is_blocked=False)
    return sweep.counts


@pytest.mark.parametrize("op", ["avg_pool2d", "scatter_reduce"])
def test_a_sweep_covers_more_than_as_many_samples(op):
    assert len(facets_reached(op, 10, drafts=8)) > 1.1 * len(facets_reached(op, 10, drafts=1))


def test_a_dozen_programs_have_every_mode():
    modes = {f"4={mode}" for mode in ("sum", "prod", "mean", "amax", "amin")}
    assert modes <= facets_reached("scatter_reduce", 12, drafts=8).keys()


def test_spellings_of_one_aten_call_have_the_same_facets_and_an_alias_has_others():
    def facets(spelling):
        return facets_of(program([[1], [2]], call(spelling, X, Y, op="mul")), "mul")

    assert facets("*") == facets("torch.mul") == facets(".mul") != facets("torch.multiply")


def test_a_keyword_that_always_fails_is_put_off_and_hides_no_other():
    def facets(**keywords):
        return facets_of(program([[1]], call("torch.sum", X, **keywords)), "sum")

    sweep = Sweep()
    for _ in range(3):
        sweep.record(facets(), is_blocked=False)
        sweep.record(facets(dim=0, keepdim=True), is_blocked=True)
    sweep.record(facets(dim=0), is_blocked=False)
    assert sweep.worth(facets(dim=-1)) > 3 * sweep.worth(facets(dim=-1, keepdim=True)) > 0
    assert any(map(is_a_pair, sweep.counts))


def test_a_program_runs_on_the_borders_that_its_arguments_set():
    recipe = Recipe(1, (), ("threshold",), ("float32",), "float32", dynamic=0, hard_values=True, long_axes=1)
    met = 0
    for seed in range(10):
        one = draw(replace(recipe, is_ordinary=True), seed, Sweep(), 1)
        values = np.concatenate([to_array(value).ravel() for value in one.inputs[0].more_values])
        met += np.float32(one.calls[0].args[1]) in values
    assert met >= 8


def test_each_operand_is_once_the_only_one_that_is_not_finite():
    recipe = Recipe(1, (), ("addcmul",), ("float32",), "float32", dynamic=0, hard_values=True, is_ordinary=True)
    alone = []
    for seed in range(10):
        one = draw(recipe, seed, Sweep(), 1)
        odd = [
            [leaf.name for leaf in one.inputs if not np.isfinite(to_array(leaf.value_in(run))).all()]
            for run in range(one.run_count)
        ]
        alone.append(len({names[0] for names in odd if len(names) == 1}) / len(one.inputs))
    assert np.mean(alone) > 0.75
