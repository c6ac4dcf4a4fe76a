"""Shrinks a program of ONNX nodes, or a piece of a user's ONNX file by way of one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.shrinker import Shrinker
from generators.program.program import ONNX_NODE, Tensor
from generators.shrink import arguments, bodies, graph, tensors
from generators.shrink.problem import ShrinkPass
from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.failures import DEATHS, SILENT, Failure

if TYPE_CHECKING:
    from fuzzer.triage import in_onnx
else:
    in_onnx = in_worker("fuzzer.triage.in_onnx")

USUAL_OPSET = 20
_STRUCTURE = (
    tensors.make_static,
    bodies.hoist_a_body,
    graph.isolate_a_call,
    graph.drop_outputs,
    graph.end_earlier,
    graph.cut_the_graph,
)
_KEEP_IT_VALID = (*_STRUCTURE, arguments.drop_keywords, tensors.make_inputs, tensors.simplify_dtypes)
_BOLD = (
    graph.bypass_a_call,
    bodies.simplify_bodies,
    tensors.crop,
    tensors.make_values_plain,
    tensors.flatten,
    tensors.fill_empty_tensors,
    tensors.drop_axes,
    tensors.shorten_axes,
    arguments.simplify_arguments,
)
_MOST_CANDIDATES, _MOST_CANDIDATES_OF_A_PIECE = 100, 30


class GraphShrinker(Shrinker):
    def __init__(self, worker: WorkerClient, failing: FailingCase) -> None:
        super().__init__(worker, failing, defaultdict(lambda: (ONNX_NODE,)))
        self._shows_when_screened = True

    def _trace(self, run: int) -> dict[str, Tensor] | None:
        return self._worker.attempt(in_onnx.values_of, self.program, self.best.case.opset)

    def reduce(self) -> None:
        self.run(_STRUCTURE)

    def shrink(self) -> None:
        self.run(self._passes(), _MOST_CANDIDATES)

    def move_to_the_usual_opset(self) -> bool:
        """False if it is at an older one, and the failure needs that."""
        case, failure = self.best.case, self.best.failure
        if case.opset >= USUAL_OPSET or case.steps:
            return True
        newer = replace(case, opset=USUAL_OPSET)
        judgement = self._judge(newer)
        if same := judgement.like(failure):
            self._best = FailingCase(newer, same, judgement.traits_of(same))
        return same is not None

    def _passes(self) -> Sequence[ShrinkPass]:
        """ONNX's checker passes many invalid nodes, and ONNX Runtime few. Where that fails, none must be made."""
        return (*_KEEP_IT_VALID, *_BOLD) if _is_run_by_onnxruntime(self.best.failure) else _KEEP_IT_VALID


def _is_run_by_onnxruntime(failure: Failure) -> bool:
    if failure.symptom in DEATHS:  # no opinion is asked on a death
        return False
    return failure.symptom in SILENT or failure.optimized or failure.backend != "onnxruntime"


def with_smaller_tensors(worker: WorkerClient, piece: FailingCase) -> FailingCase:
    """For a piece of a user's ONNX file. Its nodes and dtypes stay, so that it gains no other bug."""
    as_a_graph = worker.attempt(in_onnx.as_a_graph, piece.case) if _is_run_by_onnxruntime(piece.failure) else None
    if not as_a_graph or not (start := _failing_alike(worker, as_a_graph, piece.failure)):
        return piece
    shrinker = GraphShrinker(worker, start)
    shrinker.run((tensors.crop, tensors.shorten_axes, tensors.make_values_plain), _MOST_CANDIDATES_OF_A_PIECE)
    if shrinker.best is start:
        return piece
    file = worker.attempt(in_onnx.as_a_file, shrinker.best.case, piece.case.subject.name)
    return (_failing_alike(worker, file, piece.failure) if file else None) or piece


def _failing_alike(worker: WorkerClient, case: Case, failure: Failure) -> FailingCase | None:
    same = worker.judge(case, failure.backends, quick=True, until=failure).like(failure)
    return FailingCase(case, same, {}) if same else None
