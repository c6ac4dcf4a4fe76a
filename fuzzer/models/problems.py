"""From a failure of a user's whole model to what they are told: confirmed, cut down and blamed."""

from dataclasses import replace
from typing import TYPE_CHECKING

from corpus.findings import Specimen
from fuzzer.models.checked import Problem
from fuzzer.triage.confirmation import confirm
from fuzzer.triage.failing_case import FailingCase, unexamined
from fuzzer.triage.reduce_model import onnx_pieces, torch_pieces
from fuzzer.workers.toolchain import Toolchain
from oracles.blame.decide import blame
from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died, in_worker
from oracles.results.blame import UNDETERMINED
from oracles.results.failures import Failure, Verdict

if TYPE_CHECKING:
    from oracles.pipeline import submodels
else:
    submodels = in_worker("oracles.pipeline.submodels")


def problems_of(
    worker: WorkerClient, case: Case, failure: Failure, toolchain: Toolchain, reduces: bool
) -> list[Problem]:
    """Nothing, for a bug that does not show again."""
    if failure.user_line and not failure.user_module:
        failure = replace(failure, user_module=worker.attempt(submodels.user_module, case, failure) or "")
    if failure.verdict != Verdict.BUG:
        whole = unexamined(FailingCase(case, failure, {}))
        return [Problem(whole, whole)]
    pieces: list[Specimen] = []
    mishaps: list[Died] = []  # getting at the values between the ops may run into the crash itself
    try:
        pieces = torch_pieces(worker, case, failure, toolchain) if reduces else []
    except Died as death:
        mishaps.append(death)
    # Such a piece is confirmed and blamed, and is seen to be the cause. That spares two exports of the whole.
    if cause := next((piece for piece in pieces if piece.failure.symptom == failure.symptom), None):
        return [Problem(piece, Specimen(case, failure, cause.blame)) for piece in pieces]
    if confirm(worker, case, failure) is None:
        return []
    blamed = blame(worker, case, failure, toolchain.witnesses)
    if blamed.fault and blamed.fault.user_line:  # the op that goes wrong may lie far before the node that raises
        failure = replace(failure, user_line=blamed.fault.user_line, user_module=blamed.fault.user_module)
    whole = Specimen(case, failure, blamed)
    try:
        pieces = pieces or (onnx_pieces(worker, whole, toolchain) if reduces and not mishaps else [])
    except Died as death:
        mishaps.append(death)
    notes = (f"Cutting the model down gave no answer: {death.cause}." for death in mishaps)
    whole = replace(whole, blame=replace(whole.blame, evidence=(*whole.blame.evidence, *notes)))
    is_covered = any(_says_the_same(piece, whole) for piece in pieces)
    return [Problem(part, whole) for part in (pieces if is_covered else [whole, *pieces])]


def _says_the_same(piece: Specimen, whole: Specimen) -> bool:
    return piece.failure.symptom == whole.failure.symptom and whole.blame.project in (piece.blame.project, UNDETERMINED)
