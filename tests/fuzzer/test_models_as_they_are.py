"""`fuzz check` takes the scripts and files that people have."""

import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import plant, run_script

OLD = "--exporter torchscript --opset 17"
SCRIPTS = {
    "keywords.py": """
        def model(x, scale, flip=False):
            return x.sin() * scale
        inputs = {"scale": torch.tensor(2.0), "x": torch.randn(3), "flip": True}
    """,
    "nested.py": """
        model = lambda batch: {"y": [batch["a"][0].sin() + batch["b"]]}
        inputs = ({"b": torch.randn(2), "a": [torch.randn(3, 2)]},)
        dynamic_shapes = ({"b": None, "a": [{0: "rows"}]},)
    """,
    "objects.py": """
        class Cache:
            def __init__(self, keys):
                self.keys = keys
        def model(x, cache):
            cache.keys = torch.cat([cache.keys, x.sin()])
            return cache
        inputs, dynamic_axes = (torch.randn(2), Cache(torch.randn(5))), {"x": [0], "cache": [0]}
    """,
    "no_params.py": """
        net = torch.nn.Linear(3, 2)
        net.register_forward_hook(lambda module, inputs, y: y.sin())
        model, inputs, export_kwargs = net, (torch.randn(4, 3),), {"export_params": False}
    """,
    "a_program.py": """
        import argparse
        import corpus
        parser = argparse.ArgumentParser()
        parser.add_argument("--rows", type=int, default=2)
        loader = torch.utils.data.DataLoader(corpus.SAMPLES, parser.parse_args().rows, num_workers=1)
        model, inputs = torch.sin, (next(iter(loader)),)
    """,
}


def write(name, source):
    Path(name).write_text("import torch\n" + textwrap.dedent(source))


@pytest.fixture
def scripts(fuzz):
    write("corpus.py", "SAMPLES = torch.randn(4, 3)")
    for name, source in SCRIPTS.items():
        write(name, source)
    return list(SCRIPTS)


def test_right_scripts_pass_on_many_inputs(fuzz, scripts):
    rows = fuzz(f"check {OLD} --json", *scripts).json
    assert [(row["verdict"], row["inputs_judged"] > 20) for row in rows] == [("pass", True)] * len(scripts), rows


def test_a_wrong_op_in_them_is_found_and_shown_by_a_script(fuzz, scripts, tmp_path):
    plugin = plant(tmp_path, "sin", "return g.op('Cos', x)")
    rows = fuzz(f"check {OLD} --json --no-reduce --plugin", plugin, *scripts).json
    assert [row["symptom"] for row in rows] == ["value"] * len(scripts), rows
    (row,) = fuzz(f"check objects.py {OLD} --json --no-reduce --corpus c.db --plugin", plugin).json
    fuzz("report --corpus c.db --script objects.py")
    assert run_script(f"reports/{row['id']}/repro.py", plugin).returncode == 1


class Sine(torch.nn.Module):
    def forward(self, x):
        return x.sin()


@pytest.mark.filterwarnings("ignore")
def test_saved_models_are_checked_and_replayed(fuzz, tmp_path):
    shapes = ({0: torch.export.Dim("rows", max=30)},)
    torch.export.save(torch.export.export(Sine(), (torch.randn(3),), dynamic_shapes=shapes), "program.pt2")
    torch.jit._serialization.save(torch.jit._trace.trace(Sine(), torch.randn(3)), "traced.PT")
    torch.jit._serialization.save(torch.jit._script.script(Sine()), "scripted.pt")
    torch.save(torch.nn.Linear(1, 1).state_dict(), "weights.pt")
    program, traced, scripted, weights = fuzz("check program.pt2 traced.PT scripted.pt weights.pt --json").json
    assert (program["verdict"], list(program["search"]["sizes"].values()), traced["verdict"]) == (
        "pass",
        [[1, 30]],
        "pass",
    )
    assert ("scripted.npz" in scripted["error"], "torch.save" in weights["error"]) == (True, True)
    np.savez("scripted.npz", x=np.ones(2, np.float32))
    plugin = plant(tmp_path, "sin", "return g.op('Cos', x)")
    assert fuzz("check scripted.pt --opset 17 --no-reduce --corpus c.db --plugin", plugin).status == 1
    replayed = fuzz("replay --corpus c.db --json --script scripted.pt --plugin", plugin).json
    assert [row["result"] for row in replayed] == ["still failing"]


def test_a_scripts_settings_count_unless_misspelt_or_overruled(fuzz):
    settings = "dynamic_axis, export_kwargs = {0: [0]}, {'dynamo': False, 'opset_version': 9}"
    write("m.py", f"model, inputs = lambda x: x.tril(), (torch.randn(2, 2),)\n{settings}")
    ran = fuzz("check m.py --json")
    assert (ran.json[0]["verdict"], "did you mean `dynamic_axes`?" in ran.err) == ("gap", True)
    assert fuzz("check m.py --opset 17 --json").json[0]["verdict"] == "pass"


class Lookup(torch.nn.Module):
    def forward(self, table, ids):
        return table[ids]


@pytest.mark.filterwarnings("ignore")
def test_a_saved_models_example_goes_by_name(fuzz):
    torch.jit._serialization.save(torch.jit._script.script(Lookup()), "m.pt")
    np.savez("m.npz", ids=np.array([2, 0]), table=np.ones(3, np.float32))
    assert [row["verdict"] for row in fuzz("check m.pt --no-search --json").json] == ["pass"]


def test_a_script_that_cannot_run_twice_is_blamed_all_the_same(fuzz):
    write("m.py", "torch.library.define('mine::op', '() -> ()')\nmodel, inputs = torch.sin, (torch.ones(2),)")
    Path("wrong.py").write_text(
        "import torch\nfrom onnxscript import opset18 as op\n"
        "custom_translation_table = {torch.ops.aten.sin.default: lambda x: op.Cos(x)}\n"
    )
    (row,) = fuzz("check m.py --opset 18 --no-reduce --json --plugin wrong.py").json
    assert (row["symptom"], row["blame"]) == ("value", "exporter")
