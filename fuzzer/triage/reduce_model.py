"""Cuts a user's model down to the few ops at fault, one fault after another."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from corpus.findings import Specimen
from corpus.identity import signature
from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.known_triggers import KnownTriggers
from fuzzer.triage.triage import triage_a_piece
from fuzzer.workers.toolchain import Toolchain
from oracles.blame.decide import blame
from oracles.cases import Case, Script
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.blame import UNDETERMINED
from oracles.results.failures import DEATHS, SILENT, Failure, Symptom

if TYPE_CHECKING:
    from oracles.pipeline import piece_effects, submodels
else:
    piece_effects = in_worker("oracles.pipeline.piece_effects")
    submodels = in_worker("oracles.pipeline.submodels")

MAX_FAULTS = 8
_WINDOWS = (1, 3, 12)  # calls at a time; a longer one is tried only if no shorter one shows the fault
_UNCUTTABLE = (Symptom.TIMEOUT, Symptom.SPECIALIZED)
_ONE_BY_ONE = 40  # nodes


def torch_pieces(worker: WorkerClient, case: Case, failure: Failure, toolchain: Toolchain) -> list[Specimen]:
    """Nothing, if no few calls of the model fail by themselves. Raises `Died`."""
    if failure.symptom in _UNCUTTABLE or not isinstance(case.subject, Script):
        return []
    by_length = (_distinct(_windows(worker, case, failure, toolchain, length)) for length in _WINDOWS)
    return next(filter(None, by_length), [])


def onnx_pieces(worker: WorkerClient, whole: Specimen, toolchain: Toolchain) -> list[Specimen]:
    """Nothing, if no part of the graph fails by itself. Raises `Died`."""
    # Without its torch ops, a piece of a script's graph shows nothing about the exporter.
    is_the_exporters = whole.case.exporter and not (_is_a_backends(whole) or whole.is_a_transforms)
    return (
        []
        if is_the_exporters or whole.failure.symptom in _UNCUTTABLE
        else _distinct(_subgraphs(worker, whole, toolchain))
    )


def _distinct(pieces: Iterator[Specimen]) -> list[Specimen]:
    first: dict[tuple[str, ...], Specimen] = {}
    for piece in pieces:
        first.setdefault(signature(piece), piece)
    return list(first.values())


def _windows(worker: WorkerClient, case: Case, whole: Failure, toolchain: Toolchain, length: int) -> Iterator[Specimen]:
    run, known, faults = whole.run, KnownTriggers(), 0
    backends = (whole.backend or toolchain.names[0],)
    settled: set[str] = set()  # forms; a single call that passed may yet fail on other values
    for end in worker.call(submodels.suspect_calls, case, whole):
        program, line, module = worker.call(submodels.torch_piece, case, run, end, length)
        if program.form in settled or (length > 1 and len(program.calls) == 1):
            continue
        piece = case.with_program(program)
        judgement = worker.judge(piece, backends, quick=True)
        bugs = [bug for bug in judgement.bugs if _is_the_models(worker, case, whole, end, piece, bug)]
        if length > 1 or bugs:
            settled.add(program.form)
        for failing in (FailingCase(piece, bug, judgement.traits_of(bug)) for bug in bugs):
            if known.recognise_at_once(failing, toolchain.inventory):
                continue
            result = triage_a_piece(worker, failing, known, toolchain)
            for trigger in result.triggers:
                known.add(trigger, line)
            if result.specimen:
                failure = replace(result.specimen.failure, user_line=line, user_module=module)
                yield replace(result.specimen, failure=failure)
                if (faults := faults + 1) == MAX_FAULTS:
                    return


def _is_the_models(worker: WorkerClient, case: Case, failure: Failure, end: int, piece: Case, bug: Failure) -> bool:
    """A piece may have a fault that the model has not: its constants have become inputs, and all its results count."""
    if bug.symptom in SILENT:
        may_follow = failure.has_model and failure.symptom not in DEATHS
        return may_follow and worker.call(piece_effects.shows_in_the_model, case, failure, end, piece, bug)
    if bug.symptom in DEATHS or failure.symptom in (*DEATHS, *SILENT):
        return (bug.symptom, bug.stage) == (failure.symptom, failure.stage)
    return (bug.symptom, bug.kind) == (failure.symptom, failure.kind) or bug.node == failure.node != ""


def _subgraphs(worker: WorkerClient, whole: Specimen, toolchain: Toolchain) -> Iterator[Specimen]:
    backends = whole.failure.backends
    # For a transform, the graph is cut before the steps, and each piece goes through them.
    origin, steps = (whole.case.before(0), whole.case.steps) if whole.is_a_transforms else (whole.case, ())
    failing: dict[tuple[int, ...], tuple[Case, Failure] | None] = {}

    def fails(nodes: list[int]) -> bool:
        if tuple(nodes) not in failing:
            piece = worker.call(submodels.onnx_piece, origin, whole.failure, nodes) if nodes else None
            piece = piece and replace(piece, steps=steps)
            bugs = worker.judge(piece, backends).bugs if piece else ()
            alike = [bug for bug in bugs if _is_alike(bug, whole.failure)]
            failing[tuple(nodes)] = (piece, alike[0]) if piece and alike else None
        return failing[tuple(nodes)] is not None

    rest = worker.call(submodels.cuttable_nodes, origin, whole.failure)
    for _ in range(MAX_FAULTS):
        if not fails(rest):
            return
        nodes = _fewest(rest, fails)
        case, failure = failing[tuple(nodes)] or (whole.case, whole.failure)
        blamed = blame(worker, case, failure, toolchain.witnesses)
        if blamed.project == UNDETERMINED and _is_a_backends(whole):  # PyTorch was one more witness for the whole
            blamed = replace(blamed, project=whole.blame.project, evidence=(*whole.blame.evidence, *blamed.evidence))
        yield Specimen(
            case, replace(failure, user_line=whole.failure.user_line, user_module=whole.failure.user_module), blamed
        )
        rest = [node for node in rest if node not in nodes]  # what they made becomes an input, with its right value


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
    same_place = (bug.backend, bug.optimized) == (whole.backend, whole.optimized)
    return same_place and (bug.symptom in DEATHS) == (whole.symptom in DEATHS)


def _is_a_backends(specimen: Specimen) -> bool:
    return specimen.blame.is_on(specimen.failure.backend)
