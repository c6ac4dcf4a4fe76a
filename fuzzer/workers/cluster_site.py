"""What runs on a Dask worker.

Each task runs our own worker process inside Dask's. A crash would otherwise take several of Dask's workers down in
turn, and a hang could not be cancelled.
"""

import contextlib
import importlib.metadata
import multiprocessing
import os
import tempfile
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fuzzer.workers.plugins import is_file
from fuzzer.workers.process import Stopped, WorkerProcess, WorkerSettings
from oracles.cases import BadInput
from oracles.pipeline.client import WorkerClient
from oracles.remote import InternalError

Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

_WATCH_SECONDS = 2.0
_PACKAGES = ("onnx-export-fuzzer", "torch", "onnx", "onnxscript", "numpy", "onnxruntime", "onnxruntime-gpu")
_PACKAGES_OF_EXTRAS = ("tensorrt", "tensorrt-rtx", "torch-mlir", "apache-tvm", "openvino")


@dataclass(frozen=True)
class Order:
    """What a Dask worker needs to start our workers for one campaign."""

    client: str  # the campaign's id with the scheduler
    settings: WorkerSettings
    plugins: tuple[tuple[str, bytes], ...]  # by file name: the cluster need not share a disk


class _Site:
    """One campaign's workers on one Dask worker. They end when the campaign leaves, however it does."""

    def __init__(self, order: Order) -> None:
        from distributed import get_client

        self._stop = threading.Event()
        self._folder = tempfile.TemporaryDirectory()
        self._settings = _unpacked(order, Path(self._folder.name))
        # By whether they may use the GPU: a process that has done so keeps its CUDA context.
        self._idle: dict[bool, list[WorkerProcess]] = {True: [], False: []}
        threading.Thread(target=self._watch, args=(get_client(), order.client), daemon=True).start()

    def take(self, on_gpu: bool) -> WorkerProcess:
        idle = self._idle[on_gpu]
        return idle.pop() if idle else WorkerProcess(self._settings, self._stop)

    def give_back(self, process: WorkerProcess, on_gpu: bool) -> None:
        if self._stop.is_set():
            process.retire()
        else:
            self._idle[on_gpu].append(process)

    def close(self) -> None:
        self._stop.set()
        for process in (*self._idle[True], *self._idle[False]):
            process.retire()
        self._folder.cleanup()

    def _watch(self, own_client: Any, campaign: str) -> None:
        def is_connected(dask_scheduler: Any) -> bool:  # nested, so it is sent whole: the scheduler may lack our code
            return campaign in dask_scheduler.clients

        try:
            with contextlib.suppress(OSError):  # without a scheduler there is no campaign either
                while not self._stop.wait(_WATCH_SECONDS) and own_client.run_on_scheduler(is_connected):
                    pass
        finally:
            dismiss(campaign)


_sites: dict[str, _Site] = {}
_lock = threading.Lock()


def versions() -> dict[str, str]:
    def version(package: str) -> str:
        try:
            return importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            return "missing"

    return {package: version(package) for package in (*_PACKAGES, *_PACKAGES_OF_EXTRAS)}


def introduce(dask_worker: Any) -> tuple[dict[str, str], bool]:
    """Its versions, and whether it was started with `--resources GPU=1`."""
    return versions(), bool(dask_worker.state.total_resources.get("GPU"))


def perform(order: Order, call: Call, on_gpu: bool) -> tuple[Any, Exception | None]:
    """The task's result or its error. If this raises, the task is to be tried again."""
    task, args, kwargs = call
    with _lock:
        multiprocessing.current_process().daemon = False  # Dask's nanny makes it one, and a daemon may have no children
        try:
            site = _sites.get(order.client) or _sites.setdefault(order.client, _Site(order))
        except OSError as error:
            return None, BadInput(f"a worker of the cluster cannot start ours: {error}")
        process = site.take(on_gpu)
    try:
        return task(WorkerClient(process), *args, **kwargs), None
    except Stopped:
        raise
    except (BadInput, InternalError) as error:
        return None, error
    except Exception:
        return None, InternalError(traceback.format_exc())
    finally:
        with _lock:
            site.give_back(process, on_gpu)


def wake(worker: WorkerClient) -> None:
    """A task that only starts its worker."""
    worker.call(os.getpid)


def dismiss(campaign: str) -> None:
    with _lock:
        if site := _sites.pop(campaign, None):
            site.close()


def _unpacked(order: Order, folder: Path) -> WorkerSettings:
    for name, source in order.plugins:
        (folder / name).write_bytes(source)
    plugins = (str(folder / Path(one).name) if is_file(one) else one for one in order.settings.plugins)
    return replace(order.settings, plugins=tuple(plugins))
