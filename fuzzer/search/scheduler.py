"""Shares a campaign's time between exporters and backends."""

import itertools
import random
from collections.abc import Mapping, Sequence

from fuzzer.search.aim import AIMED, BROAD, EVERYDAY, THRIFTY, Manner
from fuzzer.search.fresh_graphs import FreshGraphs
from fuzzer.search.fresh_programs import FreshPrograms, Space
from fuzzer.search.lane import Lane
from fuzzer.search.options import ProgramSource
from fuzzer.search.pace import Pace
from fuzzer.search.transform_turns import TransformTurns
from fuzzer.search.triage_queue import TriageQueue
from fuzzer.triage.failing_case import FailingCase
from fuzzer.workers.toolchain import Toolchain, named, uses_gpu
from oracles.cases import BadInput
from oracles.results.installed import BackendInfo, ExporterInfo

_FAST_MILLISECONDS = 10.0
# Shares of the time, beside the 1 that another exporter gets with the fast backends.
_DEFAULT_EXPORTER_SHARE = 2.5  # it is the slower one, and the one that is maintained
_SLOW_BACKEND_SHARE = 0.5
_CONVERSION_SHARE = 0.2
_WEIGHT_OF_A_USUAL_OPSET = 2
# By opset. At these, many ops got new versions.
_WEIGHTS_OF_GRAPHS = {6: 0.3, 7: 0.5, 8: 0.3, 11: 2.0, 13: 2.0, 18: 2.0, 21: 2.0, 23: 2.0}
_OPSETS_AHEAD_OF_THE_RUNTIMES = 2  # ONNX's newest, which they mostly refuse
_SECONDS_FOR_THE_WITNESSES = 0.004


class Scheduler:
    def __init__(self, toolchain: Toolchain, seed: int) -> None:
        self.lanes: list[Lane] = []
        self._inventory, self._seed = toolchain.inventory, seed
        options = {transform.name: transform.options for transform in toolchain.transforms}
        self._transforms = TransformTurns(options, random.Random(f"{seed} transforms")) if options else None
        self._has_the_default_exporter = False
        fast = [backend for backend in toolchain.backends if backend.cost <= _FAST_MILLISECONDS]
        slow = [[backend] for backend in toolchain.backends if backend not in fast]
        self._groups = [fast, *slow] if fast else slow

    def add_exporters(self, opsets: Mapping[str, Sequence[int]], space: Space) -> list[Lane]:
        exporters = named(self._inventory.exporters, opsets, "exporter")
        self._has_the_default_exporter = any(exporter.is_torchs_default for exporter in exporters)
        lanes = []
        for group, exporter in itertools.product(self._groups, exporters):
            targeted = [opset for opset in opsets[exporter.name] if opset in exporter.opsets]
            converted = [opset for opset in opsets[exporter.name] if opset not in targeted]
            for some in filter(None, (targeted, converted if group is self._groups[0] or not targeted else ())):
                lanes.append(self._lane(exporter, group, some, space))
        self.lanes += lanes
        return lanes

    def add_graphs(self, opsets: Sequence[int], space: Space, judges_the_reference: bool) -> list[Lane]:
        """At those of the opsets that have one of the ops."""
        drawn_at = self._inventory.node_types
        runnable = range(self._inventory.newest_opset - _OPSETS_AHEAD_OF_THE_RUNTIMES + 1)
        weights = {opset: _WEIGHTS_OF_GRAPHS.get(opset, 1.0 if opset in runnable else 0.2) for opset in opsets}
        weights = {
            opset: weight for opset, weight in weights.items() if any(opset in drawn_at[op] for op in space.focus)
        }
        if not weights:
            raise BadInput(
                f"{space.focus[0]} is drawn at opsets {drawn_at[space.focus[0]][0]} to {drawn_at[space.focus[0]][-1]}"
            )
        lanes = [self._lane_of_graphs(group, weights, space, judges_the_reference) for group in self._groups]
        self.lanes += lanes
        return lanes

    def next_lane(self, may_use_a_gpu: bool, searching: bool) -> Lane | None:
        """The one that is furthest behind its share, of those with work for this worker."""
        open_lanes = [lane for lane in self.lanes if (may_use_a_gpu or not lane.on_gpu) and (searching or lane.queue)]
        return min(open_lanes, key=lambda lane: lane.lead, default=None)

    def lane_for(self, failing: FailingCase) -> Lane | None:
        able = [lane for lane in self.lanes if lane.takes(failing)]
        return max(able, key=lambda lane: failing.case.opset in lane.opsets, default=None)

    def _lane(self, exporter: ExporterInfo, backends: list[BackendInfo], opsets: Sequence[int], space: Space) -> Lane:
        names = tuple(backend.name for backend in backends)
        is_fast, converts = backends[0].cost <= _FAST_MILLISECONDS, opsets[0] not in exporter.opsets
        is_aimed = space.is_aimed and "float32" in space.dtypes
        rng = random.Random(f"{self._seed} {exporter.name} {names[0]} {converts}")
        pace = Pace((exporter.cost + sum(backend.cost for backend in backends)) / 1000)
        manner = self._manner(exporter, converts, space)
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

    def _lane_of_graphs(
        self, backends: list[BackendInfo], opsets: Mapping[int, float], space: Space, judges_the_reference: bool
    ) -> Lane:
        """`onnx.reference` runs every graph anyway. What it gets wrong waits for the backends' failures."""
        names, is_fast = tuple(backend.name for backend in backends), backends[0].cost <= _FAST_MILLISECONDS
        rng = random.Random(f"{self._seed} {ProgramSource.ONNX} {names[0]}")
        pace = Pace(sum(backend.cost for backend in backends) / 1000 + _SECONDS_FOR_THE_WITNESSES)
        return Lane(
            exporter="",
            backends=tuple(dict.fromkeys([*names, "reference"])) if is_fast and judges_the_reference else names,
            opsets=opsets,
            fresh=FreshGraphs(space, self._inventory.node_types, rng, pace),
            pace=pace,
            rng=rng,
            share=1.0 if is_fast else _SLOW_BACKEND_SHARE,
            is_fast=is_fast,
            on_gpu=any(map(uses_gpu, backends)),
            queue=TriageQueue(() if self._transforms else names),
            transforms=self._transforms,
        )

    def _manner(self, exporter: ExporterInfo, converts: bool, space: Space) -> Manner:
        # A converter is there for real models, and the corners of an op fail without it too.
        if space.is_aimed or converts:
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
