"""`fuzz compare`."""

from pathlib import Path
from typing import Annotated

import typer

from fuzzer.cli import flags, gate
from fuzzer.cli.known import known_ids
from fuzzer.cli.terminal import Exit
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.toolchain import assemble, take_inventory
from oracles.cases import BadInput
from oracles.given_sizes import GivenSizes


def compare(
    expected: Annotated[
        str,
        typer.Argument(metavar="EXPECTED", help="A .py, .pt2, .pt or .onnx file, or an .npz with inputs and outputs."),
    ],
    actual: Annotated[str, typer.Argument(metavar="ACTUAL.onnx", help="The file that you ship.")],
    inputs: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="An .npz file with inputs, in the place of EXPECTED's own."),
    ] = None,
    atol: Annotated[
        float | None, typer.Option(metavar="X", help="The absolute error allowed.  [default: by the file's precision]")
    ] = None,
    rtol: Annotated[
        float | None, typer.Option(metavar="X", help="The error allowed, relative to each element.")
    ] = None,
    backend: gate.Backends = None,
    shape: gate.Shapes = None,
    dim: gate.Dims = None,
    search: gate.Searches = True,
    time: gate.SearchTime = None,
    fail_on: gate.FailOnLevel = gate.FailOn.BUG,
    known: gate.Known = None,
    junit_path: flags.Junit = None,
    case_time: flags.CaseTime = "10m",
    case_memory: flags.CaseMemory = 4 * WorkerSettings.megabytes,
    plugin: flags.Plugins = None,
    as_json: flags.AsJson = False,
) -> Exit:
    """Hold an ONNX file against its model, another file, or recorded outputs.

    A float16 or quantized file is judged at its own precision, unless --atol or --rtol is given.

    Example: fuzz compare model.py model_int8.onnx
    """
    from fuzzer.models.compare import ComparisonReader, comparer, tolerance_of
    from fuzzer.models.files import Reader

    plugins, budget, tolerance = all_plugins(plugin), gate.budget_of(search, time), tolerance_of(atol, rtol)
    sizes = GivenSizes.parse(shape or (), dim or ())
    if sizes and (inputs or not expected.lower().endswith(".onnx")):
        raise BadInput("--shape and --dim are for the made-up inputs of an .onnx original, and do not go with --inputs")
    settings = WorkerSettings(flags.duration(case_time, "--case-time"), case_memory, plugins, recycles=False)
    plugin_names = tuple(Path(path).name for path in plugins)
    outcome = gate.Gate("fuzz compare", fail_on, as_json, junit_path, known_ids(known), plugin_names)
    with Pool(1, settings) as pool:
        inventory = take_inventory(pool)
        toolchain = assemble(pool, inventory, backend or ["onnxruntime"])
        reader = Reader(inventory, inputs=str(inputs.absolute()) if inputs else None, sizes=sizes)
        read = ComparisonReader(expected, reader, tolerance).read
        outcome.take(comparer(toolchain, budget).check_all(pool, [actual], read))
    return outcome.close()
