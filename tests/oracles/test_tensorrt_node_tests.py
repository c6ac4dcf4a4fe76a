"""A sample of the benchmark on ONNX's node tests."""

import importlib
import random

import onnx
import pytest
from onnx.backend.test.case import node

from benchmarks import tensorrt_node_tests as benchmark
from oracles.backends.registry import BACKENDS

trt = pytest.importorskip("tensorrt_rtx")

MODULES = """
    add averagepool concat conv convtranspose cumsum einsum elu gather gemm gru if_ matmul
    maxpool pad prelu reshape resize reversesequence scatternd slice softmax topk transpose trilu where
""".split()  # noqa: SIM905


def collect():
    """Importing an op's module makes its tests. Making all of them would take longer than running the sample."""
    for name in MODULES:
        importlib.import_module(f"{node.__name__}.{name}")
    return node._NodeTestCases


def test_a_sample_agrees_or_is_explained():
    tests = sorted(benchmark.node_tests(collect), key=lambda test: test.name)
    sample = random.Random(0).sample(tests, 70)
    outcomes = {test.name: benchmark.judge(BACKENDS["tensorrt-rtx"], test)[0] for test in sample}
    assert list(outcomes.values()).count("agrees") >= 35
    # The explanations are of these versions' parser and tests.
    if trt.__version__.startswith("1.7.") and onnx.__version__.startswith("1.24."):
        wrong = [name for name, outcome in outcomes.items() if outcome in benchmark.WRONG]
        assert [name for name in wrong if not benchmark.explanation(name)] == []
