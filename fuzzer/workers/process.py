"""A worker, seen from the main process: the `Runner` that the oracles ask for."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import psutil

from fuzzer.workers import call_loop, system
from fuzzer.workers.own_time import OwnTime
from fuzzer.workers.plugins import plugin_name
from oracles.cases import BadInput
from oracles.remote import Died, InternalError, in_worker
from oracles.results.failures import Crash, Limit, OverLimit
from oracles.stages import Activity, Stage

if TYPE_CHECKING:
    from fuzzer.workers import first_call
else:
    first_call = in_worker("fuzzer.workers.first_call")

_POLL_SECONDS = 0.05
_START_SECONDS = 600.0
_HURRIED_SHARE, _LEAST_HURRIED_SECONDS = 0.1, 3.0
_KILLS_IN_ONE_PLACE = 5  # after which the call is taken to bring them about itself
# The exporters leak a little with every export.
_LEAK_BYTES = 400 << 20
_LEAK_CHECK_CALLS = 32
_starting = threading.Lock()  # multiprocessing's own bookkeeping is not safe across threads


class Stopped(Exception):
    """The call was given up because the command is ending."""


class _Killed(Died):
    """A death that may be someone else's doing."""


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
        self._seconds = settings.seconds
        self._calls = 0
        self._baseline: int | None = None  # its size once it has started

    def __enter__(self) -> "WorkerProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.retire()

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call whose worker is killed is made again in a new one."""
        kills: Counter[Activity] = Counter()
        has_crashed = False
        while not self._stop.is_set():
            try:
                self._make_ready()
                return self._exchange((function, args, kwargs), self._seconds)
            except _Killed as death:
                kills[death.activity] += 1
                if kills[death.activity] < _KILLS_IN_ONE_PLACE:
                    self._stop.wait(_POLL_SECONDS)  # a signal to the whole group is about to end the command
                elif death.activity.stage == Stage.OURS:
                    raise BadInput(f"workers keep being killed ({death.kind}): is there enough memory?") from death
                else:
                    raise Died(death.activity, death.kind) from None
            except Died as death:  # whoever sent a fault's signal, it is no bug of ours unless it comes again
                if has_crashed or death.activity.stage != Stage.OURS or not isinstance(death.kind, Crash):
                    raise
                has_crashed = True
        raise Stopped

    def retire(self) -> None:
        if self._process is not None:
            process, self._process = self._process, None
            process.kill()
            process.join()
            self._connection.close()

    def spare(self) -> "WorkerProcess":
        return WorkerProcess(self._settings, self._stop)

    @contextlib.contextmanager
    def hurried(self) -> Iterator[None]:
        before = self._seconds
        self._seconds = min(before, max(self._settings.seconds * _HURRIED_SHARE, _LEAST_HURRIED_SECONDS))
        try:
            yield
        finally:
            self._seconds = before

    def _make_ready(self) -> None:
        self._calls += 1
        is_due = self._settings.recycles and self._calls % _LEAK_CHECK_CALLS == 0
        if self._process and (not self._process.is_alive() or (is_due and self._has_leaked())):
            self.retire()
        if self._process is None:
            self._start()

    def _start(self) -> None:
        self._launch()
        try:
            self._load("the libraries under test", first_call.get_ready)
            for plugin in self._settings.plugins:
                self._load(f"the plugin {plugin_name(plugin)}", first_call.load_plugin, plugin)
        except (BadInput, InternalError):
            self.retire()
            raise
        self._baseline = self._memory()

    def _launch(self) -> None:
        with _starting:
            if self._stop.is_set():
                raise Stopped
            context = system.process_context(self._settings.warm)
            self._connection, theirs = context.Pipe()
            self._board = context.RawArray("c", call_loop.ACTIVITY_BYTES)
            process = context.Process(target=call_loop.serve, args=(theirs, self._board), daemon=True)
            with theirs:
                try:
                    process.start()
                    self._watched = psutil.Process(process.pid)
                except (EOFError, ConnectionError, psutil.NoSuchProcess) as error:
                    raise _Killed(Activity(Stage.OURS), Crash("while they load the libraries")) from error
        self._process, self._baseline, self._calls = process, None, 1
        self._warm_size: int | None = None

    def _load(self, what: str, function: Callable[..., None], *args: str) -> None:
        try:
            self._exchange((function, args, {}), _START_SECONDS)
        except _Killed:
            raise
        except Died as death:
            raise BadInput(f"while a worker loads {what}, {death.cause}") from death

    def _exchange(self, request: tuple[Any, ...], seconds: float) -> Any:
        with contextlib.suppress(ConnectionError):  # it has just died, and the wait says how
            self._connection.send(request)
        self._await_answer(seconds)
        try:
            answer: call_loop.Answer = self._connection.recv()
        except (EOFError, OSError):
            self._process.join()
            code = self._process.exitcode
            if self._stop.is_set():
                self.retire()
                raise Stopped from None
            death = _Killed if system.may_be_from_outside(code) else Died
            raise self._death(Crash(system.describe_exit(code)), death) from None
        if answer.is_spoiled:
            self.retire()
        if answer.error:
            raise answer.error(answer.value)
        return answer.value

    def _await_answer(self, seconds: float) -> None:
        stage, clock = self._board.value, OwnTime(self._watched)
        while not self._connection.poll(_POLL_SECONDS):
            if self._stop.is_set():
                self.retire()
                raise Stopped
            if stage != self._board.value:  # each stage has the whole limit, so a slow one never costs the next
                stage, clock = self._board.value, OwnTime(self._watched)
            if clock.read() > seconds:
                raise self._death(OverLimit(Limit.TIME, seconds))
            if self._growth() > self._settings.megabytes << 20:
                raise self._death(OverLimit(Limit.MEMORY, self._settings.megabytes))

    def _death(self, kind: Crash | OverLimit, death: type[Died] = Died) -> Died:
        self.retire()
        return death(call_loop.read_activity(self._board), kind)

    def _has_leaked(self) -> bool:
        """Since the first look. What it took before that, such as a CUDA context, a new worker would take too."""
        if self._warm_size is None:
            self._warm_size = self._memory()
        return self._memory() - self._warm_size > _LEAK_BYTES

    def _growth(self) -> int:
        return 0 if self._baseline is None else self._memory() - self._baseline

    def _memory(self) -> int:
        try:
            info = self._watched.memory_info()
        except psutil.NoSuchProcess:
            return 0
        return int(info.rss - getattr(info, "shared", 0))  # the pages of a mapped file, such as weights, are not held
