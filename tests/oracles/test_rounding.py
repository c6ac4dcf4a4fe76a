"""The numeric oracle lets rounding pass, and stays sharp."""

import numpy as np
import pytest
import torch

from generators.eager.execution import torch_to_array
from oracles.checks import torch_rounding
from oracles.checks.compare import compare
from oracles.results.outputs import Output

ROWS = torch.randn(4, 300, generator=torch.Generator().manual_seed(0)) * 30
SMALL = torch.tensor([0.0, 1e-7, 1.0])
F = torch.nn.functional


def verdict(right, other, x):
    def run(mode):
        with mode:
            result = right(x)
        return [torch_to_array(result)]

    failure = compare(
        [torch_to_array(right(x))], [Output.of(torch_to_array(other(x)))], lambda: torch_rounding.spread(run)
    )
    return failure.verdict if failure else "pass"


def stft(x):
    return torch.view_as_real(torch.stft(x, 8, window=torch.ones(8), return_complex=True))


@pytest.mark.parametrize(
    ("right", "other", "x"),
    [
        (lambda x: (x - x.mean(1, True)).sum(1), lambda x: (x - x.mean(1, True)).flip(1).cumsum(1)[:, -1], ROWS),
        (lambda x: (x + 1000 - 1000) * 3, lambda x: ((x.float() + 1000 - 1000) * 3).half(), ROWS.half()),
        (lambda x: (x / 49 * 49).floor(), lambda x: x.floor(), torch.arange(200.0)),
        (lambda x: x * 0.1 * 10 == x, lambda x: x == x, ROWS),
        (lambda x: x * 0, lambda x: (x * 0).abs(), -SMALL),
        (lambda x: x.log(), lambda x: x.double().log().float(), SMALL - 0.5),
        (stft, lambda x: stft(x) + 1e-6, torch.arange(1.0, 6)),
        (lambda x: F.prelu(x, x[0, :1]), lambda x: F.prelu(x, x[0, :1]) * 1.01, ROWS.bfloat16()),
    ],
)
def test_rounding_is_not_a_bug(right, other, x):
    assert verdict(right, other, x) == "pass"


@pytest.mark.parametrize(
    ("right", "wrong", "x"),
    [
        (lambda x: (x + 1e-8).log(), lambda x: x.log(), SMALL),
        (lambda x: x * 0.1, lambda x: x * float(np.float32(0.1)), ROWS.double()),
        (lambda x: x + 0, lambda x: x.float().long(), torch.tensor([2**24 + 1])),
        (lambda x: x.sin(), lambda x: x.sin() * 1.001, SMALL),
        (lambda x: x.sqrt(), lambda x: x.abs().sqrt(), -SMALL),
        (lambda x: x.exp(), lambda x: x.exp().clamp(max=3e38), torch.tensor([200.0])),
        (lambda x: x.atan2(-torch.ones(1)), lambda x: -x.atan2(-torch.ones(1)), SMALL[:1]),
        (lambda x: x.var(1), lambda x: x.var(1, correction=0), ROWS),
        (lambda x: F.fold(x, (3, 3), 2), lambda x: F.fold(x, (3, 3), 2) * 2, torch.full((1, 4, 4), 100.0).half()),
        (lambda x: (1 / -x).cummax(0)[0], lambda x: x, SMALL),
        (lambda x: x.var(correction=5), lambda x: -x.var(correction=0), SMALL),
        (lambda x: 1 / (x * 2), lambda x: x + 1, SMALL[:1]),
        (lambda x: (1 / x).nan_to_num(), lambda x: 1 / x, SMALL),
    ],
)
def test_a_small_error_is_a_bug(right, wrong, x):
    assert verdict(right, wrong, x) == "bug"


def test_a_sum_that_may_overflow_on_the_way_is_unspecified():
    assert verdict(lambda x: x.sum(), lambda x: x.sum() * 0, torch.tensor([3e38, -3e38, 3e38])) == "unspecified"


@pytest.mark.parametrize(("factors", "expected"), [([1e38, -1e13], "unspecified"), ([4.0, 1e-20], "bug")])
def test_a_far_smaller_term_may_overflow_first_if_it_is_large_enough(factors, expected):
    def doubled(x):
        return F.conv1d(x, torch.tensor([[factors]])) * 2

    assert verdict(doubled, lambda x: -doubled(x), torch.tensor([[[1e38, 1e20]]])) == expected
