"""The releases of a package, fetched with pip from the user's own index, each into a folder of the cache."""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from packaging.version import Version
from platformdirs import user_cache_path

from corpus.packages import Package
from oracles.cases import BadInput


class NoWheel(Exception):
    """The release is listed, but cannot be installed beside this Python."""


def default_cache() -> Path:
    return user_cache_path("onnx-export-fuzzer", appauthor=False)


def releases_before(package: Package, installed: str) -> list[str]:
    """The oldest first. Of several builds of one release, pip takes the best."""
    done = _pip("index", "versions", package.name)
    listed = re.search(r"^Available versions: (.*)", done.stdout, re.MULTILINE)
    if not listed:
        raise BadInput(f"pip cannot list the releases of {package.name}: {_complaint(done)}")
    versions = {Version(version).public for version in listed[1].split(", ")}
    return sorted(
        (version for version in versions if Version(version) < Version(Version(installed).public)), key=Version
    )


def folder_of(package: Package, version: str, cache: Path) -> Path:
    """It exists only once the release is whole."""
    return cache.absolute() / f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}" / f"{package.name}-{version}"


def install(package: Package, version: str, folder: Path) -> None:
    """Only wheels, so that no release's set-up code is run."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        target, alone = Path(scratch, "release"), [] if package.heft else ["--no-deps"]
        done = _pip("install", "--no-compile", "--target", str(target), *alone, f"{package.name}=={version}")
        if done.returncode and "(constraint)" in done.stdout:
            raise BadInput(
                f"your pip constraints rule out {package.name} {version}: see PIP_CONSTRAINT and `pip config`"
            )
        if done.returncode and "ResolutionImpossible" in done.stderr:
            raise NoWheel(_complaint(done))
        if done.returncode:
            raise BadInput(f"pip cannot install {package.name} {version}: {_complaint(done)}")
        if not folder.exists():  # another command may have been faster
            target.rename(folder)


def _pip(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "pip", *arguments, "--only-binary=:all:", "--disable-pip-version-check"]
    variables = os.environ | {"PYTHONSAFEPATH": "1"}
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", env=variables, check=False
    )


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    lines = done.stderr.strip().splitlines() or [f"it exits with {done.returncode}"]
    return next((line for line in lines if line.startswith("ERROR")), lines[-1]).removeprefix("ERROR: ")
