"""Puts a user's own files through the oracles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from corpus.findings import Specimen
from corpus.identity import signature
from fuzzer.triage.confirmation import confirm
from fuzzer.triage.failing_case import FailingCase, unexamined
from fuzzer.triage.reduce_model import reduce
from fuzzer.workers.pool import Pool
from fuzzer.workers.toolchain import Toolchain, opsets_by_exporter
from generators.program.program import Tensor
from oracles.blame.decide import blame
from oracles.cases import BadInput, Case, OnnxFile, Script, Step
from oracles.given_sizes import GivenSizes
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died, in_worker
from oracles.results.failures import Depth, Judgement, Verdict
from oracles.results.installed import Inventory

if TYPE_CHECKING:
    from oracles.subjects import onnx_file
else:
    onnx_file = in_worker("oracles.subjects.onnx_file")


@dataclass(frozen=True)
class Checked:
    """What came of one file. Without specimens, an error or anything unchecked, it passed."""

    file: str
    specimens: tuple[Specimen, ...] = ()
    depths: Mapping[str, Depth] = field(default_factory=dict)
    error: BaseException | None = None
    unchecked: tuple[str, ...] = ()  # all that was not compared
    caveats: tuple[str, ...] = ()  # those of these that no specimen tells of
    made_up: Mapping[str, Tensor] = field(default_factory=dict)  # the inputs, if the file came without any


@dataclass(frozen=True)
class Checker:
    toolchain: Toolchain
    exporter: str
    opset: int
    inputs: str | None = None
    reduces: bool = True
    steps: tuple[Step, ...] = ()
    keeps: bool = False  # whether the specimens go into a corpus
    sizes: GivenSizes | None = None  # for made-up inputs

    def check_all(self, pool: Pool, files: Sequence[str]) -> Iterator[Checked]:
        """In the order given."""
        done: dict[int, Checked] = {}
        turn = 0
        for (index, file), task in pool.map(
            lambda worker, item: self._check(worker, item[1]), enumerate(files), self.toolchain.slots
        ):
            done[index] = Checked(file, error=task.exception()) if task.exception() else task.result()
            while turn in done:
                yield done.pop(turn)
                turn += 1

    def _check(self, worker: WorkerClient, file: str) -> Checked:
        case = replace(self._case(worker, Path(file)), steps=self.steps)
        try:
            judgement = _confirmed(worker, case, worker.judge(case, self.toolchain.names))
            specimens = [
                Specimen(case, failure, blame(worker, case, failure, self.toolchain.witnesses))
                if failure.verdict == Verdict.BUG
                else unexamined(FailingCase(case, failure, {}))
                for failure in judgement.failures
            ]
            specimens = [part for specimen in specimens for part in self._cut_down(worker, specimen)]
            if self.keeps:
                specimens = [replace(one, case=worker.call(onnx_file.for_keeping, one.case)) for one in specimens]
        finally:
            # A script may have changed anything in its process, and a large model's weights last as long as that.
            if case.subject.script or (isinstance(case.subject, OnnxFile) and case.subject.path):
                worker.runner.retire()
        distinct = tuple({signature(one): one for one in specimens}.values())
        caveats = tuple(dict.fromkeys(judgement.caveats))
        made_up = dict(case.subject.feeds) if isinstance(case.subject, OnnxFile) and case.subject.is_made_up else {}
        return Checked(file, distinct, judgement.depths, None, judgement.unchecked, caveats, made_up=made_up)

    def _cut_down(self, worker: WorkerClient, whole: Specimen) -> list[Specimen]:
        """The whole model's failure stays beside its pieces, unless one of them says the same."""
        if not self.reduces or whole.failure.verdict != Verdict.BUG:
            return [whole]
        earlier = len(worker.deaths)
        pieces = reduce(worker, whole, self.toolchain)
        if not pieces and worker.deaths[earlier:]:
            mishap = f"Cutting the model down gave no answer: {worker.deaths[-1].cause}."
            return [replace(whole, blame=replace(whole.blame, evidence=(*whole.blame.evidence, mishap)))]
        said = [(piece.failure.symptom, piece.blame.project) for piece in pieces]
        return pieces if (whole.failure.symptom, whole.blame.project) in said else [whole, *pieces]

    def _case(self, worker: WorkerClient, path: Path) -> Case:
        if not path.is_file():
            raise BadInput("this is a folder: name the files in it" if path.is_dir() else "there is no such file")
        if path.stat().st_size == 0:
            raise BadInput("the file is empty")
        if path.suffix == ".py":
            return Case(Script(str(path.absolute())), self.exporter, self.opset)
        if path.suffix.lower() != ".onnx":
            raise BadInput("only .py and .onnx files can be checked")
        try:
            # If the model kills a runtime while inputs are tried on it, the judge is the one to say so.
            where = str(path.absolute())
            case = worker.attempt(onnx_file.read_case, where, self.inputs, sizes=self.sizes)
            return case or worker.call(onnx_file.read_case, where, self.inputs, tries_inputs=False, sizes=self.sizes)
        except Died as death:
            raise BadInput(f"while the file is read, {death.cause}") from death


def _confirmed(worker: WorkerClient, case: Case, judgement: Judgement) -> Judgement:
    """A bug that does not show again in a fresh process is none, and no pass either."""
    lost = [bug for bug in judgement.bugs if confirm(worker, case, bug) is None]
    return replace(
        judgement,
        failures=tuple(failure for failure in judgement.failures if failure not in lost),
        caveats=(*judgement.caveats, *(f"this showed once, and not again: {bug.message}" for bug in lost)),
    )


def exporter_and_opset(inventory: Inventory, name: str | None, opset: int | None) -> tuple[str, int]:
    """Torch's own defaults, as far as the user's choices allow."""
    able = opsets_by_exporter(inventory, [name] if name else [], [] if opset is None else [opset])
    exporter = max((one for one in inventory.exporters if one.name in able), key=lambda one: one.is_torchs_default)
    return exporter.name, opset or exporter.default_opset
