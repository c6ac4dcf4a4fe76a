"""onnxscript turns some functions into ONNX as it imports them. Their Python never runs, and a call uses all of it."""

import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from oracles.exporters.swapping import swapped
from oracles.exporters.watching import call_theirs, has_all

_CALL = "onnxscript.values.OnnxFunction.__call__"


@contextmanager
def noting_scripted_calls(note: Callable[[FunctionType], None]) -> Iterator[None]:
    if "onnxscript" not in sys.modules or not has_all((_CALL,)):
        yield
        return
    real = pkgutil.resolve_name(_CALL)

    def called(scripted: Any, /, *args: Any, **kwargs: Any) -> Any:
        for function in _with_its_callees(scripted):
            note(function)
        return call_theirs(real, scripted, *args, **kwargs)

    with swapped(_CALL, called):
        yield


def _with_its_callees(scripted: Any) -> Iterator[FunctionType]:
    function = scripted.function
    yield function
    for callee in map(function.__globals__.get, function.__code__.co_names):
        if type(callee) is type(scripted) and callee is not scripted:
            yield from _with_its_callees(callee)
