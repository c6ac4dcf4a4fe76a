"""`fuzz check`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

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
from generators.program.program import Tensor
from oracles.cases import BadInput, Step
from oracles.given_sizes import GivenSizes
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
    UNSPECIFIED = "unspecified"

    @property
    def verdicts(self) -> set[Verdict]:
        """Each level takes in those before it."""
        levels = list(FailOn)
        return {Verdict(level) for level in levels[: levels.index(self) + 1]}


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
            metavar="NAME[:OPTION]",
            help="Apply this to the model first, such as version-converter:13. Repeatable, in order.",
        ),
    ] = None,
    inputs: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="An .npz file with the inputs of an .onnx model.")
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=1x3x224x224", help="The shape of a made-up input of an .onnx model. Repeatable."),
    ] = None,
    dim: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N", help="The size of a named axis of those inputs. Repeatable.")
    ] = None,
    reduce: Annotated[bool, typer.Option(help="Cut a failing model down to the ops at fault.")] = True,
    fail_on: Annotated[
        FailOn, typer.Option(help="Also exit 1 on a refusal (gap), or on all that was not compared (unspecified).")
    ] = FailOn.BUG,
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
    sizes = GivenSizes.parse(shape or (), dim or ())
    if sizes and (inputs or not any(file.lower().endswith(".onnx") for file in files)):
        raise BadInput("--shape and --dim are for the made-up inputs of an .onnx file, and do not go with --inputs")
    has_scripts = any(file.endswith(".py") for file in files)
    warm = ((exporter,) if exporter else (), (opset,) if opset else ()) if has_scripts else None
    settings = WorkerSettings(flags.duration(case_time, "--case-time"), case_memory, plugins, warm, recycles=False)
    failing = fail_on.verdicts
    rows: list[dict[str, Any]] = []
    status = Exit.DONE
    with ExitStack() as stack:
        corpus = stack.enter_context(Corpus(corpus_path, create=True)) if corpus_path else None
        pool = stack.enter_context(Pool(min(workers or core_count(), len(files)), settings))
        inventory = take_inventory(pool)
        choice = exporter_and_opset(inventory, exporter, opset)
        steps = tuple(Step.parse(name) for name in transform or ())
        versions = pool.call(probing.transform_versions, steps)
        toolchain = assemble(pool, inventory, backend or ["onnxruntime"])
        origin = corpus.begin(None, {"check": len(files)}, toolchain.versions() | versions, plugins) if corpus else None
        checker = Checker(
            toolchain,
            *choice,
            str(inputs.absolute()) if inputs else None,
            reduce,
            steps,
            keeps=bool(corpus),
            sizes=sizes,
        )
        try:
            for checked in checker.check_all(pool, files):
                stored = [_store(corpus, origin, one) if corpus and origin else None for one in checked.specimens]
                rows += _rows(checked, stored)
                if checked.error:
                    status = max(status, terminal.complain(checked.error, checked.file))
                else:
                    _show(checked, stored, write)
                if any(row["verdict"] in failing for row in rows):
                    status = max(status, Exit.BUGS)
        except KeyboardInterrupt:
            status = Exit.INTERRUPTED
    if junit_path:
        terminal.write_file(junit_path, junit("fuzz check", [_entry(row, failing) for row in rows]))
    if as_json:
        terminal.show_json(rows)
    return status


class _Stored(NamedTuple):
    id: str
    is_new: bool


def _store(corpus: "Corpus", origin: "Origin", specimen: Specimen) -> _Stored:
    with corpus.writing():
        stored = _Stored(*corpus.add(specimen, origin))
        corpus.record_hits(origin, {Hit(stored.id, specimen.case.opset, ""): 1})
    return stored


def _rows(checked: "Checked", stored: list[_Stored | None]) -> list[dict[str, Any]]:
    keys = ("verdict", "symptom", "blame", "site", "backend", "depth", "message", "line", "ops", "id", "error")
    blank = {
        "file": checked.file,
        **dict.fromkeys(keys),
        "depths": dict(checked.depths),
        "unchecked": checked.unchecked,
        "made_up_inputs": {name: tensor.shape for name, tensor in checked.made_up.items()} or None,
    }
    if checked.error:
        return [blank | {"error": str(checked.error) if isinstance(checked.error, BadInput) else "internal error"}]
    rows = [
        blank | _fields(one) | {"id": kept and kept.id} for one, kept in zip(checked.specimens, stored, strict=True)
    ]
    if checked.caveats:
        rows.append(blank | {"verdict": Verdict.UNSPECIFIED, "message": "; ".join(checked.caveats)})
    return rows or [blank | {"verdict": Verdict.PASS}]


def _fields(specimen: Specimen) -> dict[str, Any]:
    failure = specimen.failure
    return {
        "verdict": failure.verdict,
        "symptom": failure.symptom,
        "blame": specimen.blame.project,
        "site": titles.describe_site(specimen.blame.site) or None,
        "backend": failure.backend or None,
        "depth": failure.depth,
        "message": failure.message,
        "line": failure.user_line or None,
        "ops": specimen.ops or None,
    }


def _entry(row: dict[str, Any], failing: set[Verdict]) -> Entry:
    if row["error"]:
        return Entry(row["file"], "check", "error", row["error"])
    name = " ".join(filter(None, [row["symptom"] or "check", row["line"]]))
    if row["verdict"] == Verdict.PASS:
        return Entry(row["file"], name)
    return Entry(row["file"], name, "failure" if row["verdict"] in failing else "skipped", row["message"])


def _show(checked: "Checked", stored: list[_Stored | None], write: Callable[..., None]) -> None:
    for specimen, kept in zip(checked.specimens, stored, strict=True):
        failure, blame = specimen.failure, specimen.blame
        who = f", blame: {blame.project}" if failure.verdict != Verdict.UNSPECIFIED else ""
        where = f", in {titles.describe_site(blame.site)}" if blame.site else ""
        write(f"{checked.file}: ", (failure.verdict, _STYLES[failure.verdict]), f" ({failure.symptom}{who}{where})")
        for line in filter(None, _details(specimen)):
            write(f"    {line}")
        if kept:
            write(f"    Stored as {kept.id}." if kept.is_new else f"    Already known as {kept.id}.")
    if checked.caveats:
        write(f"{checked.file}: ", (Verdict.UNSPECIFIED, _STYLES[Verdict.UNSPECIFIED]), " (not all was compared)")
        for caveat in checked.caveats:
            write(f"    {caveat}")
    elif not checked.specimens:
        depths = "; ".join(f"{name}: {depth.meaning}" for name, depth in checked.depths.items())
        write(f"{checked.file}: ", (Verdict.PASS, _STYLES[Verdict.PASS]), (f" ({depths})", "dim"))
    if checked.made_up:
        how = "Give others with --inputs, --shape or --dim."
        write((f"    Its inputs were made up: {_shapes(checked.made_up)}. {how}", "dim"))


def _shapes(tensors: Mapping[str, Tensor]) -> str:
    """A cache has dozens of inputs of one form."""
    forms: dict[str, list[str]] = {}
    for name, tensor in tensors.items():
        forms.setdefault(f"{tensor.dtype}{list(tensor.shape)}", []).append(name)
    named = {
        form: ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
        for form, names in forms.items()
    }
    return "; ".join(f"{names} {form}" for form, names in named.items())


def _details(specimen: Specimen) -> Iterator[str]:
    failure = specimen.failure
    if specimen.ops:
        yield f"Cut down to: {titles.title(specimen)}"
    yield failure.message
    yield failure.user_line
    if failure.depth:
        yield f"{failure.backend}: {failure.depth.meaning}"
    yield from specimen.blame.evidence
    yield from (f"See {location}" for location in specimen.blame.translators[:3])
