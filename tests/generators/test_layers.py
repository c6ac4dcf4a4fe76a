import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from generators.catalogue import catalogue, find_op, forms
from generators.eager import execution
from generators.eager.layer_calls import without_layer
from generators.eager.layer_state import with_fitting_state
from generators.grow.builder import grow
from generators.grow.recipe import Recipe
from generators.program.codec import program_from_json, program_to_json
from generators.program.program import Call, InvalidProgram, Layer, Leaf, Program, Ref
from generators.program.render import render
from generators.program.values import from_array, to_array
from tests import support
from tests.support import X, Y


def grown(name, count, dtype="float32", dynamic=0):
    below = random.Random(name).randrange
    recipe = Recipe(1, (), (name,), first_dtype=dtype, dynamic=dynamic, fresh=0)
    return [program for _ in range(count) if (program := grow(below, recipe))]


def alone(layer, op, shape, **changes):
    call = Call(op, catalogue()[op].spellings[0], (Ref("x0"),), results=("v0",), layer=layer)
    leaf = Leaf("x0", from_array(np.ones(shape, "float32")))
    return with_fitting_state(Program((leaf,), (replace(call, **changes),), ("v0",)))


def outputs(program):
    values = execution.trace(program)
    return [execution.to_torch(values[name]) for name in program.outputs]


@pytest.fixture(scope="module")
def layered():
    """Two programs with a layer for each op that has one."""
    found = []
    for name in forms():
        below, recipe = random.Random(name).randrange, Recipe(1, (), (name,), ("float32",), dynamic=0, fresh=0)
        drawn = (program for _ in range(60) if (program := grow(below, recipe)) and program.layers)
        found += [next(drawn), next(drawn)]
    return found


def test_a_script_and_the_json_hold_the_exact_state(layered):
    for program in layered:
        assert program_from_json(json.loads(json.dumps(program_to_json(program)))) == program
        script = {}
        exec(render(program), script)
        actual = execution.as_tensors(script["model"](*script["inputs"]))
        torch.testing.assert_close(list(actual), outputs(program), rtol=0, atol=0, equal_nan=True)


def test_the_functions_in_a_layers_place_are_its_op_and_compute_the_same(layered):
    replaced = set()
    for program in layered:
        index = next(i for i, call in enumerate(program.calls) if call.layer)
        if functions := without_layer(program, index):
            op = program.calls[index].op
            assert any(call.op == op and not call.layer for call in functions.calls)
            torch.testing.assert_close(outputs(functions), outputs(program), equal_nan=True)
            replaced.add(op)
    assert {"lstm_cell", "multi_head_attention_forward", "batch_norm", "conv2d", "embedding_bag"} <= replaced
    assert replaced.isdisjoint(["lstm", "gru"])


def test_an_op_is_drawn_as_its_function_and_as_its_layer():
    assert {bool(program.layers) for program in grown("conv2d", 30)} == {True, False}


def test_a_layer_is_drawn_with_every_option():
    calls = [call for program in grown("lstm", 60) for call in program.calls if call.op == "lstm"]
    options = {key for call in calls if call.layer for key, _ in call.options}
    assert options >= {"num_layers", "bias", "batch_first", "bidirectional", "proj_size", "hx"}
    assert find_op("LSTM") == find_op("nn.LSTM") == "lstm"


def test_attention_meets_float_masks_that_hide_a_whole_row():
    masks = [
        to_array(execution.trace(program)[mask.name])
        for program in grown("scaled_dot_product_attention", 60)
        if (mask := dict(program.calls[-1].kwargs).get("attn_mask"))
    ]
    assert sum(mask.dtype.kind == "f" and mask.ndim and np.isneginf(mask).all(-1).any() for mask in masks) >= 2


def test_a_packed_sequence_is_never_an_output():
    programs = grown("pack_padded_sequence", 20)
    assert len(programs) == 20
    assert {bool(program.layers) for program in programs} == {True, False}
    with pytest.raises(execution.Rejected, match="can be an output"):
        execution.trace(replace(programs[0], outputs=programs[0].calls[0].results))


def test_a_norm_takes_only_vectors_for_its_channels():
    def normed(bias):
        return support.program(
            [[[1, 2], [3, 5]], bias], support.call("F.batch_norm", X, None, None, training=True, bias=Y)
        )

    execution.trace(normed([1, 2]))
    with pytest.raises(execution.Rejected, match="not vectors"):
        execution.trace(normed([[1], [2]]))


def test_lengths_beyond_the_padding_are_rejected():
    program = grown("pack_padded_sequence", 1)[0]
    x, lengths, *rest = program.leaves
    longer = replace(lengths, value=from_array(to_array(lengths.value) + 5))
    with pytest.raises(execution.Rejected, match="lengths do not fit"):
        execution.trace(replace(program, leaves=(x, longer, *rest)))


def test_a_packed_sequence_of_another_width_never_reaches_an_lstms_kernel():
    program = next(one for one in grown("pack_padded_sequence", 20) if "lstm" in one.ops)
    x, *rest = program.leaves
    wider = replace(x, value=from_array(np.tile(to_array(x.value), 2)))
    with pytest.raises(execution.Rejected, match="input_size"):
        execution.trace(replace(program, leaves=(wider, *rest)))


def test_a_half_input_meets_the_weights_of_both_precisions():
    programs = grown("batch_norm", 30, "float16")
    assert {tensor.dtype for program in programs for tensor in program.layer_state} == {"float16", "float32"}


def test_layers_run_at_other_sizes():
    programs = [one for one in grown("multi_head_attention_forward", 8, dynamic=1) if one.layers and one.is_dynamic]
    assert len(programs) >= 4
    for program in programs:
        module = execution.build_module(program)
        shapes = {execution.as_tensors(module(*inputs))[0].shape for inputs in execution.input_sets(program)}
        assert len(shapes) > 1 or not program.inputs[0].dynamic_axes


def test_a_layer_that_is_used_twice_is_one_object():
    for program in grown("pattern:shared_layer", 4):
        source = render(program)
        assert (source.count("self.m0 = "), source.count("= self.m0(")) == (1, 2)


def test_state_and_op_follow_the_arguments():
    program = alone(Layer("RNNCell", (2, 3), (("nonlinearity", "relu"), ("bias", False))), "rnn_relu_cell", (2,))
    call = program.calls[0]
    plainer = with_fitting_state(replace(program, calls=(replace(call, layer=replace(call.layer, kwargs=())),)))
    assert (program.ops, len(program.layer_state)) == (("rnn_relu_cell",), 2)
    assert (plainer.ops, len(plainer.layer_state)) == (("rnn_tanh_cell",), 4)
    assert outputs(plainer)[0].shape == (3,)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "DataParallel"},
        {"name": "Linear(1, 1); print"},
        {"kwargs": (("bias=print(1), x", 1),)},
        {"state": (('weight": print(1), "', from_array(np.ones(1, "float32"))),)},
    ],
)
def test_a_tampered_layer_is_refused(change):
    program = alone(Layer("Linear", (1, 1)), "linear", (1,))
    call = replace(program.calls[0], layer=replace(program.calls[0].layer, **change))
    with pytest.raises(InvalidProgram):
        execution.build_module(replace(program, calls=(call,)))
