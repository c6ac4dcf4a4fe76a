"""Cuts a recorded model into a few small seeds that between them hold each kind of call beside each neighbour."""

import random
from collections.abc import Hashable

from generators.harvest.recording import Recording
from generators.harvest.seeds import Harvest, Seed, ops_of
from generators.harvest.sizes import made_small
from generators.program.program import Arg, Call, DType, Ref, map_atoms

# The calls before and after the one that a seed is cut for. The later are tried where the earlier cannot be made small.
_REACHES = ((4, 3), (2, 1), (1, 0), (0, 0))


class Cutter:
    """Remembers what its seeds hold, so that a second layer or a similar model adds few."""

    def __init__(self) -> None:
        self._covered: set[Hashable] = set()
        self._rng = random.Random(0)

    def harvest(self, recording: Recording) -> Harvest:
        whole, seeds = recording.seed, list[Seed]()
        known = {call.op for call in whole.calls if _kind(call, whole) in self._covered}
        for position, features in enumerate(_features(whole)):
            if not features <= self._covered:
                seeds += self._seed_around(whole, position)
                self._covered |= features
        unusable = set(ops_of([whole])) - set(ops_of(seeds)) - known
        return Harvest(tuple(seeds), recording.count, tuple(sorted(recording.outside)), tuple(sorted(unusable)))

    def _seed_around(self, whole: Seed, position: int) -> list[Seed]:
        for before, after in _REACHES:
            window = whole.around(position, before, after)
            if small := made_small(window, self._rng):
                self._covered.update(*_features(window))
                return [small]
        return []


def _features(seed: Seed) -> list[set[Hashable]]:
    """For each call: its kind, and its op with each op that it reads from."""
    makers = {name: call.op for call in seed.calls for name in call.results}
    return [
        {_kind(call, seed), *((makers[name], call.op) for name in call.reads() if name in makers)}
        for call in seed.calls
    ]


def _kind(call: Call, seed: Seed) -> Hashable:
    """Its op and the sort of each argument, whatever the sizes."""

    def sort(atom: Arg) -> Arg:
        if isinstance(atom, Ref):
            form = seed.forms[atom.name]
            return form.dtype, len(form.shape), form.levels
        return atom if isinstance(atom, bool | str | DType) else type(atom).__name__

    return call.op, repr(map_atoms((call.args, *((key, value) for key, value in call.kwargs)), sort))
