"""Plants faults all at once, runs one campaign that is told nothing of them, and counts those that it finds.

A finding belongs to a fault if it fails with that fault alone planted, and does not with none. A fault counts as
found if exactly one finding belongs to it, of at most 3 ops and with the right blame.

Other flags, such as --op, go to the campaign.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from corpus.store.corpus import Corpus
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from oracles.remote import in_worker

PLUGIN = str(Path(__file__).with_name("faults.py"))


def fails_with(worker, specimen, faults):
    worker.call(in_worker("planted_faults").activate, faults)
    return bool(worker.judge(specimen.case, specimen.failure.backends).like(specimen.failure))


def owners(worker, specimen, faults):
    if fails_with(worker, specimen, []):
        return []
    return [fault for fault in faults if fails_with(worker, specimen, [fault])] or ["(several together)"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="5m")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--corpus", type=Path, default=Path(tempfile.mkdtemp()) / "planted.db")
    options, aim = parser.parse_known_args()
    flags = ["--opset=17", "--backend=onnxruntime", "--backend=planted", f"--plugin={PLUGIN}"]
    flags += [f"--time={options.time}", f"--seed={options.seed}", f"--corpus={options.corpus}", *aim]
    subprocess.run([sys.executable, "-m", "fuzzer", "run", *flags], check=True)

    found = defaultdict(list)
    with Corpus(options.corpus) as corpus, Pool(2, WorkerSettings(plugins=(PLUGIN,), warm=((), (17,)))) as pool:
        blames = pool.call(in_worker("planted_faults").blames)
        bugs = [one for one in corpus.findings() if one.verdict == "bug" and one.status != "pending"]
        pairs = [(finding, corpus.specimen(finding.id)) for finding in bugs if finding.symptom != "timeout"]
        for (finding, _), task in pool.map(lambda worker, pair: owners(worker, pair[1], list(blames)), pairs):
            for fault in task.result():
                found[fault].append(finding)

    right = 0
    for fault in dict.fromkeys([*blames, *found]):
        findings = found[fault]
        is_right = len(findings) == 1 and findings[0].nodes <= 3 and findings[0].blame == blames.get(fault)
        right += is_right
        print(f"{'ok  ' if is_right else 'MISS'} {fault}")
        for finding in () if is_right else findings:
            print(f"         {finding.id} {finding.blame}: {finding.title}")
    print(f"{right} of {len(blames)} faults found, each as one finding; {len(bugs)} findings in all")


if __name__ == "__main__":
    main()
