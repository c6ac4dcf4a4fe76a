"""Recent exports, by all that an export depends on. A shrinker tries many values on one graph."""

from collections import OrderedDict
from collections.abc import Hashable

from oracles.exporters.base import Export, ExportFailed

_SIZE = 96
_outcomes: OrderedDict[Hashable, Export | ExportFailed] = OrderedDict()


def recall(key: Hashable) -> Export | ExportFailed | None:
    return _outcomes.get(key)


def remember(key: Hashable, outcome: Export | ExportFailed) -> None:
    _outcomes[key] = outcome
    _outcomes.move_to_end(key)
    if len(_outcomes) > _SIZE:
        _outcomes.popitem(last=False)


def forget(key: Hashable) -> None:
    _outcomes.pop(key, None)
