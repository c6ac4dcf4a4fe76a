"""The one kind of cache that a worker has."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_all: "WeakSet[Recent[Any]]" = WeakSet()


def forget_all() -> None:
    for cache in list(_all):
        cache.drop_all_but(0)


class Recent(Generic[T]):
    """Keeps the values that were used last."""

    def __init__(self, capacity: int = 1) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        _all.add(self)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def fetch(self, key: Hashable, make: Callable[[], T], afresh: bool = False) -> T:
        if afresh or key not in self._values:
            self.keep(key, make())
        self._values.move_to_end(key)
        return self._values[key]

    def drop_all_but(self, count: int) -> None:
        """To make room before a large value is made."""
        while len(self._values) > count:
            self._values.popitem(last=False)

    def keep(self, key: Hashable, value: T) -> None:
        self._values[key] = value
        self._values.move_to_end(key)
        if len(self._values) > self._capacity:
            self._values.popitem(last=False)
