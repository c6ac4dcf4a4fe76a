"""The line between code that must survive and code that may crash."""

from collections.abc import Callable
from typing import Any, Protocol

# Kinds of death besides the signals and exit statuses.
TIME_LIMIT, MEMORY_LIMIT = "time limit", "memory limit"


class Died(Exception):
    """The process that ran a call crashed, or was ended for passing a limit."""

    def __init__(self, stage: str, kind: str, cause: str) -> None:
        super().__init__(f"{cause} in stage {stage!r}")
        self.stage, self.kind, self.cause = stage, kind, cause

    @property
    def timed_out(self) -> bool:
        return self.kind == TIME_LIMIT


class InternalError(Exception):
    """An error in this project's code, with its traceback. Never a finding."""


class Runner(Protocol):
    def call(self, function: str, *args: Any) -> Any:
        """Run `"module:function"` elsewhere. Raises `Died`, `InternalError`, or the function's own `BadInput`."""

    def retire(self) -> None:
        """Run the next call in a fresh process."""


# Stages besides the backends' names.
OURS, EAGER, EXPORT, CHECK = "oracle", "eager", "export", "check"
OPTIMIZED, MAKING = " optimized", " making "  # follow a stage's name; the second is followed by a type of node

_listeners: list[Callable[[str], None]] = []


def listen_to_stages(listener: Callable[[str], None]) -> None:
    _listeners.append(listener)


def enter(stage: str) -> None:
    """Say whose code runs next, so that a death can be laid at the right door."""
    for listener in _listeners:
        listener(stage)
