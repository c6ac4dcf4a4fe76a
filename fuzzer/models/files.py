"""From a file that the user names, and the flags, to the case that is judged."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.workers.toolchain import opsets_by_exporter
from oracles.cases import BadInput, Case, Script, Step, inputs_beside
from oracles.given_sizes import GivenSizes
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died, in_worker
from oracles.results.installed import Inventory

if TYPE_CHECKING:
    from oracles.subjects import onnx_file, user_model
else:
    onnx_file = in_worker("oracles.subjects.onnx_file")
    user_model = in_worker("oracles.subjects.user_model")

TORCH_SUFFIXES = (".py", ".pt2", ".pt")


@dataclass(frozen=True)
class Opened:
    case: Case
    warnings: tuple[str, ...] = ()  # about the file, which is used all the same


@dataclass(frozen=True)
class Reader:
    """Its fields are the flags, which beat what a file says."""

    inventory: Inventory
    exporter: str | None = None
    opset: int | None = None
    inputs: str | None = None  # the path of an .npz file
    sizes: GivenSizes | None = None  # for made-up inputs
    steps: tuple[Step, ...] = ()

    def read(self, worker: WorkerClient, file: str) -> Opened:
        path = Path(file).absolute()
        require_a_file(path)
        if path.suffix.lower() in TORCH_SUFFIXES:
            return self.torch_model(worker, torch_script(path, self.inputs))
        if path.suffix.lower() != ".onnx":
            raise BadInput("only .py, .pt2, .pt and .onnx files can be checked")
        return Opened(self._onnx_file(worker, str(path)))

    def torch_model(self, worker: WorkerClient, script: Script) -> Opened:
        try:
            wishes = worker.call(user_model.export_wishes, script)
        except Died as death:
            raise BadInput(f"the model does not run in eager PyTorch: {death.cause}") from death
        opset = wishes.opset if self.opset is None else self.opset
        exporter, opset = exporter_and_opset(self.inventory, self.exporter or wishes.exporter, opset)
        return Opened(Case(script, exporter, opset, self.steps), wishes.warnings)

    def _onnx_file(self, worker: WorkerClient, path: str) -> Case:
        try:
            # If the model kills a runtime while inputs are tried on it, the judge is the one to say so.
            case = worker.attempt(onnx_file.read_case, path, self.inputs, sizes=self.sizes)
            case = case or worker.call(onnx_file.read_case, path, self.inputs, tries_inputs=False, sizes=self.sizes)
        except Died as death:
            raise BadInput(f"while the file is read, {death.cause}") from death
        return replace(case, steps=self.steps)


def torch_script(path: Path, inputs: str | None = None) -> Script:
    """A saved model's example is in `inputs`, or beside it, or within it."""
    if path.suffix.lower() == ".py":
        return Script(str(path))
    beside = inputs_beside(path)
    return Script(str(path), inputs or (str(beside) if beside.exists() else ""))


def is_a_torch_model(file: str) -> bool:
    return Path(file).suffix.lower() in TORCH_SUFFIXES


def require_a_file(path: Path) -> None:
    if not path.is_file():
        raise BadInput("this is a folder: name the files in it" if path.is_dir() else "there is no such file")
    if path.stat().st_size == 0:
        raise BadInput("the file is empty")


def exporter_and_opset(inventory: Inventory, name: str | None, opset: int | None) -> tuple[str, int]:
    """Torch's own defaults, as far as the user's choices allow."""
    able = opsets_by_exporter(inventory, [name] if name else [], [] if opset is None else [opset])
    exporter = max((one for one in inventory.exporters if one.name in able), key=lambda one: one.is_torchs_default)
    return exporter.name, opset or exporter.default_opset
