import json
from dataclasses import replace
from typing import Any

import numpy as np
import pytest
import torch

from generators.eager import execution
from generators.program.codec import program_from_json, program_to_json
from generators.program.program import Call, InvalidProgram, Leaf, Program, Ref
from generators.program.render import render
from generators.program.values import from_array

_CALL = Call("neg", "torch.neg", (Ref("x0"),), results=("v0",))
_PROGRAM = Program((Leaf("x0", from_array(np.ones(2, "float32"))),), (_CALL,), ("v0",))


def test_programs_round_trip_through_json(sample: list[Program]) -> None:
    for program in sample:
        blobs: dict[str, bytes] = {}
        text = json.dumps(program_to_json(program, blobs), allow_nan=False)
        assert program_from_json(json.loads(text), blobs) == program


def test_the_rendered_source_computes_what_the_program_does(sample: list[Program]) -> None:
    for program in sample:
        if program.has_bodies:  # the real one takes seconds to compile
            continue
        script: dict[str, Any] = {}
        exec(render(program), script)
        in_place = any(call.mutates for call in program.calls)  # a trace holds values as they were before a write
        for run, inputs in enumerate([script["inputs"], *script.get("more_inputs", [])]):
            if in_place:
                expected = execution.as_tensors(execution.build_module(program)(*execution.input_sets(program)[run]))
            else:
                values = execution.trace(program, run)
                expected = tuple(execution.to_torch(values[name]) for name in program.outputs)
            actual = execution.as_tensors(script["model"](*inputs))
            torch.testing.assert_close(actual, expected, equal_nan=True, msg=render(program))


@pytest.mark.parametrize(
    "change",
    [
        {"spelling": "torch.load"},
        {"op": "load", "spelling": "torch.load"},
        {"spelling": "print(1) or torch.neg"},
        {"args": (Ref("print(1)"),)},
        {"kwargs": (("out=print(1), x", 1),)},
        {"kwargs": (("autocast", print),)},
        {"results": ("v0 = print(1); v0",)},
        {"op": "cond", "spelling": "torch.cond", "args": (Ref("x0"),) * 3, "kwargs": (("true_fn", "print(1)"),)},
    ],
)
def test_a_tampered_call_is_refused(change: dict[str, Any]) -> None:
    with pytest.raises(InvalidProgram):
        execution.build_module(replace(_PROGRAM, calls=(replace(_CALL, **change),)))


@pytest.mark.parametrize(
    "change", [{"shape": [3]}, {"dtype": "object"}, {"data": "not base64"}, {"data": {"blob": "0"}}]
)
def test_a_tampered_tensor_is_refused(change: dict[str, Any]) -> None:
    data = program_to_json(_PROGRAM)
    data["leaves"][0]["values"][0] |= change
    with pytest.raises(InvalidProgram):
        program_from_json(data)
