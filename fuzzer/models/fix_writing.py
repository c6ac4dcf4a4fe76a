"""Writes an `export.py`, once it has run in a fresh process and its model has passed."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.models.files import is_a_torch_model
from fuzzer.models.fix_results import WrittenExport
from fuzzer.models.fix_search import Standard
from fuzzer.workers.plugins import is_file
from fuzzer.workers.process import WorkerSettings
from oracles import messages
from oracles.cases import BadInput, Case
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.installed import Inventory
from oracles.workarounds.cures import CuredScript

if TYPE_CHECKING:
    from oracles.repro import export_script
else:
    export_script = in_worker("oracles.repro.export_script")

_SCRIPT, _MODEL = "export.py", "model.onnx"


class NotWritten(Exception):
    """The message says what is wrong with the export.py."""


def make_folder(folder: Path, files: Sequence[str]) -> None:
    """Before any work is done that could not be saved."""
    by_stem: dict[str, Path] = {}
    for model in map(Path, filter(is_a_torch_model, files)):
        if (other := by_stem.setdefault(model.stem, model)).resolve() != model.resolve():
            raise BadInput(f"--fix would write {folder / model.stem / _SCRIPT} for both {other} and {model}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInput(f"--fix cannot write to the folder {folder}: {error.strerror}") from error


@dataclass(frozen=True)
class ExportWriter:
    folder: Path  # in which each model gets one of its own
    inventory: Inventory
    settings: WorkerSettings

    def write(self, worker: WorkerClient, case: Case, standard: Standard) -> WrittenExport:
        """Raises `NotWritten`."""
        # A script may read files by their place in its own folder, or in the current one.
        own_folder = Path(case.subject.script).parent
        try:
            return self._write_to_run_in(own_folder, worker, case, standard)
        except NotWritten:
            if own_folder.samefile("."):
                raise
            return self._write_to_run_in(Path.cwd(), worker, case, standard)

    def _write_to_run_in(self, folder: Path, worker: WorkerClient, case: Case, standard: Standard) -> WrittenExport:
        assert isinstance(case.subject, CuredScript)
        model, changes = Path(case.subject.script), tuple(map(str, case.subject.cures))
        summary = f"Exports {model.name!r} {', and '.join(changes)}. Writes {_MODEL} beside this file."
        plugins = [self._source_of(Path(plugin)) for plugin in self.settings.plugins if is_file(plugin)]
        paths = self._source_of(model), self._source_of(folder)
        text = worker.call(export_script.export_script, case, summary, *paths, plugins)
        target = self.folder / model.stem / _SCRIPT
        # Beside its final place, so that its relative paths hold.
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".trying-") as scratch:
            draft = Path(scratch, _SCRIPT)
            draft.write_text(text, encoding="utf-8")
            worker.runner.retire()  # a user's model may be too large to hold twice
            self._run(draft)
            judged = standard.hold(worker, self._of_the_file(case, draft.with_name(_MODEL))).inputs_judged
            if not judged:
                raise NotWritten(f"the {_MODEL} that a fresh process writes does not")
            try:
                target.parent.mkdir(exist_ok=True)
                draft.replace(target)
            except OSError as error:
                raise BadInput(f"cannot write {target}: {error.strerror}") from error
        return WrittenExport(str(target), changes, case.exporter, case.opset, judged)

    def _run(self, script: Path) -> None:
        try:
            done = subprocess.run(
                [sys.executable, script.name],
                cwd=script.parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                timeout=self.settings.seconds,
            )
        except subprocess.TimeoutExpired as error:
            raise NotWritten(f"its {_SCRIPT} takes more than {self.settings.seconds:g} s") from error
        if done.returncode or not script.with_name(_MODEL).exists():
            last_line = messages.first_line(done.stderr.strip().rpartition("\n")[2])
            raise NotWritten(f"its {_SCRIPT} ends with the status {done.returncode}: {last_line or 'no model'}")

    def _of_the_file(self, case: Case, file: Path) -> Case:
        """The file has been through the steps already, and through a conversion that the exporter does not do."""
        assert isinstance(case.subject, CuredScript)
        exporter = self.inventory.exporter(case.exporter)
        opset = case.opset if case.opset in exporter.converts_to else exporter.nearest_opset(case.opset)
        return Case(replace(case.subject, file=str(file.absolute())), case.exporter, opset)

    def _source_of(self, path: Path) -> str:
        """Within the current folder, a path is relative to export.py, so that both can be moved or committed."""
        path, folder = path.parent.resolve() / path.name, self.folder.resolve()
        if path.is_relative_to(Path.cwd()) and folder.is_relative_to(Path.cwd()):
            return f"os.path.join(HERE, {Path('..', os.path.relpath(path, folder)).as_posix()!r})"
        return repr(str(path))
