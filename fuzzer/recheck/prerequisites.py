"""Takes stored findings up again. A corpus names the files that a finding needs, but only the user can load them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from corpus.findings import Finding, Specimen
from corpus.scripts import ScriptFile
from fuzzer.workers.pool import Pool
from fuzzer.workers.toolchain import Toolchain, assemble, take_inventory
from oracles.cases import BadInput, OnnxFile, Script, Subject

if TYPE_CHECKING:
    from corpus.store.corpus import Corpus


@dataclass(frozen=True)
class UserFiles:
    """The Python files that the user has named on this command line."""

    plugins: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()

    def named(self, name: str) -> list[str]:
        return [path for path in self.scripts if Path(path).name == name]

    def missing_plugins(self, finding: Finding) -> str:
        """What to tell the user, or nothing."""
        missing = [name for name in finding.plugins if name not in {Path(path).name for path in self.plugins}]
        return f"it was found with the plugin {', '.join(missing)}: name it with --plugin" if missing else ""


def toolchain_for(pool: Pool, findings: Sequence[Finding]) -> Toolchain:
    """With those of the findings' backends that work here."""
    inventory = take_inventory(pool)
    names = [one.name for one in inventory.backends if any(finding.backend == one.name for finding in findings)]
    return assemble(pool, inventory, names, required=False) if names else Toolchain(inventory, ())


def runnable(corpus: "Corpus", finding: Finding, toolchain: Toolchain, user_files: UserFiles) -> Specimen:
    """Raises `BadInput` with the reason why it cannot run here."""
    specimen = corpus.specimen(finding.id)
    case, backend, inventory = specimen.case, specimen.failure.backend, toolchain.inventory
    if backend and backend not in toolchain.names:
        known = next((one for one in toolchain.left_out if one.name == backend), None)
        hint = f"{known.problem}. Install it with: {known.install}" if known else user_files.missing_plugins(finding)
        raise BadInput(f"it needs the backend {backend}: {hint or 'there is none of that name'}")
    if case.exporter not in ("", *(exporter.name for exporter in inventory.exporters)):
        raise BadInput(f"there is no exporter {case.exporter!r}")
    calls = case.subject.program.all_calls if case.subject.program and not case.is_a_graph else ()
    if unknown := next((call.op for call in calls if call.op not in inventory.spellings), ""):
        reason = inventory.ops_left_out.get(unknown) or user_files.missing_plugins(finding)
        raise BadInput(reason or f"it calls {unknown!r}, which is not in the catalogue")
    for step in case.steps:
        transform = next((one for one in inventory.transforms if one.name == step.transform), None)
        if transform is None:
            raise BadInput(user_files.missing_plugins(finding) or f"there is no transform {step.transform!r}")
        if transform.problem:
            raise BadInput(f"{transform.problem}. Install it with: {transform.install}")
    return replace(specimen, case=replace(case, subject=_on_this_machine(corpus, finding, case.subject, user_files)))


def _on_this_machine(corpus: "Corpus", finding: Finding, subject: Subject, user_files: UserFiles) -> Subject:
    """A corpus never causes code to be loaded, so a script must be named. Data is also looked for beside the corpus."""
    if isinstance(subject, OnnxFile) and subject.path:
        return replace(subject, path=_data_file(corpus, subject.path, user_files))
    if not isinstance(subject, Script) or not (stored := corpus.script(finding.id)):
        return subject
    namesakes = user_files.named(stored.parts[0])
    if path := stored.which_of({path: ScriptFile.at(path) for path in namesakes}):
        return Script(path, subject.inputs and _data_file(corpus, subject.inputs, user_files))
    if namesakes:
        raise BadInput(f"it comes from {subject.script}, and not from another of that name: name it with --script")
    raise BadInput(f"it comes from the script {stored.parts[0]}: name it with --script")


def _data_file(corpus: "Corpus", place: str, user_files: UserFiles) -> str:
    for path in (*user_files.named(Path(place).name), str(corpus.folder / place)):
        if os.path.isfile(path):
            return path
    raise BadInput(f"it needs the file {place}, which is gone or has moved: name it with --script")
