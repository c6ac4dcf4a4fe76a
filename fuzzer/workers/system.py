"""All that differs between operating systems."""

import contextlib
import ctypes
import json
import multiprocessing
import os
import signal
import sys
from typing import Any

import psutil

# The exporters and opsets that a command was given: what they select is loaded before the workers are forked.
Warm = tuple[tuple[str, ...], tuple[int, ...]]
WARM = "FUZZ_WARM"
_PR_SET_PDEATHSIG = 1
_PORTABLE = "FUZZ_PORTABLE"


def process_context(warm: Warm | None) -> Any:
    """On Linux workers are forked from a warm parent. Other systems cannot fork safely, so each starts afresh."""
    # A child would import from the current folder first, which may have a `corpus/` of its own.
    os.environ["PYTHONSAFEPATH"] = "1"
    # Workers already fill the cores, and thread pools do not survive a fork.
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ[WARM] = json.dumps(warm)
    if sys.platform != "linux" or os.environ.get(_PORTABLE):
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fuzzer.workers.preload"])
    return context


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_exit(code: int) -> str:
    if code < 0:
        with contextlib.suppress(ValueError):
            return signal.Signals(-code).name
    return f"exit status {code:#x}" if code > 255 else f"exit status {code}"  # Windows exits with the fault's code


def forbid_core_dumps() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def die_with_the_main_process() -> None:
    """For a worker that hangs in native code, where no thread of its own could end it.

    The kernel ends it with the fork server, which ends once no process holds its pipe.
    """
    if sys.platform == "linux":
        from multiprocessing import forkserver

        pipe = getattr(getattr(forkserver, "_forkserver", None), "_forkserver_alive_fd", None)
        if pipe is not None:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
            os.close(pipe)


def end_descendants() -> None:
    """For the end of a command. The warm parent would take seconds to unload its libraries."""
    awaited = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            # Newer Pythons wait for multiprocessing's own helper at exit, and complain if we have done that already.
            if "multiprocessing.resource_tracker" not in " ".join(child.cmdline()):
                awaited.append(child)
            child.kill()
    psutil.wait_procs(awaited, timeout=2)
