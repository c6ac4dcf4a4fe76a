"""A seed: a few calls of a real model, and the form of their tensors. It holds no tensor's values.

Plain data that imports nothing heavy.
"""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from pathlib import Path

from generators.program.codec import Json, program_from_json, program_to_json
from generators.program.program import Call, LeafKind, Program, Ref

ZOO_FILE = Path(__file__).with_name("zoo_seeds.jsonl")
_CALL_KEYS = ("op", "spelling", "args", "kwargs", "results", "unpacks")

Shape = tuple[int, ...]


class Contents(StrEnum):
    """All that is kept of a tensor's values. The first three are value classes."""

    ORDINARY = "ordinary"
    POSITIVE = "positive"
    FRACTIONS = "fractions"
    INDICES = "indices"  # from 0 to below a bound
    ASCENDING = "ascending"  # the same, in order along the last axis
    LEVELS = "levels"  # a mask or a constant, of numbers that every model has, such as 0 and -inf


@dataclass(frozen=True)
class Form:
    dtype: str
    shape: Shape
    kind: LeafKind = "input"  # if no call of the seed makes it
    contents: Contents = Contents.ORDINARY
    bound: int = 0
    levels: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Seed:
    calls: tuple[Call, ...]
    forms: Mapping[str, Form]  # of all that the calls read and make

    @property
    def leaves(self) -> dict[str, Form]:
        made = {name for call in self.calls for name in call.results}
        return {name: self.forms[name] for call in self.calls for name in call.reads() if name not in made}

    @property
    def outputs(self) -> tuple[str, ...]:
        unread: list[str] = []
        for call in self.calls:
            operands = call.reads()[1:] if call.mutates else call.reads()
            unread = [name for name in unread if name not in operands] + list(call.results)
        return tuple(unread)

    def around(self, position: int, before: int, after: int) -> "Seed":
        """The call at `position`, with up to so many of the nearest calls that lead to it and that follow from it."""
        earlier, wanted = list[Call](), set(self.calls[position].reads())
        for call in reversed(self.calls[:position]):
            if len(earlier) < before and wanted.intersection(_changed_by(call)):
                earlier.insert(0, call)
                wanted.update(call.reads())
        later, reached = list[Call](), set(_changed_by(self.calls[position]))
        for call in self.calls[position + 1 :]:
            if len(later) < after and reached.intersection(call.reads()):
                later.append(call)
                reached.update(_changed_by(call))
        calls = [*earlier, self.calls[position], *later]
        made = {name for call in calls for name in call.results}
        # No program may write to its leaves.
        return self._of([call for call in calls if made.issuperset(_changed_by(call))])

    def _of(self, calls: list[Call]) -> "Seed":
        """Numbered afresh, so that equal seeds look equal."""
        used = dict.fromkeys(name for call in calls for name in (*call.reads(), *call.results))
        names = {name: f"t{number}" for number, name in enumerate(used)}
        forms = {names[name]: self.forms[name] for name in used}
        return Seed(tuple(renamed(call, names) for call in calls), forms)


def renamed(call: Call, names: Mapping[str, str]) -> Call:
    call = call.map_atoms(lambda atom: Ref(names[atom.name]) if isinstance(atom, Ref) else atom)
    return replace(call, results=tuple(names[name] for name in call.results))


def _changed_by(call: Call) -> list[str]:
    return call.reads()[:1] if call.mutates else list(call.results)


@dataclass(frozen=True)
class Harvest:
    """What came of one model."""

    seeds: tuple[Seed, ...]
    calls: int  # that it made, of those that give a tensor
    outside: tuple[str, ...] = ()  # functions that the catalogue lacks, or lacks with such arguments
    unusable: tuple[str, ...] = ()  # catalogued ops of which no call could be made small and valid

    @property
    def ops(self) -> tuple[str, ...]:
        return ops_of(self.seeds)


def ops_of(seeds: Iterable[Seed]) -> tuple[str, ...]:
    return tuple(sorted({call.op for seed in seeds for call in seed.calls}))


@cache
def zoo_seeds() -> tuple[Seed, ...]:
    """Those that `benchmarks/zoo_seeds.py` has cut out of real architectures. The first line says from what."""
    return tuple(seed_from_json(json.loads(line)) for line in ZOO_FILE.read_text().splitlines()[1:])


def seed_to_json(seed: Seed) -> Json:
    """In rows, which take half the room of objects."""
    calls = program_to_json(Program((), seed.calls, ()))["calls"]
    forms = {
        name: [form.dtype, form.shape, form.kind, form.contents, form.bound, *map(repr, form.levels)]
        for name, form in seed.forms.items()
    }
    return [[[call[key] for key in _CALL_KEYS] for call in calls], forms]


def seed_from_json(data: Json) -> Seed:
    rows, forms = data
    calls = [dict(zip(_CALL_KEYS, row, strict=True)) for row in rows]
    return Seed(
        program_from_json({"leaves": [], "calls": calls, "outputs": []}).calls,
        {
            name: Form(dtype, tuple(shape), kind, Contents(contents), bound, tuple(map(float, levels)))
            for name, (dtype, shape, kind, contents, bound, *levels) in forms.items()
        },
    )
