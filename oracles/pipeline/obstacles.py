"""Finds the nodes at which a backend stops, one kind after another. Runs in a worker.

A backend names only the first. So that node is left out, its results are fed, and the rest is tried again.
"""

import bisect
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from oracles.backends.base import Backend
from oracles.backends.registry import BACKENDS
from oracles.backends.stand_ins import stand_in_values
from oracles.cache import Recent
from oracles.cases import Case
from oracles.checks.tolerance import Spread
from oracles.onnx_graphs.remainders import Remainders
from oracles.pipeline.backend_runs import run_backend
from oracles.pipeline.loaded_case import load
from oracles.pipeline.submodels import case_of_piece
from oracles.results.failures import Failure
from oracles.results.obstacles import Obstacle, Place
from oracles.results.outputs import Feeds
from oracles.stages import Stage, during
from oracles.subjects.base import InputSet

_finder: Recent["_Finder"] = Recent()


def next_obstacle(case: Case, backend: str, left_out: Collection[int]) -> Obstacle | None:
    """None if the backend takes all that can be tried without the nodes at these positions."""
    return _finder_for(case, backend).next_obstacle(left_out)


def count_untried(case: Case, backend: str, left_out: Collection[int]) -> int:
    """The nodes that cannot do without those left out, since nothing tells what these give."""
    remainders = _finder_for(case, backend).remainders
    rest = [position for position in remainders.positions if position not in left_out]
    return len(rest) - len(remainders.self_contained(rest))


def _finder_for(case: Case, backend: str) -> "_Finder":
    return _finder.fetch((case, backend), lambda: _Finder(case, BACKENDS[backend]))


class _Culprit(NamedTuple):
    position: int
    failure: Failure
    shown_by: Sequence[int]  # the nodes of a piece that fails in this way


class _Finder:
    def __init__(self, case: Case, backend: Backend) -> None:
        loaded = load(case)
        self._case, self._model, self._subject, self._backend = case, loaded.model, loaded.subject, backend
        self._nodes = self._model.graph.node
        values = stand_in_values(self._model, loaded.input_sets[0].feeds)
        with during(Stage.CHECK):
            self.remainders = Remainders(self._model, values)
        self._by_form: dict[object, Failure | None] = {}

    def next_obstacle(self, left_out: Collection[int]) -> Obstacle | None:
        rest = self.remainders.self_contained([one for one in self.remainders.positions if one not in left_out])
        failure = self._try(rest)
        if failure is None:
            return None
        if _is_alike(self._run(*self._trivial_model()), failure):
            return Obstacle(failure)
        culprit = self._named_culprit(rest, failure) or self._culprit_by_halving(rest, failure)
        op = self._nodes[culprit.position].op_type
        others = (one for one in rest if one != culprit.position and self._nodes[one].op_type == op)
        positions = [culprit.position, *(one for one in others if self._few_that_fail(one, rest, culprit.failure))]
        cut = self.remainders.piece(culprit.shown_by)
        return Obstacle(
            culprit.failure, op, tuple(map(self._place, positions)), cut and case_of_piece(self._case, *cut)
        )

    def _named_culprit(self, rest: Sequence[int], failure: Failure) -> _Culprit | None:
        """The short way: a node of a type that the message names, which fails out of its context too."""
        names = set(re.findall(r"\w+", failure.message)) & {self._nodes[one].op_type for one in rest}
        for position in (one for one in rest if self._nodes[one].op_type in names):
            if few := self._few_that_fail(position, rest, failure):
                return _Culprit(position, failure, few)
            # A message that lists several ops is shorter for one of them.
            if len(names) > 1 and (alone := self._try_small([position])) and _is_part_of(alone, failure):
                return _Culprit(position, alone, [position])
        return None

    def _culprit_by_halving(self, rest: Sequence[int], failure: Failure) -> _Culprit:
        """The node with which the start of the model first fails in this way."""

        def start(length: int) -> list[int]:
            return self.remainders.self_contained(rest[:length])

        length = bisect.bisect_left(range(len(rest)), True, 1, key=lambda n: _is_alike(self._try(start(n)), failure))
        new = sorted(set(start(length)) - set(start(length - 1)))  # several, where a sequence joins them
        position = next((one for one in new if self._nodes[one].op_type in failure.message), new[-1])
        return _Culprit(position, failure, self._few_that_fail(position, rest, failure) or start(length))

    def _few_that_fail(self, position: int, rest: Collection[int], failure: Failure) -> list[int]:
        """The node alone, or else behind the nodes that feed it. Nothing, if it does not fail so in either way."""
        if _is_alike(self._try_small([position]), failure):
            return [position]
        feeders = [one for one in self.remainders.feeders_of(position) if one in rest]
        if not feeders or not _is_alike(self._try_small([*feeders, position]), failure):
            return []
        return [] if _is_alike(self._try_small(feeders), failure) else [*feeders, position]

    def _try_small(self, positions: Sequence[int]) -> Failure | None:
        form = tuple(map(self.remainders.form_of, positions))  # a deep model repeats its layers
        if form not in self._by_form:
            self._by_form[form] = self._try(positions)
        return self._by_form[form]

    def _try(self, positions: Sequence[int]) -> Failure | None:
        piece = self.remainders.piece(positions)
        if piece is None:
            return None
        model, feeds = piece
        failure = self._run(model, feeds)
        # A dtype may be refused as an output, which it is only because of the cut.
        if failure and (widened := self.remainders.with_plain_ends(model)) and self._run(widened, feeds) is None:
            return None
        return failure

    def _run(self, model: onnx.ModelProto, feeds: Feeds) -> Failure | None:
        return next(iter(run_backend(model, InputSet(0, feeds, None, Spread), self._backend).failures), None)

    def _trivial_model(self) -> tuple[onnx.ModelProto, Feeds]:
        """What is said of this is said of the opset or the IR version, and of no node."""
        x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
        graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "trivial", [x], [y])
        model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version)
        return model, {"x": np.ones(2, np.float32)}

    def _place(self, position: int) -> Place:
        node = self._nodes[position]
        return Place(position, node.name or next(filter(None, node.output)), self._subject.line_of_node(node))


def _is_alike(one: Failure | None, other: Failure) -> bool:
    return one is not None and (one.verdict, one.kind) == (other.verdict, other.kind)


def _is_part_of(one: Failure, other: Failure) -> bool:
    def words(failure: Failure) -> set[str]:
        return set(re.findall(r"[A-Za-z]\w*", failure.message))

    return one.verdict == other.verdict and words(one) <= words(other)
