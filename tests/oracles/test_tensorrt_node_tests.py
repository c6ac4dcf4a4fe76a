"""A sample of the benchmark on ONNX's node tests."""

import random

import pytest

from benchmarks import tensorrt_node_tests as benchmark
from oracles.backends.registry import BACKENDS

trt = pytest.importorskip("tensorrt_rtx")


def test_a_sample_agrees_or_is_explained():
    tests = sorted(benchmark.node_tests(), key=lambda test: test.name)
    sample = random.Random(0).sample(tests, 120)
    outcomes = {test.name: benchmark.judge(BACKENDS["tensorrt-rtx"], test)[0] for test in sample}
    assert list(outcomes.values()).count("agrees") >= 30
    # The explanations are of these versions' parser and tests.
    if trt.__version__.startswith("1.7.") and benchmark.onnx.__version__.startswith("1.24."):
        wrong = [name for name, outcome in outcomes.items() if outcome in benchmark.WRONG]
        assert [name for name in wrong if not benchmark.explanation(name)] == []
