"""All that differs between operating systems."""

import contextlib
import ctypes
import json
import math
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import psutil

WARM = "FUZZ_WARM"
_PR_SET_PDEATHSIG = 1
_PORTABLE = "FUZZ_PORTABLE"
# Ctrl-C and a hang-up, which go to every process of the terminal.
TERMINAL_SIGNALS = tuple(number for number in signal.Signals if number.name in ("SIGINT", "SIGHUP"))
_FAULT_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGFPE", "SIGBUS", "SIGILL", "SIGTRAP", "SIGSYS")
_FORK_SERVER_GONE = 255  # the exit code that multiprocessing makes up for its children then


class Warm(NamedTuple):
    """What a command was given. What that selects is loaded before the workers are forked."""

    exporters: tuple[str, ...] = ()
    opsets: tuple[int, ...] = ()
    transforms: tuple[str, ...] = ()
    exports: bool = True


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
    # Each worker would import the command's own module again.
    context.set_forkserver_preload([*({"fuzzer.cli"} & sys.modules.keys()), "fuzzer.workers.preload"])
    return context


def core_count(root: Path = Path("/")) -> int:
    """Of those that this process may use. A container sees all the cores of its host, but has a quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _cpu_quotas(root))])


def _cpu_quotas(root: Path) -> Iterator[float]:
    """In cores, of this process's cgroup and of those above it."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for level in (own, *own.parents):
            with contextlib.suppress(OSError):
                folder = root / "sys/fs/cgroup" / mount / level
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                if quota.isdigit():  # not "max", or -1
                    yield int(quota) / int(period)


def wants_a_core(status: str) -> bool:
    """For a status from psutil. Other systems call a process running even while it sleeps."""
    return sys.platform == "linux" and status == psutil.STATUS_RUNNING


def may_be_from_outside(code: int) -> bool:
    """Whether an exit code may be someone else's doing, such as a user's `kill` or the kernel's want of memory."""
    return code == _FORK_SERVER_GONE or (code < 0 and describe_exit(code) not in _FAULT_SIGNALS)


def set_alarm(seconds: float, ring: Callable[[], None]) -> None:
    """`ring` is called in the main thread, whatever that waits for. 0 seconds cancel it. Windows has no alarm."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, lambda *_: ring())
        signal.setitimer(signal.ITIMER_REAL, seconds)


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
