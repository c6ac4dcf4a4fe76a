"""An ONNX file without inputs gets some that fit, and no backend is blamed for those that do not."""

from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest

from generators.eager.execution import Rejected
from generators.inputs.space import Role
from generators.program.values import from_array
from oracles.backends.base import Result
from oracles.backends.registry import FAST_WITNESS
from oracles.cases import BadInput
from oracles.given_sizes import GivenSizes
from oracles.pipeline.judging import judge
from oracles.results.outputs import Output
from oracles.subjects.onnx_file import LoadedOnnxFile, read_case

CONV = "(float[n,c,h,w] x) => (float[n,4,p,q] y) { y = Conv<strides=[16,16]>(x, k) }", {"k": (4, 3, 16, 16)}
CLASSIFIER = (
    "(float[n,1,h,w] x) => (float[n,2] y) "
    "{ p = MaxPool<kernel_shape=[4,4], strides=[4,4]>(x) f = Flatten(p) y = MatMul(f, k) }",
    {"k": (49, 2)},
)
SKIP = (
    "(float[n,1,t] x) => (float[n,1,t] y) "
    "{ p = MaxPool<kernel_shape=[16], strides=[16]>(x) u = ConvTranspose<strides=[16]>(p, k) y = Add(x, u) }",
    {"k": (1, 1, 16)},
)
EMBEDDING = "(int64[n,t] ids) => (float[n,t,4] y) { y = Gather(k, ids) }", {"k": (5, 4)}


def cache(total):
    inputs = f'(float[n,new] x, float[n,past] p, float[n,"{total}"] m)'
    return inputs + " => (float[n,c] y) { j = Concat<axis=1>(p, x) y = Add(j, m) }", {}


@pytest.fixture
def case_of(tmp_path):
    def read(text, weights=(), shapes=(), dims=()):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
        for name, shape in dict(weights).items():
            values = np.random.default_rng(0).standard_normal(shape, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        onnx.save(model, tmp_path / "m.onnx")
        return read_case(str(tmp_path / "m.onnx"), None, sizes=GivenSizes.parse(shapes, dims))

    return read


def shapes_of(case):
    return [tensor.shape for _, tensor in case.subject.feeds]


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("(int64[8] a, int64[8] b) => (int64[8] y) { y = Mod(a, b) }", {}),
        ("(int64[8] a, int64[8] b) => (int64[8] y) <int64 one={1}> { d = Sub(b, one) y = Div(a, d) }", {}),
        ("(float[n,1,h,w] x) => (float[n,1,p,q] y) { y = MaxPool<kernel_shape=[11,11]>(x) }", {}),
        ("(float[n,4] x) => (float[n,4] y) { y = Log(x) }", {}),
        ("(float[n] x) => (float[7,11] y) <int64[2] s={7,11}> { y = Reshape(x, s) }", {}),
        *(CONV, CLASSIFIER, SKIP, EMBEDDING, cache("past + new"), cache("past + 1")),
    ],
)
def test_a_healthy_model_passes(case_of, text, weights):
    judgement = judge(case_of(text, weights), ["onnxruntime"])
    assert (judgement.failures, judgement.unchecked, judgement.inputs_judged) == ((), (), 1)


@pytest.mark.parametrize("other_shape", [None, (1, 3, 40, 17)])
def test_a_slightly_wrong_result_is_still_found(case_of, monkeypatch, other_shape):
    run = FAST_WITNESS.run

    def wrong(model, feeds, optimize=False):
        result = run(model, feeds, optimize)
        return Result([Output.of(result.outputs[0].values * np.float32(1.001))], result.depth) if optimize else result

    monkeypatch.setattr(FAST_WITNESS, "run", wrong)
    inputs = (from_array(np.ones(other_shape, np.float32)),) if other_shape else ()
    assert [bug.symptom for bug in judge(replace(case_of(*CONV), inputs=inputs), ["onnxruntime"]).bugs] == ["value"]


@pytest.mark.parametrize("total", ["past + new", "total"])
def test_a_mask_covers_the_cache_and_the_new_tokens(case_of, total):
    case = case_of(*cache(total))
    (_, new), (_, past), (_, mask) = shapes_of(case)
    assert mask == new + past and min(new, past) > 1
    space = LoadedOnnxFile(case.subject).input_space()
    assert space.inputs[2].shape({"n": 3, "new": 5, "past": 20}) == (3, 25)


@pytest.mark.parametrize(
    ("model", "shapes", "dims", "expected"),
    [
        (CONV, ["x=1x3x32x48"], [], [(1, 3, 32, 48)]),
        (CONV, ["x = (1, 3, 32, 48)"], [], [(1, 3, 32, 48)]),
        (SKIP, [], ["n=5", "t=48"], [(5, 1, 48)]),
        (cache("past + new"), ["m=1x7"], ["past=4"], [(1, 3), (1, 4), (1, 7)]),
        (cache("past + new"), [], ["n=1", "past=0", "new=3"], [(1, 3), (1, 0), (1, 3)]),
    ],
)
def test_given_sizes_are_taken_and_not_searched(case_of, model, shapes, dims, expected):
    case = case_of(*model, shapes, dims)
    assert shapes_of(case) == expected
    assert LoadedOnnxFile(case.subject).input_space().dims == ()


@pytest.mark.parametrize(
    ("model", "shapes", "dims", "words"),
    [
        (CONV, ["x=1x3x8x8"], [], "does not run on made-up inputs of the given sizes"),
        (CONV, ["x=3x8x8"], [], r"the model takes \[n, c, h, w\]"),
        (CONV, ["image=1x3x8x8"], [], "no input of that name; they are x"),
        (CONV, [], ["batch=1"], "no axis of that name; they are n, c, h, w"),
        (CONV, ["x=1x3x16x16"], ["n=2"], "does not go with n=2"),
        (CONV, ["x=1x3x-1x8"], [], "cannot be read"),
        (CONV, [], ["h=999999999"], "elements are made up"),
        (("(float[n,2] x) => (float[7,11] y) <int64[2] s={7,11}> { y = Reshape(x, s) }", {}), [], [], "--inputs"),
    ],
)
def test_sizes_that_do_not_fit_are_no_verdict(case_of, model, shapes, dims, words):
    with pytest.raises(BadInput, match=words):
        case_of(*model, shapes, dims)


def test_the_search_keeps_to_what_the_model_takes(case_of):
    def space_of(model):
        return LoadedOnnxFile(case_of(*model).subject).input_space()

    assert [(dim.least, dim.most) for dim in space_of(CONV).dims] == [(1, None), (3, 3), (16, None), (16, None)]
    assert space_of(SKIP).dims[1].step == 16
    (ids,) = space_of(EMBEDDING).inputs
    assert (ids.role, ids.high) == (Role.IDS, 4)


def test_other_inputs_are_judged_only_if_they_fit(case_of):
    loaded = LoadedOnnxFile(case_of(*CLASSIFIER).subject)
    (inputs,) = loaded.on([np.ones((5, 1, 28, 28), np.float32)]).input_sets(loaded.model)
    assert inputs.expected[0].shape == (5, 2)
    with pytest.raises(Rejected, match="MatMul"):
        loaded.on([np.ones((5, 1, 32, 32), np.float32)])


def test_a_broken_link_to_inputs_is_not_passed_over(case_of, tmp_path):
    (tmp_path / "m.npz").symlink_to("gone")
    with pytest.raises(BadInput, match=r"cannot read m\.npz"):
        case_of(*CONV)


def test_a_file_from_a_newer_onnx_is_no_bug(tmp_path):
    text = '<ir_version: 99, opset_import: ["": 17]> g (float x) => (float y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    with pytest.raises(BadInput, match="upgrade onnx"):
        read_case(str(tmp_path / "m.onnx"), None)
