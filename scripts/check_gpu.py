"""Try each GPU backend on this machine's GPU, and print what held.

Needs only a Python in which the fuzzer's dependencies and pytest are installed. Exit status: 0 all held, 1 something
did not, 2 no backend runs on a GPU here. The bugs that a campaign finds in the libraries fail nothing.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
GPU_BACKENDS = ("tensorrt", "tensorrt-rtx", "onnxruntime-cuda")
RELU = "import torch\n\nmodel = torch.nn.ReLU()\ninputs = (torch.tensor([[1.0, -2.0, 3.0]]),)\n"


@dataclass(frozen=True)
class Step:
    name: str
    held: bool | None  # None if it could not be tried
    detail: str

    def __str__(self) -> str:
        word = {True: "held", False: "FAILED", None: "not tried"}[self.held]
        return f"{word:11}{self.name:28}{self.detail}"


def python(log: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, check=False)
    log.write_text(done.stderr + done.stdout)
    return done


def fuzz(log: Path, *arguments: str) -> Any:
    """What the command prints, or None if it does not succeed."""
    done = python(log, "-m", "fuzzer", *arguments, "--json")
    return json.loads(done.stdout) if done.returncode == 0 else None


def read_doctor(row: dict[str, Any]) -> Step:
    name = f"doctor {row['name']}"
    if row["depth"] == "gpu":
        return Step(name, not row["problem"], row["problem"] or f"{row['version']} runs on the GPU")
    if row["available"] and row["problem"]:
        return Step(name, False, row["problem"])
    return Step(name, None, row["problem"] or "it works, but sees no GPU")


def run_tests(out: Path) -> Step:
    log, junit = out / "tests.log", out / "tests.xml"
    junit.unlink(missing_ok=True)
    done = python(log, "-m", "pytest", "-m", "gpu", f"--junit-xml={junit}")
    if not junit.exists():
        return Step("GPU tests", False, f"pytest did not run: see {log}")
    counts = next(ElementTree.parse(junit).iter("testsuite")).attrib
    failed, skipped = int(counts["failures"]) + int(counts["errors"]), int(counts["skipped"])
    passed = int(counts["tests"]) - failed - skipped
    return Step(
        "GPU tests", done.returncode == 0 and passed > 0, f"{passed} passed, {failed} failed, {skipped} skipped"
    )


def check_relu(out: Path, backend: str) -> Step:
    """An export before the fork must leave CUDA to the workers."""
    name, log, script = f"check {backend}", out / f"check-{backend}.log", out / "relu.py"
    script.write_text(RELU)
    rows = fuzz(log, "check", str(script), "--exporter", "dynamo", "--backend", backend)
    if not rows or any(row["verdict"] != "pass" or row["depths"].get(backend) != "gpu" for row in rows):
        return Step(name, False, f"a ReLU from dynamo does not pass on the GPU: see {log}")
    return Step(name, True, "a ReLU from dynamo passes on the GPU")


def run_campaign(out: Path, backend: str, time: str) -> Step:
    name, log, corpus = f"campaign {backend}", out / f"run-{backend}.log", out / f"{backend}.db"
    summary = fuzz(log, "run", "--backend", backend, "--time", time, "--seed", "1", "--corpus", str(corpus))
    if summary is None:
        return Step(name, False, f"it did not finish well: see {log}")
    depth = summary["depths"].get(backend)
    detail = "{cases} programs, {new_bugs} new bugs, {gaps} refusals, {internal_errors} internal errors".format(
        **summary
    )
    return Step(name, depth == "gpu" and not summary["internal_errors"], f"{detail}; depth {depth}")


def steps(out: Path, time: str) -> Iterator[Step]:
    rows = fuzz(out / "doctor.log", "doctor")
    if rows is None:
        yield Step("doctor", False, f"see {out / 'doctor.log'}")
        return
    rows = [row for row in rows if row["name"] in GPU_BACKENDS]
    yield from map(read_doctor, rows)
    on_gpu = [row["name"] for row in rows if row["depth"] == "gpu"]
    if on_gpu:
        yield run_tests(out)
    for backend in on_gpu:
        yield check_relu(out, backend)
        yield run_campaign(out, backend, time)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="60s", help="of each campaign (default: %(default)s)")
    parser.add_argument("--out", type=Path, help="the folder for logs and corpora (default: a new temporary one)")
    options = parser.parse_args(arguments)
    out = (options.out or Path(tempfile.mkdtemp(prefix="fuzz-gpu-"))).resolve()
    out.mkdir(parents=True, exist_ok=True)
    print(f"Logs and corpora go to {out}", flush=True)
    outcomes = set()
    for step in steps(out, options.time):
        print(step, flush=True)
        outcomes.add(step.held)
    if False in outcomes:
        return 1
    if True not in outcomes:
        print("No backend runs on a GPU here, so nothing was tested.")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
