"""Holds a shipped ONNX file against its original, by way of `check`."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from corpus.findings import Specimen
from fuzzer.models.check import Checker
from fuzzer.models.checked import Checked
from fuzzer.models.files import TORCH_SUFFIXES, Opened, Reader, require_a_file
from fuzzer.models.input_search import Budget
from fuzzer.workers.toolchain import Toolchain
from oracles.cases import BadInput, Script
from oracles.comparing.subject import Comparison, Recording, Tolerance
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.blame import Divergence
from oracles.results.failures import DEATHS, Verdict

if TYPE_CHECKING:
    from oracles.pipeline import comparisons
else:
    comparisons = in_worker("oracles.pipeline.comparisons")


def tolerance_of(atol: float | None, rtol: float | None) -> Tolerance | None:
    """One that is left out is 0, if the other is given."""
    for name, value in (("atol", atol), ("rtol", rtol)):
        if value is not None and not 0 <= value < math.inf:
            raise BadInput(f"{name} must be a number of 0 or more, not {value}")
    return None if atol is None and rtol is None else Tolerance(atol or 0.0, rtol or 0.0)


def comparer(toolchain: Toolchain, budget: Budget | None) -> Checker:
    """Nothing is cut down, since a piece of the file has no original."""
    return Checker(toolchain, budget, reduces=False, follow_ups=[_with_places, partial(_measured, toolchain)])


@dataclass(frozen=True)
class ComparisonReader:
    expected: str | Script  # the path of the original, or a model of this process
    reader: Reader
    tolerance: Tolerance | None = None

    def read(self, worker: WorkerClient, file: str) -> Opened:
        path = Path(file).absolute()
        require_a_file(path)
        if path.suffix.lower() != ".onnx":
            raise BadInput("this is no .onnx file: name the original first, and then the file that is shipped")
        comparison, warnings = self._comparison(worker, str(path), self.reader)
        is_free = comparison.is_made_up and not self.reader.sizes
        if is_free and (sizes := worker.attempt(comparisons.sizes_that_fit, comparison.case)):
            comparison, _ = self._comparison(worker, str(path), replace(self.reader, sizes=sizes))
            warnings += (f"it has fixed sizes for {', '.join([*sizes.dims, *sizes.shapes])}, unlike its original",)
        return Opened(comparison.case, warnings)

    def _comparison(self, worker: WorkerClient, shipped: str, reader: Reader) -> tuple[Comparison, tuple[str, ...]]:
        compared_with = partial(Comparison, path=shipped, inputs=reader.inputs or "", tolerance=self.tolerance)
        if isinstance(self.expected, Script):
            opened = reader.torch_model(worker, self.expected)
            return compared_with(opened.case), opened.warnings
        path = Path(self.expected).absolute()
        try:
            require_a_file(path)
            if path.suffix.lower() == ".npz":
                return compared_with(Recording(str(path))), ()
            if path.suffix.lower() not in (*TORCH_SUFFIXES, ".onnx"):
                raise BadInput("it must be a .py, .pt2, .pt, .onnx or .npz file")
            opened = reader.read(worker, self.expected)
        except BadInput as reason:
            raise BadInput(f"its original, {self.expected}: {reason}") from reason
        return compared_with(opened.case), opened.warnings


def _with_places(worker: WorkerClient, checked: Checked) -> Checked:
    """Only blame has found where in the user's model a difference begins."""

    def placed(specimen: Specimen) -> Specimen:
        if not isinstance(site := specimen.blame.site, Divergence):
            return specimen
        return replace(specimen, failure=replace(specimen.failure, user_line=site.line, user_module=site.module))

    problems = (replace(one, specimen=placed(one.specimen), whole=placed(one.whole)) for one in checked.problems)
    return replace(checked, problems=tuple(problems))


def _measured(toolchain: Toolchain, worker: WorkerClient, checked: Checked) -> Checked:
    """On the input that shows the first bug, or else on the example."""
    assert checked.case is not None
    bugs = [problem.whole for problem in checked.problems if problem.verdict == Verdict.BUG]
    if any(bug.failure.symptom in DEATHS for bug in bugs):
        return checked
    case, run = (bugs[0].case, bugs[0].failure.run) if bugs else (checked.case, 0)
    return replace(checked, measurement=worker.attempt(comparisons.measure, case, toolchain.names, run))
