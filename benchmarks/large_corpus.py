"""How `list`, `show` and the HTML page grow with the corpus. Its findings are copies of those in the given one."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from corpus.output.page import page
from corpus.store.corpus import Corpus

SIZES = (2_000, 20_000)
BROWSER = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --dump-dom"


def fill(path, specimens, size):
    with Corpus(path, create=True) as corpus, corpus.writing():
        origin = corpus.begin(0, {}, {}, ())
        for number in range(size):
            specimen = specimens[number % len(specimens)]
            finding, _ = corpus.add(replace(specimen, blame=replace(specimen.blame, project=f"p{number}")), origin)
    return finding


def write_page(path, html):
    with Corpus(path) as corpus:
        html.write_text(page(corpus, corpus.findings(), {}), encoding="utf-8")


def run(*command):
    subprocess.run(list(map(str, command)), capture_output=True, check=True)


def seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def measure(specimens, size):
    with tempfile.TemporaryDirectory() as folder:
        path, html, fuzz = Path(folder, "large.db"), Path(folder, "index.html"), (sys.executable, "-m", "fuzzer")
        finding = fill(path, specimens, size)
        times = {
            "list": seconds(run, *fuzz, "list", "--corpus", path),
            "show": seconds(run, *fuzz, "show", finding, "--no-extent", "--corpus", path),
            "writing the page": seconds(write_page, path, html),
        }
        if browser := shutil.which("chromium"):
            profile = f"--user-data-dir={folder}/profile"
            times["opening the page"] = seconds(run, browser, *BROWSER.split(), profile, html.as_uri())
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    with Corpus(parser.parse_args().corpus) as corpus:
        specimens = [corpus.specimen(one.id) for one in corpus.findings() if one.verdict == "bug"]
    small, large = (measure(specimens, size) for size in SIZES)
    for name, taken in large.items():
        print(f"{name}: {taken:.1f} s at {SIZES[1]:,} findings, {taken / small[name]:.1f}x the time at {SIZES[0]:,}")


if __name__ == "__main__":
    main()
