"""The two numbers of a wrong value: how far apart they are, and how many digits tell them apart."""

import math

from oracles.results.failures import Mismatch

_SLIGHT = 1e-3
_FEWEST_DIGITS, _MOST_DIGITS = 6, 17


def error_of(mismatch: Mismatch) -> float:
    """Relative for large numbers and absolute for small ones. Infinite if only one of them is finite."""
    expected, actual = map(_number, (mismatch.expected, mismatch.actual))
    if not math.isfinite(expected) or not math.isfinite(actual):
        return math.inf
    return abs(expected - actual) / max(abs(expected), abs(actual), 1)


def is_off_alike(one: Mismatch, other: Mismatch) -> bool:
    """By the same amount, as when a constant is dropped."""
    first, second = (_number(mismatch.actual) - _number(mismatch.expected) for mismatch in (one, other))
    return math.isfinite(first) and math.isclose(first, second, rel_tol=1e-3)


def is_slight(mismatch: Mismatch) -> bool:
    return error_of(mismatch) < _SLIGHT


def told_apart(expected: str, actual: str) -> tuple[str, str]:
    """Floats with six digits, or one more than it takes to tell them apart. Integers and bools stay whole."""
    if not any("." in text for text in (expected, actual)):
        return expected, actual
    numbers = _number(expected), _number(actual)
    for digits in range(_FEWEST_DIGITS - 1, _MOST_DIGITS):
        if len({f"{number:.{digits}g}" for number in numbers}) > 1:
            first, second = (repr(float(f"{number:.{digits + 1}g}")) for number in numbers)
            if first != second:
                return first, second
    return expected, actual


def _number(text: str) -> float:
    """NaN for what is no real number, such as a complex one."""
    try:
        return float({"True": 1, "False": 0}.get(text, text))
    except ValueError:
        return math.nan
