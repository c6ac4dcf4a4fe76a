import json
import random
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch

from generators.catalogue import catalogue
from generators.eager import execution
from generators.eager.execution import Rejected, trace
from generators.grow.builder import grow
from generators.grow.recipe import Recipe
from generators.program.codec import program_from_json, program_to_json
from generators.program.program import Body, DType, InvalidProgram, Ref
from generators.program.render import render, render_class
from generators.program.values import to_array
from generators.shrink import bodies, graph
from generators.shrink.order import is_simpler
from generators.shrink.problem import Problem
from tests.support import A0, A1, T0, T1, V0, V1, X, Y, body, call, program

CONSTRUCTS = ("cond", "while_loop", "scan")
COPY = body(1, call("torch.clone", A0))


@cache
def drawn(op):
    below = random.Random(op).randrange
    return [grow(below, Recipe(1, (), (op,), first_dtype="float32")) for _ in range(12)]


def cond(true_fn, values=(1.0, 2.0), flag=True):
    return program([np.array(flag), values], call("torch.cond", X, true_fn, COPY, (Y,)))


def loop(limit, *steps, values=(1.0, 2.0)):
    goes_on = body(2, call("torch.lt", A0, limit))
    step = body(2, call("torch.add", A0, 1), *steps, returns=(T0, Ref(f"t{len(steps)}")))
    whole = program([np.array(0), values], call("torch.while_loop", goes_on, step, (X, Y)))
    return replace(whole, calls=(replace(whole.calls[0], results=("v0", "v1"), unpacks=True),), outputs=("v1",))


@pytest.mark.parametrize("op", CONSTRUCTS)
def test_a_drawn_script_computes_in_pytorch_what_we_say_it_does(op):
    # Without compiling, PyTorch's own scan returns one carry and one output alone.
    for subject in [one for one in drawn(op) if not one.calls[-1].nesting][:5]:
        assert program_from_json(json.loads(json.dumps(program_to_json(subject)))) == subject == subject.tidy()
        script = {}
        exec(render(subject), script)
        for run, inputs in enumerate(execution.input_sets(subject)):
            values = trace(subject, run)
            expected = tuple(execution.to_torch(values[name]) for name in subject.outputs)
            with torch.compiler.set_stance("force_eager"), torch.no_grad():
                for model in (script["model"], execution.build_module(subject)):
                    actual = execution.as_tensors(model(*inputs))
                    torch.testing.assert_close(actual, expected, equal_nan=True, msg=render(subject))


def test_further_inputs_take_the_other_branch():
    def branches(subject):
        predicate = subject.calls[-1].args[0].name
        return {to_array(trace(subject, run)[predicate]).item() for run in range(subject.run_count)}

    assert sum(len(branches(subject)) == 2 for subject in drawn("cond")) >= 6


def test_further_inputs_take_other_numbers_of_trips_and_none():
    def trips(subject, run):
        values, last = trace(subject, run), subject.calls[-1]
        return abs(to_array(values[last.results[0]]).item() - to_array(values[last.args[2][0].name]).item())

    counts = [{trips(subject, run) for run in range(subject.run_count)} for subject in drawn("while_loop")]
    assert sum(len(some) > 1 for some in counts) >= 6
    assert any(0 in some and len(some) > 1 for some in counts)


def test_sizes_may_be_compared_but_a_tensor_gives_no_python_bool():
    tests = (
        call(".size", X, 0),
        call(">", V0, 1, op="gt"),
        call("torch.cond", V1, body(1, call("torch.neg", A0)), COPY, (X,)),
    )
    assert [to_array(trace(program([x], *tests))["v2"]).tolist() for x in ([1], [1, 2])] == [[1], [-1, -2]]
    with pytest.raises(Rejected, match="not a small tensor"):
        trace(program([np.array(True)], call(".item", X), call("torch.mul", X, V0)))


def test_a_body_is_an_inner_function():
    assert render_class(loop(3, call("torch.mul", A1, 2))).splitlines()[2:] == [
        "        def cond_fn(a0, a1):",
        "            t0 = torch.lt(a0, 3)",
        "            return t0",
        "",
        "        def body_fn(a0, a1):",
        "            t0 = torch.add(a0, 1)",
        "            t1 = torch.mul(a1, 2)",
        "            return t0, t1",
        "",
        "        v0, v1 = torch.while_loop(cond_fn, body_fn, (x0, x1))",
        "        return v1",
    ]


def test_a_stored_cond_with_expressions_for_branches_is_what_it_was():
    old = program([np.array(True), [1, 2], [3, 4]], call("torch.cond", X, Y, Ref("x2"), true_fn="x + y"))
    assert old.digest == "d24b228cdc8136a04da1d7e4205c26cc47ca1353210335488457d0bfdba01e8b"
    assert "torch.cond(x0, lambda x, y: x + y, lambda x, y: y.clone(), (x1, x2))" in render(old)
    assert to_array(trace(old)["v0"]).tolist() == [4, 6]
    assert execution.build_module(old)(*execution.input_sets(old)[0]).tolist() == [4, 6]


THROUGH_INT8 = call(".to", A1, DType("int8")), call(".to", T1, DType("float32"))


def test_what_is_undefined_only_on_a_later_trip_is_noticed():
    growing = (*THROUGH_INT8, call("torch.mul", Ref("t2"), 100))
    assert to_array(trace(loop(1, *growing))["v1"]).tolist() == [100, 200]
    with pytest.raises(Rejected, match="cannot hold"):
        trace(loop(2, *growing))


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (loop(10**9, call("torch.neg", A1)), "too long"),
        (loop(0, call("torch.cat", [A1, A1])), "must keep"),
        (loop(1, call("torch.mul", A1, Y)), "share memory"),
        (cond(body(1, call("torch.sum", A0)), flag=False), "must agree"),
        (cond(body(1, call(".view", A0, -1))), "share memory"),
        (cond(body(1, call(".neg_", A0), call("torch.abs", T0))), "must not write"),
        (cond(body(2, call("torch.add", A0, A1))), "other arguments"),
    ],
)
def test_what_pytorch_does_not_take_or_never_ends_is_rejected(subject, reason):
    with pytest.raises(Rejected, match=reason):
        trace(subject)


@pytest.mark.parametrize(
    "subject",
    [
        cond(body(1, call("torch.load", A0))),
        cond(Body((Ref("a0=print(1)"),), COPY.calls, T0)),
        cond(Body((A0,), COPY.calls, Ref("print(1)"))),
        program([[1.0]], call("torch.neg", COPY)),
    ],
)
def test_a_tampered_body_is_refused(subject):
    with pytest.raises(InvalidProgram):
        execution.build_module(subject)


def shrunk(subject, fails):
    spellings = {name: entry.spellings for name, entry in catalogue().items()}

    def still_fails(candidate):
        try:
            return fails(candidate, trace(candidate))
        except Rejected:
            return False

    while True:
        runs = [trace(subject, run) for run in range(subject.run_count)]
        problem = Problem(subject, spellings, runs.__getitem__, 0)
        passes = (bodies.hoist_a_body, *graph.PASSES, bodies.simplify_bodies)
        candidates = (candidate.tidy() for propose in passes for candidate in propose(problem))
        simpler = (one for one in candidates if one.calls and one.outputs and is_simpler(one, subject, spellings))
        if (found := next(filter(still_fails, simpler), None)) is None:
            return subject
        subject = found


def test_a_body_is_hoisted_with_the_values_of_the_trip_that_fails():
    def negates_four(candidate, values):
        operands = (one.args[0].name for one in candidate.calls if one.op == "neg")
        return any(4 in np.abs(to_array(values[name])) for name in operands)

    subject = loop(3, call("torch.neg", A1), call("torch.mul", T1, 2), values=[1.0])
    found = shrunk(subject, negates_four)
    assert (found.ops, to_array(found.leaves[0].value).tolist()) == (("neg",), [4])


@pytest.mark.parametrize(("op", "most_calls"), [("cond", 3), ("while_loop", 4), ("scan", 3)])
def test_a_failure_of_the_construct_itself_keeps_it_and_little_else(op, most_calls):
    def has(op, candidate, _):
        return op in candidate.ops

    for subject in drawn(op)[:3]:
        found = shrunk(
            replace(subject, leaves=tuple(replace(x, more_values=()) for x in subject.leaves)), partial(has, op)
        )
        assert found.ops == (op,) and "group" not in render_class(found)
        assert len(found.all_calls) <= most_calls, render_class(found)
