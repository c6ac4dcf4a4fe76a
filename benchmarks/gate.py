"""How many planted regressions does `fuzz run --changed` catch, and does it keep quiet on harmless edits?

    python benchmarks/gate.py [--time 2m] [--seed 1] [--corpus FILE] [--only WORDS]...

Each edit is made, alone, in a copy of its package. The installed libraries are the baseline. Each run starts from an
empty corpus, or from a copy of the one that is given.
"""

import argparse
import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gate_parts.plants import HARMLESS, REGRESSIONS


def plant(edit, folder):
    """All other files are links."""
    package, _, inside = edit.file.partition("/")
    installed = Path(importlib.util.find_spec(package).origin).parent
    shutil.copytree(installed, folder / package, copy_function=os.symlink)
    source = (installed / inside).read_text()
    assert source.count(edit.old) == 1, f"{edit.name} does not fit this version of {package}"
    edited = folder / edit.file
    for link in (edited, *edited.parent.glob(f"__pycache__/{edited.stem}.*")):
        link.unlink()
    edited.write_text(source.replace(edit.old, edit.new))


def run_gate(edit, flags):
    with tempfile.TemporaryDirectory() as name:
        folder, usual = Path(name), os.getenv("PYTHONPATH", "")
        plant(edit, folder / "edited")
        baseline = folder / "python"
        baseline.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(usual)} exec {shlex.quote(sys.executable)} "$@"\n')
        baseline.chmod(0o755)
        if flags.corpus:
            shutil.copy(flags.corpus, folder / "fuzz-corpus.db")
        command = [sys.executable, "-m", "fuzzer", "run", "--changed", "--baseline", baseline, "--json"]
        command += ["--time", flags.time, "--seed", flags.seed]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder / "edited"), usual]))}
        started = time.monotonic()
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    if done.returncode > 1:
        print(done.stderr, file=sys.stderr)
    return done.returncode, json.loads(done.stdout or "{}"), time.monotonic() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--time", default="2m")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--only", action="append", default=[], help="the edits with these words in their name or kind")
    flags = parser.parse_args()
    statuses = {}
    for edit in (*REGRESSIONS, *HARMLESS):
        if flags.only and not any(words in f"{edit.kind} {edit.name}" for words in flags.only):
            continue
        statuses[edit], result, seconds = run_gate(edit, flags)
        reached, missed = (sum(len(row[key]) for row in result.get("changes", ())) for key in ("reached", "missed"))
        known = ", known findings" if edit.has_known_findings else ""
        print(f"exit {statuses[edit]}  {edit.name} ({edit.kind}{known})")
        print(f"        {seconds:.0f} s, {result.get('cases')} programs, {reached} of {reached + missed} lines reached")
        print(f"        {result.get('baseline')}")
        for regression in result.get("regressions", ()):
            print(f"        {regression['title']}")
        sys.stdout.flush()
    caught, quiet = ([statuses[edit] for edit in edits if edit in statuses] for edits in (REGRESSIONS, HARMLESS))
    print(
        f"Caught {caught.count(1)} of {len(caught)} regressions; {quiet.count(0)} of {len(quiet)} harmless edits pass."
    )


if __name__ == "__main__":
    main()
