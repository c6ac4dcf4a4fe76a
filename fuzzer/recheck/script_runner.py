"""Runs repro scripts for `OtherPython`. Another Python is given this text, so it uses only the standard library.

Its argument is JSON: the packages to look for, each with its module, and the modules to import ahead. It prints the
packages' versions and folders as one line of JSON. Then, for each line that it reads, a JSON list of a script and its
arguments, it prints the script's exit status. What the script writes goes to a file in the current folder.
"""

import contextlib
import gc
import importlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import runpy
import signal
import subprocess
import sys
import traceback
from typing import IO, NoReturn

SECONDS = 300
TIMED_OUT = 124
SPOILED = 125  # its own exit status, if a module cannot be imported ahead
OUTPUT = "output.txt"


def versions(packages: "dict[str, str]") -> "dict[str, str]":
    found = {"python": platform.python_version()}
    for package in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    if "torch" in sys.modules:
        torch = sys.modules["torch"]
        found["torch"] = str(torch.__version__)
        if "site-packages" not in torch.__path__[0]:
            found["torch commit"] = torch.version.git_version
    return found


def folders(packages: "dict[str, str]") -> "dict[str, str]":
    """By module. Nothing is imported."""
    specs = filter(None, map(importlib.util.find_spec, packages.values()))
    return {spec.name: folder for spec in specs for folder in list(spec.submodule_search_locations or ())[:1]}


def status_of(command: "list[str]", output: IO[bytes]) -> int:
    if sys.platform != "linux":
        try:
            return subprocess.call([sys.executable, *command], stdout=output, stderr=output, timeout=SECONDS)
        except subprocess.TimeoutExpired:
            return TIMED_OUT
    child = os.fork()
    if child == 0:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
        run_here(command)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return TIMED_OUT if status == -signal.SIGALRM else status


def run_here(command: "list[str]") -> NoReturn:
    signal.alarm(SECONDS)
    sys.argv, status = command, 2
    try:
        runpy.run_path(command[0], run_name="__main__")
        status = 0
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else 2 if end.code else 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def main() -> None:
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", OMP_NUM_THREADS="1")
    packages, modules = json.loads(sys.argv[1])
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    places = folders(packages)
    # Imported once here, and not once for each script. What has failed halfway may seem to work the second time.
    sys.excepthook = lambda *_: os._exit(SPOILED)  # compiled code prints an error through it, and a script ends there
    gc.disable()
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            if not (isinstance(error, ModuleNotFoundError) and module.startswith(error.name or "?")):
                sys.exit(SPOILED)
    sys.excepthook = sys.__excepthook__
    gc.freeze()
    gc.enable()
    print(json.dumps([versions(packages), places]), file=answers)
    for line in sys.stdin:
        with open(OUTPUT, "wb") as output:
            print(status_of(json.loads(line), output), file=answers)


if __name__ == "__main__":
    main()
