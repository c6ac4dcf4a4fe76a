"""What is wrong with a file of inputs is named."""

import zipfile

import numpy as np
import onnx.parser
import pytest
import torch

from oracles.cases import BadInput
from oracles.subjects.onnx_inputs.npz import read_inputs

MODEL = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> g (float[n,3] a, float[n,3] b) => (float[n,3] y) { y = Sub(a, b) }'
)
A = np.arange(6, dtype=np.float32).reshape(2, 3)


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "hello")


def truncated(file):
    np.savez(file, a=A, b=A)
    file.truncate(100)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda file: None, "is empty"),
        (lambda file: file.write(b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (lambda file: file.write(b"1,2,3\n"), "is no .npz file"),
        (lambda file: np.save(file, A), "one array from np.save"),
        (lambda file: torch.save({"a": torch.ones(2)}, file), "a file from torch.save"),
        (zipped, "a zip archive that holds notes.txt"),
        (truncated, "is truncated"),
        (lambda file: np.savez(file, {"a": A, "b": A}), "holds Python objects"),
        (lambda file: np.savez(file, a=A, c=A), r"lacks \['b'\] and holds \['c'\]"),
        (lambda file: np.savez(file, a=A, b=A[:1]), "n is 2 in 'a'"),
        (lambda file: np.savez(file, a=A, b=A.astype(str)), "the model takes float32"),
    ],
)
def test_a_mistake_is_named(tmp_path, write, words):
    with (tmp_path / "m.npz").open("w+b") as file:
        write(file)
    with pytest.raises(BadInput, match=words):
        read_inputs(tmp_path / "m.npz", MODEL)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: np.savez(path, A, -A),
        lambda path: np.savez_compressed(path, b=-A, a=A),
        lambda path: np.savez(path, a=np.asfortranarray(A), b=(-A).astype(">f4")),
        lambda path: np.savez(path, a=A, b=-A, y=2 * A),
    ],
    ids=["by position", "compressed", "other layouts", "with the outputs"],
)
def test_each_way_to_save_reads_alike(tmp_path, write):
    write(tmp_path / "m.npz")
    a, b = read_inputs(tmp_path / "m.npz", MODEL)
    assert (a.tobytes(), b.tobytes()) == (A.tobytes(), (-A).tobytes())
