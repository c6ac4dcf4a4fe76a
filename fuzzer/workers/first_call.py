"""The first calls that a worker takes. Never import it in the main process."""

import runpy

from fuzzer.workers import plugin_errors, preload
from fuzzer.workers.plugins import entry_point, is_file, plugin_name
from oracles import messages
from oracles.cases import PLUGIN_MODULE, BadInput


def get_ready() -> None:
    if isinstance(preload.load_error, ImportError | OSError):
        raise BadInput(f"the libraries under test do not load: {messages.summarize(preload.load_error)}")
    if preload.load_error:
        raise preload.load_error


def load_plugin(plugin: str) -> None:
    # Imported only once the libraries are known to load.
    from oracles.exporters.dynamo import translation_table
    from oracles.exporters.dynamo_tables import forget_decompositions
    from oracles.subjects.source_lines import users_code

    plugin_errors.loaded.append(plugin)
    with users_code(plugin, f"the plugin {plugin_name(plugin)}", calls_our_api=True):
        names = runpy.run_path(plugin, run_name=PLUGIN_MODULE) if is_file(plugin) else vars(entry_point(plugin).load())
        translation_table.update(names.get("custom_translation_table", {}))
    forget_decompositions()
