"""Hold the CPU evaluation of TensorRT's parsed networks against ONNX's own node tests.

python benchmarks/tensorrt_node_tests.py [--backend tensorrt-rtx] [--verbose]

Exits 1 if a disagreement has no explanation below, or if fewer than 900 tests or 30 layer types are evaluated.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from oracles.backends.base import Failed, Refused
from oracles.backends.tensorrt import BACKENDS
from oracles.backends.tensorrt.backend import TensorRT
from oracles.backends.tensorrt.layers import RULES
from oracles.results.outputs import Output

# Model-labelled, from each test's parsed layers: a pattern of test names, and what the parser did.
EXPLAINED = {
    "triu(_.*)?": "Trilu without `upper` keeps the lower triangle",
    "(gru|lstm|simple_rnn)_batchwise": "GRU, LSTM and RNN ignore `layout`",
    "globallppool_.*": "GlobalLpPool does not take absolute values",
    "hammingwindow(_symmetric|_alpha_beta)?": "HammingWindow keeps the coefficients of opset 17 at later opsets",
    "spacetodepth_crd_mode.*": "SpaceToDepth ignores `mode`",
    "negative_pad_wrap": "Pad wraps around elements that a negative pad has removed",
    "averagepool_2d_ceil_last_window_starts_on_pad|maxpool_2d_ceil_output_size_reduce_by_one": (
        "`ceil_mode` keeps a last window that starts in the padding"
    ),
    "celu_b?float16": "Celu divides half-precision values by a float32 constant, and is rejected",
    "matmul_1d_3d": "MatMul of a vector and a batch drops the wrong axis, and is rejected",
    "onehot_.*|range_float_type_positive_delta|upsample_nearest": (
        "a float input that decides a shape ends in an internal error"
    ),
    "loop11": "the builder ends in an internal error on a Loop",
}
WRONG = ("disagrees", "wrong type", "failed")
FEWEST_EVALUATED, FEWEST_LAYER_TYPES = 900, 30


@dataclass(frozen=True)
class NodeTest:
    name: str
    model: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    expected: list[np.ndarray]
    rtol: float
    atol: float


def _array(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def node_tests(collect: Callable[[], Iterable[TestCase]] = collect_testcases) -> Iterator[NodeTest]:
    """The node tests whose inputs and outputs are all tensors."""
    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect()
    for case in cases:
        if case.model is None or not case.data_sets:
            continue
        inputs, outputs = ([_array(value) for value in values] for values in case.data_sets[0])
        if all(isinstance(value, np.ndarray | np.generic) for value in inputs + outputs):
            feeds = {info.name: np.asarray(value) for info, value in zip(case.model.graph.input, inputs, strict=True)}
            yield NodeTest(case.name, case.model, feeds, [np.asarray(x) for x in outputs], case.rtol, case.atol)


def difference(test: NodeTest, output: Output, expected: np.ndarray, dtype: str) -> str:
    if output.dtype != dtype:
        return f"dtype {output.dtype} for {dtype}"
    if output.shape is not None and None not in output.shape and output.shape != expected.shape:
        return f"shape {output.shape} for {expected.shape}"
    values = output.completed_by(expected)
    if values is None:
        return ""
    if "float" not in dtype:
        return "" if np.array_equal(values, expected) else "values"
    # Two units in the last place: ONNX's expected values are rounded after every node, and ours once.
    rtol = max(test.rtol, {"bfloat16": 2**-6, "float16": 2**-9}.get(dtype, 0))
    close = np.isclose(values.astype(float), expected.astype(float), rtol, test.atol, equal_nan=True)
    return "" if close.all() else "values"


def judge(backend: TensorRT, test: NodeTest) -> tuple[str, str]:
    """The outcome and its detail. Only `agrees` and `disagrees` have had their values evaluated."""
    try:
        result = backend.run(test.model, test.feeds)
    except Refused as error:
        return "refused", str(error)
    except Failed as error:
        return "failed", str(error)
    differences = [
        difference(test, output, expected, backend.narrows.get(expected.dtype.name, expected.dtype.name))
        for output, expected in zip(result.outputs, test.expected, strict=True)
    ]
    detail = "; ".join(filter(None, differences))
    if result.note and "values" not in differences:
        return ("wrong type", detail) if detail else ("no verdict", result.note)
    return "disagrees" if detail else "agrees", detail


def explanation(name: str) -> str | None:
    return next((why for pattern, why in EXPLAINED.items() if re.fullmatch(f"test_(?:{pattern})", name)), None)


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--backend", choices=[backend.name for backend in BACKENDS], default="tensorrt-rtx")
    parser.add_argument("--verbose", action="store_true", help="print every test that does not agree")
    options = parser.parse_args()
    (backend,) = (each for each in BACKENDS if each.name == options.backend and isinstance(each, TensorRT))
    installation = backend.probe()
    print(f"{backend.name} {installation.version}, onnx {onnx.__version__}: {installation.depth.meaning}")
    outcomes: Counter[str] = Counter()
    causes: Counter[str] = Counter()
    kinds: set[str] = set()
    for test in node_tests():
        outcome, detail = judge(backend, test)
        outcomes[outcome] += 1
        if outcome == "agrees" and (network := backend.network(test.model, test.feeds)):
            kinds |= {layer.kind for layer in network.layers} & RULES.keys()
        if outcome in WRONG:
            causes[explanation(test.name) or f"UNEXPLAINED {test.name}: {detail}"] += 1
        if options.verbose and outcome != "agrees":
            print(f"{outcome}\t{test.name}\t{detail}", flush=True)
    evaluated = outcomes["agrees"] + outcomes["disagrees"]
    print(f"\n{outcomes.total()} tests, {evaluated} evaluated, {len(kinds)} layer types in those that agree")
    print(f"Rules that no such test uses: {', '.join(sorted(RULES.keys() - kinds)) or 'none'}\n")
    for counts in outcomes, causes:
        print("\n".join(f"{count:6} {label}" for label, count in counts.most_common()), end="\n\n")
    too_few = evaluated < FEWEST_EVALUATED or len(kinds) < FEWEST_LAYER_TYPES
    return int(too_few or any(cause.startswith("UNEXPLAINED") for cause in causes))


if __name__ == "__main__":
    sys.exit(main())
