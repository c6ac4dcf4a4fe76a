"""Finding plugins. They are named by the user or installed; a corpus never causes one to be loaded."""

import importlib.metadata
from collections.abc import Iterable
from pathlib import Path

GROUP = "onnx_export_fuzzer.plugins"
_INSTALLED = "entry point "


def all_plugins(files: Iterable[Path] | None) -> tuple[str, ...]:
    installed = sorted(_INSTALLED + name for name in importlib.metadata.entry_points(group=GROUP).names)
    return (*installed, *(str(path.absolute()) for path in files or ()))


def entry_point(plugin: str) -> importlib.metadata.EntryPoint:
    return importlib.metadata.entry_points(group=GROUP)[plugin.removeprefix(_INSTALLED)]


def is_file(plugin: str) -> bool:
    return not plugin.startswith(_INSTALLED)


def plugin_name(plugin: str) -> str:
    return Path(plugin).name
