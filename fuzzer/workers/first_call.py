"""The first call that a worker takes. Never import it in the main process."""

import runpy
from pathlib import Path

from fuzzer.workers import preload
from fuzzer.workers.plugins import entry_point, is_file
from oracles import messages
from oracles.cases import PLUGIN_MODULE, BadInput


def get_ready(plugins: tuple[str, ...]) -> None:
    if isinstance(preload.load_error, ImportError | OSError):
        raise BadInput(f"the libraries under test do not load: {messages.summarize(preload.load_error)}")
    if preload.load_error:
        raise preload.load_error
    for plugin in plugins:
        _load(plugin)


def _load(plugin: str) -> None:
    # Imported only once the libraries are known to load.
    from oracles.exporters.dynamo import translation_table
    from oracles.subjects.source_lines import users_code

    with users_code(plugin, f"the plugin {Path(plugin).name}", calls_our_api=True):
        names = runpy.run_path(plugin, run_name=PLUGIN_MODULE) if is_file(plugin) else vars(entry_point(plugin).load())
        translation_table.update(names.get("custom_translation_table", {}))
