"""What runs inside a worker: a loop that takes calls and answers them."""

import importlib
import multiprocessing
import os
import threading
import traceback
from typing import Any

from fuzzer.workers.plugins import load
from fuzzer.workers.system import die_with_the_main_process
from generators.program.model import InvalidProgram
from oracles import messages
from oracles.cases import BadInput
from oracles.remote import OURS, InternalError, enter, listen_to_stages


def serve(connection: Any, stage: Any, plugins: tuple[str, ...]) -> None:
    die_with_the_main_process()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    changes = 0

    def announce(name: str) -> None:
        nonlocal changes
        changes += 1
        stage.value = f"{changes}:{name}".encode()[: len(stage) - 1]

    listen_to_stages(announce)
    connection.send(_answer("fuzzer.workers.call_loop:_start", (plugins,)))
    while True:
        try:
            function, args = connection.recv()
        except EOFError:
            os._exit(0)
        connection.send(_answer(function, args))


def _answer(function: str, args: tuple[Any, ...]) -> tuple[type[Exception] | None, Any]:
    """The result, or the kind of error to raise in the main process and its text."""
    module, _, name = function.partition(":")
    enter(OURS)
    try:
        return None, getattr(importlib.import_module(module), name)(*args)
    except (BadInput, InvalidProgram) as error:
        return type(error), str(error)
    except Exception:
        return InternalError, traceback.format_exc()
    finally:
        enter(OURS)


def _start(plugins: tuple[str, ...]) -> None:
    from fuzzer import preload

    if isinstance(preload.load_error, ImportError | OSError):
        raise BadInput(f"the libraries under test do not load: {messages.summarize(preload.load_error)}")
    if preload.load_error:
        raise preload.load_error
    for plugin in plugins:
        load(plugin)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
