"""From a campaign's options to its toolchain and its lanes, each with its sources of programs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

from corpus.impact import OLDEST_USUAL_OPSET
from corpus.store.corpus import Corpus
from corpus.store.experience import Experience
from fuzzer.changes.change import Change
from fuzzer.search import like
from fuzzer.search.aim import NEAR_A_CHANGE
from fuzzer.search.feedback import Feedback
from fuzzer.search.fresh_graphs import FreshGraphs
from fuzzer.search.fresh_programs import FreshPrograms, Space
from fuzzer.search.harvested_programs import HarvestedPrograms
from fuzzer.search.lane import Lane
from fuzzer.search.memory import Memory
from fuzzer.search.near_a_change import NearAChange
from fuzzer.search.options import Options
from fuzzer.search.other_exporter import FindingsOfOtherExporters
from fuzzer.search.scheduler import Scheduler
from fuzzer.search.sources import Mixture, Source
from fuzzer.triage.failing_case import FailingCase
from fuzzer.workers.pool import Pool
from fuzzer.workers.toolchain import assemble, opsets_by_exporter, require_exporters, take_inventory, with_transforms
from generators.harvest.seeds import zoo_seeds
from oracles.cases import OLDEST_OPSET
from oracles.remote import in_worker
from oracles.results.installed import Inventory

if TYPE_CHECKING:
    from generators.grow import pattern_index
else:
    pattern_index = in_worker("generators.grow.pattern_index")

# Of a lane's programs. Mutating a seed takes longer than a cheap case does.
_ZOO_SHARE, _ZOO_SHARE_IF_CHEAP = 0.1, 0.05
_FEEDBACK_SHARE = 0.15
_FEEDBACK_SHARE_FOR_REWRITES = 0.35  # transforms leave most programs as they are, and an optimizer most graphs
_BROAD_SHARE = 0.5  # beside a change, if compiled code has changed too
_MOST_NODES_OF_ONE_OP = 3


class SetUp:
    def __init__(
        self, options: Options, corpus: Corpus, pool: Pool, models: Sequence[like.LikedModel], change: Change | None
    ) -> None:
        """Raises `BadInput` before anything is written."""
        self._options, self._models, self._change = options, models, change
        inventory = take_inventory(pool)
        opsets = self._opsets_by_exporter(inventory)
        space, graphs = options.torch_space(pool, inventory), options.onnx_space(inventory)
        if space and models:
            space = like.space_near(models, space)
        topics = [one.topic for one in (space, graphs) if one] if options.ops or models else []
        self.topic = tuple(op for topic in topics for op in topic) if all(topics) else ()
        # Another backend would take the time that is meant for the transforms.
        toolchain = assemble(pool, inventory, options.backends or (["onnxruntime"] if options.transforms else []))
        self.toolchain = with_transforms(pool, toolchain, options.transforms)
        self.scheduler = Scheduler(self.toolchain, options.seed)
        self._spaces: dict[Lane, Space] = {}
        if space:
            require_exporters(pool, inventory, opsets)
            self._spaces |= dict.fromkeys(self.scheduler.add_exporters(opsets, space), space)
        if graphs:
            oldest = OLDEST_USUAL_OPSET if options.transforms else OLDEST_OPSET
            its_opsets = options.opsets or range(oldest, inventory.newest_opset + 1)
            lanes = self.scheduler.add_graphs(its_opsets, graphs, not options.backends and not options.transforms)
            self._spaces |= dict.fromkeys(lanes, graphs)
        self.origin = corpus.begin(
            options.seed, asdict(options) | {"plugins": None}, self.toolchain.versions(), options.plugins
        )
        self._known_ops = {*inventory.spellings, *inventory.node_types}
        self.environments: dict[Lane, str] = {}
        self.memories: dict[Lane, Memory] = {}
        for lane in self.scheduler.lanes:
            self._equip(lane, corpus)
        if change and change.names:
            self._aim_at(change, corpus, pool.call(pattern_index.words_by_pattern))

    def lane_for_an_inherited(self, failing: FailingCase) -> Lane | None:
        """None if this campaign is not about a failure that an earlier one has left."""
        lane, ops = self.scheduler.lane_for(failing), set(failing.case.subject.ops)
        if lane is None or failing.case.opset not in lane.opsets:
            return None
        return lane if ops & set(self._spaces[lane].focus) and ops <= self._known_ops else None

    def _opsets_by_exporter(self, inventory: Inventory) -> dict[str, list[int]]:
        options = self._options
        opsets = dict(opsets_by_exporter(inventory, options.exporters, options.opsets))
        if self._models:
            return dict(like.opsets_for(self._models, options, inventory))
        if options.transforms and not options.opsets:
            return {
                name: [one for one in inventory.exporter(name).opsets if one >= OLDEST_USUAL_OPSET] for name in opsets
            }
        return opsets

    def _equip(self, lane: Lane, corpus: Corpus) -> None:
        space, plugins = self._spaces[lane], dict.fromkeys(self.origin.plugins, "plugin")
        self.environments[lane] = environment = corpus.environment(self.toolchain.versions(lane.backends) | plugins)
        if lane.exporter:
            lane.remember(corpus.tallies(environment), self.toolchain.inventory.exporter(lane.exporter).opsets)
        if self._models:  # nothing of a user's model is kept but its findings
            lane.sources = [HarvestedPrograms(like.seeds_of(self._models), space, lane.rng, alone_first=True)]
            return
        feedback = Feedback(space, lane.rng, lane.pace, lane.fresh.runs_are_cheap)
        memory = Memory(Experience(corpus, lane.name, environment), lane.fresh, feedback)
        if not self._change:  # what patched code has reached would pass for the release's
            self.memories[lane] = memory
        share = _FEEDBACK_SHARE_FOR_REWRITES if lane.transforms or not lane.exporter else _FEEDBACK_SHARE
        lane.sources = [Mixture(_new_programs(lane, space), feedback, share, lane.rng)]
        # Findings come in an order that depends on the clock, and with a focus only its ops are wanted.
        is_broad = self._options.cases is None and not self._options.ops and not lane.transforms
        if is_broad and lane.exporter and lane.is_fast and not lane.converts:
            lane.sources.append(FindingsOfOtherExporters(lane.exporter))

    def _aim_at(self, change: Change, corpus: Corpus, pattern_words: Mapping[str, frozenset[str]]) -> None:
        """The lanes of one exporter share a survey."""
        by_origin: dict[str, NearAChange] = {}
        for lane in self.scheduler.lanes:
            space = self._spaces[lane]
            if lane.origin not in by_origin:
                names = {name: pattern_words.get(name, frozenset()) for name in space.focus}
                near_misses = Feedback(space, lane.rng, lane.pace, lane.fresh.runs_are_cheap)
                source_for = partial(self._source_of_one, lane, space)
                by_origin[lane.origin] = NearAChange(change, names, source_for, near_misses, lane.rng)
            near, stored = by_origin[lane.origin], Experience(corpus, lane.name, self.environments[lane])
            examples = (*stored.examples(), *stored.outdated_examples())
            near.remember(one for one in examples if space.admits(one.program))
            lane.sources = [Mixture(near, lane.sources[0], _BROAD_SHARE, lane.rng) if change.wholes else near]
            lane.is_aimed = True

    def _source_of_one(self, lane: Lane, space: Space, name: str) -> Source:
        alone = Space((name,), (name,), space.dtypes, min(space.max_nodes, _MOST_NODES_OF_ONE_OP))
        if not lane.exporter:
            return FreshGraphs(alone, self.toolchain.inventory.node_types, lane.rng, lane.pace)
        return FreshPrograms(alone, lane.rng, lane.pace, NEAR_A_CHANGE, lane.fresh.runs_are_cheap)


def _new_programs(lane: Lane, space: Space) -> Source:
    if not lane.exporter:
        return lane.fresh
    zoo = HarvestedPrograms(zoo_seeds(), space, lane.rng)
    return Mixture(lane.fresh, zoo, _ZOO_SHARE if lane.pace.is_costly else _ZOO_SHARE_IF_CHEAP, lane.rng)
