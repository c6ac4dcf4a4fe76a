"""Finds the first node at which a shipped file leaves its original, by matching the values that the two compute.

Names are not needed, and neither is an export. Fusing and folding leave many values without a counterpart, so that
alone is no difference, if anything that follows from the value agrees.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from generators.program.values import is_float
from oracles.comparing.dither import Dither
from oracles.comparing.explaining import relative_error
from oracles.comparing.original import InnerValue, Original
from oracles.comparing.overflow import FLOAT16_MAX, describe_node
from oracles.comparing.stepper import Result
from oracles.comparing.subject import percent
from oracles.comparing.trial import Trial
from oracles.onnx_graphs import graphs
from oracles.onnx_graphs.node_kinds import MOVES
from oracles.results.blame import Divergence

_LEAST, _MOST = 2e-6, 1e-3  # of a relative error that counts as a difference at full precision
_DILUTION = 30  # a difference may be so much smaller at first than it is in the output
_NOISE_RUNS, _NOISE_MARGIN = 4, 2
_AKIN = 0.7  # unrelated values of one size differ by more
_AS_NEAR = 1.05  # a value and its quantized copy are equally near to another
_SAMPLE = 512
_PASSING_ON = MOVES | {"Cast", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}


@dataclass(frozen=True)
class FirstDifference:
    site: Divergence
    evidence: tuple[str, ...]


def first_difference(trial: Trial, original: Original, run: int, output: int) -> FirstDifference | None:
    """Raises `Failed` if the file cannot be run node by node."""
    if not (theirs := original.inner_values(run)):
        return None
    search = _Search(trial, theirs, output)
    if (found := search.first_suspect()) is None:
        return None
    result, counterpart = found
    between = [*search.nodes_before(result), result.node]
    evidence = [_where(result, counterpart)]
    if len(between) > 1:
        evidence.append(
            f"Since the last value that agrees, it runs {', '.join(node.op_type for node in between[-8:])}."
        )
    evidence += _odd_constants(between, trial, original.weights())
    return FirstDifference(
        Divergence(describe_node(result.node), counterpart.module, counterpart.line), tuple(evidence)
    )


class _Search:
    def __init__(self, trial: Trial, theirs: Sequence[InnerValue], output: int) -> None:
        self._graph, self._theirs = trial.stepper().model.graph, theirs
        self._results = trial.stepper().steps(trial.feeds)
        self._by_size: dict[int, list[int]] = defaultdict(list)
        for position, value in enumerate(theirs):
            self._by_size[value.array.size].append(position)
        least, noise = _least_error(trial, self._results, output), _noise(trial, self._results)
        # For each value of the file, its errors against those of the original that are akin to it.
        self._kin = {one.name: self._akin_to(one.floats) for one in self._results}
        self._matches = self._within({name: least + _NOISE_MARGIN * noise[name] for name in self._kin})
        self._matched = set[int]().union(*self._matches.values())
        closely = self._within({name: least + noise[name] for name in self._kin})
        # These reach the output by a way on which nothing agrees. A residual connection is one.
        self._upstream = self._ancestors([trial.names[output]], ends={name for name, some in closely.items() if some})

    def first_suspect(self) -> tuple[Result, InnerValue] | None:
        differing = [one for one in self._results if one.floats is not None and not self._matches[one.name]]
        cleared = self._ancestors(name for name, some in self._matches.items() if some)
        suspects = [one for one in differing if one.name in self._upstream]
        for result in suspects:
            if twin := self._twin(result):
                return result, twin
            is_passing_on = result.node.op_type in _PASSING_ON and result is not suspects[-1]
            if result.name not in cleared and not is_passing_on and (counterpart := self._counterpart(result)):
                # Where several nodes do the work of one op, it is the last of them that should agree.
                closest = min(suspects, key=lambda other: _error(counterpart.array, other.floats))
                is_part = _error(counterpart.array, closest.floats) < _AKIN and closest.node.op_type not in _PASSING_ON
                return (closest if is_part else result), counterpart
        return None

    def nodes_before(self, result: Result) -> list[onnx.NodeProto]:
        """Since the last values that agree."""
        agreeing = {name for name, some in self._matches.items() if some}
        before = self._ancestors([result.name], ends=agreeing) - agreeing - set(result.node.output)
        return list({id(one.node): one.node for one in self._results if one.name in before}.values())

    def _twin(self, result: Result) -> InnerValue | None:
        """The value that it is plainly meant to be: it has its name, or each is the other's nearest."""
        for position in self._by_size[result.size]:
            if self._theirs[position].name == result.name:
                return self._theirs[position]
        if not (kin := self._kin[result.name]) or (nearest := min(kin, key=kin.__getitem__)) in self._matched:
            return None
        best = min(others.get(nearest, np.inf) for others in self._kin.values())
        return self._theirs[nearest] if kin[nearest] <= _AS_NEAR * best else None

    def _counterpart(self, result: Result) -> InnerValue | None:
        """What the original computes next, of this size, and the file nowhere does."""
        agreed = (min(some) for name in self._ancestors([result.name]) if (some := self._matches.get(name)))
        since = max(agreed, default=-1)
        later = [i for i in self._by_size[result.size] if i > since and i not in self._matched]
        position = next((i for i in later if i in self._kin[result.name]), later[0] if later else None)
        return None if position is None else self._theirs[position]

    def _akin_to(self, floats: np.ndarray | None) -> dict[int, float]:
        # That a constant agrees shows nothing about what came before it.
        if floats is None or floats.size == 0 or (floats.size > 1 and floats.min() == floats.max()):
            return {}
        sample = np.random.default_rng(0).permutation(floats.size)[:_SAMPLE]
        ours, arrays = floats.flat[sample], ((i, self._theirs[i].array) for i in self._by_size[floats.size])
        near = {i: _error(array, floats) for i, array in arrays if relative_error(array.flat[sample], ours) < _AKIN}
        return {i: error for i, error in near.items() if error < _AKIN}

    def _within(self, allowed: Mapping[str, float]) -> dict[str, set[int]]:
        return {name: {i for i, error in kin.items() if error <= allowed[name]} for name, kin in self._kin.items()}

    def _ancestors(self, names: Iterable[str], ends: Collection[str] = ()) -> set[str]:
        """These too. Nothing is followed back from the `ends`, unless it is among these."""
        starts = set(names)
        found = set(starts)
        for node in reversed(self._graph.node):
            is_followed = any(name in found and (name in starts or name not in ends) for name in node.output)
            if is_followed and node.op_type not in ("Shape", "Size"):
                found.update(graphs.names_read(node))
        return found


def _error(theirs: np.ndarray, ours: np.ndarray | None) -> float:
    return relative_error(theirs.ravel(), ours.ravel()) if ours is not None and ours.size == theirs.size else np.inf


def _least_error(trial: Trial, results: Sequence[Result], output: int) -> float:
    last = next((one.floats for one in results if one.name == trial.names[output]), None)
    return float(np.clip(_error(trial.expected[output], last) / _DILUTION, _LEAST, _MOST))


def _noise(trial: Trial, results: Sequence[Result]) -> dict[str, float]:
    """The relative error that the file's own precision gives each value."""
    stepper, squares = trial.stepper(), defaultdict[str, float](float)
    for turn in range(_NOISE_RUNS if trial.precisions else 0):
        dithered = stepper.steps(trial.feeds, Dither(stepper.constants, trial.feeds, turn))
        for one, other in zip(results, dithered, strict=True):
            if one.floats is not None and np.isfinite(error := _error(one.floats, other.floats)):
                squares[one.name] += error**2 / _NOISE_RUNS
    return {one.name: np.sqrt(squares[one.name]) for one in results}


def _where(result: Result, counterpart: InnerValue) -> str:
    theirs = f"the original's module {counterpart.module}" if counterpart.module else "the original"
    error = _error(counterpart.array, result.floats)
    by = f", by {percent(error)}" if np.isfinite(error) else ""
    return f"The first value to differ from {theirs} is that of the {describe_node(result.node)}{by}."


def _odd_constants(nodes: Sequence[onnx.NodeProto], trial: Trial, theirs: Mapping[str, np.ndarray]) -> Iterator[str]:
    ours = trial.stepper().literals()
    for name in dict.fromkeys(name for node in nodes for name in node.input if name in ours):
        own, other = ours[name], theirs.get(name)
        if not is_float(own) or not own.size:
            continue
        if own.dtype == np.float16 and np.abs(own).max() >= FLOAT16_MAX:
            yield f"The constant {name!r} is at the end of float16's range: it may be an overflow."
        elif other is not None and other.shape == own.shape and (error := _error(other, own)) > np.finfo(own.dtype).eps:
            how = f"is {own.item():.6g} against {other.item():.6g}" if own.size == 1 else f"is off by {percent(error)}"
            yield f"The constant {name!r} differs from the original's: it {how}."
