"""`fuzz check`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fuzzer.cli import flags, gate
from fuzzer.cli.known import known_ids
from fuzzer.cli.terminal import Exit
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.system import Warm, core_count
from fuzzer.workers.toolchain import assemble, take_inventory
from oracles.cases import BadInput, Step
from oracles.given_sizes import GivenSizes
from oracles.remote import in_worker
from oracles.results.blame import MODEL

if TYPE_CHECKING:
    from oracles.pipeline import probing
else:
    probing = in_worker("oracles.pipeline.probing")


def check(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="A .py, .pt2, TorchScript .pt or .onnx file.")],
    opset: Annotated[int | None, typer.Option(metavar="N", help="For a torch model.  [default: torch's]")] = None,
    exporter: Annotated[str | None, typer.Option(metavar="NAME", help="For a torch model.  [default: torch's]")] = None,
    backend: gate.Backends = None,
    transform: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[:OPTION]",
            help="Apply this to the model first, such as onnxslim or version-converter:13. Repeatable, in order.",
        ),
    ] = None,
    inputs: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="An .npz file with the inputs of an .onnx, .pt or .pt2 file."),
    ] = None,
    shape: gate.Shapes = None,
    dim: gate.Dims = None,
    search: gate.Searches = True,
    time: gate.SearchTime = None,
    reduce: Annotated[bool, typer.Option(help="Cut a failing model down to the ops at fault.")] = True,
    fix: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            callback=flags.with_home,
            help="On a bug or a gap, look for an export that works, and write it as DIR/STEM/export.py.",
        ),
    ] = None,
    fail_on: gate.FailOnLevel = gate.FailOn.BUG,
    known: gate.Known = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="PYTHON", callback=flags.with_home, help="A bug that this Python has too never fails the command."
        ),
    ] = None,
    junit_path: flags.Junit = None,
    workers: flags.Workers = None,
    case_time: flags.CaseTime = "10m",
    case_memory: flags.CaseMemory = 4 * WorkerSettings.megabytes,
    plugin: flags.Plugins = None,
    corpus_path: Annotated[
        Path | None, typer.Option("--corpus", callback=flags.with_home, help="Store the findings in this corpus.")
    ] = None,
    as_json: flags.AsJson = False,
) -> Exit:
    """Put your own models through the oracles, and look for the inputs that break them.

    A .py file defines `model` and `inputs`, and is run as it is: check only files that you trust.

    Example: fuzz check model.py --exporter torchscript --opset 17
    """
    from corpus.store.corpus import Corpus
    from fuzzer.models.baseline import Baseline
    from fuzzer.models.check import Checker, FollowUp, for_keeping
    from fuzzer.models.files import Reader, exporter_and_opset, is_a_torch_model
    from fuzzer.models.fix import Fixer
    from fuzzer.models.fix_writing import ExportWriter, make_folder
    from fuzzer.models.input_search import Budget
    from fuzzer.recheck.other_python import OtherPython

    plugins, budget = all_plugins(plugin), gate.budget_of(search, time)
    sizes = GivenSizes.parse(shape or (), dim or ())
    if sizes and (inputs or not any(file.lower().endswith(".onnx") for file in files)):
        raise BadInput("--shape and --dim are for the made-up inputs of an .onnx file, and do not go with --inputs")
    has_torch_models = any(map(is_a_torch_model, files))
    warm = Warm((exporter,) if exporter else (), (opset,) if opset else ()) if has_torch_models else None
    settings = WorkerSettings(flags.duration(case_time, "--case-time"), case_memory, plugins, warm, recycles=False)
    plugin_names = tuple(Path(path).name for path in plugins)
    outcome = gate.Gate("fuzz check", fail_on, as_json, junit_path, known_ids(known), plugin_names)
    follow_ups: list[FollowUp] = []
    if fix:
        make_folder(fix, files)
    with ExitStack() as stack:
        corpus = stack.enter_context(Corpus(corpus_path, create=True)) if corpus_path else None
        if baseline:
            other = stack.enter_context(OtherPython(baseline, plugins))
            other.require_a_start()
            follow_ups.append(Baseline(other, plugin_names).excuse)
        pool = stack.enter_context(Pool(min(workers or core_count(), len(files)), settings))
        inventory = take_inventory(pool)
        exporter_and_opset(inventory, exporter, opset)  # a wrong flag is one error, not one for each file
        steps = tuple(Step.parse(name) for name in transform or ())
        versions = pool.call(probing.transform_versions, steps)
        toolchain = assemble(pool, inventory, backend or ["onnxruntime"])
        if corpus:
            outcome.store = corpus, corpus.begin(None, {"check": len(files)}, toolchain.versions() | versions, plugins)
            outcome.known = outcome.known.resolved_in(corpus)
            follow_ups.append(for_keeping)
        if fix:  # last, since it replaces the worker
            follow_ups.append(Fixer(toolchain, budget or Budget(), ExportWriter(fix, inventory, settings)).fix)
        reader = Reader(inventory, exporter, opset, str(inputs.absolute()) if inputs else None, sizes, steps)
        outcome.take(Checker(toolchain, budget, reduce, follow_ups).check_all(pool, files, reader.read))
    curable = (row for row in outcome.rows if row["verdict"] in ("bug", "gap") and row["blame"] != MODEL)
    if not fix and any(is_a_torch_model(row["file"]) for row in curable):
        outcome.write("To look for an export that works, add --fix DIR.")
    return outcome.close()
