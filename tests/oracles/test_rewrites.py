import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from oracles.workarounds import rewrites
from oracles.workarounds.cured_script import CURES_NAMES
from oracles.workarounds.cures import REWRITES

aten = torch.ops.aten


def floats(*shape, seed=0):
    return 3 * torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def rewritten(rewrite, function, *inputs):
    """The function with its last op rewritten, or None if the rewrite has nothing to offer."""
    module = make_fx(lambda *given: function(*given))(*inputs)
    node = [node for node in module.graph.nodes if node.op == "call_function"][-1]
    if (replacement := rewrite(node)) is None:
        return None
    node.target = rewrites.as_target(replacement)
    module.recompile()
    return module


def ops_in(module, *inputs):
    return {node.target for node in make_fx(module)(*inputs).graph.nodes if node.op == "call_function"}


@pytest.mark.parametrize(
    ("rewrite", "op", "arguments"),
    [
        (rewrites.decomposed, aten.silu.default, ()),
        (rewrites.decomposed_twice, aten.silu.default, ()),
        (rewrites.as_gather, aten.reflection_pad2d.default, ([1, 2, 0, 1],)),
        (rewrites.as_matrices, aten.upsample_bicubic2d.default, ([3, 7], True)),
        (rewrites.as_matrices, aten._adaptive_avg_pool2d.default, ([1, 2],)),
        (rewrites.interpolated, aten.erfc.default, ()),
    ],
)
def test_a_rewrite_computes_the_same_without_the_op(rewrite, op, arguments):
    module, x = rewritten(rewrite, lambda x: op(x, *arguments), floats(1, 2, 4, 5)), floats(1, 2, 4, 5, seed=1)
    torch.testing.assert_close(module(x), op(x, *arguments))
    assert op not in ops_in(module, x)


@pytest.mark.parametrize(
    ("rewrite", "function"),
    [
        (rewrites.as_gather, lambda x: x.cumsum(-1)),
        (rewrites.as_gather, lambda x: x.amax(-1)),  # on ascending positions, it looks like a lookup
        (rewrites.as_gather, lambda x: F.pad(x, (1, 0))),
        (rewrites.as_matrices, torch.relu),
        (rewrites.as_matrices, torch.tril),  # linear, but not axis by axis
        (rewrites.interpolated, torch.sin),  # no table holds all of its periods
        (rewrites.interpolated, lambda x: x.softmax(-1)),
        (rewrites.precomputed, torch.neg),
        (rewrites.precomputed, lambda x: torch.rand(2)),
        (rewrites.with_promoted_operands, lambda x: x.gather(0, torch.zeros_like(x, dtype=torch.int64))),
    ],
)
def test_a_rewrite_declines_an_op_that_it_would_get_wrong(rewrite, function):
    assert rewritten(rewrite, function, floats(3, 4)) is None


def test_a_table_of_values_holds_at_the_edges_of_a_domain():
    module = rewritten(rewrites.interpolated, torch.erfinv, floats(2))
    x = torch.tensor([-torch.inf, -2, -1, -0.9999999, -1e-30, 0, 1e-5, 0.9999999, 1, 1.0000001, torch.inf, torch.nan])
    torch.testing.assert_close(module(x), torch.erfinv(x), rtol=1e-5, atol=1e-11, equal_nan=True)


@pytest.mark.parametrize(
    ("rewrite", "function", "inputs"),
    [
        (rewrites.in_dtype(torch.int8, torch.int32), torch.add, (torch.tensor([100], dtype=torch.int8),) * 2),
        (rewrites.with_promoted_operands, lambda x: x * 0.1, (floats(2).double(),)),
        (rewrites.with_plain_axes, lambda x: x.amax(keepdim=True), (floats(2, 3),)),
        (rewrites.with_plain_axes, lambda x: x.unsqueeze(-1), (floats(2, 3),)),
        (rewrites.precomputed, lambda x: x.prod(0), (floats(0, 3),)),
        (
            rewrites.as_sum_over_count,
            lambda x, index, y: x.scatter_reduce(0, index, y, "mean"),
            (floats(3), torch.tensor([0, 0, 2]), floats(3, seed=1)),
        ),
    ],
)
def test_other_operands_give_the_same_result(rewrite, function, inputs):
    torch.testing.assert_close(rewritten(rewrite, function, *inputs)(*inputs), function(*inputs))


def test_every_listed_rewrite_is_a_function():
    assert all(callable(eval(rewrite.source, CURES_NAMES)) for rewrite in REWRITES)
