"""Shares a campaign's time between exporters and backends."""

import itertools
import random
from collections.abc import Mapping, Sequence

from fuzzer.search.aim import AIMED, BROAD, EVERYDAY, THRIFTY, Manner
from fuzzer.search.fresh_programs import FreshPrograms, Space
from fuzzer.search.lane import Lane
from fuzzer.search.pace import Pace
from fuzzer.search.transform_turns import TransformTurns
from fuzzer.search.triage_queue import TriageQueue
from fuzzer.triage.failing_case import FailingCase
from fuzzer.workers.toolchain import Toolchain, named, uses_gpu
from oracles.results.installed import BackendInfo, ExporterInfo

_FAST_MILLISECONDS = 10.0
# Shares of the time, beside the 1 that another exporter gets with the fast backends.
_DEFAULT_EXPORTER_SHARE = 2.5  # it is the slower one, and the one that is maintained
_SLOW_BACKEND_SHARE = 0.5
_CONVERSION_SHARE = 0.2
_WEIGHT_OF_A_USUAL_OPSET = 2


class Scheduler:
    def __init__(self, toolchain: Toolchain, opsets: Mapping[str, Sequence[int]], space: Space, seed: int) -> None:
        self._space, self._seed = space, seed
        options = {transform.name: transform.options for transform in toolchain.transforms}
        self._transforms = TransformTurns(options, random.Random(f"{seed} transforms")) if options else None
        exporters = named(toolchain.inventory.exporters, opsets, "exporter")
        self._has_the_default_exporter = any(exporter.is_torchs_default for exporter in exporters)
        fast = [backend for backend in toolchain.backends if backend.cost <= _FAST_MILLISECONDS]
        slow = [[backend] for backend in toolchain.backends if backend not in fast]
        groups = [fast, *slow] if fast else slow
        self.lanes: list[Lane] = []
        for group, exporter in itertools.product(groups, exporters):
            targeted = [opset for opset in opsets[exporter.name] if opset in exporter.opsets]
            converted = [opset for opset in opsets[exporter.name] if opset not in targeted]
            for some in filter(None, (targeted, converted if group is groups[0] or not targeted else ())):
                self.lanes.append(self._lane(exporter, group, some))

    def next_lane(self, may_use_a_gpu: bool, searching: bool) -> Lane | None:
        """The one that is furthest behind its share, of those with work for this worker."""
        open_lanes = [lane for lane in self.lanes if (may_use_a_gpu or not lane.on_gpu) and (searching or lane.queue)]
        return min(open_lanes, key=lambda lane: lane.lead, default=None)

    def lane_for(self, failing: FailingCase) -> Lane | None:
        able = [lane for lane in self.lanes if lane.takes(failing)]
        return max(able, key=lambda lane: failing.case.opset in lane.opsets, default=None)

    def _lane(self, exporter: ExporterInfo, backends: list[BackendInfo], opsets: Sequence[int]) -> Lane:
        space, names = self._space, tuple(backend.name for backend in backends)
        is_fast, converts = backends[0].cost <= _FAST_MILLISECONDS, opsets[0] not in exporter.opsets
        is_aimed = space.is_aimed and "float32" in space.dtypes
        rng = random.Random(f"{self._seed} {exporter.name} {names[0]} {converts}")
        pace = Pace((exporter.cost + sum(backend.cost for backend in backends)) / 1000)
        manner = self._manner(exporter, converts)
        fresh = FreshPrograms(space, rng, pace, manner, runs_are_cheap=is_fast or backends[0].reruns_are_cheap)
        return Lane(
            exporter=exporter.name,
            backends=names,
            opsets={opset: _weight_of(opset, exporter) for opset in opsets},
            fresh=fresh,
            pace=pace,
            rng=rng,
            share=_CONVERSION_SHARE if converts else _share_of(exporter, backends[0], bool(self._transforms)),
            converts=converts,
            is_fast=is_fast,
            on_gpu=any(map(uses_gpu, backends)),
            is_aimed=is_aimed,
            queue=TriageQueue(() if is_fast else names, takes_all=not self._has_the_default_exporter and not is_aimed),
            transforms=self._transforms,
        )

    def _manner(self, exporter: ExporterInfo, converts: bool) -> Manner:
        # A converter is there for real models, and the corners of an op fail without it too.
        if self._space.is_aimed or converts:
            return AIMED
        if self._transforms:
            return EVERYDAY
        return THRIFTY if exporter.is_torchs_default else BROAD


def _share_of(exporter: ExporterInfo, backend: BackendInfo, is_for_transforms: bool) -> float:
    if backend.cost <= _FAST_MILLISECONDS:
        return _DEFAULT_EXPORTER_SHARE if exporter.is_torchs_default and not is_for_transforms else 1.0
    # It sees more models for its time from the cheaper exporter.
    return float(_SLOW_BACKEND_SHARE / (1 + exporter.cost / backend.cost) ** 0.5)


def _weight_of(opset: int, exporter: ExporterInfo) -> float:
    """Later opsets translate more ops, so fewer programs are lost to refusals."""
    is_usual = opset in (exporter.default_opset, exporter.opsets[-1])
    return min(max(opset - 6, 1), 4) * (_WEIGHT_OF_A_USUAL_OPSET if is_usual else 1)
