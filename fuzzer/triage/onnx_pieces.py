"""Cuts an ONNX graph down to the few nodes at fault."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from corpus.findings import Specimen
from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.graph_shrinker import with_smaller_tensors
from fuzzer.workers.toolchain import Toolchain
from oracles.blame.decide import blame
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died, in_worker
from oracles.results.blame import UNDETERMINED, is_of_a_type_of_node
from oracles.results.failures import DEATHS, Failure, Symptom

if TYPE_CHECKING:
    from oracles.pipeline import submodels
else:
    submodels = in_worker("oracles.pipeline.submodels")

MAX_FAULTS = 8
UNCUTTABLE = (Symptom.TIMEOUT, Symptom.SPECIALIZED)
_ONE_BY_ONE = 40  # nodes


def subgraphs(worker: WorkerClient, whole: Specimen, toolchain: Toolchain) -> Iterator[Specimen]:
    """One fault after another. Raises `Died`."""
    pieces = _Pieces(worker, whole, _is_alike)
    rest = pieces.all_nodes()
    for _ in range(MAX_FAULTS):
        if not pieces.fails(rest):
            return
        nodes = _fewest(rest, pieces.fails)
        piece = with_smaller_tensors(worker, pieces.failing[tuple(nodes)])
        blamed = blame(worker, piece.case, piece.failure, toolchain.witnesses)
        if blamed.project == UNDETERMINED and is_a_backends(whole):  # PyTorch was one more witness for the whole
            blamed = replace(blamed, project=whole.blame.project, evidence=(*whole.blame.evidence, *blamed.evidence))
        failure = replace(piece.failure, user_line=whole.failure.user_line, user_module=whole.failure.user_module)
        yield Specimen(piece.case, failure, blamed)
        rest = [node for node in rest if node not in nodes]  # what they made becomes an input, with its right value


def given_to_the_transform(worker: WorkerClient, whole: Specimen) -> FailingCase | None:
    """The fewest nodes of a minimal program that a transform gets wrong in the same way. They have static shapes."""
    if whole.failure.symptom in UNCUTTABLE:
        return None
    pieces = _Pieces(worker, whole, lambda bug, other: bug.symptom == other.symptom and _is_alike(bug, other))
    try:
        nodes = pieces.all_nodes()
        return pieces.failing[tuple(_fewest(nodes, pieces.fails))] if pieces.fails(nodes) else None
    except Died as death:
        worker.deaths.append(death)
        return None


def with_its_nodes(worker: WorkerClient, specimen: Specimen) -> Specimen:
    """A transform knows nothing of torch ops, so its findings go by ONNX nodes."""
    if not specimen.is_a_transforms or specimen.case.subject.program is None:
        return specimen
    piece, given, blamed = given_to_the_transform(worker, specimen), specimen.case.before(0), specimen.blame
    if not piece and (layout := worker.attempt(submodels.unusual_outputs, given)):
        evidence = (*blamed.evidence, f"The model has {layout}, and none of its nodes fails without that.")
        site = None if is_of_a_type_of_node(blamed.site) else blamed.site
        return replace(specimen, blame=replace(blamed, layout=layout, evidence=evidence, site=site))
    if piece and (of_the_piece := blame(worker, piece.case, piece.failure)).project == blamed.project:
        blamed = of_the_piece  # a report shows the piece, which need not have what the pass of the whole has met
    nodes = piece.case.subject.ops if piece else worker.attempt(submodels.node_types, given)
    return replace(specimen, blame=replace(blamed, nodes=tuple(dict.fromkeys(nodes or ()))))


def is_a_backends(specimen: Specimen) -> bool:
    return specimen.blame.is_on(specimen.failure.backend)


class _Pieces:
    def __init__(self, worker: WorkerClient, whole: Specimen, is_alike: Callable[[Failure, Failure], bool]) -> None:
        self._worker, self._failure, self._is_alike = worker, whole.failure, is_alike
        # For a transform, the graph is cut before the steps, and each piece goes through them.
        self._origin = whole.case.before(0) if whole.is_a_transforms else whole.case
        self._steps = whole.case.steps if whole.is_a_transforms else ()
        self.failing: dict[tuple[int, ...], FailingCase] = {}
        self._tried: set[tuple[int, ...]] = {()}

    def all_nodes(self) -> list[int]:
        return self._worker.call(submodels.cuttable_nodes, self._origin, self._failure)

    def fails(self, nodes: list[int]) -> bool:
        if tuple(nodes) not in self._tried:
            self._tried.add(tuple(nodes))
            self._judge(nodes)
        return tuple(nodes) in self.failing

    def _judge(self, nodes: list[int]) -> None:
        if piece := self._worker.call(submodels.onnx_piece, self._origin, self._failure, nodes):
            piece = replace(piece, steps=self._steps)
            bugs = self._worker.judge(piece, self._failure.backends).bugs
            if alike := [bug for bug in bugs if self._is_alike(bug, self._failure)]:
                self.failing[tuple(nodes)] = FailingCase(piece, alike[0], {})


def _fewest(nodes: list[int], fails: Callable[[list[int]], bool]) -> list[int]:
    """The earliest end by bisection, then the latest start, then node by node. The result always fails."""
    nodes = _shortest_start(nodes, fails)
    nodes = _shortest_start(nodes[::-1], lambda backwards: fails(backwards[::-1]))[::-1]
    if len(nodes) > _ONE_BY_ONE:
        return nodes
    for node in list(nodes):
        fewer = [other for other in nodes if other != node]
        nodes = fewer if fails(fewer) else nodes
    return nodes


def _shortest_start(nodes: list[int], fails: Callable[[list[int]], bool]) -> list[int]:
    passing, enough = 0, len(nodes)
    while enough - passing > 1:
        middle = (passing + enough) // 2
        passing, enough = (passing, middle) if fails(nodes[:middle]) else (middle, enough)
    return nodes[:enough]


def _is_alike(bug: Failure, whole: Failure) -> bool:
    """A wrong shape at one node may be wrong values, or an error, by the end of the graph."""
    same_place = (bug.backend, bug.optimized, bug.project) == (whole.backend, whole.optimized, whole.project)
    return same_place and (bug.symptom in DEATHS) == (whole.symptom in DEATHS)
