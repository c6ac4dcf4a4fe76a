"""Standard output and error that a command can outlive. `fuzz run | head` still saves, and exits by what it found."""

import errno
import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

# The reader has left: a closed pipe, a terminal that hung up, and a closed pipe on Windows.
_NOBODY_READS = (errno.EPIPE, errno.EIO, errno.EINVAL)


class Stream:
    """Once it cannot be written, it drops all that follows."""

    def __init__(self, stream: TextIO | None) -> None:
        self.error: OSError | None = None  # by which output was lost that someone wanted, as on a full disk
        self._stream = stream or open(os.devnull, "w")  # noqa: SIM115
        self._stream.reconfigure(errors="backslashreplace")  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._guard(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._guard(self._stream.flush)

    def _guard(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if error.errno not in _NOBODY_READS:
                self.error = error


def guard_streams() -> Stream:
    """Returns the new standard output."""
    sys.stdout = output = Stream(sys.stdout)
    sys.stderr = Stream(sys.stderr)
    return output
