"""Cuts a user's model down to the few ops at fault, one fault after another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from corpus.findings import Specimen
from corpus.identity import signature
from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.known_triggers import KnownTriggers
from fuzzer.triage.onnx_pieces import MAX_FAULTS, UNCUTTABLE, is_a_backends, subgraphs
from fuzzer.triage.triage import triage_a_piece
from fuzzer.workers.toolchain import Toolchain
from oracles.cases import Case, Script
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.failures import DEATHS, SILENT, Failure

if TYPE_CHECKING:
    from oracles.pipeline import piece_effects, submodels
else:
    piece_effects = in_worker("oracles.pipeline.piece_effects")
    submodels = in_worker("oracles.pipeline.submodels")

_WINDOWS = (1, 3, 12)  # calls at a time; a longer one is tried only if no shorter one shows the fault


def torch_pieces(worker: WorkerClient, case: Case, failure: Failure, toolchain: Toolchain) -> list[Specimen]:
    """Nothing, if no few calls of the model fail by themselves. Raises `Died`."""
    if failure.symptom in UNCUTTABLE or not isinstance(case.subject, Script):
        return []
    if case.steps:  # what a transform does wrong is cut out of the ONNX graph
        case = case.before(0)
        if not worker.judge(case, failure.backends, quick=True).like(failure):
            return []
    by_length = (_distinct(_windows(worker, case, failure, toolchain, length)) for length in _WINDOWS)
    return next(filter(None, by_length), [])


def onnx_pieces(worker: WorkerClient, whole: Specimen, toolchain: Toolchain) -> list[Specimen]:
    """Nothing, if no part of the graph fails by itself. Raises `Died`."""
    # Without its torch ops, a piece of a script's graph shows nothing about the exporter.
    is_the_exporters = whole.case.exporter and not (is_a_backends(whole) or whole.is_a_transforms)
    return (
        []
        if is_the_exporters or whole.failure.symptom in UNCUTTABLE
        else _distinct(subgraphs(worker, whole, toolchain))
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
