"""Tells an error in a plugin's code from one in ours. Runs in a worker."""

import traceback
from pathlib import Path
from types import FrameType

from fuzzer.workers.plugins import entry_point, is_file
from generators.origins import causes, is_our_frame
from oracles import messages
from oracles.cases import BadInput
from oracles.remote import InternalError, PluginError

_TYPOS = (NameError, AttributeError, TypeError, ImportError)

loaded: list[str] = []  # the plugins that this worker has run


def attribute(error: Exception) -> BadInput | InternalError:
    """What to raise in the main process for an error that nothing has handled."""
    root = causes(error)[-1]
    for frame, line in reversed(list(traceback.walk_tb(root.__traceback__))):
        if is_our_frame(frame):
            break
        if any(_is_in(plugin, frame) for plugin in loaded):
            name = Path(frame.f_code.co_filename).name
            summary = f"the plugin {name} raises {messages.summarize(root)} ({name}:{line})"
            if isinstance(root, _TYPOS):
                return BadInput(summary)
            return PluginError(f"{summary}\n{''.join(traceback.format_exception(error))}")
    return InternalError("".join(traceback.format_exception(error)))


def _is_in(plugin: str, frame: FrameType) -> bool:
    if is_file(plugin):
        return frame.f_code.co_filename == plugin
    package = entry_point(plugin).module.partition(".")[0]
    return str(frame.f_globals.get("__name__")).partition(".")[0] == package
