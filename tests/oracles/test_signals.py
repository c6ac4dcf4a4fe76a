"""Rounding in Fourier transforms, at branch cuts and at a quantizer's ties is no bug. An error beside it is."""

import math

import numpy as np
import onnx.parser
import pytest
import torch

from generators.catalogue import catalogue
from generators.eager.execution import torch_to_array
from generators.program.values import as_real
from oracles.checks import torch_rounding
from oracles.checks.compare import compare
from oracles.checks.onnx_unspecified import Scope
from oracles.checks.preconditions import broken_precondition
from oracles.checks.tolerance import Spread
from oracles.pipeline import reach
from oracles.results.outputs import Output

catalogue()  # registers the decomposed ops
DECOMPOSED, KERNELS = torch.ops.quantized_decomposed, torch.ops.quantized
NOISE = torch.randn(2, 400, generator=torch.Generator().manual_seed(0))
TONE = torch.cos(torch.arange(12) * (2 * math.pi / 12))
LOUD_AND_QUIET = NOISE[:, :16] * torch.tensor([[1e4], [1.0]])
TIES = torch.tensor([0.125, 0.375, -0.625])
TIES_AND_MORE = torch.tensor([0.125, 0.375, -0.625, 0.3, 1.1, -9.0, 12.0])


def verdict(right, other, x):
    def run(mode):
        with mode:
            result = right(x)
        return [as_real(torch_to_array(result))]

    expected, actual = (as_real(torch_to_array(function(x))) for function in (right, other))
    failure = compare([expected], [Output.of(actual)], lambda: torch_rounding.spread(run))
    return failure.verdict if failure else "pass"


def plain_dft(x):
    """With every angle rounded to float32, as a runtime has them."""
    length = x.shape[-1]
    angles = (torch.arange(length)[:, None] * torch.arange(length) % length) * (-2 * math.pi / length)
    return torch.complex(x @ angles.cos(), x @ angles.sin())


def on_the_cut(x):
    return torch.complex(x, torch.zeros_like(x))


def below_the_cut(x):
    return torch.complex(x, x * 1e-8)


def by_hand(x, scale=0.25, zero_point=1, low=-8, high=7):
    """It rounds a tie away from zero, where PyTorch rounds it to even."""
    steps = x / scale
    return (steps.sign() * (steps.abs() + 0.5).floor() + zero_point).clamp(low, high)


def integers(x):
    return DECOMPOSED.quantize_per_tensor(x, 0.25, 1, -8, 7, torch.int8)


def faked(x):
    return torch.fake_quantize_per_tensor_affine(x, 0.25, 1, -8, 7)


def added(x):
    q = torch.quantize_per_tensor(x, 0.0625, 128, torch.quint8)
    return KERNELS.add(q, q, 0.5, 100).dequantize()


def added_by_hand(x, zero_point=100):
    total = 2 * torch.quantize_per_tensor(x, 0.0625, 128, torch.quint8).dequantize()
    return (by_hand(total, 0.5, zero_point, 0, 255) - 100) * 0.5


@pytest.mark.parametrize(
    ("right", "other", "x"),
    [
        (torch.fft.fft, plain_dft, NOISE),
        (lambda x: torch.fft.fft(x).angle(), lambda x: plain_dft(x).angle(), TONE),
        (lambda x: on_the_cut(x).angle(), lambda x: below_the_cut(x).angle(), -NOISE.abs()),
        (lambda x: on_the_cut(x).sqrt(), lambda x: below_the_cut(x).sqrt(), -NOISE.abs()),
        (lambda x: (x * (1 + 1j) / (3 + 3j)).imag, lambda x: x * 1e-8, NOISE),
        (integers, lambda x: by_hand(x).to(torch.int8), TIES_AND_MORE),
        (faked, lambda x: (by_hand(x) - 1) * 0.25, TIES_AND_MORE),
        (added, added_by_hand, TIES_AND_MORE),
    ],
)
def test_rounding_is_not_a_bug(right, other, x):
    assert not torch.equal(right(x), other(x))
    assert verdict(right, other, x) == "pass"


@pytest.mark.parametrize(
    ("right", "wrong", "x"),
    [
        (torch.fft.fft, lambda x: plain_dft(x) * 1.001, NOISE),
        (torch.fft.fft, lambda x: plain_dft(x).conj(), NOISE),
        (torch.fft.fft, lambda x: torch.fft.fft(x) + torch.tensor([[0], [0.01]]), LOUD_AND_QUIET),
        (lambda x: torch.fft.fft(x).angle(), lambda x: plain_dft(x).angle() + 0.01, TONE),
        (lambda x: torch.complex(x, x).angle(), lambda x: (x / x).atan(), -NOISE.abs()),
        (lambda x: x * 1j + 1.5, lambda x: x * 1j + (1.5 + 1.5j), NOISE),
        (lambda x: x * 1j * 2, lambda x: x * 1j * 3, torch.tensor([math.inf, 1.0])),
        (integers, lambda x: by_hand(x, zero_point=0).to(torch.int8), TIES_AND_MORE[:5]),
        (integers, lambda x: by_hand(x, scale=0.2).to(torch.int8), TIES_AND_MORE),
        (integers, lambda x: by_hand(x, high=8).to(torch.int8), TIES_AND_MORE),
        (faked, lambda x: (by_hand(x, low=-9) - 1) * 0.25, TIES_AND_MORE),
        (faked, lambda x: (by_hand(x) - 1) * 0.2501, TIES_AND_MORE),
        (faked, lambda x: faked(x) + 2, TIES),
        (added, lambda x: added_by_hand(x, zero_point=101), TIES_AND_MORE),
    ],
)
def test_an_error_beside_it_is_a_bug(right, wrong, x):
    assert verdict(right, wrong, x) == "bug"


def test_many_ties_that_feed_one_sum_are_no_bug_and_a_step_beyond_them_is():
    x = (torch.arange(120) + 0.5) * 0.02

    def steps(x):
        return torch.fake_quantize_per_tensor_affine(x, 0.02, 0, 0, 255) / 0.02

    def divided(x):
        return (x / 0.02).round()

    weights = (divided(x) - steps(x)).round()  # so that the two ways of rounding add up

    def total(quantize, extra=0):
        return lambda x: (
            (quantize(x) - steps(x).new_tensor(at_first)) @ weights + extra > weights.abs().sum() - 0.5
        ).float()

    at_first = steps(x).tolist()
    assert total(steps)(x) != total(divided)(x)
    assert verdict(total(steps), total(divided), x) == "pass"
    assert verdict(total(steps, -1), total(divided), x) == "bug"


def test_a_float16_overflow_may_be_kept_wider_for_the_next_op():
    x, slope = torch.tensor([-2.0, 3.0]).half(), torch.tensor([65500.0]).half()

    def twice(x):
        return torch.prelu(torch.prelu(x, slope), slope * 0)

    assert verdict(twice, torch.relu, x) == "pass"
    assert verdict(twice, lambda x: torch.relu(x) * 2, x) == "bug"


def test_complex_infinity_is_unspecified():
    x = torch.tensor([math.inf, 1.0])
    assert verdict(lambda x: x * 1j * 2, lambda x: torch.complex(x.nan_to_num() * 0, 2 * x), x) == "unspecified"


def fused_verdict(weight, error, scopes=(Scope.DRAWN_PROGRAMS,)):
    """Of an optimized run of a quantized linear layer, whose steps are 0.1 apart, that is off by `error`."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 19]> qdq (uint8[1, 2] x) => (float[1, 2] y)
        <float s = {{0.1}}, uint8 z = {{0}}, int8[2, 2] w = {{{weight}, 0, {weight}, 0}},
         float[2] b = {{0.049, 0.2}}> {{
            a = DequantizeLinear(x, s, z)  m = DequantizeLinear(w, s)  t = Gemm(a, m, b)
            q = QuantizeLinear(t, s, z)  y = DequantizeLinear(q, s, z)
        }}""")
    expected = np.array([[min(4 * weight, 25.5), 0.2]], "float32")
    opens = reach.open_elements(model, {"x": np.array([[200, 200]], "uint8")}, scopes, reorders=True)
    failure = compare([expected], [Output.of(expected + np.float32(error))], lambda: Spread(open=opens))
    return failure.verdict


def test_an_integer_kernel_may_round_its_bias_only_across_a_near_tie():
    assert fused_verdict(1, [0.1, 0]) == "unspecified"
    assert fused_verdict(1, [0, 0.1]) == "bug"
    assert fused_verdict(1, [1.0, 0]) == "bug"


def test_an_integer_kernel_may_saturate_only_on_wide_weights():
    assert fused_verdict(127, [-9.0, 0]) == "unspecified"
    assert fused_verdict(63, [-9.0, 0]) == "bug"


def test_saturation_is_a_bug_in_a_users_model():
    assert fused_verdict(127, [-9.0, 0], scopes=()) == "bug"


@pytest.mark.parametrize(("length", "is_broken"), [(3, False), (2, True)])
def test_a_transposed_convolution_needs_a_bias_for_each_output_channel(length, is_broken):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>g (float x, float w, float b) => (float y) {y = ConvTranspose(x, w, b)}'
    )
    values = {"x": np.ones((1, 2, 4)), "w": np.ones((2, 3, 1)), "b": np.ones(length)}
    assert bool(broken_precondition(model, values)) == is_broken
