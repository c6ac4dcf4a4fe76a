"""What runs inside a worker: a loop that takes calls and answers them."""

import itertools
import json
import multiprocessing
import os
import pickle
import threading
from typing import Any, NamedTuple

from fuzzer.workers import plugin_errors
from fuzzer.workers.system import die_with_the_main_process
from generators.origins import full_disk
from generators.program.program import InvalidProgram
from oracles import remote
from oracles.cases import BadInput
from oracles.stages import Activity, Stage, enter, listen_to_stages

ACTIVITY_BYTES = 4096
_LONGEST_NAME = 100  # so that any two fit, escaped


class Answer(NamedTuple):
    value: Any  # the result, or the text of the error
    error: type[Exception] | None = None  # to raise in the main process
    is_spoiled: bool = False


def serve(connection: Any, board: Any) -> None:
    """`board` is shared memory, which still tells what the worker was doing once it is dead."""
    die_with_the_main_process()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    changes = itertools.count()

    def announce(activity: Activity) -> None:
        project, node = activity.project[:_LONGEST_NAME], activity.node[:_LONGEST_NAME]
        board.value = json.dumps([next(changes), activity.stage, project, activity.optimized, node]).encode()

    listen_to_stages(announce)
    while True:
        try:
            request = connection.recv_bytes()
        except (EOFError, OSError):
            os._exit(0)
        connection.send(_answer(request))


def read_activity(board: Any) -> Activity:
    try:
        _, stage, project, optimized, node = json.loads(board.value)
    except ValueError:  # it died before or while it wrote, which is in our code
        return Activity(Stage.OURS)
    return Activity(Stage(stage), project, optimized, node)


def _answer(request: bytes) -> Answer:
    enter(Stage.OURS)
    try:
        function, args, kwargs = pickle.loads(request)  # imports the function's module, which may fail too
        answer = Answer(function(*args, **kwargs))
    except (BadInput, InvalidProgram) as error:
        answer = Answer(str(error), type(error))
    except Exception as error:
        no_room = full_disk(error)
        told = BadInput(f"a worker cannot write a file: {no_room}") if no_room else plugin_errors.attribute(error)
        answer = Answer(str(told), type(told))
    enter(Stage.OURS)
    return answer._replace(is_spoiled=remote.spoiled.is_set())


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
