"""`fuzz ops`."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit, show
from fuzzer.search.options import ProgramSource
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.system import core_count
from fuzzer.workers.toolchain import take_inventory
from oracles.cases import BadInput
from oracles.remote import in_worker

if TYPE_CHECKING:
    from oracles.exporters import op_coverage
else:
    op_coverage = in_worker("oracles.exporters.op_coverage")

_SAMPLING_SECONDS = 600.0


def ops(
    missing: Annotated[
        bool, typer.Option("--missing", help="List what the exporters register and we do not reach.")
    ] = False,
    source: Annotated[ProgramSource, typer.Option(help="List torch ops, or ONNX's.")] = ProgramSource.TORCH,
    plugin: flags.Plugins = None,
    as_json: flags.AsJson = False,
) -> Exit:
    """List the ops that programs are made of.

    Example: fuzz ops --missing
    """
    if missing and source == ProgramSource.ONNX:
        raise BadInput("--missing is about the exporters, and does not go with --source onnx")
    settings = WorkerSettings(_SAMPLING_SECONDS, plugins=all_plugins(plugin))
    with Pool(min(core_count(), 2), settings) as pool, terminal.progress("Loading PyTorch…"):
        inventory = take_inventory(pool)
        names = [exporter.name for exporter in inventory.exporters] if missing else []
        tasks = dict(pool.map(lambda worker, name: worker.call(op_coverage.reach_as_data, name), names))
        reaches = [tasks[name].result() for name in names]
    if source == ProgramSource.ONNX:
        _show_node_types(inventory.node_types, as_json)
        return Exit.DONE
    rows = reaches if missing else [{"name": name, "spellings": ways} for name, ways in inventory.spellings.items()]
    if as_json:
        terminal.show_json(rows)
    elif missing:
        for reach in reaches:
            _show_reach(reach)
    else:
        for name, ways in inventory.spellings.items():
            show(f"{name:34}", (" ".join(ways), "dim"))
        terminal.say(
            f"{terminal.count(len(rows), 'op')}, and {terminal.count(len(inventory.patterns), 'pattern')} of several."
        )
    return Exit.DONE


def _show_node_types(opsets: Mapping[str, Sequence[int]], as_json: bool) -> None:
    if as_json:
        terminal.show_json([{"name": name, "opsets": some} for name, some in opsets.items()])
        return
    for name, some in opsets.items():
        show(f"{name:36}", (f"opsets {some[0]}-{some[-1]}", "dim"))


def _show_reach(reach: dict[str, Any]) -> None:
    reached, wanted = len(reach["reached"]), len(reach["reached"]) + len(reach["missing"])
    show((reach["exporter"], "bold"), f": {reached} of {wanted} ops reached ({reached / wanted:.0%})")
    groups = {"missing": reach["missing"]}
    for op, reason in reach["excluded"].items():
        groups.setdefault(f"left out, {reason}", []).append(op)
    for label, names in groups.items():
        show(textwrap.fill(f"{label}: {', '.join(names)}", 116, initial_indent="  ", subsequent_indent="    "))
