"""No path of this machine is stored or reported, and scripts of one name are told apart all the same."""

import shutil
from dataclasses import replace
from pathlib import Path

import onnx.parser
import pytest

from corpus.paths import without_paths
from corpus.store.corpus import Corpus
from fuzzer.recheck.prerequisites import UserFiles, runnable
from oracles.cases import BadInput, Case, OnnxFile, Script
from tests.support import plant, specimen

MODEL = "import torch\nmodel = torch.{}\ninputs = (torch.ones(2),)\n"


def test_of_a_path_the_name_stays(tmp_path):
    (tmp_path / "my models").mkdir()
    assert without_paths(f"no '{tmp_path}/my models/w.pt' in {tmp_path}") == "no '…/w.pt' in …/"
    assert without_paths(f"{pytest.__file__}:3") == "pytest/__init__.py:3"
    assert without_paths(r"/home/someone/m.py, C:\Users\someone\m.py") == r"~/m.py, ~\m.py"


@pytest.mark.parametrize("text", ["/encoder/layer.0/MatMul", "/usr/0/Gemm", "https://example.com/tmp/a.py", "1 / 2"])
def test_what_only_looks_like_a_path_stays(text):
    assert without_paths(text) == text


def store(corpus_path, script, op="sin"):
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(MODEL.format(op))
    with Corpus(corpus_path, create=True) as corpus:
        found = replace(specimen(), case=Case(Script(str(script)), "torchscript", 17))
        return corpus.add(found, corpus.begin(None, {}, {}, ()))[0]


@pytest.mark.parametrize("folder", ["project", "elsewhere"])
def test_scripts_of_one_name_are_two_findings_and_an_edit_is_none(tmp_path, folder):
    (tmp_path / "project").mkdir()
    corpus, (one, other) = tmp_path / "project/c.db", (tmp_path / folder / name / "src/m.py" for name in "ab")
    ids = store(corpus, one), store(corpus, other, "cos")
    assert ids[0] != ids[1]
    assert (store(corpus, one, "tan"), store(corpus, other, "abs")) == ids


def test_a_project_may_move_and_its_script_change(tmp_path):
    finding = store(tmp_path / "old/c.db", tmp_path / "old/m.py")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    assert store(tmp_path / "new/c.db", tmp_path / "new/m.py", "cos") == finding


def test_a_file_too_large_to_store_is_found_beside_the_corpus_or_named(tmp_path, toolchain):
    (tmp_path / "project").mkdir()
    inside, outside = tmp_path / "project/a.onnx", tmp_path / "b.onnx"
    with Corpus(tmp_path / "project/c.db", create=True) as corpus:

        def found_at(path, *named):
            path.touch()
            case = Case(OnnxFile(path.name, b"", (), path=str(path)), "", 17)
            finding, _ = corpus.add(replace(specimen(backend=""), case=case), corpus.begin(None, {}, {}, ()))
            return Path(runnable(corpus, corpus.finding(finding), toolchain, UserFiles((), named)).case.subject.path)

        assert (found_at(inside), found_at(outside, str(outside))) == (inside, outside)
        with pytest.raises(BadInput, match="name it with --script"):
            found_at(outside)


def test_a_merge_keeps_namesakes_apart(fuzz, tmp_path):
    store(tmp_path / "a/c.db", tmp_path / "a/m.py")
    store(tmp_path / "b/c.db", tmp_path / "b/m.py", "cos")
    for _ in range(2):
        fuzz("merge a/c.db b/c.db")
        scripts = [fuzz("show --json", row["id"]).json["script"] for row in fuzz("list --json").json]
        assert sorted(scripts) == ["a/m.py", "b/m.py"]


def test_a_checked_script_leaves_no_path_and_its_namesake_fixes_nothing(fuzz, tmp_path):
    for folder, op in (("secret", "sin"), ("other", "cos"), ("kept", "")):
        Path(folder).mkdir()
        Path(folder, "m.py").write_text(MODEL.format(op))
    plugin = plant(tmp_path / "secret", "sin", "raise KeyError(f'no table in {__file__}')")
    flags = f"--plugin {plugin} --corpus kept/c.db --workers 1"
    fuzz(f"check secret/m.py --exporter torchscript --opset 17 --no-reduce --junit kept/junit.xml {flags}")
    (row,) = fuzz(f"replay --json --script other/m.py {flags}").json
    assert (row["status"], row["result"]) == ("open", "could not run")
    for form in ("", "--html", "--pytest"):
        assert fuzz(f"report --out kept --script other/m.py --script secret/m.py {form} {flags}").status == 0
    written = [file.read_bytes() for file in Path("kept").rglob("*") if file.is_file()]
    assert sum(b"no table in" in content for content in written) >= 4
    assert not any(b"/secret" in content or tmp_path.name.encode() in content for content in written)


def test_the_stack_traces_in_an_onnx_file_are_not_stored(fuzz):
    text = '<ir_version: 8, opset_import: ["": 17]> g (int32[2] x) => (int32[2] y) {y = Sin(x)}'
    model = onnx.parser.parse_model(text)
    model.graph.node[0].doc_string = 'File "/secret/m.py", line 1'
    onnx.save(model, "m.onnx")
    finding = fuzz("check m.onnx --corpus c.db --no-search --workers 1 --json").json[0]["id"]
    with Corpus(Path("c.db")) as corpus:
        stored = corpus.specimen(finding).case.subject.model
    assert (b"Sin" in stored, b"secret" in stored) == (True, False)
