"""The expected outputs of an ONNX file: what the witnesses agree on, or else what a majority says of each node."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import onnx

from generators.program.dtypes import DTYPES
from oracles.backends.base import Backend, Failed, Refused
from oracles.backends.registry import FAST_WITNESS, REFERENCE
from oracles.checks.compare import compare
from oracles.checks.tolerance import Spread, distance, tolerance
from oracles.onnx_graphs import graphs, weights
from oracles.onnx_graphs.cutting import nodes_as_model
from oracles.results.failures import Failure, Symptom
from oracles.results.outputs import Feeds, Output
from oracles.stages import Stage, during
from oracles.subjects.onnx_rounding import Reruns, narrow_spread
from oracles.subjects.opinions import Electorate, Vote, agree, outputs_of, vote_on

_CAN_BE_FED = frozenset([*DTYPES, "uint16", "uint32", "uint64"])


@dataclass(frozen=True)
class Consensus:
    expected: list[np.ndarray] | None  # None if nothing runs the model
    spread: Callable[[], Spread] = Spread
    votes: Sequence[Vote] = ()  # on the nodes on which the witnesses do not agree
    references: list[np.ndarray] | None = None  # what `onnx.reference` gives by itself, where that is not `expected`
    narrow_spread: Callable[[], Spread] | None = None  # as in an `InputSet`

    @property
    def caveat(self) -> str:
        return "; ".join(dict.fromkeys(vote.summary for vote in self.votes if not vote.is_settled))

    def doubt_about(self, failure: Failure) -> str:
        """Why a backend's failure is only one opinion against another, if it is."""
        # One that has backed a result alone, and gives another in the whole model, contradicts itself.
        doubts = [vote for vote in self.votes if not vote.is_settled and failure.backend not in vote.backers]
        # Against another's error, it is enough that both witnesses run the node.
        if failure.symptom == Symptom.RUNTIME_ERROR and failure.backend != REFERENCE.name:
            doubts = [vote for vote in doubts if FAST_WITNESS.name not in vote.backers]
        return doubts[0].summary if doubts and not self._is_undisputed(failure) else ""

    def _is_undisputed(self, failure: Failure) -> bool:
        """Whether a split leaves untouched what the failure is about."""
        mismatch = failure.mismatch
        if mismatch is None or self.expected is None or self.references is None:
            return False
        if not all(vote.is_settled or FAST_WITNESS.name in vote.backers for vote in self.votes):
            return False  # `expected` is in part the reference's own
        expected, other = self.expected[mismatch.output], self.references[mismatch.output]
        if (expected.dtype, expected.shape) != (other.dtype, other.shape):
            return False
        if failure.symptom != Symptom.VALUE:
            return True
        is_alike = distance(expected, other) <= tolerance(expected, self.spread().of(mismatch.output))
        return bool(np.ravel(is_alike)[mismatch.element])


def find_consensus(
    model: onnx.ModelProto, feeds: Feeds, is_searched: bool = False, electorate: Electorate = Electorate.RUNTIMES
) -> Consensus:
    """Reruns take 20 times as long as the rest. For a search's many inputs, they are spared where results are close."""
    references = _try(REFERENCE, model, feeds)
    try:
        runtimes = outputs_of(FAST_WITNESS, model, feeds)
    except (Refused, Failed) as error:
        runtimes = None
        # It lacks many kernels, and votes are slow.
        if isinstance(error, Refused) and electorate != Electorate.RUNTIMES:
            return Consensus(references, votes=[Vote("the model", (REFERENCE.name,), (), is_settled=False)])
    reruns = Reruns(model, feeds)
    if references is not None and runtimes is not None:
        narrow = cache(partial(narrow_spread, references)) if is_searched else None
        is_close = narrow and compare(references, [Output.of(array) for array in runtimes], narrow) is None
        if is_close or agree(references, runtimes, reruns):
            return Consensus(references, cache(partial(reruns.around, references)), narrow_spread=narrow)
    expected, votes = _node_by_node(model, feeds, electorate)
    if expected is None:  # a node does not run alone, so one witness has to do for the whole
        witness, expected = (FAST_WITNESS, runtimes) if runtimes is not None else (REFERENCE, references)
        if expected is None:
            return Consensus(None)
        against = (REFERENCE.name,) if runtimes is not None and references is not None else ()
        votes = [Vote("the model", (witness.name,), against, is_settled=False)]
    if distrusted := {vote.node for vote in votes if REFERENCE.name not in vote.backers}:
        reruns = Reruns(model, feeds, distrusted)
    return Consensus(expected, cache(partial(reruns.around, expected)), votes, references)


def _try(witness: Backend, model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray] | None:
    with suppress(Refused, Failed):
        return outputs_of(witness, model, feeds)
    return None


def _node_by_node(
    model: onnx.ModelProto, feeds: Feeds, electorate: Electorate
) -> tuple[list[np.ndarray] | None, list[Vote]]:
    """Each node gets the values that were decided before it, so one wrong op does not spoil an opinion on the rest."""
    with during(Stage.CHECK):
        model = graphs.infer_afresh(model)
    values = {tensor.name: weights.to_array(tensor) for tensor in model.graph.initializer} | dict(feeds)
    votes = []
    for nodes, names in _pieces(model.graph):
        given = {name: values[name] for node in nodes for name in graphs.names_read(node) if name in values}
        given = {name: array for name, array in given.items() if not any(name in node.output for node in nodes)}
        decided = vote_on(*nodes_as_model(nodes, model.opset_import, given, names), electorate)
        if decided is None:
            return None, []
        outputs, vote = decided
        values.update(zip(names, outputs, strict=True))
        if not {FAST_WITNESS.name, REFERENCE.name}.issubset(vote.backers):
            votes.append(vote)
    if any(output.name not in values for output in model.graph.output):
        return None, []
    return [values[output.name] for output in model.graph.output], votes


def _pieces(graph: onnx.GraphProto) -> Iterator[tuple[list[onnx.NodeProto], list[str]]]:
    """Nodes, and the names of their results. What makes a sequence or packed integers goes with each of its readers."""
    typed = (value for value in (*graph.value_info, *graph.output) if value.type.WhichOneof("value"))
    unfit = {value.name for value in typed if graphs.dtype_of(value) not in _CAN_BE_FED}
    makers: dict[str, set[int]] = {}
    for position, node in enumerate(graph.node):
        needed = {position}.union(*(makers.get(name, ()) for name in graphs.names_read(node)))
        makers.update((name, needed) for name in node.output if name in unfit)
        if names := [name for name in node.output if name and name not in unfit]:
            yield [graph.node[i] for i in sorted(needed)], names
