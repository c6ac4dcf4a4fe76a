"""Runs `fuzz run` with the given flags, and prints the peak resident size of its processes for each five minutes."""

import contextlib
import sys
import time
from collections import defaultdict

import psutil

_STRETCH_SECONDS = 300


def main():
    peaks, started = defaultdict(lambda: [0, 0]), time.monotonic()
    with psutil.Popen([sys.executable, "-m", "fuzzer", "run", *sys.argv[1:]]) as campaign:
        while campaign.poll() is None:
            peak = peaks[int((time.monotonic() - started) // _STRETCH_SECONDS)]
            with contextlib.suppress(psutil.NoSuchProcess):
                peak[0] = max(peak[0], campaign.memory_info().rss)
                peak[1] = max([peak[1], *(child.memory_info().rss for child in campaign.children(recursive=True))])
            time.sleep(1)
    for stretch, (main_process, worker) in peaks.items():
        print(f"from minute {stretch * 5}: main process {main_process >> 20} MB, largest worker {worker >> 20} MB")


if __name__ == "__main__":
    main()
