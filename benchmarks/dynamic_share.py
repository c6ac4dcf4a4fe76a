"""How many of the programs that a campaign judges have dynamic axes, and how many were compared at another size."""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

from corpus.store.corpus import Corpus
from fuzzer.search.campaign import Campaign
from fuzzer.search.options import Options
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.system import end_descendants

counts = Counter()


class CountingCampaign(Campaign):
    def _absorb(self, lane, proposal, case, judgement):
        counts["programs"] += 1
        counts["with dynamic axes"] += case.program.is_dynamic
        counts["run at another size"] += case.program.is_dynamic and judgement.inputs_judged > 1
        counts["of over 8 calls"] += len(case.program.calls) > 8
        super()._absorb(lane, proposal, case, judgement)

    def _take_up(self, met_in, entry):
        """Triage would take most of the time, and changes nothing that is counted here."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exporter")
    parser.add_argument("--opset", type=int, default=20)
    parser.add_argument("--cases", type=int, default=320)
    parser.add_argument("--seed", type=int, default=1)
    asked = parser.parse_args()
    options = Options(asked.seed, (asked.opset,), (asked.exporter,), ("onnxruntime",), cases=asked.cases)
    with tempfile.TemporaryDirectory() as folder, Corpus(Path(folder, "new.db"), create=True) as corpus:
        with Pool(1, WorkerSettings(warm=((), ()))) as pool:
            progress = CountingCampaign(options, corpus, pool, lambda event: None, time.monotonic()).run()
        end_descendants()
    for what, count in counts.items():
        print(f"{count:6} {what} ({count / counts['programs']:.0%})")
    print(f"{progress.gaps} gaps, {progress.internal_errors} internal errors")


if __name__ == "__main__":
    main()
