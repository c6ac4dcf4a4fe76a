from xml.etree import ElementTree

from corpus.output.junit import Entry, junit
from corpus.output.pytest_file import regression_tests
from corpus.store.corpus import Corpus
from oracles.results.failures import Symptom
from tests.support import HOSTILE, specimen


def test_error_text_stays_text_in_xml_and_python(tmp_path):
    failure = ElementTree.fromstring(junit("suite", [Entry("a", HOSTILE, "failure", HOSTILE)])).find(".//failure")
    assert failure.get("message").startswith("</script><img")
    with Corpus(tmp_path / "corpus.db", create=True) as corpus:
        origin = corpus.begin(1, {}, {"torch": "1.0"}, ())
        corpus.add(specimen(symptom=Symptom.RUNTIME_ERROR, mismatch=None, message=HOSTILE), origin)
        corpus.add(specimen("cos"), origin)
        names = {}
        exec(regression_tests([(finding, f"# {HOSTILE}\n") for finding in corpus.findings()]), names)
    assert list(names["SCRIPTS"].values()) == [f"# {HOSTILE}\n"] * 2
