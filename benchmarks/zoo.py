"""Checks tiny architectures from transformers with dynamic axes, and confirms each bug without this package.

Needs `pip install transformers`. Usage: zoo.py [--exporter NAME] [--workers N] [ARCHITECTURE...]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from itertools import groupby
from pathlib import Path

from zoo_parts.architectures import ARCHITECTURES

PARTS = Path(__file__).with_name("zoo_parts")
SCRIPT = "from architectures import build\n\nmodel, inputs, dynamic_axes = build({name!r})\n"


def checked(names, exporter, workers):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(PARTS / "architectures.py", folder)
        files = [Path(folder, f"tiny-{name}.py") for name in names]
        for name, file in zip(names, files, strict=True):
            file.write_text(SCRIPT.format(name=name))
        flags = ["--exporter", exporter, "--workers", workers, "--json"]
        done = subprocess.run(
            [sys.executable, "-m", "fuzzer", "check", *files, *flags], stdout=subprocess.PIPE, check=False
        )
    by_file = groupby(json.loads(done.stdout), lambda row: row["file"])
    return {name: list(rows) for name, (_, rows) in zip(names, by_file, strict=True)}


def confirmation(name, exporter, row):
    command = [sys.executable, PARTS / "confirm.py", name, exporter]
    done = subprocess.run(command, input=json.dumps(row), capture_output=True, text=True, check=False)
    seen = (done.stdout if done.returncode < 2 else done.stderr).strip().splitlines()[-1]
    return done.returncode == 1, seen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--exporter", default="dynamo")
    parser.add_argument("--workers", default="2")
    options = parser.parse_args()
    errors = bugs = confirmed = 0
    print("| Architecture | Inputs | Verdict | When | Where | Without this package |\n|---|---:|---|---|---|---|")
    for name, rows in checked(options.names, options.exporter, options.workers).items():
        for row in rows:
            is_confirmed, seen = confirmation(name, options.exporter, row) if row["verdict"] == "bug" else (False, "")
            errors, bugs, confirmed = errors + bool(row["error"]), bugs + bool(seen), confirmed + is_confirmed
            verdict = " ".join(filter(None, [row["verdict"] or row["error"], row["symptom"], row["blame"]]))
            when, where = row["input"]["description"] if row["input"] else "", (row["line"] or "").split(": ")[0]
            print(f"| {name} | {row['inputs_judged']} | {verdict} | {when} | {where} | {seen} |", flush=True)
    print(f"\n{len(options.names)} architectures, {errors} errors, {confirmed} of {bugs} bugs confirmed")
    return errors > 0 or confirmed < bugs


if __name__ == "__main__":
    sys.exit(main())
