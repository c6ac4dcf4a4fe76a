"""Judges a program for the search, and tells what it has reached inside the libraries. Runs in a worker."""

import gc
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import onnx

from oracles.backends.registry import BACKENDS
from oracles.cases import Case
from oracles.exporters.registry import EXPORTERS
from oracles.pipeline.judging import screen
from oracles.pipeline.line_probes import noting_lines
from oracles.pipeline.loaded_case import load
from oracles.results import reach
from oracles.results.failures import Judgement
from oracles.results.reach import Watch
from oracles.stages import Stage, during

# An export makes many objects that die young. A worker that searches holds nothing large that could linger.
_RARE_COLLECTIONS = (50_000, 10, 10)


def explore(case: Case, backends: Sequence[str], watch: Watch) -> Judgement:
    lines: set[str] = set()
    with noting_lines(watch, lines):
        judgement = _explore_a_transform(case, backends) if case.steps else _explore_a_subject(case, backends)
    return replace(judgement, reached=judgement.reached | lines)


def _explore_a_subject(case: Case, backends: Sequence[str]) -> Judgement:
    gc.set_threshold(*_RARE_COLLECTIONS)
    reached: set[str] = set()
    with EXPORTERS[case.exporter].noting_reach(reached) if case.exporter else nullcontext():
        judgement = screen(case, backends)
    for name in judgement.depths:
        with during(Stage.RUN, name, optimized=True):
            fired = BACKENDS[name].passes_that_fire(load(case, traced=True).model)
        reached.update(reach.backend_pass(name, one) for one in fired)
    return replace(judgement, reached=frozenset(reached))


def _explore_a_transform(case: Case, backends: Sequence[str]) -> Judgement:
    """For a case with one step, whose export has just been explored."""
    judgement = screen(case, backends)
    loaded = load(case, traced=True)
    if not judgement.depths or loaded.before is None:
        return judgement
    removed = _node_types(loaded.before.model) - _node_types(loaded.model)
    return replace(judgement, reached=frozenset(reach.removal(case.steps[0].transform, node) for node in removed))


def _node_types(model: onnx.ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in model.graph.node)
