"""`fuzz check` says `pass` only for what it compared, and drops no input of the user's."""

import textwrap
from pathlib import Path

import pytest

from tests.support import plant, run_script

TORCHSCRIPT, DYNAMO = "--exporter torchscript --opset 17", "--exporter dynamo --opset 18"
LONGER = "inputs, more_inputs, dynamic_axes = (torch.rand(4),), [(torch.rand(9),)], {0: [0]}"


def write(body, rest=LONGER):
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    Path("m.py").write_text(f"import torch\ntorch.manual_seed(0)\ndef model(x):\n{body}\n{rest}\n")


@pytest.mark.parametrize(
    ("flags", "body", "line", "words"),
    [
        (
            TORCHSCRIPT,
            "n = int(x.ndim)\nif x.shape[0] > 6:\n    x = x * 2\nreturn x + n",
            5,
            "False, and here it is True",
        ),
        (TORCHSCRIPT, "return x.reshape(int(x.shape[0]), 1)", 4, "this is 4, and here it is 9"),
        (DYNAMO, "if x.shape[0] > 6:\n    x = x * 2\nreturn x + 1", 4, "x.shape[0] <= 6"),
        (DYNAMO, "if x.shape[0] % 2:\n    x = x * 2\nreturn x + 1", 4, "Mod(x.shape[0], 2) == 0"),
    ],
)
def test_a_frozen_export_names_the_line_and_the_condition(fuzz, flags, body, line, words):
    write(body)
    ran = fuzz(f"check m.py {flags} --json --corpus c.db")
    (row,) = ran.json
    assert (ran.status, row["symptom"], row["blame"]) == (1, "specialized", "model")
    assert (row["line"].startswith(f"m.py:{line}:"), words in row["message"]) == (True, True), row
    if flags == TORCHSCRIPT:
        assert fuzz("replay --corpus c.db --script m.py --json").json[0]["result"] == "still failing"
        assert fuzz("report --corpus c.db --script m.py").status == 0
        assert run_script(f"reports/{row['id']}/repro.py").returncode == 1


def test_what_torchs_own_code_freezes_is_the_exporters(fuzz):
    write("return torch.nn.functional.softsign(x).repeat(len(torch.Tensor.unbind(x)))")
    (row,) = fuzz(f"check m.py {TORCHSCRIPT} --json").json
    assert (row["symptom"], row["blame"]) == ("specialized", "exporter")


def test_a_harmless_freeze_neither_fails_a_model_nor_hides_the_exporters_bug(fuzz, tmp_path):
    write("assert int(x.shape[0]) > 0\nreturn x.sin()", LONGER.replace("rand(4)", "zeros(4)"))
    assert [row["verdict"] for row in fuzz(f"check m.py {TORCHSCRIPT} --json").json] == ["pass"]
    (row,) = fuzz(f"check m.py {TORCHSCRIPT} --json --no-reduce --plugin", plant(tmp_path, "sin", "return x")).json
    assert (row["symptom"], row["blame"]) == ("value", "exporter")


def test_an_open_point_on_one_input_set_does_not_end_the_check(fuzz, tmp_path):
    sets = "inputs, more_inputs = (torch.tensor([torch.nan]),), [(torch.tensor([2.0]),)]"
    write("return x.sign().sin()", sets)
    ran = fuzz(f"check m.py {TORCHSCRIPT} --json --no-reduce --plugin", plant(tmp_path, "sin", "return g.op('Cos', x)"))
    assert (ran.json[0]["verdict"], ran.json[0]["message"].startswith("input set 1")) == ("bug", True)


def test_what_is_not_compared_is_listed_and_fails_on_request(fuzz):
    write("return torch.cat([x, torch.rand(3)])", "inputs = (torch.ones(5),)")
    ran = fuzz(f"check m.py {TORCHSCRIPT} --json")
    (row,) = ran.json
    assert (ran.status, row["verdict"]) == (0, "unspecified")
    assert ["the values are random; 3 of 8 elements of output 0" in reason for reason in row["unchecked"]] == [True]
    assert "3 of 8 elements" in ran.err
    assert [fuzz(f"check m.py {TORCHSCRIPT} --fail-on {level}").status for level in ("gap", "unspecified")] == [0, 1]


@pytest.mark.parametrize(
    "body",
    [
        "return torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,))",
        "return torch.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y.sin()), (torch.tensor(0), x))[1]",
        "return torch._higher_order_ops.scan(lambda c, v: (c + v, (c + v).sin()), torch.zeros(()), x)[1]",
    ],
    ids=["cond", "while_loop", "scan"],
)
def test_control_flow_is_judged(fuzz, body):
    write(body, "inputs = (torch.rand(4),)")
    Path("wrong.py").write_text(
        "import torch\nfrom onnxscript import opset18 as op\n"
        "custom_translation_table = {torch.ops.aten.sin.default: lambda x: op.Cos(x)}\n"
    )
    assert [row["verdict"] for row in fuzz(f"check m.py {DYNAMO} --no-search --json").json] == ["pass"]
    assert fuzz(f"check m.py {DYNAMO} --json --plugin wrong.py").json[0]["symptom"] == "value"


@pytest.mark.parametrize(
    "source",
    [
        """
        net = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
        model = torch.nn.Module()
        model.net, model.forward = net, lambda x, pad: net(x, src_key_padding_mask=pad).sin()
        inputs = torch.rand(2, 3, 4), torch.tensor([[False] * 3, [False, False, True]])
        """,
        """
        def model(x):
            q = torch.quantize_per_tensor(x, 0.01, 0, torch.quint8)
            return torch.ops.quantized.add(q, q, 0.01, 0).dequantize().sin()
        inputs = (torch.rand(8),)
        """,
    ],
    ids=["an encoder with padding", "quantized tensors"],
)
def test_nested_and_quantized_tensors_are_judged(fuzz, tmp_path, source):
    Path("m.py").write_text("import torch\ntorch.manual_seed(0)\n" + textwrap.dedent(source))
    assert [row["verdict"] for row in fuzz(f"check m.py {TORCHSCRIPT} --no-search --json").json] == ["pass"]
    ran = fuzz(f"check m.py {TORCHSCRIPT} --json --plugin", plant(tmp_path, "sin", "return g.op('Cos', x)"))
    assert (ran.status, ran.json[-1]["symptom"], ran.json[-1]["ops"]) == (1, "value", ["sin"])


def test_what_does_not_show_again_in_a_fresh_process_is_no_bug_and_no_pass(fuzz, tmp_path):
    write("return x.sin()", "inputs = (torch.rand(4),)")
    once = """
        import os
        if not os.path.exists(__file__ + ".seen"):
            open(__file__ + ".seen", "w").close()
            ctypes.string_at(0)
        return g.op("Sin", x)
    """
    (row,) = fuzz(f"check m.py {TORCHSCRIPT} --json --plugin", plant(tmp_path, "sin", once)).json
    assert (row["verdict"], "showed once" in row["message"]) == ("unspecified", True)
