"""Complex and quantized values in programs: as data, as source, and under the shrinker."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from generators.eager import execution
from generators.grow.builder import grow
from generators.grow.recipe import Recipe
from generators.program.codec import program_from_json, program_to_json
from generators.program.program import DType, InvalidProgram, Layer
from generators.program.render import render, render_layer
from generators.program.values import from_array
from generators.shrink import arguments, graph, tensors
from generators.shrink.order import is_simpler
from generators.shrink.problem import Problem
from tests.support import HOSTILE, V0, V1, X, call, program

ODD = np.array([1 + 2j, complex(-0.0, 0.1), complex(3, -0.0), complex(math.inf, math.nan), -0.5j], "complex64")
DECOMPOSED = "torch.ops.quantized_decomposed.quantize_per_tensor"


def drawn(name, count, **options):
    below = random.Random(name).randrange
    recipe = Recipe(1, (), (name,), first_dtype="float32", dynamic=0, fresh=0, **options)
    return [grow(below, recipe) for _ in range(count)]


def test_complex_tensors_and_numbers_keep_their_bits_in_json_and_in_source():
    original = program([ODD], call("torch.mul", X, -0.5j))
    assert program_from_json(program_to_json(original)) == original
    assert original != program([ODD], call("torch.mul", X, 0.5j))
    script = {}
    exec(render(original), script)
    assert script["inputs"][0].numpy().tobytes() == ODD.tobytes()


def test_a_string_from_a_corpus_is_neither_a_complex_number_nor_a_layer():
    data = program_to_json(program([ODD], call("torch.mul", X, 1j)))
    data["calls"][0]["args"][1] = {"complex": HOSTILE}
    with pytest.raises(InvalidProgram):
        program_from_json(data)
    with pytest.raises(InvalidProgram):
        render_layer("m0", Layer(f"quantized.{HOSTILE}"))


def test_every_shrink_pass_takes_complex_and_quantized_values():
    passes = [*graph.PASSES, arguments.simplify_arguments, tensors.leap, tensors.simplify_dtypes]
    passes += [tensors.simplify_values, tensors.make_values_plain, tensors.shorten_axes]
    for original in (program([ODD], call("torch.mul", X, 1j)), *drawn("quantized_mul", 1), *drawn("istft", 2)):
        spellings = {one.op: execution.catalogue()[one.op].spellings for one in original.calls}
        problem = Problem(original, spellings, lambda run, original=original: execution.trace(original, run), 0)
        candidates = [candidate.tidy() for shrink in passes for candidate in shrink(problem)]
        assert sum(is_simpler(candidate, original, spellings) for candidate in candidates) > 0


def test_one_name_reaches_both_ways_to_quantize():
    programs = drawn("quantize_per_tensor", 40)
    assert {one.calls[0].spelling for one in programs} == {"torch.quantize_per_tensor", DECOMPOSED}
    ranges = {one.calls[0].args[3:] for one in programs}
    assert (-128, 127, DType("int8")) in ranges
    assert any(len(bounds) == 3 and bounds[1] - bounds[0] < 255 for bounds in ranges)
    source = render(next(one for one in programs if one.calls[0].spelling == DECOMPOSED))
    assert "import torch.ao.quantization.fx._decomposed\n" in source


def test_an_aim_at_a_plain_op_reaches_its_complex_form():
    programs = drawn("roll", 10, in_a_pattern=True)
    assert any(value.dtype == "complex64" for one in programs for value in execution.trace(one).values())


@pytest.mark.parametrize(
    ("values", "options"),
    [([math.nan], (0.1, 0, -8, 7)), ([1], (-0.1, 0, -8, 7)), ([1], (0.1, 9, -8, 7)), ([1], (0.1, 1, 1, 1))],
)
def test_what_is_no_quantization_is_rejected(values, options):
    execution.trace(program([[1]], call(DECOMPOSED, X, 0.1, 0, -8, 7, DType("int8"))))
    with pytest.raises(execution.Rejected, match="quantizer"):
        execution.trace(program([values], call(DECOMPOSED, X, *options, DType("int8"))))


def test_a_quantized_tensor_is_no_output():
    quantize = call("torch.quantize_per_tensor", X, 0.5, 0, DType("quint8"))
    values = execution.trace(program([[1.2]], quantize, call("torch.dequantize", V0)))
    assert execution.to_torch(values["v1"]).tolist() == [1.0]
    with pytest.raises(execution.Rejected, match="output"):
        execution.trace(program([[1.2]], quantize))


def test_a_quantized_norm_of_nothing_never_reaches_its_kernel():
    quantize = call("torch.quantize_per_tensor", X, 0.5, 0, DType("quint8"))
    norm = call("torch.ops.quantized.group_norm", V0, 1, None, None, 1e-5, 0.5, 0, op="quantized_group_norm")
    with pytest.raises(execution.Rejected, match="divides"):
        execution.trace(program([np.ones((2, 0, 2), "float32")], quantize, norm, call("torch.dequantize", V1)))


def test_a_zero_point_outside_the_dtype_is_rejected():
    quantize = call("torch.quantize_per_tensor", X, 0.5, 0, DType("quint8"))
    add = call("torch.ops.quantized.add", V0, V0, 0.5, -128, op="quantized_add")
    with pytest.raises(execution.Rejected, match="zero_point"):
        execution.trace(program([[1]], quantize, add, call("torch.dequantize", V1)))


@pytest.mark.parametrize("spatial", [1, 2, 3])
def test_a_quantized_convolution_needs_room_for_its_kernel(spatial):
    def on(side):
        state = (("weight", from_array(np.ones((1, 1, *[2] * spatial), "float32"))),)
        layer = Layer(f"quantized.Conv{spatial}d", (1, 1, 2), (("stride", 2), ("bias", False)), state)
        quantize = call("torch.quantize_per_tensor", X, 0.5, 0, DType("quint8"))
        convolve = call(f"torch.ops.quantized.conv{spatial}d", V0, op=f"quantized_conv{spatial}d")
        plain = program(
            [np.ones((1, 1, *[side] * spatial), "float32")], quantize, convolve, call("torch.dequantize", V1)
        )
        return execution.trace(graph.with_call(plain, plain.calls[1], replace(plain.calls[1], layer=layer)))

    assert on(2)["v2"].size == 1
    with pytest.raises(execution.Rejected):
        on(1)


def test_a_quantized_layer_computes_what_its_float_weights_do():
    for one in drawn("quantized_linear", 8):
        values, layer = execution.trace(one), one.calls[1].layer
        state = {key: execution.to_torch(tensor) for key, tensor in layer.state}
        x, options = execution.to_torch(values["v0"]), dict(layer.kwargs)
        exact = torch.nn.functional.linear(x, **state)
        expected = torch.fake_quantize_per_tensor_affine(exact, options["scale"], options.get("zero_point", 0), 0, 255)
        allowed = options["scale"] + x.abs().sum(-1, keepdim=True) * state["weight"].abs().max() / 100
        assert ((execution.to_torch(values["v2"]) - expected).abs() <= allowed * 1.001).all()
