"""Notes which way an exporter's translating functions take."""

import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any

from oracles.exporters.swapping import swapped
from oracles.exporters.watching import call_theirs
from oracles.results.reach import branch

Arc = tuple[CodeType, int, int]  # from one line to the next. Entry and exit are minus the function's first line.


@contextmanager
def noting_branches(entry: str, files: re.Pattern[str], reached: set[str]) -> Iterator[None]:
    """Only inside the function named `entry`, since all that runs under a tracer is slower."""
    arcs: set[Arc] = set()
    real = pkgutil.resolve_name(entry)

    def on_call(frame: FrameType, event: str, arg: object) -> Callable[..., Any] | None:
        return _tracer_of(frame.f_code, arcs) if _is_in(files, frame.f_code.co_filename) else None

    def traced(*args: Any, **kwargs: Any) -> Any:
        before = sys.gettrace()
        sys.settrace(on_call)
        try:
            return call_theirs(real, *args, **kwargs)
        finally:
            sys.settrace(before)

    try:
        with swapped(entry, traced):
            yield
    finally:
        reached.update(map(_name_of, arcs))


def _tracer_of(code: CodeType, arcs: set[Arc]) -> Callable[..., Any]:
    last = -code.co_firstlineno

    def on_event(frame: FrameType, event: str, arg: object) -> Callable[..., Any]:
        nonlocal last
        if event != "exception":
            line = frame.f_lineno if event == "line" else -code.co_firstlineno
            arcs.add((code, last, line))
            last = line
        return on_event

    return on_event


@cache
def _is_in(files: re.Pattern[str], path: str) -> bool:
    return files.search(path) is not None


@cache
def _name_of(arc: Arc) -> str:
    code, start, end = arc
    return branch(PurePath(code.co_filename).name, code.co_qualname.partition(".<locals>")[0], start, end)
