"""The clock by which a hang is judged."""

import time

import psutil

from fuzzer.workers import system

_LONGEST_GAP_SECONDS = 0.5  # between two readings; after a longer one, the reader itself was stopped or asleep


class OwnTime:
    """The time in which a process computed, or waited of its own accord. It has to be read often.

    What others do to it does not count: stopping it, or keeping the cores busy.
    """

    def __init__(self, process: psutil.Process) -> None:
        self._process = process
        self._seconds = 0.0
        self._last_reading = time.monotonic()
        self._last_cpu: float | None = None

    def read(self) -> float:
        now = time.monotonic()
        gap, self._last_reading = min(now - self._last_reading, _LONGEST_GAP_SECONDS), now
        try:
            status, cpu = self._process.status(), sum(self._process.cpu_times()[:2])
        except psutil.NoSuchProcess:
            return self._seconds
        computed, self._last_cpu = cpu - (cpu if self._last_cpu is None else self._last_cpu), cpu
        if system.wants_a_core(status):
            self._seconds += min(computed, gap)
        elif status not in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
            self._seconds += gap
        return self._seconds
