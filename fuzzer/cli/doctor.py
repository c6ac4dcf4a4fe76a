"""`fuzz doctor`."""

from typing import Any, NamedTuple

from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit, show
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.toolchain import prove_backend, prove_exporter, prove_transform, take_inventory
from oracles.cases import OLDEST_OPSET
from oracles.results.installed import Component

_FIRST_IMPORT_SECONDS = 180.0


class _Proved(NamedTuple):
    kind: str
    component: Component
    opsets: tuple[int, ...] = ()


def doctor(plugin: flags.Plugins = None, as_json: flags.AsJson = False) -> Exit:
    """Try each exporter, transform and backend on known-good models, and say how to install those that are missing.

    Example: fuzz doctor --json
    """
    settings = WorkerSettings(_FIRST_IMPORT_SECONDS, plugins=all_plugins(plugin))
    with Pool(1, settings) as pool, terminal.progress("Loading PyTorch…") as update:
        inventory = take_inventory(pool)
        proved: list[_Proved] = []
        for exporter in inventory.exporters:
            update(f"Trying {exporter.name}…")
            proved.append(_Proved("exporter", prove_exporter(pool, exporter), exporter.opsets))
        proved += (_Proved("exporter", exporter) for exporter in inventory.exporters_left_out)
        for backend in inventory.backends:
            update(f"Trying {backend.name}…")
            proved.append(_Proved("backend", prove_backend(pool, backend)))
        for transform in inventory.transforms:
            update(f"Trying {transform.name}…")
            proved.append(_Proved("transform", prove_transform(pool, transform)))
    if as_json:
        terminal.show_json([_as_json(*one) for one in proved])
        return Exit.DONE
    show(", ".join(f"{name} {version}" for name, version in inventory.versions.items()), "\n")
    for kind, component, opsets in proved:
        found, name = component.installation, f"{kind:10}{component.name:22}"
        if found is None:
            show(name, ("unavailable", "yellow"), f"  {component.problem}\n{'':45}{component.install}")
            continue
        reach = f"opsets {opsets[0]}-{opsets[-1]}" if opsets else found.depth.meaning
        show(name, ("works      ", "green"), f"  {found.version}" + ("" if kind == "transform" else f", {reach}"))
        if found.path:
            show((f"{'':45}{found.path}", "dim"))
        if found.warning:
            show(f"{'':45}", ("warning: ", "yellow"), found.warning)
    show(f"\n`fuzz run --source onnx` draws graphs directly, at opsets {OLDEST_OPSET}-{inventory.newest_opset}.")
    return Exit.DONE


def _as_json(kind: str, component: Component, opsets: tuple[int, ...]) -> dict[str, Any]:
    found = component.installation
    return {
        "kind": kind,
        "name": component.name,
        "available": found is not None,
        "version": found.version if found else None,
        "path": (found.path or None) if found else None,
        "depth": found.depth if found and kind == "backend" else None,
        "opsets": opsets,
        "problem": (found.warning if found else component.problem) or None,
        "install": None if found else component.install,
    }
