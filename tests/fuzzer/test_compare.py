"""`fuzz compare` as a command. How it judges is tested in tests/oracles/test_comparing.py."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

SCRIPT = "import torch\n\ndef model(x):\n    return x.clamp(max=100) * 2\n\ninputs = (torch.rand(2, 3),)\n"
DOUBLING = '<ir_version: 8, opset_import: ["": 17]> g (float[2, 3] data) => (float[2, 3] out) { out = Add(data, data) }'


@pytest.fixture(autouse=True)
def files(fuzz):
    Path("m.py").write_text(SCRIPT)
    onnx.save(onnx.parser.parse_model(DOUBLING), "m.onnx")
    np.savez("large.npz", data=np.full((2, 3), 101, np.float32))
    np.savez("other.npz", z=np.ones((2, 3), np.float32))


def test_a_pass_and_a_bug_on_given_inputs(fuzz):
    passed = fuzz("compare m.py m.onnx --no-search")
    assert (passed.status, "m.onnx: pass" in passed.out, "Output 'out': equal." in passed.out) == (0, True, True)

    failed = fuzz("compare m.py m.onnx --inputs large.npz --json")
    (row,) = failed.json
    assert (failed.status, row["file"], row["blame"], row["outputs"][0]["max_error"]) == (1, "m.onnx", "file", 2)
    assert fuzz("compare m.py m.onnx --inputs large.npz --rtol 0.02 --no-search").status == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("m.onnx m.py", "name the original first"),
        ("gone.py m.onnx", "gone.py: there is no such file"),
        ("m.py m.onnx --atol nan", "atol must be a number of 0 or more"),
        ("m.py m.onnx --inputs other.npz", "lacks the input 'data'"),
    ],
)
def test_bad_input_is_named(fuzz, line, words):
    ran = fuzz(f"compare {line}")
    assert (ran.status, words in ran.err) == (2, True)
