"""A failure on its way to becoming a finding."""

from dataclasses import dataclass

from corpus.findings import Specimen
from generators.program.traits import TraitsByOp
from oracles.cases import Case
from oracles.results.blame import EXPORTER, UNDETERMINED, Blame
from oracles.results.failures import Failure, Verdict


@dataclass(frozen=True)
class FailingCase:
    case: Case
    failure: Failure
    traits: TraitsByOp


def unexamined(failing: FailingCase) -> Specimen:
    """A refusal is plainly the refuser's. For anything else, blame takes experiments."""
    failure = failing.failure
    project = (failure.backend or failure.project or EXPORTER) if failure.verdict == Verdict.GAP else UNDETERMINED
    return Specimen(failing.case, failure, Blame(project), failing.traits)
