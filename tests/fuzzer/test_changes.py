import difflib
import importlib
import sys
import textwrap
from pathlib import Path

import pytest

from fuzzer.changes.change import change_of
from fuzzer.changes.coverage import coverage_of
from fuzzer.changes.files import ChangedFile, differing_files
from fuzzer.changes.patches import patched_files
from fuzzer.changes.scope import scope_of, transforms_left_out
from oracles.cases import BadInput
from oracles.pipeline.line_probes import noting_lines

OLD = """\
LIMIT = 3


def register(name):
    return lambda function: function


def _pick(x):
    if x > LIMIT:
        return 1
    return 0


@register("aten::log_sigmoid")
def translate(x):
    return _pick(x)


def bystander(x):
    return x


class Base:
    def check(self):
        return True


class FuseClips(Base):
    def rewrite(self):
        return 1
"""


@pytest.fixture
def edited(tmp_path):
    """Installs the package `toy` with these replacements, and returns the folders here and in the baseline."""

    def install(*pairs):
        new = OLD
        for old, replacement in pairs:
            assert old in new
            new = new.replace(old, replacement)
        for side, source in (("here", new), ("there", OLD)):
            (tmp_path / side / "toy").mkdir(parents=True)
            (tmp_path / side / "toy/__init__.py").write_text("")
            (tmp_path / side / "toy/ops.py").write_text(source)
        return tuple({"toy": str(tmp_path / side / "toy")} for side in ("here", "there"))

    return install


def change_between(here, there):
    return change_of(differing_files(here, there), here)


def patch_for(here, start="a/src/"):
    new = Path(here["toy"], "ops.py").read_text()
    return "".join(
        difflib.unified_diff(OLD.splitlines(True), new.splitlines(True), f"{start}toy/ops.py", f"{start}toy/ops.py")
    )


def test_a_helper_leads_to_its_callers_and_their_ops(edited):
    change = change_between(*edited(("return 1\n    return 0", "return 2\n    return 0")))
    assert [(one.name, one.lines) for one in change.code] == [("_pick", (10,))]
    assert change.names == {"pick", "translate"}
    assert change.hints["logsigmoid"] == 1


def test_a_constant_leads_to_its_users(edited):
    assert "translate" in change_between(*edited(("LIMIT = 3", "LIMIT = 4"))).names


def test_an_inherited_method_leads_to_the_rules(edited):
    assert "fuseclips" in change_between(*edited(("return True", "return False"))).names


def test_a_rules_pattern_is_not_said_to_be_missed(edited):
    change = change_between(
        *edited(("LIMIT = 3", "LIMIT = 3\nrule = RewriteRule(bystander, _pick)"), ("return x\n", "return -x\n"))
    )
    assert [row.missed for row in coverage_of(change, ())] == [(), ()]
    assert "pick" in change.names


def test_comments_docstrings_and_layout_are_no_change(edited):
    assert not change_between(*edited(("def bystander(x):", '# why\n\ndef bystander(\n    x,\n):\n    """Said."""')))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("    if x > LIMIT:\n        return 1\n", "", ("_pick", (9,))),
        ("        return 1\n    return 0", "        return 1\n        return 0", ("_pick", (11,))),
        ("aten::log_sigmoid", "aten::sigmoid", ("translate", (15,))),
        ("def bystander(x):\n    return x\n", "", ("bystander", ())),
    ],
)
def test_what_is_removed_indented_or_registered_anew_is_a_change(edited, old, new, expected):
    assert [(one.name, one.lines) for one in change_between(*edited((old, new))).code] == [expected]


def test_a_binary_that_differs_has_no_lines(edited):
    here, there = edited()
    for folders, content in ((here, b"1"), (there, b"2")):
        Path(folders["toy"], "libtoy.so.1.2").write_bytes(content)
        Path(folders["toy"], "notes.txt").write_bytes(content)
    assert change_between(here, there).wholes == ["toy/libtoy.so.1.2"]


@pytest.mark.parametrize(
    "saved",
    [str, lambda text: text.replace("\n \n", "\n\n"), lambda text: text.replace("\n+", "\n\x1b[32m+")],
    ids=["plain", "stripped", "coloured"],
)
def test_a_patch_gives_the_same_change(edited, saved):
    here, there = edited(("LIMIT = 3", "LIMIT = 3\nOTHER = 1"), ("return True", "return False"))
    tests = "--- a/tests/test_toy.py\n+++ b/tests/test_toy.py\n@@ -1 +1 @@\n--- 1\n+++ 2\n"
    files, others = patched_files(saved(patch_for(here) + tests), here)
    assert change_of(files, here).code == change_between(here, there).code != []
    assert others == ["tests/test_toy.py"]


def test_a_patch_that_is_not_installed_or_is_none_is_refused(edited):
    here, there = edited(("return True", "return False"))
    for patch, words in (
        (patch_for(here), "not applied"),
        ("hello", "no unified diff"),
        (patch_for(here)[:-40], "cut short"),
    ):
        with pytest.raises(BadInput, match=words):
            patched_files(patch, there)


def test_a_patch_of_compiled_code_names_its_pass():
    patch = textwrap.dedent("""\
        --- a/onnxruntime/core/optimizer/div_mul_fusion.cc
        +++ b/onnxruntime/core/optimizer/div_mul_fusion.cc
        @@ -9 +9 @@ bool OtherFusion::SatisfyCondition(const Graph& graph) const {
        -  return false;
        +  return true;
        """)
    folders = {"onnxruntime": "nowhere"}
    change = change_of(patched_files(patch, folders)[0], folders)
    named = [change.is_named_in(f"pass onnxruntime {name}") for name in ("DivMulFusion", "OtherFusion", "GeluFusion")]
    assert named == [True, True, False]
    assert scope_of(change.paths).sources == ("torch", "onnx")


def test_the_scope_is_what_runs_the_files():
    assert scope_of(["onnxscript/a.py"]).exporters == ("dynamo",)
    assert scope_of(["torch/onnx/_internal/torchscript_exporter/a.py"]).exporters == ("torchscript",)
    assert scope_of(["onnx_graphsurgeon/a.py"]).transforms == ("graphsurgeon",)
    both = ["onnxslim/a.py", "onnxscript/a.py"]
    assert (scope_of(both).transforms, transforms_left_out(both)) == ((), ("onnxslim",))


def test_another_version_is_aimed_at_as_a_whole():
    files = [ChangedFile(f"toy/{number}.py", b"a = 1", b"a = 2") for number in range(100)]
    assert change_of(files, {}).wholes == ["toy/"]


def test_the_lines_that_run_are_told_from_those_that_do_not(edited, monkeypatch):
    here, there = edited(("return 1\n    return 0", "return 2\n    return -1"))
    change = change_between(here, there)
    monkeypatch.syspath_prepend(Path(here["toy"]).parent)
    translate, reached = importlib.import_module("toy.ops").translate, set()
    with noting_lines(change.watch, reached):
        assert translate(0) == -1
    del sys.modules["toy.ops"], sys.modules["toy"]
    assert [row.words for row in coverage_of(change, reached)] == ["reached: line 11; not reached: line 10"]
