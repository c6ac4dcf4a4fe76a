import random
from collections import Counter
from dataclasses import replace

from corpus.findings import Impact, Outcome
from fuzzer.search.aim import BROAD
from fuzzer.search.fresh_programs import FreshPrograms, Space
from fuzzer.search.lane import Lane
from fuzzer.search.pace import Pace
from fuzzer.search.sources import Tried
from fuzzer.search.triage_queue import QueueEntry, TriageQueue, Urgency
from fuzzer.triage.failing_case import FailingCase
from oracles.results.failures import Flaw, Symptom
from tests.support import X, call, program, specimen


def fresh_programs(ops=("sin",), pace=None):
    return FreshPrograms(Space(ops, ops, ("float32", "int64"), 1), random.Random(0), pace or Pace(0.01), BROAD, True)


def lane():
    return Lane("torchscript", ("onnxruntime",), {17: 1}, fresh_programs(), Pace(0.01), random.Random(0))


def entry(*args, sampled_from="", **changes):
    one = specimen(*args, **changes)
    return QueueEntry(FailingCase(one.case, one.failure, one.traits), sampled_from=sampled_from)


def in_their_order(*entries):
    queue = TriageQueue()
    for one in entries:
        queue.push(one)
    return [queue.pop(queue.due(None)) for _ in entries]


def test_a_lane_that_finds_what_matters_goes_first_until_it_dries_up():
    many_low, few_high = lane(), lane()
    for one, found in [(many_low, [Impact.LOW] * 30), (few_high, [Impact.HIGH] * 5)]:
        one.charge(30)
        for level in found:
            one.reward(level)
    assert few_high.lead < many_low.lead / 2
    for one in (many_low, few_high):
        one.charge(1200)
    assert many_low.lead > few_high.lead > 0.99 * many_low.lead


def test_an_op_that_lacks_one_dtype_gets_its_turn_at_another():
    many = fresh_programs(tuple(f"op{i}" for i in range(50)))
    (first,) = many.propose(1, 17)
    many.observe(Tried(first, 17, Outcome.BARREN))
    (second,) = many.propose(1, 17)
    assert second.lone_op[0] == first.lone_op[0]
    assert second.lone_op[1] != first.lone_op[1]


def tried_in_turn(fresh, count, seconds_of, pace=None):
    for _ in range(count):
        (proposal,) = fresh.propose(1, 17)
        op, seconds = proposal.lone_op[0], seconds_of(proposal)
        drawn = program([[1]], call(f"torch.{op}", X, 1, 2.5, keepdim=True))
        fresh.observe(Tried(proposal, 17, Outcome.PASSED, program=drawn, seconds=seconds))
        if pace:
            pace.record(seconds, bool(proposal.recipe.dynamic))
        yield proposal


def test_an_op_that_is_measured_to_be_slow_has_fewer_turns():
    seconds = {"asinh": 0.01, "acosh": 0.5}
    proposals = tried_in_turn(fresh_programs(tuple(seconds)), 200, lambda one: seconds[one.lone_op[0]])
    turns = Counter(one.lone_op[0] for one in proposals)
    assert 0 < turns["acosh"] < turns["asinh"] / 4


def test_an_op_of_many_forms_has_more_turns():
    fresh, turns = fresh_programs(("asinh", "acosh")), Counter()
    for _ in range(200):
        (proposal,) = fresh.propose(1, 17)
        op = proposal.lone_op[0]
        turns[op] += 1
        keywords = {f"k{i}": True for i in range(12)} if op == "acosh" else {}
        fresh.observe(Tried(proposal, 17, Outcome.PASSED, program=program([[1]], call(f"torch.{op}", X, **keywords))))
    assert 0 < turns["asinh"] < turns["acosh"] / 3


def test_a_refused_op_is_tried_again_at_once_but_not_for_ever():
    many, tried = fresh_programs(tuple(f"op{i}" for i in range(50))), []
    for opset in range(7, 13):
        (proposal,) = many.propose(1, opset)
        many.observe(Tried(proposal, opset, Outcome.GAP, is_blocked=True))
        tried.append(proposal.lone_op)
    assert tried[0] == tried[1] != tried[3]


def test_dynamic_axes_take_less_than_half_of_the_time_however_slow_they_are():
    pace = Pace(0.01)
    fresh = fresh_programs(tuple(f"op{i}" for i in range(100)), pace)
    proposals = list(tried_in_turn(fresh, 1000, lambda one: 0.3 if one.recipe.dynamic else 0.01, pace))
    dynamic = sum(one.recipe.dynamic for one in proposals)
    assert 0.3 < dynamic * 0.3 / (dynamic * 0.3 + (1000 - dynamic) * 0.01) < 0.5


def test_samples_are_triaged_first_and_as_they_come_whatever_their_kind():
    new = entry(symptom=Symptom.CRASH)
    slight, grave = entry(symptom=Symptom.EXPORT_ERROR, sampled_from="a"), entry(sampled_from="b")
    assert in_their_order(new, slight, grave) == [slight, grave, new]


def test_an_op_of_real_models_is_triaged_before_a_rare_one():
    unused, used = entry("asinh"), entry("sin")
    assert in_their_order(unused, used) == [used, unused]


def test_each_kind_of_failure_has_a_turn_and_rare_dtypes_and_slow_programs_wait():
    rare, first, again, other = entry(dtype="float64"), entry(), entry(size=2), entry(symptom=Symptom.SHAPE)
    long = first.failing.case.with_program(program([[1]], *[call("torch.sin", X)] * 2))
    slow = QueueEntry(replace(first.failing, case=long), is_slow=True)
    assert in_their_order(slow, rare, first, again, other) == [first, other, again, rare, slow]


def test_what_is_of_low_impact_gets_a_small_share_of_its_own():
    one, forbidden = lane(), {"symptom": Symptom.INVALID_MODEL, "kind": Flaw.TYPE_NOT_ALLOWED, "mismatch": None}
    one.queue.push(entry(**forbidden))
    one.charge(50)
    one.charge(50, Urgency.EVERYDAY)
    assert one.due_for_triage(searching=True) == Urgency.FORBIDDEN_DTYPE
    one.charge(10, Urgency.FORBIDDEN_DTYPE)
    assert one.due_for_triage(searching=True) is None
    assert one.due_for_triage(searching=False) == Urgency.FORBIDDEN_DTYPE
    one.queue.push(entry())
    assert one.due_for_triage(searching=True) == Urgency.EVERYDAY


def test_a_long_program_waits_only_if_it_is_dynamic():
    first = entry()
    static = program([[1]], *[call("torch.sin", X)] * 9)
    dynamic = replace(static, leaves=(replace(static.leaves[0], dynamic_axes=(0,)),))
    queue = TriageQueue()
    for one, urgency in ((dynamic, Urgency.SLOW), (static, Urgency.EVERYDAY)):
        queue.push(QueueEntry(replace(first.failing, case=first.failing.case.with_program(one))))
        assert queue.due(None) == urgency
