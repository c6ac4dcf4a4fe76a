"""A failure on its way to becoming a finding."""

from dataclasses import dataclass

from corpus import identity
from corpus.findings import Outline, Specimen
from generators.program.traits import TraitsByOp
from oracles.cases import Case
from oracles.results.blame import EXPORTER, UNDETERMINED, Blame
from oracles.results.failures import Failure, Verdict
from oracles.results.installed import Inventory


@dataclass(frozen=True)
class FailingCase:
    case: Case
    failure: Failure
    traits: TraitsByOp

    def is_converted(self, inventory: Inventory) -> bool:
        """Whether the model is exported at another opset, and converted to this one."""
        return bool(self.case.exporter) and self.case.opset not in inventory.exporter(self.case.exporter).opsets

    def is_irreducible(self, inventory: Inventory) -> bool:
        """Whether it is plain, with no experiment, that there is neither a call nor a conversion to take out."""
        program = self.case.subject.program
        return program is not None and len(program.all_calls) == 1 and not self.is_converted(inventory)

    def outline(self, inventory: Inventory) -> Outline:
        """Only for one whose graph is reduced."""
        return identity.outline(self.case, self.failure, self.traits, self.is_converted(inventory))


def unexamined(failing: FailingCase) -> Specimen:
    """A refusal is plainly the refuser's. For anything else, blame takes experiments."""
    failure = failing.failure
    project = (failure.backend or failure.project or EXPORTER) if failure.verdict == Verdict.GAP else UNDETERMINED
    return Specimen(failing.case, failure, Blame(project), failing.traits)
