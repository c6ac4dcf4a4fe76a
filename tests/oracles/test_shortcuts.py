import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from generators.grow.builder import grow
from generators.grow.recipe import Recipe
from oracles.cases import program_case
from oracles.remote import in_worker
from tests.support import V0, X, call, plugin, program

ORT = ("onnxruntime",)
probing = in_worker("oracles.pipeline.probing")
in_a_worker = in_worker("tests.oracles.shortcut_probes")


# Composite ops that are translated whole, ops that are decomposed, writes, constants, and weights that are folded.
@pytest.mark.parametrize(
    "name", ["logsigmoid", "lstm", "stft", "tile", "pattern:write_through_view", "pattern:conv_batch_norm"]
)
def test_the_shortcuts_make_the_nodes_that_a_plain_export_makes(worker, name):
    drawn = grow(random.Random(1).randrange, Recipe(1, (), (name,), ("float32",), "float32", dynamic=0))
    traced, held, plain = worker.call(in_a_worker.nodes_each_way, program_case(drawn, "dynamo", 18))
    assert traced == held == plain != []


def test_a_traced_export_fails_as_a_plain_one_does(worker_with):
    worker = worker_with(plugin("export_stages"))
    for op in ("exp", "tan", "atan", "sin", "asinh"):  # a fault in each stage
        case = program_case(program([[0.5, 2]], call(f".{op}", X), call("torch.neg", V0)), "dynamo", 18)
        (screened,), (quick,) = worker.screen(case, ORT).bugs, worker.judge(case, ORT, quick=True).bugs
        assert screened.identity == quick.identity


def test_what_cannot_be_traced_goes_through_the_real_capture(worker):
    case = program_case(program([[1, 2]], call("torch._shape_as_tensor", X, op="shape_as_tensor")), "dynamo", 18)
    screened, plain = worker.screen(case, ORT), worker.judge(case, ORT)
    assert [one.identity for one in screened.failures] == [one.identity for one in plain.failures]
    assert not screened.rejected


def test_without_a_private_name_exports_take_the_plain_way(worker_with, tmp_path):
    (tmp_path / "older.py").write_text(
        "from oracles.exporters import dynamo_trace\n"
        "dynamo_trace.PRIVATE_NAMES += ('torch.export._gone',)\n"
        "dynamo_trace.TracedProgram.decompose = None\n"
    )
    judgement = worker_with(str(tmp_path / "older.py")).explore(
        program_case(program([[1, 2]], call("torch.sin", X)), "dynamo", 18), ORT
    )
    assert (judgement.failures, judgement.inputs_judged) == ((), 1)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("torch._subclasses.functional_tensor.dispatch_functionalize = lambda: None", "a shortcut fails"),
        ("del torch._subclasses.functional_tensor.dispatch_functionalize", "has no torch._subclasses"),
    ],
)
def test_a_private_name_that_has_gone_or_changed_is_told(worker_with, toolchain, tmp_path, damage, words):
    (tmp_path / "newer.py").write_text(
        "import torch\nfrom oracles.exporters import dynamo_trace, watching\n"
        f"{damage}\ndynamo_trace._theirs.cache_clear()\nwatching.first_missing.cache_clear()\n"
    )
    worker = worker_with(str(tmp_path / "newer.py"))
    assert words in worker.call(probing.prove_exporter, toolchain.inventory.exporter("dynamo")).installation.warning
    assert worker.explore(program_case(program([[1, 2]], call("torch.sin", X)), "dynamo", 18), ORT).inputs_judged == 1


def test_dynamo_works_without_the_torchscript_exporter(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'forkserver' in ' '.join(sys.orig_argv):\n"
        "    import torch.onnx\n"
        "    gone = 'torch.onnx._internal.torchscript_exporter'\n"
        "    sys.modules.update({name: None for name in sys.modules if name.startswith(gone)})\n"
        "    del torch.onnx._internal.torchscript_exporter, torch.onnx._constants.ONNX_TORCHSCRIPT_EXPORTER_MAX_OPSET\n"
    )
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])}
    line = "-m fuzzer run --op logsigmoid --dtype float32 --backend onnxruntime --opset 10 --opset 18 --cases 3 --json"
    command = [sys.executable, *line.split(), "--workers", "1", "--seed", "1"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert list(json.loads(done.stdout)["by_exporter"]) == ["dynamo"]
