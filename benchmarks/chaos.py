"""Kills, stops and hangs up campaigns and their workers at random, and then looks at what that did. Linux only.

    python benchmarks/chaos.py [--signals 200] [--seed 1]

It signals only the campaigns that it starts, and their descendants. It exits 1 if anything was lost, false or left.
"""

import argparse
import contextlib
import json
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psutil

FUZZ = [sys.executable, "-m", "fuzzer"]
CASE_SECONDS = 4
LONGEST_STOP_SECONDS = 1.5 * CASE_SECONDS  # so that some stops would pass for a hang
MEAN_GAP_SECONDS = 1.5
SIGNALS_PER_CAMPAIGN = (2, 40)
AIMS = ("--opset 10", "--opset 17", "--opset 13", "--opset 18 --exporter dynamo")
ENDINGS = (signal.SIGKILL, signal.SIGHUP, signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
# Whom a signal goes to, and how often. Each stop is followed by SIGCONT.
BLOWS = {
    ("a worker", signal.SIGKILL): 30,
    ("a worker", signal.SIGTERM): 8,
    ("a worker", signal.SIGHUP): 8,
    ("a worker", signal.SIGSTOP): 12,
    ("the workers' parent", signal.SIGKILL): 1,
    ("the workers' parent", signal.SIGSTOP): 3,
    ("the main process", signal.SIGSTOP): 8,
    ("every process", signal.SIGSTOP): 8,
}


@dataclass
class Record:
    sent: Counter[str] = field(default_factory=Counter)
    announced: set[str] = field(default_factory=set)
    bad_endings: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)


def victims(campaign: psutil.Process, whom: str, rng: random.Random) -> list[psutil.Process]:
    if whom == "the main process":
        return [campaign]
    if whom == "every process":
        return [campaign, *campaign.children(recursive=True)]
    parents = [child for child in campaign.children() if "forkserver" in " ".join(child.cmdline())]
    some = parents if whom == "the workers' parent" else [one for parent in parents for one in parent.children()]
    return [rng.choice(some)] if some else []


def send(processes: list[psutil.Process], number: signal.Signals) -> bool:
    """Whether any got it. psutil refuses a process id that has been reused."""
    got_it = False
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            got_it = True
    return got_it


def strike(campaign: psutil.Process, rng: random.Random, record: Record) -> None:
    ((whom, number),) = rng.choices(list(BLOWS), list(BLOWS.values()))
    try:
        chosen = victims(campaign, whom, rng)
    except psutil.NoSuchProcess:
        return
    try:
        if send(chosen, number):
            record.sent[f"{number.name} to {whom}"] += 1
        if number == signal.SIGSTOP:
            time.sleep(rng.uniform(0, LONGEST_STOP_SECONDS))
    finally:
        if number == signal.SIGSTOP:
            send(chosen, signal.SIGCONT)


def survivors(session: int) -> list[str]:
    """The processes that are left of a campaign, whoever has adopted them. One that is still loading gets time."""
    deadline = time.monotonic() + 120
    while True:
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(f"{process.pid} {' '.join(process.cmdline())[:100]}")
        if not found or time.monotonic() > deadline:
            return found
        time.sleep(0.2)


def harass_a_campaign(folder: Path, index: int, rng: random.Random, record: Record) -> None:
    flags = f"{AIMS[index % len(AIMS)]} --backend onnxruntime --workers 2 --time 1h --case-time {CASE_SECONDS}"
    command = [*FUZZ, "run", *flags.split(), "--seed", str(rng.randrange(10**6))]
    log, ending = folder / f"{index}.log", ENDINGS[index % len(ENDINGS)]
    with log.open("w") as out:
        campaign = psutil.Popen(command, cwd=folder, stdout=out, stderr=out, start_new_session=True)
    try:
        while index % 3 != 2 and campaign.poll() is None and "Seed" not in log.read_text():  # a third are hit at once
            time.sleep(0.1)
        goal = record.sent.total() + rng.randint(*SIGNALS_PER_CAMPAIGN)
        while record.sent.total() < goal and campaign.poll() is None:
            time.sleep(rng.expovariate(1 / MEAN_GAP_SECONDS))
            strike(campaign, rng, record)
    finally:
        if campaign.poll() is None:
            is_a_hang_up = ending == signal.SIGHUP  # a terminal sends that to all
            send(victims(campaign, "every process" if is_a_hang_up else "the main process", rng), ending)
            record.sent[f"{ending.name} to {'every process' if is_a_hang_up else 'the main process'}"] += 1
    status, text = campaign.wait(), log.read_text()
    if status != (-ending if ending == signal.SIGKILL else 130) or "error:" in text or "Traceback" in text:
        record.bad_endings.append(f"exit status {status}: see {log}")
    record.announced.update(re.findall(r"^[0-9a-f]{10}(?=  )", text, re.MULTILINE))
    record.left += survivors(campaign.pid)


def rows_of(folder: Path, *arguments: str) -> list[dict]:
    done = subprocess.run([*FUZZ, *arguments, "--json"], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode > 1 or "damaged" in done.stderr:
        sys.exit(f"fuzz {arguments[0]} fails in {folder}:\n{done.stderr}")
    return json.loads(done.stdout)


def false_ones(folder: Path, stored: list[dict]) -> list[str]:
    """What a signal could have made up, and does not come again in peace: any confirmed bug, and any death at all."""
    suspects = [row["id"] for row in stored if is_confirmed(row) or row["symptom"] in ("crash", "timeout")]
    replayed = rows_of(folder, "replay", *suspects, "--case-time", str(CASE_SECONDS)) if suspects else []
    return [f"{row['id']} {row['title']}: {row['result']}" for row in replayed if row["result"] != "still failing"]


def is_confirmed(row: dict) -> bool:
    return row["verdict"] == "bug" and row["status"] != "pending"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--signals", type=int, default=200, help="at least this many (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    os.environ.pop("FUZZ_CORPUS", None)
    folder, rng, record = Path(tempfile.mkdtemp(prefix="chaos-")), random.Random(options.seed), Record()
    campaigns = 0
    while record.sent.total() < options.signals:
        harass_a_campaign(folder, campaigns, rng, record)
        campaigns += 1
        print(f"campaign {campaigns}: {record.sent.total()} signals so far", file=sys.stderr)

    with contextlib.closing(sqlite3.connect(folder / "fuzz-corpus.db")) as corpus:
        integrity = [text for (text,) in corpus.execute("pragma integrity_check") if text != "ok"]
    stored = rows_of(folder, "list", "--all")
    confirmed = {row["id"] for row in stored if is_confirmed(row)}
    print(f"{record.sent.total()} signals over {campaigns} campaigns. The corpus and the logs are in {folder}.")
    for blow, count in record.sent.most_common():
        print(f"{count:6} {blow}")
    pending = sum(row["status"] == "pending" for row in stored)
    print(f"{len(record.announced)} findings announced, {len(confirmed)} stored, and {pending} failures pending.")
    faults = {
        "announced findings lost": sorted(record.announced - confirmed),
        "false findings stored": false_ones(folder, stored),
        "campaigns that ended wrongly": record.bad_endings,
        "processes left": record.left,
        "complaints of integrity_check": integrity,
    }
    for name, found in faults.items():
        print(f"{len(found):6} {name}", *found, sep="\n         ")
    return int(any(faults.values()) or not record.announced)


if __name__ == "__main__":
    sys.exit(main())
