"""A pool whose workers sit on a Dask cluster. `cluster_site.py` is what runs there."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ParamSpec, TypeVar
from urllib.parse import urlsplit

from fuzzer.workers import cluster_site
from fuzzer.workers.plugins import is_file
from fuzzer.workers.pool import GPU_WORKERS, Pool, Task
from fuzzer.workers.process import WorkerSettings
from oracles.cases import BadInput

T = TypeVar("T")
P = ParamSpec("P")

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 60
_ROLL_CALL_SECONDS = 1.0


@dataclass(eq=False)
class _Entry:
    call: cluster_site.Call
    on_gpu: bool  # whether its slot may use one
    result: Future[Any] = field(default_factory=Future)
    place: str = ""
    remote: Any = None


def gpu_places(threads: Mapping[str, int], with_a_gpu: Collection[str]) -> Counter[str]:
    """How many threads of each Dask worker may use a GPU. Unless some say that they have one, each host is taken to."""
    places: Counter[str] = Counter()
    taken: Counter[str | None] = Counter()
    for address in sorted(threads):
        if address in with_a_gpu or not with_a_gpu:
            gpu = address if with_a_gpu else urlsplit(address).hostname
            places[address] = min(threads[address], GPU_WORKERS - taken[gpu])
            taken[gpu] += places[address]
    return +places


class ClusterPool(Pool):
    job_seconds = 1.5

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
        self._order, self._warn = cluster_site.Order(self._client.id, settings, plugins), warn
        self._fits: dict[str, bool] = {}
        self._with_a_gpu: set[str] = set()  # those that have left too, so that their tasks wait for another
        self._places: dict[bool, Counter[str]] = {}  # threads by address, for the slots that may use a GPU and the rest
        self._tasks: set[_Entry] = set()
        self._lock, self._stop = threading.RLock(), threading.Event()
        self._wait_for_a_worker(address)
        threading.Thread(target=self._keep_the_roll, daemon=True).start()
        # Or the others would load the libraries only once the first has answered. An error comes again with real work.
        for slot in range(1, self.size):
            self.submit(slot, cluster_site.wake)

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        with contextlib.suppress(OSError, RuntimeError):  # the scheduler may be what has ended the campaign
            self._client.run(cluster_site.dismiss, self._order.client, on_error="ignore")
        self._client.close(timeout=2)

    def submit(self, slot: int, task: Task[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        entry = _Entry((task, args, kwargs), on_gpu=slot < self.gpu_slots)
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
            for address, theirs in self._client.run(
                cluster_site.introduce, workers=newcomers, on_error="return"
            ).items():
                self._admit(address, theirs)
        threads = {address: count for address, count in threads.items() if self._fits.get(address)}
        with self._lock:
            on_gpu = gpu_places(threads, self._with_a_gpu)
            self._places = {True: on_gpu, False: Counter(threads) - on_gpu}
            self.gpu_slots = max(on_gpu.total(), 1)  # with no worker left, one task waits for the next to join
            self.size = self.gpu_slots + self._places[False].total()
            for entry in [entry for entry in self._tasks if entry.place not in threads]:
                self._place(entry)
        return bool(threads)

    def _admit(self, address: str, introduction: tuple[dict[str, str], bool] | Exception) -> None:
        if isinstance(introduction, Exception):
            differences = [f"it cannot run the fuzzer ({introduction})"]
        else:
            theirs, has_a_gpu = introduction
            differences = [
                f"{name} {theirs.get(name)} there, {ours} here"
                for name, ours in cluster_site.versions().items()
                if theirs.get(name) != ours
            ]
            if has_a_gpu and not differences:
                self._with_a_gpu.add(address)
        self._fits[address] = not differences
        if differences:
            self._warn(f"the cluster's worker {address} is refused: {'; '.join(differences)}")

    def _place(self, entry: _Entry) -> None:
        places = self._places[entry.on_gpu] or self._places[True]
        if not places:
            return
        busy = Counter(other.place for other in self._tasks if other is not entry and other.on_gpu == entry.on_gpu)
        entry.place = max(places, key=lambda address: places[address] - busy[address])
        # Dask forgets a task to which no future is left, as after a worker's death.
        entry.remote = self._client.submit(
            cluster_site.perform, self._order, entry.call, entry.on_gpu, pure=False, workers=[entry.place]
        )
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
