import random

from corpus.findings import Impact, Outcome
from fuzzer.search.fresh_programs import FreshPrograms, Space
from fuzzer.search.scheduler import Lane, QueueEntry
from fuzzer.search.sources import Tried
from fuzzer.triage.failing_case import FailingCase
from oracles.results.failures import Symptom
from tests.support import specimen


def fresh_programs(ops=("sin",)):
    return FreshPrograms(Space(ops, ops, ("float32", "int64"), 1), random.Random(0), True, True)


def lane():
    source, rng = fresh_programs(), random.Random(0)
    return Lane("torchscript", ("onnxruntime",), [17], [17], [source], source.rates, rng, 0.01, 1, 1.0, True, False)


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
    many = fresh_programs(tuple(f"op{i}" for i in range(50)))
    (first,) = many.propose(1, 17)
    many.observe(Tried(first, 17, Outcome.BARREN))
    (second,) = many.propose(1, 17)
    assert second.lone_op[0] == first.lone_op[0]
    assert second.lone_op[1] != first.lone_op[1]


def test_samples_are_triaged_first_and_as_they_come_whatever_their_kind():
    def entry(symptom, sampled_from=""):
        one = specimen(symptom=symptom)
        return QueueEntry(FailingCase(one.case, one.failure, one.traits), sampled_from=sampled_from)

    new, slight, grave = entry(Symptom.CRASH), entry(Symptom.EXPORT_ERROR, "a"), entry(Symptom.VALUE, "b")
    queue = lane()
    for one in (new, slight, grave):
        queue.push(one)
    assert [queue.pop() for _ in range(3)] == [slight, grave, new]


def test_impact_steers_the_queue_and_the_lanes():
    def entry(op):
        one = specimen(op)
        return QueueEntry(FailingCase(one.case, one.failure, one.traits))

    unused, used, queue = entry("asinh"), entry("sin"), lane()
    for one in (unused, used):
        queue.push(one)
    assert [queue.pop(), queue.pop()] == [used, unused]
    many_low, few_high = lane(), lane()
    for one, found in [(many_low, [Impact.LOW] * 10), (few_high, [Impact.HIGH] * 3)]:
        one.charge(30, for_triage=False)
        for level in found:
            one.reward(level)
    assert few_high.lead < many_low.lead
