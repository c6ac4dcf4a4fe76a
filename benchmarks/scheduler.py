"""Takes each heuristic of the search out in turn, and counts what a campaign of one worker then finds and reaches.

Two campaigns run at a time. The whole search runs with several seeds, to show how far chance moves the counts.

Triage takes most of a young campaign. So the heuristics that choose programs start from the findings of `--known`, and
from nothing else that it holds: the causes that are met again count too. Those that act on new findings start empty.
"""

import argparse
import json
import shutil
import sqlite3
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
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
CHOOSING = {
    "choosing among drafts": ("fresh_programs._MOST_DRAFTS", 1),
    "fewer turns for slow ops": ("fresh_programs._COST_OF_A_TURN", float("inf")),
    "more turns for ops of many forms": ("sweep.Sweep.breadth", 1.0),
    "more turns for real ops and patterns": ("fresh_programs._weight_of", lambda *_: 1.0),
    "fewer rare dtypes with dynamo": ("aim.Aim.weight_in_a_corner", lambda *_: 1.0),
    "avoiding what fails": ("failure_rates.FailureRates.risk", lambda *_: 0.1),
    "near misses": ("set_up._FEEDBACK_SHARE", 0.0),
}
ON_NEW_FINDINGS = {
    "trying findings with the other exporter": ("other_exporter._PER_JOB", 0),
    "more time for a lane that finds much": ("lane._MOST_BOOST", 1.0),
    "less triage for corners": ("triage_queue.TriageQueue._share", lambda *_: 1.0),
}


def with_only_its_findings(known, path):
    shutil.copy(known, path)
    with Corpus(path) as corpus:
        for pending in corpus.pending_ids():
            corpus.settle_pending(pending, "")
    with closing(sqlite3.connect(path)) as file:
        file.executescript("delete from sweeps; delete from examples; delete from tallies")


def campaign(seconds, known, seed, without):
    if without:
        name, value = (CHOOSING | ON_NEW_FINDINGS)[without]
        mock.patch(f"fuzzer.search.{name}", value).start()
    options = Options(seed, backends=("onnxruntime",), seconds=seconds)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "corpus.db")
        if known:
            with_only_its_findings(known, path)
            mock.patch("fuzzer.search.sampling._KNOWN_FIRST_SHARE", 0.0).start()
        with Corpus(path, create=True) as corpus:
            with Pool(1, WorkerSettings(warm=((), ()))) as pool:
                progress = Campaign(options, corpus, pool, lambda event: None, time.monotonic()).run()
            end_descendants()
            met = [corpus.finding(one) for one in {*progress.new_ids, *progress.seen_ids}]
            examples = corpus.file.query("select places from examples")
    causes = Counter(cause.leading.impact for cause in by_cause(met))
    places = {place for row in examples for place in json.loads(row["places"])}
    return (
        f"{' / '.join(str(causes[level]) for level in Impact)} causes, {len(places)} places, {progress.cases} programs"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=3, help="of the whole search")
    parser.add_argument("--known", help="the corpus of a long campaign")
    options = parser.parse_args()
    runs = [(options.seed + i, "") for i in range(options.seeds)]
    runs += [(options.seed, name) for name in (CHOOSING if options.known else ON_NEW_FINDINGS)]
    print(f"Causes are given as {' / '.join(Impact)} impact.")
    with ProcessPoolExecutor(2, get_context("spawn"), max_tasks_per_child=1) as both:
        results = both.map(partial(campaign, options.seconds, options.known), *zip(*runs, strict=True))
        for (seed, without), result in zip(runs, results, strict=True):
            print(f"{f'without {without}' if without else f'seed {seed}'}: {result}", flush=True)


if __name__ == "__main__":
    main()
