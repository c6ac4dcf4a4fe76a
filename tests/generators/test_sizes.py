import random

import numpy as np
import pytest

from generators.eager import execution
from generators.grow.builder import grow
from generators.grow.pattern_index import patterns_that_name
from generators.grow.recipe import Recipe
from generators.program.codec import program_from_json, program_to_json
from generators.program.program import Leaf, Program
from generators.program.render import render
from generators.program.values import from_array, to_array
from generators.shrink.problem import Problem
from generators.shrink.sizes import fix_axes
from tests.support import V0, X, call, program


def grown(name, count, nodes=1, **changes):
    recipe = Recipe(nodes, (), (name,), ("float32",), **{"dynamic": 1, "is_ordinary": True} | changes)
    return [one for seed in range(count) if (one := grow(random.Random(seed).randrange, recipe))]


def test_an_op_alone_runs_at_smaller_larger_and_indivisible_sizes_of_each_axis():
    pictures = [one.inputs[0] for one in grown("avg_pool2d", 25) if len(one.inputs[0].value.shape) == 4]
    assert {axis for leaf in pictures for axis in leaf.dynamic_axes} == {0, 1, 2, 3}
    pairs = {(leaf.value.shape[3], other.shape[3]) for leaf in pictures for other in leaf.more_values}
    assert any(1 < new < old for old, new in pairs)
    assert any(new > old and new % old for old, new in pairs)
    assert any(new > old and not new % old for old, new in pairs)


def test_tied_axes_change_together_and_an_axis_that_a_weight_fixes_stays():
    kinds = set()
    for one in grown("mm", 25):
        left, right = (next(leaf for leaf in one.leaves if leaf.name == ref.name) for ref in one.calls[-1].args[:2])
        assert (1 in left.dynamic_axes) == (0 in right.dynamic_axes)
        kinds.add((right.kind == "input", 1 in left.dynamic_axes))
    assert kinds == {(True, True), (True, False), (False, False)}


def test_a_factory_alone_takes_its_size_from_an_input():
    assert sum(one.is_dynamic and "size" in one.ops for one in grown("arange", 10)) >= 3


def test_a_pattern_counts_as_one_op():
    recipe = Recipe(2, ("relu",), ("pattern:layer_norm",), ("float32",), dynamic=0)
    programs = [grow(random.Random(seed).randrange, recipe) for seed in range(6)]
    assert all(len(one.calls) > 6 and one.ops.count("relu") == 1 for one in programs)


def test_rounding_up_passes_through_negative_sizes():
    programs = grown("pattern:pad_to_a_multiple", 8)
    numbers = [to_array(execution.trace(one)[name]) for one in programs for name in execution.sizes(one)]
    assert min(numbers) < 0
    assert all(one.is_dynamic for one in programs)


def test_an_op_is_drawn_within_a_pattern_that_holds_it():
    assert "pattern:conv_batch_norm" in patterns_that_name(("conv2d", "batch_norm"))
    assert all("softmax" in one.ops and len(one.calls) > 1 for one in grown("softmax", 4, 8, in_a_pattern=True))
    assert [one.ops for one in grown("asinh", 1, 8, in_a_pattern=True)] == [("asinh",)]


def test_an_ordinary_example_has_no_corner_and_its_further_inputs_do():
    leaves = [leaf for one in grown("add", 30, dynamic=0, hard_values=True) for leaf in one.inputs]
    assert all(leaf.value.size and np.abs(to_array(leaf.value)).max() < 100 for leaf in leaves)
    assert any(not np.isfinite(to_array(value)).all() for leaf in leaves for value in leaf.more_values)


def test_a_further_input_has_a_row_that_is_masked_out():
    masks = (one.inputs[-1] for one in grown("pattern:attention", 10, dynamic=0, hard_values=True))
    assert any(np.isneginf(to_array(leaf.more_values[0])).all(-1).any() for leaf in masks)


def test_an_augmented_assignment_writes_in_place_and_is_stored():
    subject = program([[1, 2]], call("torch.clone", X), call("+=", V0, 3, op="add_"), outputs=("v0",))
    assert "v1 += 3" in render(subject)
    assert execution.build_module(subject)(*execution.input_sets(subject)[0]).tolist() == [4, 5]
    assert to_array(execution.trace(subject)["v1"]).tolist() == [4, 5]
    assert program_from_json(program_to_json(subject)) == subject


def test_pythons_min_takes_sizes_and_no_tensor():
    with pytest.raises(execution.Rejected):
        execution.trace(program([1], call("min", X, 3, op="sym_min")))


def test_the_shrinker_offers_each_dynamic_axis_alone():
    first, other = (from_array(np.ones(shape, np.float32)) for shape in ((2, 3), (4, 5)))
    subject = Program((Leaf("x0", first, "input", (0, 1), (other,)),), program([], call("torch.sin", X)).calls, ("v0",))
    leaves = [one.leaves[0] for one in fix_axes(Problem(subject, {}, lambda run: {}, 1))]
    assert {(leaf.dynamic_axes, leaf.more_values[0].shape) for leaf in leaves} == {((0,), (4, 3)), ((1,), (2, 5))}
