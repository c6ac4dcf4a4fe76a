"""Findings as a pytest file, for a maintainer's own suite."""

from collections.abc import Sequence

from corpus.findings import Finding

_HEAD = '''\
"""Regression tests for bugs that a fuzzer found. Each fails while its bug is there."""

import subprocess
import sys

import pytest

SCRIPTS = {}
'''
_TAIL = """

@pytest.mark.parametrize("name", SCRIPTS)
def test_finding(name, tmp_path):
    # In a process of its own, since some of these crash.
    script = tmp_path / "repro.py"
    script.write_text(SCRIPTS[name], encoding="utf-8")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    if done.returncode == 2:
        pytest.skip("it could not run: " + done.stderr[-500:])
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
"""


def regression_tests(scripts: Sequence[tuple[Finding, str]]) -> str:
    entries = (f"\nSCRIPTS[{f'{finding.id}: {finding.title}'!r}] = {_literal(script)}\n" for finding, script in scripts)
    return _HEAD + "".join(entries) + _TAIL


def _literal(script: str) -> str:
    is_plain = '"""' not in script and script.replace("\n", "").isprintable() and script.endswith("\n")
    return f'r"""\n{script}"""' if is_plain else repr(script)
