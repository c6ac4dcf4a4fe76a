"""An open point excuses the elements that it can reach, and no others."""

import numpy as np
import onnx.parser
import pytest

from generators.program.values import from_array
from oracles.backends.base import Result
from oracles.backends.registry import BACKENDS, FAST_WITNESS
from oracles.cases import Case, OnnxFile, Script, program_case
from oracles.checks.compare import differences
from oracles.checks.onnx_unspecified import Scope, open_attributes, window_in_the_padding
from oracles.checks.tolerance import Spread
from oracles.pipeline import reach
from oracles.pipeline.judging import judge
from oracles.results.failures import Depth
from oracles.results.outputs import Output
from tests.support import V0, X, call, plant, program

NAN, INF = np.nan, np.inf
ALWAYS, FILE = [Scope.ALWAYS, Scope.GIVEN_NAN], [Scope.ALWAYS, Scope.WITHOUT_TORCH]


def graph(body, opset=17, **feeds):
    feeds = {name: one if isinstance(one, np.ndarray) else np.array(one, np.float32) for name, one in feeds.items()}
    names = {"float32": "float", "float64": "double"}
    inputs = (
        f"{names.get(one.dtype.name, one.dtype.name)}{list(one.shape) or ''} {name}" for name, one in feeds.items()
    )
    text = f'<ir_version: 8, opset_import: ["": {opset}]> g ({", ".join(inputs)}) => (y) {{ {body} }}'
    return onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text)), feeds


def opened(case, scopes=ALWAYS, reorders=False):
    """The open elements of the one output."""
    shape = FAST_WITNESS.run(*case).outputs[0].shape
    masks = [one.of(0, shape) for one in reach.open_elements(*case, scopes, reorders)]
    return np.any([np.zeros(shape, bool), *masks], axis=0).astype(int).tolist()


ROWS = [[NAN, 1], [2, 3]]
BRANCH = "y = If(c) <then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (e) { e = Neg(x) }>"
TWO_IN_A_BRANCH = BRANCH.replace("t = Relu(x)", "p = Relu(x) q = Relu(z) t = Add(p, q)")
GRU = "y = GRU<hidden_size = 1>(x, w, w, , , h)"
LOOP = """y = Loop(n, , x) <body = b (int64 i, bool c, float[2] a) => (bool d, float[2] o) {
    d = Identity(c) one = Constant<value_float = 1.0>() s = Sub(a, one) r = Sqrt(s) o = Relu(r) }>"""


@pytest.mark.parametrize(
    ("case", "mask"),
    [
        (graph("y = Relu(x)", x=ROWS), [[1, 0], [0, 0]]),
        (graph("r = Relu(x) y = MatMul(r, w)", x=ROWS, w=[[1, 2], [3, 4]]), [[1, 1], [0, 0]]),
        (graph("r = Relu(x) y = IsNaN(r)", x=ROWS), [[1, 0], [0, 0]]),
        (graph("r = Relu(x) n = IsNaN(x) y = Where(n, x, r)", x=ROWS), [[0, 0], [0, 0]]),
        (
            graph("r = Relu(x) t = Transpose(r) s = Add(t, z) y = Sign(s)", x=[[1, NAN], [2, 3]], z=ROWS),
            [[1, 0], [1, 0]],
        ),
        (graph("y = ReduceMax<axes = [1], keepdims = 0>(x)", x=[[NAN, INF], [2, 3]]), [1, 0]),
        (graph("y = ArgMax<axis = 0>(x)", x=ROWS), [[1, 0]]),
        (graph("y = MaxPool<kernel_shape = [2], strides = [2]>(x)", x=[[[NAN, 1, 2, 3]]]), [[[1, 0]]]),
        (graph("y = Softmax(x)", x=[[INF, 1], [-INF, 1]]), [[1, 1], [0, 0]]),
        (
            graph("y = ReduceLogSumExp<axes = [1], keepdims = 0>(x)", x=[[800, 1], [-3e38, 100], [-800, -800]]),
            [1, 0, 1],
        ),
        (graph("y = ReduceProd<axes = [1], keepdims = 0>(x)", x=np.array([[2**20] * 2, [2**20, 2]], "int32")), [1, 0]),
        (graph("y = ReduceL2<axes = [1], keepdims = 0>(x)", x=[[1e20, 1], [1e18, 1]]), [1, 0]),
        (graph(GRU, x=[[[1]]], w=[[[1]] * 3], h=[[[1e20]]]), [[[[1]]]]),
        (graph(GRU, x=[[[1]]], w=[[[1]] * 3], h=[[[9]]]), [[[[0]]]]),
        (graph("y = MaxRoiPool<pooled_shape = [1, 1]>(x, r)", x=[[[[NAN]], [[1]]]], r=[[0] * 5]), [[[[1]], [[0]]]]),
        (graph("y = Clip(x, low)", x=[INF, 1], low=0), [1, 0]),
        (graph("y = Clip(x, low)", x=[-INF, 1], low=0), [0, 0]),
        (graph(TWO_IN_A_BRANCH, x=[NAN, 1, 1], z=[1, NAN, 1], c=np.array(True)), [1, 1, 0]),
        (graph("y = PRelu(x, s)", x=[0, 1, 0], s=[NAN, NAN, 1]), [1, 0, 0]),
        (graph("y = ThresholdedRelu(x)", x=[NAN]), [0]),
        (graph("y = Max(x, x)", x=[NAN]), [0]),
        (graph("y = Upsample(x, s)", 9, x=[[1, 2]], s=[1, 1.5]), [[1, 1, 1]]),
        (graph("y = Upsample(x, s)", 9, x=[[1, 2]], s=[1, 2]), [[0] * 4]),
        (graph('y = Resize<coordinate_transformation_mode = "asymmetric">(x, , s)', x=[1, 2], s=[3]), [0] * 6),
        (
            graph('y = Resize<coordinate_transformation_mode = "asymmetric">(x, , s)', x=[1, 2, 3], s=[1.5]),
            [0, 0, 0, 0],
        ),
        (
            graph('y = Resize<coordinate_transformation_mode = "asymmetric">(x, , s)', x=[1, 2, 3, 4], s=[4 / 3]),
            [0, 0, 0, 0, 1],
        ),
        (graph(BRANCH, x=[NAN, 1], c=np.array(True)), [1, 0]),
        (graph(BRANCH, x=[NAN, 1], c=np.array(False)), [0, 0]),
        (graph(LOOP, x=[9, 1.5], n=np.array(1)), [0, 0]),
        (graph(LOOP, x=[9, 1.5], n=np.array(2)), [1, 1]),
    ],
)
def test_what_onnx_leaves_open(case, mask):
    assert opened(case) == mask


@pytest.mark.parametrize(
    ("case", "scope", "mask"),
    [
        (graph("y = Max(x, z)", x=[NAN, 1], z=[1, 1]), Scope.OTHER_BACKENDS, [1, 0]),
        (
            graph("y = Gemm<beta = 0.0>(x, x, c)", x=[[1, 0], [0, 1]], c=[1, NAN]),
            Scope.OTHER_BACKENDS,
            [[0, 1], [0, 1]],
        ),
        (graph("y = Cast<to = 3>(x)", x=[300, 127.5, NAN]), Scope.WITHOUT_TORCH, [1, 0, 1]),
        (graph("y, i = TopK<sorted = 0>(x, k)", x=[1, 2, 3], k=np.array([2])), Scope.WITHOUT_TORCH, [1, 1]),
        (graph("y = ScatterElements(x, i, x)", x=[1, 2, 3], i=np.array([0, 0, 1])), Scope.WITHOUT_TORCH, [1, 0, 0]),
        (graph("y = LayerNormalization<epsilon = 0.5>(x, x)", x=np.array([1.0, 2.0])), Scope.FLOAT32_ROUNDING, [1, 1]),
    ],
)
def test_what_is_open_only_in_one_scope(case, scope, mask):
    assert opened(case, [scope]) == mask
    assert not np.any(opened(case, set(Scope) - {scope, Scope.SHADERS}))


@pytest.mark.parametrize(
    ("case", "mask"),
    [
        (graph("y = Mul(x, x)", x=[1e30, 2]), [1, 0]),
        (graph("y = Mul(x, x)", x=np.array([2, 60], "float16")), [0, 0]),
        (graph("s = Add(x, m) y = Softmax(s)", x=[1, 2, 3], m=[0, 0, -INF]), [0, 0, 0]),
        (graph("m = Mul(k, low) s = Add(x, m) y = Softmax(s)", x=[1, 2, 3], k=[0, 0, 1], low=-3.4e38), [0, 0, 0]),
        (graph("s = Add(x, m) y = Tanh(s)", x=[1, 2, 3], m=[0, 0, -INF]), [0, 0, 1]),
    ],
)
def test_what_an_optimizer_may_reorder(case, mask):
    assert opened(case, reorders=True) == mask


@pytest.mark.parametrize("body", ["y = Div(x, z)", BRANCH.replace("Relu(x)", "Mod(x, z)")])
def test_only_a_files_division_by_zero_may_raise(body):
    def reason(divisor, scopes):
        return reach.open_error(*graph(body, x=np.array([1]), z=np.array([divisor]), c=np.array(True)), scopes, "")

    assert "by zero" in reason(0, FILE)
    assert (reason(1, FILE), reason(0, ALWAYS)) == ("", "")


def test_an_open_attribute_excuses_only_its_own_nodes_error():
    model, _ = graph("t = Clip<min = 2.0, max = 1.0>(x) y = Relu(t)", 10, x=[1])
    assert (bool(open_attributes(model, "Clip")), bool(open_attributes(model, "Relu"))) == (True, False)


@pytest.mark.parametrize(("length", "is_open"), [(3, True), (4, False)])
def test_ceil_mode_is_open_only_where_a_window_starts_in_the_padding(length, is_open):
    pool = onnx.parser.parse_node("y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)")
    assert bool(window_in_the_padding(pool, (1, 1, length))) == is_open


@pytest.mark.parametrize(("result", "verdicts"), [([0, 1], ["unspecified"]), ([0, 2], ["bug", "unspecified"])])
def test_a_backend_is_judged_beside_an_open_element(monkeypatch, result, verdicts):
    class Fixed(type(FAST_WITNESS)):
        name, has_optimizer = "fixed", False

        def run(self, model, feeds, optimize=False):
            return Result([Output.of(np.array(result, np.float32))], Depth.CPU)

    monkeypatch.setitem(BACKENDS, "fixed", Fixed())
    model, feeds = graph("y = Relu(x)", x=[NAN, 1])
    file = OnnxFile("m.onnx", model.SerializeToString(), (("x", from_array(feeds["x"])),))
    judgement = judge(Case(file, "", 17), ["fixed"])
    assert [failure.verdict for failure in judgement.failures] == verdicts
    assert "1 of 2 elements of output 0" in judgement.unchecked[0]


SCRIPT = """
import torch
import torch.nn.functional as F
from torch import inf, nan, tensor

class Off(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x + 1)
    symbolic = staticmethod(lambda g, x: g.op("Add", x, g.op("CastLike", g.op("Constant", value_t=tensor({one})), x)))

torch.manual_seed(0)
W, LOW, KEEP = torch.randn(4, 4), torch.finfo(torch.float32).min, tensor([1.0, 1, 1, 0])
x = torch.randn(3, 4)
{setup}
model, inputs = (lambda x: Off.apply({expression})), (x,)
"""


@pytest.mark.parametrize(
    ("expression", "setup"),
    [
        ("(x + (1 - KEEP * KEEP) * LOW).softmax(-1)", ""),
        ("x.masked_fill(KEEP == 0, -inf).softmax(-1)", ""),
        ("torch.addmm((1 - KEEP) * LOW, x, W).softmax(-1)", ""),
        ("(x + (1 - KEEP) * LOW).log_softmax(-1)[:, :3]", ""),
        ("(x @ W.half()).tanh()", "x = x.half(); x[:, 0] = 70"),
        ("x.mean(1) / 1000", "x = (x.abs() * 3000).half()"),
        ("F.layer_norm(x, (4,))", "x = x.half(); x[:, 0] = 70"),
        ("x.relu() @ W", "x[0, 0] = nan"),
        ("x.sum(1)", "x[0] = tensor([3e38, 3e38, -3e38, -3e38])"),
        ("F.scaled_dot_product_attention(*[x.reshape(3, 1, 2, 2)] * 3)", "x[0] = tensor([1e38, -1e38, 1e38, 1e38])"),
        ("F.scaled_dot_product_attention(*[x.reshape(3, 1, 2, 2)] * 3)", "x[0, 0] = nan"),
        ("F.interpolate(x[None, None], scale_factor=2.0, mode='bilinear') / 100", "x = (x + 100).half()"),
        ("x * torch.ones_like(x * inf, dtype=torch.int64)", ""),
        (
            "F.batch_norm(F.conv1d(x[None], K), torch.zeros(1), torch.zeros(1))",
            "K = torch.ones(1, 3, 1); x[:2, 0] = tensor([1e38, -1e38])",
        ),
        ("x.sort().values", "x = x.round()"),
        ("x.gather(1, x.topk(2).indices)", "x = torch.ones(3, 4)"),
        ("x.to(torch.int8).float()", "x[0, 0] = 1e9"),
        ("torch.cat([x, torch.rand(1, 4)])", ""),
        ("torch.cat([x, torch.empty(1, 4)])", ""),
    ],
)
def test_a_wrong_node_is_found_behind_an_open_point_and_a_right_one_is_not(worker, tmp_path, expression, setup):
    def bugs(one):
        path = tmp_path / f"model {one}.py"
        path.write_text(SCRIPT.format(expression=expression, setup=setup, one=one))
        return [bug.symptom for bug in worker.judge(Case(Script(str(path)), "torchscript", 17), ("onnxruntime",)).bugs]

    assert (bugs(1.5), bugs(1.0)) == (["value"], [])


def test_a_nan_of_the_exports_own_making_is_not_open(worker_with, tmp_path):
    worker = worker_with(plant(tmp_path, "abs", "return g.op('Sqrt', x)"))

    def verdicts(*calls, values):
        case = program_case(program([values], *calls), "torchscript", 17)
        return [failure.verdict for failure in worker.judge(case, ("onnxruntime",)).failures]

    assert verdicts(call("torch.abs", X), call("torch.sign", V0), values=[-1]) == ["bug"]
    assert "bug" not in verdicts(call("torch.sign", X), values=[NAN])


def test_a_pixel_that_is_left_open_is_still_one_of_the_images():
    case = graph("y = Upsample(x, s)", 9, x=[[1, 2]], s=[1, 1.5])
    expected = [np.array([[1, 1, 2]], np.float32)]

    def verdicts(middle):
        outputs = [Output.of(np.array([[1, middle, 2]], np.float32))]
        found = differences(expected, outputs, Spread, more_open=lambda _: reach.open_elements(*case, ALWAYS, False))
        return [failure.verdict for failure in found]

    assert (verdicts(2), verdicts(50)) == (["unspecified"], ["bug"])


@pytest.mark.parametrize(("node", "verdict"), [("Celu", "unspecified"), ("Relu", "bug")])
def test_a_detour_through_float32_is_open_only_where_the_node_has_no_float64(worker_with, tmp_path, node, verdict):
    body = f"return g.op('Cast', g.op('{node}', g.op('Cast', x, to_i=1)), to_i=11)"
    case = program_case(program([np.array([0.1])], call("torch.abs", X)), "torchscript", 17)
    judgement = worker_with(plant(tmp_path, "abs", body)).judge(case, ("onnxruntime",))
    assert [failure.verdict for failure in judgement.failures] == [verdict]
