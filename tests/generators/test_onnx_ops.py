"""Programs of ONNX nodes: what is drawn, and how it is written as a model."""

import random

import numpy as np
import onnx
import onnx.parser
import pytest

from fuzzer.search import drawing_graphs
from fuzzer.search.sweep import Sweep
from generators.eager.execution import Rejected
from generators.grow.recipe import Recipe
from generators.onnx_ops.catalogue import opsets_by_name
from generators.onnx_ops.reading import read_program
from generators.onnx_ops.schemas import every_op
from generators.onnx_ops.writing import write_model
from generators.program.codec import program_from_json, program_to_json
from generators.program.dtypes import DTYPES
from generators.program.render import render
from oracles.subjects.graph import LoadedGraph
from tests.support import X, graph, node


def drawn(name, opset, seeds):
    recipe = Recipe(1, (), (name,), ("float32",) * 10 + DTYPES)
    return list(filter(None, (drawing_graphs.draw(recipe, opset, seed, Sweep(), 1) for seed in seeds)))


def test_every_op_and_pattern_gives_valid_models_that_survive_json():
    barren = []
    for name, opsets in opsets_by_name().items():
        tried = [random.Random(name).choice(opsets), opsets[len(opsets) // 2], opsets[-1]]
        programs = [(program, opset) for opset in tried for program in drawn(name, opset, [opset])]
        barren += [] if programs else [name]
        for program, opset in programs:
            onnx.checker.check_model(LoadedGraph(program, opset, quick=True).model, full_check=True)
            assert program_from_json(program_to_json(program)) == program
            assert program.is_a_graph and f"{program.ops[-1]}(" in render(program)
    assert not barren
    assert len(set(every_op()) & set(opsets_by_name())) > 0.9 * len(every_op())


def test_attributes_and_optional_outputs_come_from_the_schema():
    calls = [program.calls[-1] for program in drawn("IsInf", 20, range(20)) + drawn("Unique", 20, range(20))]
    assert {key for call in calls for key, _ in call.kwargs} == {"detect_negative", "detect_positive", "axis", "sorted"}
    assert {len(call.results) for call in calls} == {1, 2, 3, 4}


def test_an_axis_is_negative_only_where_the_opset_allows_it():
    def axes(opset):
        return [dict(program.calls[-1].kwargs)["axis"] for program in drawn("Concat", opset, range(20))]

    assert min(axes(10)) == 0 > min(axes(11))


@pytest.mark.parametrize(("opset", "inputs", "attributes"), [(11, 1, ["axes"]), (13, 2, [])])
def test_a_keyword_is_an_attribute_or_an_input_as_the_opset_asks(opset, inputs, attributes):
    (written,) = write_model(graph([[[1.0]]], node("Squeeze", X, axes=(0,))), opset).graph.node
    assert (len(written.input), [one.name for one in written.attribute]) == (inputs, attributes)


@pytest.mark.parametrize("call", [node("Gelu", X), node("Relu", X, axis=0), node("Relu", X, X), node("__import__", X)])
def test_a_call_for_which_the_opset_has_no_place_is_rejected(call):
    with pytest.raises(Rejected):
        write_model(graph([[1.0]], call), 13)


def test_a_model_that_is_read_as_a_program_computes_the_same():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]> g (float[2, 2] a) => (float[?] y)
        <int64[1] axes = {1}, float high = {4}> { s = ReduceSum<keepdims = 0>(a, axes) y = Clip(s, "", high) }""")
    program = read_program(model, 17, {"a": np.array([[1, 2], [3, 4]], np.float32)})
    assert dict(program.calls[0].kwargs) == {"keepdims": 0, "axes": (1,)}
    assert LoadedGraph(program, 17, quick=True).consensus.expected[0].tolist() == [3, 4]
