"""Pieces of sentences."""

from collections.abc import Iterable


def listed(words: Iterable[str]) -> str:
    *first, last = list(words) or [""]
    return f"{', '.join(first)} and {last}" if first else last
