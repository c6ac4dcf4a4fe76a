"""Leads from a failure back to the line of the user's code that caused it, and to the module that runs that line."""

import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from generators.eager.recorder import Place
from generators.origins import is_our_file, raise_if_ours
from oracles import messages
from oracles.cases import PLUGIN_MODULE, BadInput
from oracles.exporters.base import Request

# The model's code is all that is neither ours nor one of these: a script, its siblings, and libraries of models.
_BENEATH_THE_MODEL = ("torch", "onnx", "onnx_ir", "onnxscript", "numpy", "sympy", "mpmath", "typing_extensions")
_PYTHON_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_TORCHSCRIPT_FRAME = re.compile(r"^(.+?)\((\d+)\): ", re.MULTILINE)

Parts = Mapping[int, str]  # of a model: the description of each module within it, by its id


@contextmanager
def users_code(path: str, what: str, calls_our_api: bool = False) -> Iterator[None]:
    """What it raises is bad input. So is what our API raises when it is called wrongly, but no other error of ours."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if not calls_our_api:
            raise_if_ours(error, but_for_objections=True)
        line = _line_in_traceback(error, lambda frame: frame.f_code.co_filename == path)
        if isinstance(error, BadInput) and not line:  # already in our words, and not raised by their code
            raise
        line = line or _line_in_traceback(error, _runs_the_model)
        raise BadInput(f"{what} raises {messages.summarize(error)}" + (f" ({line})" if line else "")) from error


def describe_line(path: str, number: int) -> str:
    """Nothing, for a line that is not the model's."""
    if not is_the_models(path):
        return ""
    return f"{Path(path).name}:{number}: {linecache.getline(path, number).strip()}".removesuffix(": ")


@cache
def is_the_models(path: str) -> bool:
    if not path.lower().endswith(".py") or is_our_file(path):
        return False
    file = Path(path)
    if "site-packages" not in file.parts and file.is_relative_to(Path(traceback.__file__).parent):
        return False
    modules = (sys.modules[name] for name in _BENEATH_THE_MODEL if name in sys.modules)
    return not any(file.is_relative_to(getattr(one, "__path__", [one.__file__])[0]) for one in modules)


def line_in_frames(stack: Sequence[traceback.FrameSummary]) -> str:
    return _first(describe_line(frame.filename, frame.lineno or 0) for frame in reversed(stack))


def line_of_error(error: BaseException) -> str:
    return _line_in_traceback(error, _runs_the_model) or _first(map(line_in_stack, _nodes_at_work(error)))


def line_in_stack(text: str) -> str:
    """Python lists the innermost frame last, TorchScript first."""
    frames = _PYTHON_FRAME.findall(text)[::-1] or _TORCHSCRIPT_FRAME.findall(text)
    return _first(describe_line(path, int(number)) for path, number in frames)


def parts_of(model: torch.nn.Module) -> Parts:
    return {id(module): f"{name} ({type(module).__name__})" for name, module in model.named_modules() if name}


def place_of(parts: Parts, frame: FrameType) -> Place:
    """For a call that the model makes in this frame."""
    inside = takewhile(lambda entry: entry[0].f_code is not Request.call.__code__, traceback.walk_stack(frame))
    line = _first(describe_line(caller.f_code.co_filename, number) for caller, number in inside)
    return Place(line, _module_at_work(parts, frame))


def module_running(line: str, model: torch.nn.Module, run: Callable[[], object]) -> str:
    """The first of the model's parts to run a line, given as `describe_line` gives it."""
    found: list[str] = []

    def follow(frame: FrameType, event: str, _: object) -> Any:
        if found or not line.startswith(f"{Path(frame.f_code.co_filename).name}:"):
            return None
        if event == "line" and describe_line(frame.f_code.co_filename, frame.f_lineno) == line:
            found.append(_module_at_work(parts_of(model), frame))
        return follow

    before = sys.gettrace()
    sys.settrace(follow)
    try:
        run()
    finally:
        sys.settrace(before)
    return _first(iter(found))


def _module_at_work(parts: Parts, frame: FrameType) -> str:
    """The innermost, in this frame or its callers."""
    return _first(parts.get(id(caller.f_locals.get("self")), "") for caller, _ in traceback.walk_stack(frame))


def _runs_the_model(frame: FrameType) -> bool:
    return is_the_models(frame.f_code.co_filename) and frame.f_globals.get("__name__") != PLUGIN_MODULE


def _line_in_traceback(error: BaseException | None, counts: Callable[[FrameType], bool]) -> str:
    """The innermost of those that an error passed through."""
    while error is not None:
        for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
            if counts(frame):
                return describe_line(frame.f_code.co_filename, number)
        error = error.__cause__
    return ""


def _nodes_at_work(error: BaseException | None) -> list[str]:
    """The exporters translate after the user's code has run, but each node remembers where it was made."""
    if error is None:
        return []
    places = []
    for frame, _ in traceback.walk_tb(error.__traceback__):
        node = frame.f_locals.get("node")
        if isinstance(node, torch.fx.Node):
            places.append(node.meta.get("stack_trace") or "")
        elif isinstance(node, torch.Node):
            places.append(node.sourceRange())
    return _nodes_at_work(error.__cause__) + places[::-1] + [str(messages.root_cause(error))]


def _first(lines: Iterator[str]) -> str:
    return next(filter(None, lines), "")
