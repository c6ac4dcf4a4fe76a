import random

import pytest
from hypothesis import HealthCheck, given, settings

from generators.catalogue import catalogue
from generators.eager import execution
from generators.grow.builder import Builder, grow
from generators.grow.draw import Draw
from generators.grow.recipe import Recipe
from generators.grow.strategies import programs
from generators.program import values
from generators.program.program import Program
from generators.program.render import render


def _grown(recipe: Recipe, count: int) -> list[Program]:
    return [program for seed in range(count) if (program := grow(random.Random(seed).randrange, recipe))]


def test_a_seed_gives_the_same_program() -> None:
    recipe = Recipe(6, tuple(catalogue()))
    assert _grown(recipe, 10) == _grown(recipe, 10)


def test_programs_are_valid_on_all_their_inputs(sample: list[Program]) -> None:
    for program in sample:
        for run in range(len(execution.input_sets(program))):
            execution.trace(program, run)


def test_most_ops_use_an_earlier_result(sample: list[Program]) -> None:
    later = [call for program in sample for call in program.calls[1:]]
    connected = [call for call in later if any(name.startswith("v") for name in call.reads())]
    assert len(connected) >= 0.8 * len(later)


def test_the_required_op_is_there_and_the_limit_holds() -> None:
    grown = _grown(Recipe(5, tuple(catalogue()), ("conv2d",)), 30)
    assert len(grown) == 30
    assert all("conv2d" in program.ops and len(program.calls) <= 5 for program in grown)


def test_a_fair_share_has_dynamic_axes_at_other_sizes(sample: list[Program]) -> None:
    dynamic = [program for program in sample if any(leaf.dynamic_axes for leaf in program.inputs)]
    assert 0.12 < len(dynamic) / len(sample) < 0.4
    leaves = [leaf for program in dynamic for leaf in program.inputs]
    lengths = {value.shape[axis] for leaf in leaves for axis in leaf.dynamic_axes for value in leaf.more_values}
    assert {0, 1, 6} <= lengths


def test_sizes_are_used_and_never_returned() -> None:
    for program in _grown(Recipe(1, (), ("size",)), 30):
        sizes = execution.sizes(program)
        assert sizes
        assert not sizes.intersection(program.outputs)
        assert {(execution.trace(program)[name].dtype, execution.trace(program)[name].shape) for name in sizes} == {
            ("int64", ())
        }


def test_the_base_of_a_written_view_is_read_again() -> None:
    grown = _grown(Recipe(1, (), ("pattern:write_through_view",)), 40)
    seen = 0
    for program in grown:
        write = next(i for i, call in enumerate(program.calls) if call.mutates)
        seen += "v0" in {*program.outputs, *(name for call in program.calls[write + 1 :] for name in call.reads())}
    assert seen >= 0.7 * len(grown)  # indexing with a tensor, for one, gives a copy


def test_autocast_is_rendered_as_a_region() -> None:
    for program in _grown(Recipe(1, (), ("pattern:autocast",), ("float32",)), 10):
        assert render(program).count("with torch.autocast(") == 1
        assert "autocast=" not in render(program)
        assert {value.dtype for value in execution.trace(program).values()} & {"float16", "bfloat16"}


@settings(max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(programs(max_nodes=4))
def test_the_public_strategy_yields_valid_programs(program: Program) -> None:
    assert 1 <= len(program.calls) <= 4
    execution.trace(program)


@pytest.mark.parametrize("value_class", values.VALUE_CLASSES)
def test_an_operand_beside_a_quantized_tensor_gets_the_dtype_of_its_codes(value_class):
    assert values.make("quint8", (4,), value_class, 0).dtype == "uint8"


def test_a_size_that_comes_out_negative_only_ends_the_attempt() -> None:
    draw = Draw(Builder(random.Random(0).randrange, Recipe(1, ("sin",))))
    with pytest.raises(execution.Rejected):
        draw.new((-1,), "float32")
