"""Several workers, each driven by a thread of the main process that mostly waits."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Concatenate, ParamSpec, TypeVar

from fuzzer.workers.process import WorkerProcess, WorkerSettings
from oracles.pipeline.client import WorkerClient

T = TypeVar("T")
Item = TypeVar("Item")
P = ParamSpec("P")
Task = Callable[Concatenate[WorkerClient, P], T]

GPU_WORKERS = 2  # for each GPU, since a worker that touches one keeps a CUDA context on it
_POLL_SECONDS = 0.2  # on Windows, Ctrl-C does not interrupt a wait


class Pool:
    """A task is a function whose first argument is a `WorkerClient`. A slot runs one task at a time."""

    job_seconds = 0.3  # for which it is worth handing a task over

    def __init__(self, size: int, settings: WorkerSettings) -> None:
        self.size = size
        self.gpu_slots = GPU_WORKERS  # only the slots below this may use a GPU
        self._stop = threading.Event()
        self._processes = [WorkerProcess(settings, self._stop) for _ in range(size)]
        self._threads = [ThreadPoolExecutor(1) for _ in range(size)]

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        """Gives up the tasks under way, and does not wait for a worker that is still starting."""
        self._stop.set()
        for process, thread in zip(self._processes, self._threads, strict=True):
            thread.submit(process.retire)
            thread.shutdown(wait=False)

    def submit(self, slot: int, task: Task[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._threads[slot].submit(task, WorkerClient(self._processes[slot]), *args, **kwargs)

    def run(self, task: Task[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        future = self.submit(0, task, *args, **kwargs)
        while not wait([future], _POLL_SECONDS).done:
            pass
        return future.result()

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return self.run(lambda worker: worker.call(function, *args, **kwargs))

    def map(
        self, task: Callable[[WorkerClient, Item], T], items: Iterable[Item], slots: int | None = None
    ) -> Iterator[tuple[Item, Future[T]]]:
        """Each item with its finished task, as they finish."""
        waiting, free = list(items)[::-1], list(range(min(slots or self.size, self.size)))[::-1]
        running: dict[Future[T], tuple[int, Item]] = {}
        while waiting or running:
            while waiting and free:
                slot, item = free.pop(), waiting.pop()
                running[self.submit(slot, task, item)] = slot, item
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                slot, item = running.pop(future)
                free.append(slot)
                yield item, future
