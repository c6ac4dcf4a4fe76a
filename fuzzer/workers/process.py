"""A worker, seen from the main process: the `Runner` that the oracles ask for."""

import contextlib
import threading
import time
from dataclasses import dataclass
from typing import Any

import psutil

from fuzzer.workers import call_loop, system
from oracles.cases import BadInput
from oracles.remote import MEMORY_LIMIT, TIME_LIMIT, Died, InternalError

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

    def call(self, function: str, *args: Any) -> Any:
        if self._stop.is_set():
            raise Stopped
        self._calls += 1
        is_due = self._settings.recycles and self._calls % _LEAK_CHECK_CALLS == 0
        if self._process and is_due and self._growth() > _LEAK_BYTES:
            self.retire()
        if self._process is None:
            self._start()
        with contextlib.suppress(ConnectionError):  # it died while idle, and the wait says how
            self._connection.send((function, args))
        return self._receive(self._settings.seconds)

    def retire(self) -> None:
        if self._process is not None:
            process, self._process = self._process, None
            process.kill()
            process.join()
            self._connection.close()

    def _start(self) -> None:
        with _starting:
            context = system.process_context(self._settings.warm)
            self._connection, theirs = context.Pipe()
            self._stage = context.RawArray("c", 96)
            process = context.Process(
                target=call_loop.serve, args=(theirs, self._stage, self._settings.plugins), daemon=True
            )
            try:
                process.start()
            except (EOFError, ConnectionError) as error:
                if self._stop.is_set():
                    raise Stopped from error
                raise InternalError("the process that starts workers has died") from error
        theirs.close()
        self._process, self._baseline = process, None
        try:
            self._receive(_START_SECONDS)
        except Died as death:
            raise InternalError(f"a worker does not start: {death.cause}") from death
        except (BadInput, InternalError):
            self.retire()
            raise
        self._baseline = self._memory()

    def _receive(self, seconds: float) -> Any:
        stage, since = self._stage.value, time.monotonic()
        while not self._connection.poll(_POLL_SECONDS):
            if self._stop.is_set():
                self.retire()
                raise Stopped
            if stage != self._stage.value:  # each stage has the whole limit, so a slow one never costs the next
                stage, since = self._stage.value, time.monotonic()
            if time.monotonic() - since > seconds:
                raise self._death(TIME_LIMIT, f"no answer within {seconds:g} s")
            if self._growth() > self._settings.megabytes << 20:
                raise self._death(MEMORY_LIMIT, f"more than {self._settings.megabytes} MB of memory taken")
        try:
            error, value = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            if self._stop.is_set():
                self.retire()
                raise Stopped from None
            how = system.describe_exit(self._process.exitcode)
            raise self._death(how, f"the process dies of {how}") from None
        if error:
            raise error(value)
        return value

    def _death(self, kind: str, cause: str) -> Died:
        self.retire()
        return Died(self._stage.value.decode(errors="replace").partition(":")[2], kind, cause)

    def _growth(self) -> int:
        return 0 if self._baseline is None else self._memory() - self._baseline

    def _memory(self) -> int:
        try:
            return psutil.Process(self._process.pid).memory_info().rss
        except psutil.NoSuchProcess:
            return 0
