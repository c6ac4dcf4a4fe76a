"""A pool whose workers sit on a Dask cluster.

Each task runs our own worker process inside Dask's. A crash would otherwise take several of Dask's workers down in
turn, and a hang could not be cancelled.
"""

import contextlib
import importlib.metadata
import multiprocessing
import tempfile
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from fuzzer.workers.plugins import is_file
from fuzzer.workers.pool import Pool, Task
from fuzzer.workers.process import WorkerProcess, WorkerSettings
from oracles.cases import BadInput
from oracles.pipeline.client import WorkerClient
from oracles.remote import InternalError

T = TypeVar("T")
P = ParamSpec("P")

_Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 60
_ROLL_CALL_SECONDS = 1.0
_PACKAGES = ("onnx-export-fuzzer", "torch", "onnx", "onnxscript", "numpy", "onnxruntime", "onnxruntime-gpu")
_PACKAGES_OF_EXTRAS = ("tensorrt", "tensorrt-rtx", "torch-mlir", "apache-tvm", "openvino")


@dataclass(frozen=True)
class _Order:
    """What a Dask worker needs to start our workers for one campaign."""

    token: str
    settings: WorkerSettings
    plugins: tuple[tuple[str, bytes], ...]  # by file name: the cluster need not share a disk


@dataclass(eq=False)
class _Entry:
    call: _Call
    result: Future[Any] = field(default_factory=Future)
    place: str = ""
    remote: Any = None


class ClusterPool(Pool):
    def __init__(self, address: str, settings: WorkerSettings, warn: Callable[[str], None]) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise BadInput('--cluster needs Dask. Install it with: pip install ".[cluster]"') from error
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BadInput(f"no Dask scheduler answers at {address}: {error}") from error
        plugins = tuple((Path(path).name, Path(path).read_bytes()) for path in settings.plugins if is_file(path))
        self._order, self._warn = _Order(uuid.uuid4().hex, settings, plugins), warn
        self._fits: dict[str, bool] = {}
        self._places: list[str] = []  # a worker's address, once for each of its threads
        self._tasks: set[_Entry] = set()
        self._lock, self._stop = threading.RLock(), threading.Event()
        self._wait_for_a_worker(address)
        threading.Thread(target=self._keep_the_roll, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        with contextlib.suppress(OSError, RuntimeError):  # the scheduler may be what has ended the campaign
            self._client.run(_dismiss, self._order.token, on_error="ignore")
        self._client.close(timeout=2)

    def submit(self, slot: int, task: Task[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        entry = _Entry((task, args, kwargs))
        with self._lock:
            self._tasks.add(entry)
            self._place(entry)
        return entry.result

    def _wait_for_a_worker(self, address: str) -> None:
        deadline = time.monotonic() + _FIRST_WORKER_SECONDS
        while not self._call_the_roll():
            if self._fits or time.monotonic() > deadline:
                self._client.close(timeout=2)
                wanted = "worker with the same versions" if self._fits else "worker"
                raise BadInput(f"the cluster at {address} has no {wanted}")
            time.sleep(_ROLL_CALL_SECONDS)

    def _keep_the_roll(self) -> None:
        while not self._stop.wait(_ROLL_CALL_SECONDS):
            try:
                self._call_the_roll()
            except Exception as error:
                if not self._stop.is_set():
                    self._fail_all(BadInput(f"the connection to the cluster is lost: {error}"))

    def _call_the_roll(self) -> bool:
        threads = self._client.nthreads()
        if newcomers := [address for address in threads if address not in self._fits]:
            for address, theirs in self._client.run(_versions, workers=newcomers, on_error="return").items():
                self._admit(address, theirs)
        with self._lock:
            self._places = [
                address for address in sorted(threads) if self._fits.get(address) for _ in range(threads[address])
            ]
            self.size = max(len(self._places), 1)  # with no worker left, one task waits for the next to join
            for entry in [entry for entry in self._tasks if entry.place not in self._places]:
                self._place(entry)
        return bool(self._places)

    def _admit(self, address: str, theirs: dict[str, str] | Exception) -> None:
        if isinstance(theirs, Exception):
            differences = [f"it cannot run the fuzzer ({theirs})"]
        else:
            differences = [
                f"{name} {theirs.get(name)} there, {ours} here"
                for name, ours in _versions().items()
                if theirs.get(name) != ours
            ]
        self._fits[address] = not differences
        if differences:
            self._warn(f"the cluster's worker {address} is refused: {'; '.join(differences)}")

    def _place(self, entry: _Entry) -> None:
        if not self._places:
            return
        busy = [other.place for other in self._tasks if other is not entry]
        entry.place = max(self._places, key=lambda address: self._places.count(address) - busy.count(address))
        # Dask forgets a task to which no future is left, as after a worker's death.
        entry.remote = self._client.submit(_perform, self._order, entry.call, pure=False, workers=[entry.place])
        entry.remote.add_done_callback(lambda remote: self._collect(entry, remote))

    def _collect(self, entry: _Entry, remote: Any) -> None:
        if self._stop.is_set() or remote is not entry.remote:
            return
        try:
            value, error = remote.result(timeout=_CONNECT_SECONDS)
        except Exception:  # Dask's own: a task returns its errors
            entry.place = ""  # the next roll call gives it to another worker
            return
        with self._lock:
            if entry in self._tasks:
                self._tasks.remove(entry)
                if error:
                    entry.result.set_exception(error)
                else:
                    entry.result.set_result(value)

    def _fail_all(self, error: Exception) -> None:
        with self._lock:
            while self._tasks:
                self._tasks.pop().result.set_exception(error)


# The rest runs on the cluster.


@dataclass
class _Site:
    folder: tempfile.TemporaryDirectory[str] = field(default_factory=tempfile.TemporaryDirectory)
    stop: threading.Event = field(default_factory=threading.Event)
    idle: list[WorkerProcess] = field(default_factory=list)


_sites: dict[str, _Site] = {}
_site_lock = threading.Lock()


def _versions() -> dict[str, str]:
    def version(package: str) -> str:
        try:
            return importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            return "missing"

    return {package: version(package) for package in (*_PACKAGES, *_PACKAGES_OF_EXTRAS)}


def _perform(order: _Order, call: _Call) -> tuple[Any, Exception | None]:
    task, args, kwargs = call
    with _site_lock:
        multiprocessing.current_process().daemon = False  # Dask's nanny makes it one, and a daemon may have no children
        site = _sites.get(order.token) or _sites.setdefault(order.token, _Site())
        process = site.idle.pop() if site.idle else WorkerProcess(_unpacked(order, Path(site.folder.name)), site.stop)
    try:
        return task(WorkerClient(process), *args, **kwargs), None
    except (BadInput, InternalError) as error:
        return None, error
    except Exception:
        return None, InternalError(traceback.format_exc())
    finally:
        if site.stop.is_set():
            process.retire()
        else:
            site.idle.append(process)


def _unpacked(order: _Order, folder: Path) -> WorkerSettings:
    for name, source in order.plugins:
        if not (folder / name).exists():
            (folder / name).write_bytes(source)
    return replace(
        order.settings,
        plugins=tuple(str(folder / Path(one).name) if is_file(one) else one for one in order.settings.plugins),
    )


def _dismiss(token: str) -> None:
    if site := _sites.get(token):
        site.stop.set()
        while site.idle:
            site.idle.pop().retire()
        site.folder.cleanup()
