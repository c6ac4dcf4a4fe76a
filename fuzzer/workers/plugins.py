"""Finding and loading plugins. They are named by the user or installed; a corpus never causes one to be loaded."""

import importlib.metadata
import runpy
from collections.abc import Iterable
from pathlib import Path

from oracles.cases import PLUGIN_MODULE

GROUP = "onnx_export_fuzzer.plugins"
_INSTALLED = "entry point "


def all_plugins(files: Iterable[Path] | None) -> tuple[str, ...]:
    installed = sorted(_INSTALLED + name for name in importlib.metadata.entry_points(group=GROUP).names)
    return (*installed, *(str(path.absolute()) for path in files or ()))


def is_file(plugin: str) -> bool:
    return not plugin.startswith(_INSTALLED)


def load(plugin: str) -> None:
    """In a worker."""
    from oracles.exporters.dynamo import translation_table
    from oracles.subjects.script import users_code

    with users_code(plugin, f"the plugin {Path(plugin).name}"):
        if is_file(plugin):
            names = runpy.run_path(plugin, run_name=PLUGIN_MODULE)
        else:
            names = vars(importlib.metadata.entry_points(group=GROUP)[plugin.removeprefix(_INSTALLED)].load())
        translation_table.update(names.get("custom_translation_table", {}))
