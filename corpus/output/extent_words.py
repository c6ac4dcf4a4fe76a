"""How far a finding reaches, in words. Only what was tried is named."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import TypeVar

from corpus.findings import Extent, Instead
from corpus.output.wording import listed

T = TypeVar("T")

_INSTEAD = {
    Instead.FAILS_OTHERWISE: "fails otherwise",
    Instead.REFUSED: "is refused",
    Instead.PASSES: "passes",
    Instead.UNCHECKED: "could not be compared",
    None: "does not fail alike",  # an extent from before the four were told apart
}


def describe_extent(extent: Extent) -> str:
    """For example "fails alike on int32, at opsets 11-20; is refused at opset 10; passes on int64, with dynamo"."""
    return "; ".join(extent_clauses(extent))


def extent_clauses(extent: Extent) -> Iterator[str]:
    if where := _places(_failing(extent.dtypes), _failing(extent.opsets), ()):
        yield f"fails alike {where}"
    # Another exporter has other code and other words, so no more than the symptom can be compared.
    if where := _places((), (), _failing(extent.exporters)):
        yield f"has the same symptom {where}"
    for instead, words in _INSTEAD.items():
        dtypes, exporters = (_ending_in(instead, tried, extent) for tried in (extent.dtypes, extent.exporters))
        if where := _places(dtypes, _ending_in(instead, extent.opsets, extent), exporters):
            yield f"{words} {where}"


def only_at_opsets(extent: Extent) -> str:
    """Empty unless it passes at some other opset, so that the opset is part of its trigger."""
    if not _ending_in(Instead.PASSES, extent.opsets, extent):
        return ""
    return _places((), _failing(extent.opsets), ()).removeprefix("at ")


def ranges(numbers: Iterable[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _failing(tried: Mapping[T, bool]) -> list[T]:
    return [key for key, fails in tried.items() if fails]


def _ending_in(instead: Instead | None, tried: Mapping[T, bool], extent: Extent) -> list[T]:
    return [key for key, fails in tried.items() if not fails and extent.instead.get(str(key)) == instead]


def _places(dtypes: Iterable[str], opsets: Iterable[int], exporters: Iterable[str]) -> str:
    numbers = list(opsets)
    parts = {"on": listed(dtypes), "at opsets" if len(numbers) > 1 else "at opset": ranges(numbers)}
    return ", ".join(f"{word} {names}" for word, names in (parts | {"with": listed(exporters)}).items() if names)
