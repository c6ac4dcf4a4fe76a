"""Puts something else under a library's name for a while. `mock.patch` is too slow to do that for every export."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


@contextmanager
def swapped(name: str, stand_in: object) -> Iterator[None]:
    owner, attribute = _place_of(name)
    usual = vars(owner)[attribute]
    setattr(owner, attribute, stand_in)
    try:
        yield
    finally:
        setattr(owner, attribute, usual)


@cache
def _place_of(name: str) -> tuple[Any, str]:
    owner, _, attribute = name.rpartition(".")
    return pkgutil.resolve_name(owner), attribute
