import html
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from corpus.findings import Cell, Outcome
from corpus.output.junit import Entry, junit
from corpus.output.page import page
from corpus.output.pytest_file import regression_tests
from corpus.store.corpus import Corpus
from oracles.results.failures import Symptom
from tests.support import specimen

HOSTILE = '</script><img src=x onerror="document.title=1">\'\'\'"""\x00\x1b\\'
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
OFFLINE = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
AS_A_USER = """<script>
const box = document.getElementById("search");
box.value = "SIN runtime";
box.dispatchEvent(new Event("input"));
document.querySelector("details").open = true;
</script>"""


@pytest.fixture
def corpus(tmp_path):
    with Corpus(tmp_path / "corpus.db", create=True) as opened:
        origin = opened.begin(1, {}, {"torch": "1.0"}, ())
        opened.add(specimen(symptom=Symptom.RUNTIME_ERROR, mismatch=None, message=HOSTILE), origin)
        opened.add(specimen("cos"), origin)
        outcomes = {"float32": Outcome.PASSED, "int32": Outcome.BUG, "bool": Outcome.GAP}
        tallies = {(Cell("torchscript", "onnxruntime", 17, "sin", dtype), one): 2 for dtype, one in outcomes.items()}
        opened.record_tallies(origin.environment, tallies)
        yield opened


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_works_in_a_browser(corpus, tmp_path):
    Path(tmp_path, "index.html").write_text(page(corpus, corpus.findings(), {}) + AS_A_USER)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", *OFFLINE.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    command = [CHROMIUM, *flags, "--virtual-time-budget=1000", "--dump-dom", (tmp_path / "index.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    shown = dom[dom.index("<main>") : dom.index("</main>")]
    assert (">1 of 2<" in shown, shown.count("<details"), "<img" in dom) == (True, 1, False)
    assert all(part in html.unescape(shown) for part in ("<img src=x", "v0 = torch.sin(x0)", ">sin</text>"))
    assert re.findall(r'<td class="(passed|bug|gap)"', shown) == ["passed", "bug", "gap"]


def test_error_text_stays_text_in_xml_and_python(corpus):
    failure = ElementTree.fromstring(junit("suite", [Entry("a", HOSTILE, "failure", HOSTILE)])).find(".//failure")
    assert failure.get("message").startswith("</script><img")
    names = {}
    exec(regression_tests([(finding, f"# {HOSTILE}\n") for finding in corpus.findings()]), names)
    assert list(names["SCRIPTS"].values()) == [f"# {HOSTILE}\n"] * 2
