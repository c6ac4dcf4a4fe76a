"""Judges a program for the search, and tells what it has reached inside the libraries. Runs in a worker."""

import gc
from collections.abc import Sequence
from dataclasses import replace

from oracles.backends.registry import BACKENDS
from oracles.cases import Case
from oracles.exporters.registry import EXPORTERS
from oracles.pipeline.judging import screen
from oracles.pipeline.loaded_case import load
from oracles.results import reach
from oracles.results.failures import Judgement
from oracles.stages import Stage, during

# An export makes many objects that die young. A worker that searches holds nothing large that could linger.
_RARE_COLLECTIONS = (50_000, 10, 10)


def explore(case: Case, backends: Sequence[str]) -> Judgement:
    gc.set_threshold(*_RARE_COLLECTIONS)
    reached: set[str] = set()
    with EXPORTERS[case.exporter].noting_reach(reached):
        judgement = screen(case, backends)
    for name in judgement.depths:
        with during(Stage.RUN, name, optimized=True):
            fired = BACKENDS[name].passes_that_fire(load(case, traced=True).model)
        reached.update(reach.backend_pass(name, one) for one in fired)
    return replace(judgement, reached=frozenset(reached))
