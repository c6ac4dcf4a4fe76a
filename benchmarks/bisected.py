"""For how many of a corpus's ONNX Runtime and onnxscript findings `fuzz bisect` answers, and whether the answers hold.

    python benchmarks/bisected.py CORPUS [--cache DIR] [--tracker OWNER/REPO]

It downloads releases, and works on a copy of the corpus. Each answer is checked as a maintainer would: the report's
repro.py is run in a new Python, with the release in PYTHONPATH. It must fail with the first bad release, and pass with
the last good one.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.metadata import version
from pathlib import Path

from corpus.packages import package_named
from fuzzer.bisection.releases import default_cache, folder_of

TRACKERS = ("microsoft/onnxruntime", "microsoft/onnxscript")


def status_with(script, package, release, cache):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if release != version(package):
        variables["PYTHONPATH"] = str(folder_of(package_named(package), release, cache))
    return subprocess.run([sys.executable, script], env=variables, capture_output=True, check=False).returncode


def holds(row, script, cache):
    bad = status_with(script, row["package"], row["first_bad"], cache)
    good = status_with(script, row["package"], row["last_good"], cache) if row["last_good"] else 0
    return (bad == 1 or bad < 0) and good == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--cache", type=Path, default=default_cache())
    parser.add_argument("--tracker", action="append")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        corpus = shutil.copy(flags.corpus, Path(folder, "corpus.db"))

        def fuzz(*arguments):
            command = [sys.executable, "-m", "fuzzer", *arguments, "--corpus", corpus]
            return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

        findings = json.loads(fuzz("list", "--json", "--status", "open", "--verdict", "bug"))
        ids = [one["id"] for one in findings if one["tracker"] in (flags.tracker or TRACKERS)]
        rows = json.loads(fuzz("bisect", *ids, "--json", "--cache", flags.cache))
        answered = [row for row in rows if row["first_bad"]]
        fuzz("report", *(row["id"] for row in answered), "--out", folder)
        counts = Counter()
        for row in rows:
            kind = "unknown" if not row["first_bad"] else "regression" if row["last_good"] else "in the oldest release"
            is_wrong = row in answered and not holds(row, Path(folder, row["id"], "repro.py"), flags.cache)
            counts[row["package"], kind + (", WRONG" if is_wrong else "")] += 1
            if is_wrong or kind == "unknown":
                print(row)
    for (package, kind), count in sorted(counts.items()):
        print(f"{package:12} {count:4} {kind}")
    print(f"{len(answered)} of {len(rows)} are answered.")


if __name__ == "__main__":
    main()
