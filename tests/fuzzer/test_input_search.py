"""From one example, `fuzz check` finds the input that breaks an export, and blames none for a meaningless input."""

import json
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support import plant, run_script

CHECK = "check m.py --exporter torchscript --opset 17"
WINDOW = """
    class Window(torch.nn.Module):
        def forward(self, x):
            if x.shape[1] > 21:
                x = x[:, -21:]
            return x.sum(1)
    model, inputs = torch.nn.Sequential(torch.nn.Tanh(), Window()), (torch.randn(2, 5),)
    dynamic_axes = {0: {1: "length"}}
"""


def write(source):
    Path("m.py").write_text("import torch\ntorch.manual_seed(0)" + textwrap.dedent(source))


def test_the_breaking_size_is_shrunk_and_led_to_its_line_and_module(fuzz):
    write(WINDOW)
    (row,) = fuzz(f"{CHECK} --json --corpus c.db").json
    assert (row["input"]["description"], row["input"]["tensors"][0]["shape"]) == ("fails from length = 22 on", [2, 22])
    assert (row["line"], row["module"], row["blame"]) == ("m.py:5: if x.shape[1] > 21:", "1 (Window)", "model")
    assert (row["inputs_judged"] >= 30, row["search"]["sizes"]["length"][0]) == (True, 1)
    fuzz("report --corpus c.db --script m.py")
    assert run_script(f"reports/{row['id']}/repro.py").returncode == 1
    (row,) = fuzz(f"{CHECK} --json --no-search").json
    assert (row["verdict"], row["inputs_judged"]) == ("pass", 1)


def test_a_declared_range_is_respected(fuzz):
    write(WINDOW + "    dynamic_axes, dynamic_shapes = None, ({1: torch.export.Dim('length', min=3, max=21)},)")
    (row,) = fuzz(f"{CHECK} --json").json
    assert (row["verdict"], row["search"]["sizes"]) == ("pass", {"length": [3, 21]})


def test_a_fault_that_needs_special_values_is_cut_down_to_its_op(fuzz, tmp_path):
    write("\nmodel, inputs = lambda x: x.sign().cos(), (torch.randn(6),)")
    plugin = plant(tmp_path, "sign", "return g.op('Div', x, g.op('Abs', x))")
    (row,) = fuzz(f"{CHECK} --json --plugin", plugin).json
    assert (row["ops"], row["input"]["description"]) == (["sign"], "fails where x is all zeros")
    json.dumps(row, allow_nan=False)


def test_a_wrong_value_on_one_input_hides_none_on_another(fuzz, tmp_path):
    write("\nmodel, inputs = lambda x, y: (x.sign(), y.abs()), (torch.rand(6), -1 - torch.rand(6))")
    sign = plant(tmp_path, "sign", "return g.op('Div', x, g.op('Abs', x))", "sign.py")
    absolute = plant(tmp_path, "abs", "return g.op('Neg', x)", "abs.py")
    rows = fuzz(f"{CHECK} --json --plugin", sign, "--plugin", absolute).json
    assert sorted(row["ops"] for row in rows) == [["abs"], ["sign"]]


def test_inputs_stay_meaningful(fuzz):
    write("""
        table, bag = torch.nn.Embedding(9, 2), torch.nn.EmbeddingBag(7, 2)
        def model(ids, mask, past, words, offsets):
            keys = torch.cat([past, table(ids)], 1)
            return (keys * mask[..., None]).sum(1), bag(words, offsets)
        table.requires_grad_(False), bag.requires_grad_(False)
        inputs = dict(ids=torch.tensor([[3, 4], [5, 2]]), mask=torch.ones(2, 7).long(), past=torch.randn(2, 5, 2))
        inputs |= dict(words=torch.tensor([2, 6, 1, 3, 3, 5, 2, 4]), offsets=torch.tensor([0, 2, 5]))
        dynamic_axes = {"ids": [0, 1], "mask": [0, 1], "past": [0, 1], "words": [0], "offsets": [0]}
    """)
    (row,) = fuzz(f"{CHECK} --json").json
    assert (row["verdict"], row["search"]["dropped"]) == ("pass", 0), row
    assert all(least < most for least, most in row["search"]["sizes"].values())


def test_an_accepted_bug_does_not_fail_the_gate_and_another_does(fuzz):
    write(WINDOW)
    (row,) = fuzz(f"{CHECK} --json --corpus c.db").json
    Path("known.txt").write_text(row["id"][:6])
    write("\n\n" + WINDOW)  # its line moves
    known = fuzz(f"{CHECK} --json --known known.txt")
    assert (known.status, known.json[0]["excused"]) == (0, "known")
    fuzz("triage --corpus c.db", row["id"], "ignored")
    assert fuzz(f"{CHECK} --corpus c.db").status == 0
    write(WINDOW.replace("21", "11"))
    assert fuzz(f"{CHECK} --known known.txt --corpus c.db").status == 1


@pytest.mark.parametrize("is_there", [True, False])
def test_a_bug_that_the_baseline_has_does_not_count(fuzz, tmp_path, is_there):
    write("\nmodel, inputs = lambda x: x.sin(), (torch.randn(3),)")
    only_here = (
        "" if is_there else "if 'fuzzer.workers.call_loop' not in __import__('sys').modules: return g.op('Sin', x)\n"
    )
    plugin = plant(tmp_path, "sin", only_here + "return g.op('Cos', x)")
    ran = fuzz(f"{CHECK} --json --no-reduce --baseline", sys.executable, "--plugin", plugin)
    assert (ran.status, ran.json[0]["excused"]) == ((0, "baseline") if is_there else (1, None))
