"""Leads from a failure back to the line of the user's script that caused it."""

import linecache
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from generators.origins import raise_if_ours
from oracles import messages
from oracles.cases import BadInput
from oracles.exporters.freezing import is_in_torch


@contextmanager
def users_code(path: str, what: str, calls_our_api: bool = False) -> Iterator[None]:
    """What it raises is bad input. So is what our API raises when it is called wrongly, but no other error of ours."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if not calls_our_api:
            raise_if_ours(error, but_for_objections=True)
        line = _line_in_traceback(path, error)
        if isinstance(error, BadInput) and not line:  # already in our words, and not raised by their code
            raise
        raise BadInput(f"{what} raises {messages.summarize(error)}" + (f" ({line})" if line else "")) from error


def _line_in_traceback(path: str, error: BaseException | None) -> str:
    """The innermost line of the user's file that an error passed through."""
    while error is not None:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename == path:
                return describe_line(path, frame.lineno or 0)
        error = error.__cause__
    return ""


def describe_line(path: str, number: int) -> str:
    return f"{Path(path).name}:{number}: {linecache.getline(path, number).strip()}"


def line_in_frames(stack: Sequence[traceback.FrameSummary]) -> str:
    """The innermost that is neither torch's nor ours."""
    for frame in reversed(stack):
        if _is_ours(frame):
            break
        if not is_in_torch(frame):
            return describe_line(frame.filename, frame.lineno or 0)
    return ""


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(Path(__file__).parents[1])


def line_of_error(path: str, error: BaseException) -> str:
    return _line_in_traceback(path, error) or line_in_stacks(path, _nodes_at_work(error))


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


def line_in_stacks(path: str, stacks: Sequence[str]) -> str:
    text = "\n".join(stacks)
    # Python lists the innermost frame last, TorchScript first.
    python_style = re.search(rf'(?:File "{re.escape(path)}", line (\d+), in .*\n.*\n?)+', text)
    found = python_style or re.search(rf"{re.escape(path)}\((\d+)\)", text)
    return describe_line(path, int(found[1])) if found else ""
