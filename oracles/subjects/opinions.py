"""A vote on what one node of an ONNX file computes."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, partial

import numpy as np
import onnx

from oracles.backends import tensorrt
from oracles.backends.base import Backend, Failed, Refused, Unavailable
from oracles.backends.registry import BACKENDS, FAST_WITNESS, REFERENCE, WITNESSES
from oracles.backends.running import run_on
from oracles.backends.tensorrt.library import has_a_driver
from oracles.checks.compare import compare, fits
from oracles.checks.onnx_unspecified import Scope, rules_for
from oracles.onnx_graphs import graphs
from oracles.results.failures import Depth
from oracles.results.outputs import Feeds, Output
from oracles.stages import Stage, during
from oracles.subjects.onnx_rounding import Reruns

SHAPE_INFERENCE = "shape inference"
_CLEAR_LEAD = 2  # votes, after which no further backend is asked
_VOTERS_IN_A_HURRY = 2


class Electorate(Enum):
    """Who is asked where the witnesses differ."""

    RUNTIMES = auto()  # those that run a model on the CPU, until one side has a clear lead
    WITH_TENSORRT = auto()  # its parsed network too
    FIRST_MAJORITY = auto()  # the cheapest of those, until two agree. Good for searching, never for a finding


@dataclass(frozen=True)
class Vote:
    node: str  # its type
    backers: tuple[str, ...]  # of the result that is taken
    against: tuple[str, ...]  # those that give another result, or fail
    is_settled: bool  # whether it is the only result with two backers

    @property
    def summary(self) -> str:
        backers, against = " and ".join(self.backers), " and ".join(self.against)
        if self.is_settled:
            return f"On the {self.node} node alone, {backers} agree" + (against and f", against {against}")
        if self.against:
            return f"the opinions on {self.node} are split, {backers} against {against}"
        return f"only {backers} gives the values of {self.node}, so there is no second opinion"


@dataclass(eq=False)
class _Side:
    outputs: list[np.ndarray]
    backers: list[str]


def outputs_of(backend: Backend, model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
    """Raises `Refused` or `Failed`."""
    outputs = run_on(backend, model, feeds).outputs
    arrays = [output.values for output in outputs if output.values is not None]
    if len(arrays) != len(model.graph.output):
        raise Refused("it does not get as far as values")
    return arrays


def agree(one: Sequence[np.ndarray], other: Sequence[np.ndarray], reruns: Reruns) -> bool:
    return compare(one, [Output.of(array) for array in other], cache(partial(reruns.around, one))) is None


def vote_on(
    model: onnx.ModelProto, feeds: Feeds, electorate: Electorate = Electorate.RUNTIMES
) -> tuple[list[np.ndarray], Vote] | None:
    """For a piece that ends in the node. None if neither witness runs it."""
    ballot = _Ballot(model, feeds)
    for witness in reversed(WITNESSES):
        ballot.ask(witness)
    if not ballot.sides:
        return None
    if ballot.lead < _CLEAR_LEAD:
        ballot.hear_the_others(electorate)
    return ballot.result()


class _Ballot:
    def __init__(self, model: onnx.ModelProto, feeds: Feeds) -> None:
        self._model, self._feeds, self._reruns = model, feeds, Reruns(model, feeds)
        self.sides: list[_Side] = []
        self._failing: list[str] = []
        self._ruled_out: list[str] = []  # by shape inference

    @property
    def lead(self) -> int:
        first, second, *_ = [*sorted((len(side.backers) for side in self.sides), reverse=True), 0]
        return first - second

    def ask(self, backend: Backend, inferred: Sequence[Output] = ()) -> None:
        try:
            outputs = outputs_of(backend, self._model, self._feeds)
        except Refused:
            return
        except Failed:
            self._failing.append(backend.name)
            return
        if inferred and not fit_the_claims(inferred, outputs):
            return
        side = next((side for side in self.sides if agree(side.outputs, outputs, self._reruns)), None)
        if side is None:
            self.sides.append(_Side(outputs, [backend.name]))
        else:
            side.backers.append(backend.name)

    def hear_the_others(self, electorate: Electorate) -> None:
        with during(Stage.CHECK):
            inferred = graphs.infer_afresh(self._model).graph.output
        claims = claims_of(inferred)
        fitting = [side for side in self.sides if fit_the_claims(claims, side.outputs)]
        if not fitting:
            claims = []  # it is the odd one out
        elif len(fitting) < len(self.sides):
            self._ruled_out = [name for side in self.sides if side not in fitting for name in side.backers]
            self.sides = fitting
            if FAST_WITNESS.name in self._ruled_out:  # and no one needs the values, to see that
                self.sides[0].backers.append(SHAPE_INFERENCE)
                return
        self._model = _with_output_types(self._model, self.sides[-1].outputs, inferred if claims else ())
        dtypes = {array.dtype.name for array in (*self._feeds.values(), *self.sides[0].outputs)}
        # An error at an open point, such as a division by zero, would be a crash in compiled code.
        is_risky = FAST_WITNESS.name in self._failing and _may_raise(self._model)
        for backend in () if is_risky else _other_backends(electorate):
            if not dtypes.intersection(backend.narrows):
                self.ask(backend, claims)
            has_a_majority = any(len(side.backers) > 1 for side in self.sides)
            if self.lead >= _CLEAR_LEAD or (has_a_majority and electorate == Electorate.FIRST_MAJORITY):
                return
        # Against an error it is enough that the node is valid. At the edges, neither of the two checks that.
        is_plain = all(array.ndim and array.size for array in (*self._feeds.values(), *self.sides[0].outputs))
        is_inferred = claims and all(claim.shape is not None and None not in claim.shape for claim in claims)
        if self._failing == [FAST_WITNESS.name] and len(self.sides) == 1 and is_plain and is_inferred:
            self.sides[0].backers.append(SHAPE_INFERENCE)

    def result(self) -> tuple[list[np.ndarray], Vote]:
        taken = max(self.sides, key=lambda side: len(side.backers))
        is_settled = sum(len(side.backers) > 1 for side in self.sides) == 1
        if not is_settled:  # ONNX Runtime's, so that its optimizer is held to its own plain run
            taken = next((side for side in self.sides if FAST_WITNESS.name in side.backers), self.sides[0])
        against = [name for side in self.sides if side is not taken for name in side.backers]
        # That a compiler fails on a node says little, and that the reference does says nothing against a result.
        against += [name for name in self._failing if name == FAST_WITNESS.name]
        if is_settled or REFERENCE.name not in self._ruled_out:
            against += self._ruled_out
        return taken.outputs, Vote(self._model.graph.node[-1].op_type, tuple(taken.backers), tuple(against), is_settled)


def _may_raise(model: onnx.ModelProto) -> bool:
    nodes = (node for graph in graphs.all_graphs(model.graph) for node in graph.node)
    return any(rule.may_raise for node in nodes for rule in rules_for(node, list(Scope)))


def claims_of(values: Iterable[onnx.ValueInfoProto]) -> list[Output]:
    return [Output(graphs.dtype_of(value) or "", graphs.shape_of(value)) for value in values]


def fit_the_claims(claims: Sequence[Output], outputs: Sequence[np.ndarray]) -> bool:
    pairs = zip(claims, outputs, strict=True)
    return all(claim.dtype in ("", array.dtype.name) and fits(claim.shape, array.shape) for claim, array in pairs)


def _with_output_types(
    model: onnx.ModelProto, outputs: Sequence[np.ndarray], inferred: Sequence[onnx.ValueInfoProto]
) -> onnx.ModelProto:
    """Compilers need them. No size is taken from a witness, which would put the answer in their mouths."""
    typed = copy.deepcopy(model)
    for index, (value, array) in enumerate(zip(typed.graph.output, outputs, strict=True)):
        if inferred and graphs.shape_of(inferred[index]) is not None:
            value.CopyFrom(inferred[index])
        else:
            dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, [None] * array.ndim))
    return typed


def _other_backends(electorate: Electorate) -> Iterator[Backend]:
    """The cheapest first. Another provider of ONNX Runtime shares too much with it to count as an opinion."""
    # Where there is a GPU, merely asking TensorRT how far it gets would take that up.
    asks_tensorrt = electorate != Electorate.RUNTIMES and not has_a_driver()
    voters = (
        backend
        for backend in sorted(BACKENDS.values(), key=lambda backend: backend.cost)
        if not isinstance(backend, tuple(map(type, WITNESSES)))
        and (asks_tensorrt or backend not in tensorrt.BACKENDS)
        and _runs_on_the_cpu(backend)
    )
    return itertools.islice(voters, _VOTERS_IN_A_HURRY if electorate == Electorate.FIRST_MAJORITY else None)


@cache
def _runs_on_the_cpu(backend: Backend) -> bool:
    try:
        with during(Stage.RUN, backend.name):
            return backend.probe().depth in (Depth.CPU, Depth.TRANSLATION)
    except Unavailable:
        return False
