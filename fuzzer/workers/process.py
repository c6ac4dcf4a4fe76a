"""A worker, seen from the main process: the `Runner` that the oracles ask for."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import psutil

from fuzzer.workers import call_loop, system
from oracles.cases import BadInput
from oracles.remote import Died, InternalError, in_worker
from oracles.results.failures import Crash, Limit, OverLimit

if TYPE_CHECKING:
    from fuzzer.workers import first_call
else:
    first_call = in_worker("fuzzer.workers.first_call")

_POLL_SECONDS = 0.05
_START_SECONDS = 600.0
# The exporters leak a little with every export.
_LEAK_BYTES = 400 << 20
_LEAK_CHECK_CALLS = 32
_starting = threading.Lock()  # multiprocessing's own bookkeeping is not safe across threads


class Stopped(Exception):
    """The call was given up because the command is ending."""


@dataclass(frozen=True)
class WorkerSettings:
    seconds: float = 30.0  # for one stage of one case
    megabytes: int = 4096  # that a worker may hold beyond what it started with
    plugins: tuple[str, ...] = ()
    warm: system.Warm | None = None
    recycles: bool = True  # a worker that holds a user's model has grown for a reason, and is slow to replace


class WorkerProcess:
    """Starts its process when it is first needed, and again after each death. For use by one thread at a time."""

    def __init__(self, settings: WorkerSettings, stop: threading.Event | None = None) -> None:
        self._settings = settings
        self._stop = stop or threading.Event()
        self._process: Any = None
        self._calls = 0

    def __enter__(self) -> "WorkerProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.retire()

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._stop.is_set():
            raise Stopped
        self._calls += 1
        is_due = self._settings.recycles and self._calls % _LEAK_CHECK_CALLS == 0
        if self._process and is_due and self._has_leaked():
            self.retire()
        if self._process is None:
            self._start()
        return self._exchange((function, args, kwargs), self._settings.seconds)

    def retire(self) -> None:
        if self._process is not None:
            process, self._process = self._process, None
            process.kill()
            process.join()
            self._connection.close()

    def spare(self) -> "WorkerProcess":
        return WorkerProcess(self._settings, self._stop)

    def _start(self) -> None:
        with _starting:
            context = system.process_context(self._settings.warm)
            self._connection, theirs = context.Pipe()
            self._board = context.RawArray("c", call_loop.ACTIVITY_BYTES)
            process = context.Process(target=call_loop.serve, args=(theirs, self._board), daemon=True)
            try:
                process.start()
            except (EOFError, ConnectionError) as error:
                if self._stop.is_set():
                    raise Stopped from error
                raise InternalError("the process that starts workers has died") from error
        theirs.close()
        self._process, self._baseline, self._calls = process, None, 1
        self._warm_size: int | None = None
        try:
            self._exchange((first_call.get_ready, (self._settings.plugins,), {}), _START_SECONDS)
        except Died as death:
            raise InternalError(f"a worker does not start: {death.cause}") from death
        except (BadInput, InternalError):
            self.retire()
            raise
        self._baseline = self._memory()

    def _exchange(self, request: tuple[Any, ...], seconds: float) -> Any:
        with contextlib.suppress(ConnectionError):  # it died while idle, and the wait says how
            self._connection.send(request)
        stage, since = self._board.value, time.monotonic()
        while not self._connection.poll(_POLL_SECONDS):
            if self._stop.is_set():
                self.retire()
                raise Stopped
            if stage != self._board.value:  # each stage has the whole limit, so a slow one never costs the next
                stage, since = self._board.value, time.monotonic()
            if time.monotonic() - since > seconds:
                raise self._death(OverLimit(Limit.TIME, seconds))
            if self._growth() > self._settings.megabytes << 20:
                raise self._death(OverLimit(Limit.MEMORY, self._settings.megabytes))
        try:
            answer: call_loop.Answer = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            if self._stop.is_set():
                self.retire()
                raise Stopped from None
            raise self._death(Crash(system.describe_exit(self._process.exitcode))) from None
        if answer.is_spoiled:
            self.retire()
        if answer.error:
            raise answer.error(answer.value)
        return answer.value

    def _death(self, kind: Crash | OverLimit) -> Died:
        self.retire()
        return Died(call_loop.read_activity(self._board), kind)

    def _has_leaked(self) -> bool:
        """Since the first look. What it took before that, such as a CUDA context, a new worker would take too."""
        if self._warm_size is None:
            self._warm_size = self._memory()
        return self._memory() - self._warm_size > _LEAK_BYTES

    def _growth(self) -> int:
        return 0 if self._baseline is None else self._memory() - self._baseline

    def _memory(self) -> int:
        try:
            info = psutil.Process(self._process.pid).memory_info()
        except psutil.NoSuchProcess:
            return 0
        return int(info.rss - getattr(info, "shared", 0))  # the pages of a mapped file, such as weights, are not held
