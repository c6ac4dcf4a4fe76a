"""`fuzz check`."""

from collections.abc import Callable
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corpus.findings import Hit, Specimen
from corpus.output import titles
from corpus.output.junit import Entry, junit
from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.system import core_count
from fuzzer.workers.toolchain import assemble, take_inventory
from oracles.cases import BadInput, Step
from oracles.remote import in_worker
from oracles.results.failures import Verdict

if TYPE_CHECKING:
    from corpus.store.corpus import Corpus, Origin
    from fuzzer.models.check import Checked
    from oracles.pipeline import probing
else:
    probing = in_worker("oracles.pipeline.probing")

_STYLES = {Verdict.PASS: "green", Verdict.BUG: "red", Verdict.GAP: "yellow", Verdict.UNSPECIFIED: "yellow"}


class FailOn(StrEnum):
    BUG = "bug"
    GAP = "gap"


def check(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="An .onnx model, or a .py file.")],
    opset: Annotated[int | None, typer.Option(metavar="N", help="For .py files.  [default: torch's]")] = None,
    exporter: Annotated[str | None, typer.Option(metavar="NAME", help="For .py files.  [default: torch's]")] = None,
    backend: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeatable.  [default: onnxruntime]")
    ] = None,
    transform: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[:OPTION]", help="Apply this to the model before it is checked. Repeatable, in order."
        ),
    ] = None,
    inputs: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="An .npz file with the inputs of an .onnx model.")
    ] = None,
    reduce: Annotated[bool, typer.Option(help="Cut a failing model down to the ops at fault.")] = True,
    fail_on: Annotated[FailOn, typer.Option(help="With gap, a refusal also makes the exit status 1.")] = FailOn.BUG,
    junit_path: flags.Junit = None,
    workers: flags.Workers = None,
    case_time: flags.CaseTime = "10m",
    case_memory: flags.CaseMemory = 4 * WorkerSettings.megabytes,
    plugin: flags.Plugins = None,
    corpus_path: Annotated[Path | None, typer.Option("--corpus", help="Store the findings in this corpus.")] = None,
    as_json: flags.AsJson = False,
) -> Exit:
    """Put your own models through the oracles.

    A .py file defines `model` and `inputs`, and is run as it is: check only files that you trust.

    Example: fuzz check model.py --exporter torchscript --opset 17
    """
    from corpus.store.corpus import Corpus
    from fuzzer.models.check import Checker, exporter_and_opset

    plugins, write = all_plugins(plugin), terminal.say if as_json else terminal.show
    has_scripts = any(file.endswith(".py") for file in files)
    warm = ((exporter,) if exporter else (), (opset,) if opset else ()) if has_scripts else None
    settings = WorkerSettings(flags.duration(case_time, "--case-time"), case_memory, plugins, warm, recycles=False)
    failing = {Verdict.BUG, Verdict(fail_on)}
    rows: list[dict[str, Any]] = []
    status = Exit.DONE
    with ExitStack() as stack:
        corpus = stack.enter_context(Corpus(corpus_path, create=True)) if corpus_path else None
        pool = stack.enter_context(Pool(min(workers or core_count(), len(files)), settings))
        inventory = take_inventory(pool)
        choice = exporter_and_opset(inventory, exporter, opset)
        steps = tuple(Step.parse(name) for name in transform or ())
        pool.call(probing.require_transforms, steps)
        toolchain = assemble(pool, inventory, backend or ["onnxruntime"])
        origin = corpus.begin(None, {"check": len(files)}, toolchain.versions(), plugins) if corpus else None
        checker = Checker(toolchain, *choice, str(inputs.absolute()) if inputs else None, reduce, steps)
        try:
            for checked in checker.check_all(pool, files):
                ids = [_store(corpus, origin, one) if corpus and origin else None for one in checked.specimens]
                rows += _rows(checked, ids)
                if checked.error:
                    status = max(status, terminal.complain(checked.error, checked.file))
                else:
                    _show(checked, ids, write)
                status = max(status, Exit(any(one.failure.verdict in failing for one in checked.specimens)))
        except KeyboardInterrupt:
            status = Exit.INTERRUPTED
    if junit_path:
        terminal.write_file(junit_path, junit("fuzz check", [_entry(row, failing) for row in rows]))
    if as_json:
        terminal.show_json(rows)
    return status


def _store(corpus: "Corpus", origin: "Origin", specimen: Specimen) -> str:
    with corpus.writing():
        finding, _ = corpus.add(specimen, origin)
        corpus.record_hits(origin, {Hit(finding, specimen.case.opset, ""): 1})
    return finding


def _rows(checked: "Checked", ids: list[str | None]) -> list[dict[str, Any]]:
    keys = ("verdict", "symptom", "blame", "backend", "depth", "message", "line", "ops", "id", "error")
    blank = {"file": checked.file, **dict.fromkeys(keys), "depths": dict(checked.depths)}
    if checked.error:
        return [blank | {"error": str(checked.error) if isinstance(checked.error, BadInput) else "internal error"}]
    return [
        blank
        | {"verdict": one.failure.verdict, "symptom": one.failure.symptom, "blame": one.blame.project, "id": finding}
        | {"backend": one.failure.backend or None, "depth": one.failure.depth}
        | {"message": one.failure.message, "line": one.failure.user_line or None, "ops": one.ops or None}
        for one, finding in zip(checked.specimens, ids, strict=True)
    ] or [blank | {"verdict": Verdict.PASS}]


def _entry(row: dict[str, Any], failing: set[Verdict]) -> Entry:
    if row["error"]:
        return Entry(row["file"], "check", "error", row["error"])
    name = " ".join(filter(None, [row["symptom"] or "check", row["line"]]))
    if row["verdict"] == Verdict.PASS:
        return Entry(row["file"], name)
    return Entry(row["file"], name, "failure" if row["verdict"] in failing else "skipped", row["message"])


def _show(checked: "Checked", ids: list[str | None], write: Callable[..., None]) -> None:
    if not checked.specimens:
        depths = "; ".join(f"{name}: {depth.meaning}" for name, depth in checked.depths.items())
        write(f"{checked.file}: ", ("pass", _STYLES[Verdict.PASS]), (f" ({depths})", "dim"))
    for specimen, finding in zip(checked.specimens, ids, strict=True):
        failure, blame = specimen.failure, specimen.blame
        who = f", blame: {blame.project}" if failure.verdict != Verdict.UNSPECIFIED else ""
        write(f"{checked.file}: ", (failure.verdict, _STYLES[failure.verdict]), f" ({failure.symptom}{who})")
        if specimen.ops:
            write(f"    Cut down to: {titles.title(specimen)}")
        depth = f"{failure.backend}: {failure.depth.meaning}" if failure.depth else ""
        pointers = [f"See {location}" for location in blame.translators[:3]]
        for line in (
            failure.message,
            failure.user_line,
            depth,
            *blame.evidence,
            *pointers,
            finding and f"Stored as {finding}.",
        ):
            if line:
                write(f"    {line}")
