"""Distinct bugs found by the scheduler against uniform random choice, side by side on one worker each.

The uniform campaign draws each program's length, ops, dtypes and opset evenly, and learns nothing. It keeps the same
oracles and triage, and gives each exporter its basic share of the time whatever it yields.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from corpus.store.corpus import Corpus
from fuzzer.search.campaign import Campaign
from fuzzer.search.options import Options
from fuzzer.search.scheduler import Lane
from fuzzer.search.sources import ToDraw
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.system import end_descendants
from generators.grow.recipe import Recipe


def plan_uniformly(lane, count):
    space, rng = lane.sources[0]._space, lane.rng
    recipes = (
        Recipe(
            rng.randint(1, space.max_nodes), space.ops, (rng.choice(space.ops),), space.dtypes, rng.choice(space.dtypes)
        )
        for _ in range(count)
    )
    return rng.choice(lane.opsets), [ToDraw(recipe, rng.getrandbits(63)) for recipe in recipes]


def bugs(seed, seconds, is_uniform):
    if is_uniform:
        Lane.plan, Lane.boost = plan_uniformly, 1.0
    options = Options(seed, backends=("onnxruntime",), seconds=seconds)
    with tempfile.TemporaryDirectory() as folder, Corpus(Path(folder, "new.db"), create=True) as corpus:
        with Pool(1, WorkerSettings(warm=((), ()))) as pool:
            found = len(Campaign(options, corpus, pool, lambda event: None, time.monotonic()).run().new_ids)
        end_descendants()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options, totals = parser.parse_args(), [0, 0]
    for seed in options.seeds:
        with ProcessPoolExecutor(2, get_context("spawn")) as both:
            found = list(both.map(bugs, [seed] * 2, [options.seconds] * 2, [False, True]))
        totals = [total + count for total, count in zip(totals, found, strict=True)]
        print(f"seed {seed}: scheduler {found[0]}, uniform {found[1]}", flush=True)
    print(f"the scheduler finds {totals[0] / totals[1]:.2f}x as many")


if __name__ == "__main__":
    main()
