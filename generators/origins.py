"""Tells where an exception comes from, so that this project's own are never taken for someone else's."""

import dis
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, TracebackType

# By folder, not by name: a user's script may have a `corpus` of its own.
_OUR_FOLDERS = tuple(
    f"{Path(__file__).parents[1] / package}{os.sep}" for package in ("fuzzer", "corpus", "oracles", "generators")
)
_PYTHONS_OWN = (TypeError, LookupError, AttributeError, NameError, ArithmeticError, StopIteration)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class OurError(Exception):
    """This project's code raised while someone else's was running. What it raised is the cause."""


def raise_if_ours(error: BaseException, but_for_objections: bool = False) -> None:
    """Call it before an exception is made into a verdict on someone.

    An objection is a `raise` of ours that tells the caller what is wrong with its arguments.
    """
    if isinstance(error, OurError) or full_disk(error):
        raise error
    for one in causes(error):
        is_objection = is_from_a_raise(one) and not isinstance(one, AssertionError | OurError)
        if _is_ours(one) and not (but_for_objections and is_objection):
            raise OurError(f"{type(one).__name__}: {one}") from error


@contextmanager
def our_code() -> Iterator[None]:
    """For a hook that a library calls: whatever it raises is ours, even from a function that is not."""
    try:
        yield
    except Exception as error:
        raise OurError(f"{type(error).__name__}: {error}") from error


def causes(error: BaseException) -> list[BaseException]:
    """The error and those that it wraps, the outermost first."""
    chain = [error]
    while (inner := _wrapped_by(chain[-1])) is not None and inner not in chain:
        chain.append(inner)
    return chain


def is_a_slip(error: BaseException) -> bool:
    """Whether Python itself raised it, as for `None + 1` or a missing key, and nobody meant it."""
    return isinstance(error, _PYTHONS_OWN) and error.__traceback__ is not None and not is_from_a_raise(error)


def is_from_a_raise(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` statement made it. Compiled code shows only as the call that led to it."""
    entry = _innermost(error)
    if entry is None or entry.tb_lasti < 0:
        return False
    return dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def raising_file(error: BaseException) -> str:
    entry = _innermost(error)
    return entry.tb_frame.f_code.co_filename if entry else ""


def is_our_file(path: str) -> bool:
    return path.startswith(_OUR_FOLDERS)


def is_our_frame(frame: FrameType) -> bool:
    return is_our_file(str(frame.f_globals.get("__file__")))


def full_disk(error: BaseException) -> OSError | None:
    """The error, or one that it wraps, that says there is no room for a file. That is nobody's bug."""
    return next((one for one in causes(error) if isinstance(one, OSError) and one.errno in _NO_ROOM), None)


def _is_ours(error: BaseException) -> bool:
    entry = _innermost(error)
    if entry is None or not is_our_frame(entry.tb_frame):
        return False
    # Any other type is from a compiled library that we called, or from a limit that we were merely the first to meet.
    return is_from_a_raise(error) or isinstance(error, (*_PYTHONS_OWN, ValueError))


def _wrapped_by(error: BaseException) -> BaseException | None:
    if error.__cause__ is not None:
        return error.__cause__
    # An error that was being handled is often a probe whose answer was no, or has nothing to do with this one.
    handled = error.__context__
    is_quoted = handled is not None and " " in str(handled) and str(handled) in str(error)
    return handled if is_quoted else None


def _innermost(error: BaseException) -> TracebackType | None:
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    return entry
