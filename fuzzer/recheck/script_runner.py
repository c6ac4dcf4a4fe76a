"""Runs repro scripts for `OtherPython`. Another Python is given this text, so it uses only the standard library.

It prints the library versions as one line of JSON. Then, for each line that it reads, a JSON list of a script and its
arguments, it prints the script's exit status.
"""

import contextlib
import importlib
import importlib.metadata
import json
import os
import platform
import runpy
import signal
import subprocess
import sys
from typing import NoReturn

PACKAGES = ("torch", "onnx", "onnxscript", "numpy", "onnxruntime", "tensorrt-rtx", "tensorrt")
SECONDS = 300
TIMED_OUT = 124


def versions() -> "dict[str, str]":
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    if "torch" in sys.modules:
        torch = sys.modules["torch"]
        found["torch"] = str(torch.__version__)
        if "site-packages" not in torch.__path__[0]:
            found["torch commit"] = torch.version.git_version
    return found


def status_of(command: "list[str]") -> int:
    if sys.platform != "linux":
        try:
            return subprocess.run(
                [sys.executable, *command], capture_output=True, timeout=SECONDS, check=False
            ).returncode
        except subprocess.TimeoutExpired:
            return TIMED_OUT
    child = os.fork()
    if child == 0:
        run_here(command)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return TIMED_OUT if status == -signal.SIGALRM else status


def run_here(command: "list[str]") -> NoReturn:
    signal.alarm(SECONDS)
    sys.argv = command
    try:
        runpy.run_path(command[0], run_name="__main__")
    except SystemExit as end:
        os._exit(end.code if isinstance(end.code, int) else 2 if end.code else 0)
    except BaseException:
        os._exit(2)
    os._exit(0)


def main() -> None:
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", OMP_NUM_THREADS="1")
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    # Imported once here, and not once for each script. One that is broken is for the scripts to report.
    for module in ("onnx", "onnxruntime", "torch", "torch._dynamo", "onnxscript"):
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    print(json.dumps(versions()), file=answers)
    for line in sys.stdin:
        print(status_of(json.loads(line)), file=answers)


if __name__ == "__main__":
    main()
