"""Reruns an ONNX model in `onnx.reference` with its intermediates nudged, for files that have no torch model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from generators.origins import raise_if_ours
from generators.program.values import is_float
from oracles.checks.tolerance import NUDGED_RUNS, OpenElements, Spread, ulps
from oracles.results.outputs import Feeds

_EXACT = frozenset(
    """Abs Cast CastLike Ceil Clip Compress Concat Constant ConstantOfShape DepthToSpace Expand Flatten Floor Gather
    GatherElements GatherND Identity Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Round Sign Slice
    SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
)
_RELATIVE = frozenset(["Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal", "Pow", "Exp"])


def spread(model: onnx.ModelProto, feeds: Feeds) -> Spread:
    runs = []
    for seed in range(NUDGED_RUNS):
        rng = np.random.default_rng(seed)
        try:
            evaluator = ReferenceEvaluator(model)
            for node in evaluator.rt_nodes_:
                if node.op_type not in _EXACT:
                    node.run = _nudged(node.run, node.op_type in _RELATIVE, rng, seed)
            with np.errstate(all="ignore"):
                runs.append([np.asarray(output) for output in evaluator.run(None, dict(feeds))])
        except Exception as error:
            raise_if_ours(error)
            return Spread(
                open=[OpenElements(f"onnx.reference cannot rerun the model to tell rounding from wrong: {error}")]
            )
    return Spread(runs)


def _nudged(run: Callable[..., Any], relative: bool, rng: np.random.Generator, seed: int) -> Callable[..., Any]:
    def nudge(value: Any, absolute: bool) -> Any:
        if not isinstance(value, np.ndarray | np.generic) or not is_float(np.asarray(value)) or value.size == 0:
            return value
        wide = np.asarray(value, np.float64)
        sizes = np.nan_to_num(np.abs(wide), posinf=0)
        signs = rng.choice([-1, 1], wide.shape) if seed > 1 else 1 - 2 * seed
        step = (sizes + (max(sizes.max(), 1) if absolute else 0)) * ulps(value.dtype.name)
        return np.asarray(wide + signs * step).astype(value.dtype)

    def nudged_run(*inputs: Any, **options: Any) -> tuple[Any, ...]:
        if not relative and inputs:
            inputs = (nudge(inputs[0], absolute=False), *inputs[1:])
        return tuple(nudge(output, absolute=not relative) for output in run(*inputs, **options))

    return nudged_run
