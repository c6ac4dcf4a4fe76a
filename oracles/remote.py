"""The line between code that must survive and code that may crash. Imports nothing heavy.

The main process may not import a module that runs in a worker. It names the module twice instead: in an import for
the type checker, and in `in_worker` for the run. mypy then follows each call from its caller to its function:

    if TYPE_CHECKING:
        from oracles.pipeline import judging
    else:
        judging = in_worker("oracles.pipeline.judging")

    judgement = worker.call(judging.judge, case, backends)
"""

import pkgutil
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from oracles.results.failures import Crash, OverLimit
from oracles.stages import Activity

# Set in a worker that must not take another call: a CUDA error sticks to its process.
spoiled = threading.Event()


class Died(Exception):
    """The process that ran a call crashed, or was ended for passing a limit."""

    def __init__(self, activity: Activity, kind: Crash | OverLimit) -> None:
        super().__init__(f"{kind.description} in the stage {activity.stage} {activity.project}".rstrip())
        self.activity, self.kind, self.cause = activity, kind, kind.description


class InternalError(Exception):
    """An error in this project's code, with its traceback. Never a finding."""


class PluginError(InternalError):
    """An error in a plugin's code. Its first line names the plugin."""


class Runner(Protocol):
    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call it in another process. Raises `Died`, `InternalError`, or the function's own `BadInput`."""

    def retire(self) -> None:
        """Run the next call in a fresh process."""

    def spare(self) -> AbstractContextManager["Runner"]:
        """A fresh process beside this one, which keeps all that it has loaded."""

    def hurried(self) -> AbstractContextManager[None]:
        """Meanwhile, a call has only a part of its time limit. One in a `spare` still has all of it."""


def in_worker(module: str) -> Any:
    """Stands for a module. Its functions cannot be called here, only passed to a worker."""
    return _RemoteModule(module)


def resolved(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a process that is its own worker."""
    return pkgutil.resolve_name(function.name) if isinstance(function, _RemoteFunction) else function


@dataclass(frozen=True)
class _RemoteModule:
    _name: str

    def __getattr__(self, function: str) -> "_RemoteFunction":
        if function.startswith("_"):
            raise AttributeError(function)
        return _RemoteFunction(f"{self._name}:{function}")


@dataclass(frozen=True)
class _RemoteFunction:
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        """It arrives in the worker as the function itself."""
        return pkgutil.resolve_name, (self.name,)
