import random

from fuzzer.search.fresh_programs import FreshPrograms, Space
from fuzzer.search.scheduler import Lane


def explorer(ops=("sin",)):
    return FreshPrograms(Space(ops, ops, ("float32", "int64"), 1), [17], random.Random(0), True, True)


def lane():
    return Lane("torchscript", ("onnxruntime",), [17], [17], explorer(), 0.01, 1, 1.0, True, False)


def test_a_rich_lane_goes_first_until_it_dries_up():
    rich, poor = lane(), lane()
    for one in (rich, poor):
        one.charge(30, for_triage=False)
    rich.recent_bugs += 20
    assert rich.lead < poor.lead / 5
    for one in (rich, poor):
        one.charge(600, for_triage=False)
    assert poor.lead > rich.lead > 0.99 * poor.lead


def test_an_op_that_lacks_one_dtype_gets_its_turn_at_another():
    many = explorer(tuple(f"op{i}" for i in range(50)))
    (first,) = many.plan(1)[1]
    many.rates.learn_barren(first.op, first.recipe.first_dtype)
    many.put_back(first.op)
    (second,) = many.plan(1)[1]
    assert second.op == first.op
    assert second.recipe.first_dtype != first.recipe.first_dtype
