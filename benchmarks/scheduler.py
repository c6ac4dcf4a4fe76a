"""Takes each heuristic of the search out in turn, and counts what a campaign of one worker then finds and reaches.

Two campaigns run at a time. The whole search runs with two seeds, which shows how much chance alone moves the counts.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

from corpus.causes import by_cause
from corpus.findings import Impact
from corpus.store.corpus import Corpus
from fuzzer.search.campaign import Campaign
from fuzzer.search.options import Options
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.system import end_descendants

# Each is switched off by giving a name in fuzzer.search this value.
HEURISTICS = {
    "choosing among drafts": ("fresh_programs._MOST_DRAFTS", 1),
    "fewer turns for slow ops": ("fresh_programs._COST_OF_A_TURN", float("inf")),
    "more turns for ops of many forms": ("sweep.Sweep.breadth", 1.0),
    "more turns for real ops and patterns": ("fresh_programs._weight_of", lambda *_: 1.0),
    "fewer rare dtypes with dynamo": ("aim.Aim.weight_in_a_corner", lambda *_: 1.0),
    "avoiding what fails": ("failure_rates.FailureRates.risk", lambda *_: 0.1),
    "near misses": ("campaign._FEEDBACK_SHARE", 0.0),
    "trying findings with the other exporter": ("other_exporter._PER_JOB", 0),
    "more time for a lane that finds much": ("lane._MOST_BOOST", 1.0),
    "less triage for corners": ("triage_queue.TriageQueue._share", lambda *_: 1.0),
}


def campaign(seconds, seed, without):
    if without:
        name, value = HEURISTICS[without]
        mock.patch(f"fuzzer.search.{name}", value).start()
    options = Options(seed, backends=("onnxruntime",), seconds=seconds)
    with tempfile.TemporaryDirectory() as folder, Corpus(Path(folder, "new.db"), create=True) as corpus:
        with Pool(1, WorkerSettings(warm=((), ()))) as pool:
            progress = Campaign(options, corpus, pool, lambda event: None, time.monotonic()).run()
        end_descendants()
        causes = Counter(cause.leading.impact for cause in by_cause(list(map(corpus.finding, progress.new_ids))))
        examples = corpus.file.query("select places from examples")
    places = {place for row in examples for place in json.loads(row["places"])}
    return (
        f"{' / '.join(str(causes[level]) for level in Impact)} causes, {len(places)} places, {progress.cases} programs"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    runs = [(options.seed, ""), (options.seed + 1, ""), *((options.seed, name) for name in HEURISTICS)]
    print(f"Causes are given as {' / '.join(Impact)} impact.")
    with ProcessPoolExecutor(2, get_context("spawn"), max_tasks_per_child=1) as both:
        results = both.map(partial(campaign, options.seconds), *zip(*runs, strict=True))
        for (seed, without), result in zip(runs, results, strict=True):
            print(f"{f'without {without}' if without else f'seed {seed}'}: {result}", flush=True)


if __name__ == "__main__":
    main()
