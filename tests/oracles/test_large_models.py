"""A large model's weights stay on disk, and it is judged, cut, stored and reported like any other."""

import os

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

from oracles.backends.onnxruntime import OnnxRuntime
from oracles.backends.registry import FAST_WITNESS, REFERENCE
from oracles.backends.running import node_values, run_on
from oracles.cases import BadInput
from oracles.checks import spec
from oracles.onnx_graphs import reading, weights
from oracles.pipeline import submodels
from oracles.pipeline.judging import judge
from oracles.subjects import onnx_file
from tests.support import specimen

SIDE = 1500  # 9 MB of float32
X = np.random.default_rng(0).standard_normal((2, SIDE)).astype(np.float32)
W = np.random.default_rng(1).standard_normal((SIDE, SIDE)).astype(np.float32) / 40
WRONG_OPTIMIZER = """
import copy
from oracles.backends.registry import FAST_WITNESS

run = FAST_WITNESS.run

def wrong(model, feeds, optimize=False):
    model = copy.deepcopy(model)
    for node in model.graph.node:
        if node.op_type == "MatMul" and optimize:
            node.input[0] = "twice"
            model.graph.node.insert(0, type(node)(op_type="Add", input=["x", "x"], output=["twice"]))
            break
    return run(model, feeds, optimize)

FAST_WITNESS.run = wrong
"""


def large(body="h = MatMul(x, w) y = Tanh(h)", signature=f"(float[2,{SIDE}] x) => (float[2,{SIDE}] y)", **arrays):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {signature} {{ {body} }}')
    model.graph.initializer.extend(numpy_helper.from_array(one, name) for name, one in (arrays or {"w": W}).items())
    return model


def saved(folder, external=True, **options):
    onnx.save(large(), folder / "m.onnx", save_as_external_data=external, location="m.data", **options)
    return folder / "m.onnx"


def test_weights_that_are_set_aside_come_back_bit_for_bit():
    packed = np.arange(5001).astype("int4")
    light = weights.set_aside(large(w=W, packed=packed, half=W[:9].astype("bfloat16"), small=X[0]))
    assert light.ByteSize() < 10_000
    assert weights.embedded(light) == large(w=W, packed=packed, half=W[:9].astype("bfloat16"), small=X[0])
    np.testing.assert_array_equal(weights.to_array(light.graph.initializer[1]), packed)


def test_the_same_weights_are_written_once():
    assert weights.set_aside(large()) == weights.set_aside(large())


def test_a_weight_of_the_wrong_length_is_left_for_the_checker():
    model = large()
    model.graph.initializer[0].raw_data = W.tobytes()[:-4]
    assert spec.check_fully(weights.set_aside(model))


@pytest.mark.parametrize("backend", [FAST_WITNESS, REFERENCE], ids=lambda backend: backend.name)
def test_the_witnesses_compute_with_them(backend):
    values = node_values(weights.set_aside(large()), {"x": X}, backend)
    np.testing.assert_allclose(values["y"], np.tanh(X @ W), atol=1e-4)


def test_an_optimizer_that_folds_into_a_weight_leaves_it_unchanged():
    kernel, gain = W.reshape(SIDE, SIDE, 1, 1), np.full(SIDE, 2, np.float32)
    signature = f"(float[2,{SIDE},1,1] x) => (float[2,{SIDE},1,1] y)"
    model = weights.set_aside(
        large("c = Conv(x, w) y = BatchNormalization(c, g, g, g, g)", signature, w=kernel, g=gain)
    )
    optimized, plain = (run_on(FAST_WITNESS, model, {"x": X[..., None, None]}, on).outputs[0] for on in (True, False))
    np.testing.assert_allclose(optimized.values, plain.values, atol=1e-4)


def test_further_inputs_need_no_further_session(monkeypatch):
    made, new_session = [], OnnxRuntime._new_session
    monkeypatch.setattr(OnnxRuntime, "_new_session", lambda *args: made.append(args) or new_session(*args))
    model, small = weights.set_aside(large("y = MatMul(x, w)")), large("y = Neg(x)", unused=X)
    for scale in range(3):
        for one, optimized in ((model, False), (small, False), (model, True), (small, True)):
            run_on(FAST_WITNESS, one, {"x": X * scale}, optimized)
    assert len(made) == 4


def test_a_backend_that_needs_the_weights_gets_them_unless_they_are_too_many(tmp_path, monkeypatch):
    monkeypatch.setattr(FAST_WITNESS, "takes_weights_aside", False)
    case = onnx_file.read_case(str(saved(tmp_path)), None)
    assert not judge(case, ["onnxruntime"]).unchecked
    monkeypatch.setattr(weights, "MAX_PROTOBUF_BYTES", W.nbytes // 2)
    judgement = judge(case, ["onnxruntime"])
    assert not judgement.failures
    assert "cannot hand a model of over 2 GiB" in judgement.unchecked[0]


def test_external_data_is_found_behind_the_links_of_a_hub_cache(tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    saved(tmp_path)
    for name, blob in (("m.onnx", "1a"), ("m.data", "2b")):
        (tmp_path / name).rename(tmp_path / blob)
        (snapshot / name).symlink_to(f"../{blob}")
    assert weights.embedded(reading.read_model(snapshot / "m.onnx")) == large()


def test_a_link_to_the_model_alone_finds_the_data_beside_its_target(tmp_path):
    (tmp_path / "latest").mkdir()
    (tmp_path / "latest/m.onnx").symlink_to(saved(tmp_path))
    assert weights.embedded(reading.read_model(tmp_path / "latest/m.onnx")) == large()


def test_a_file_to_each_tensor_takes_no_descriptor_to_each(tmp_path):
    rows = {f"w{i}": W[i * 15 : i * 15 + 15] for i in range(100)}
    onnx.save(
        large("y = Neg(x)", **rows), tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False
    )
    model = reading.read_model(tmp_path / "m.onnx")
    assert len(weights.files_of(model)) == 1
    assert weights.embedded(model) == large("y = Neg(x)", **rows)


def test_the_external_data_of_a_constant_is_read_too(tmp_path):
    def with_constant():
        model = large(unused=X)
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(W, "c")))
        return model

    onnx.save(with_constant(), tmp_path / "m.onnx", save_as_external_data=True, convert_attribute=True)
    assert reading.read_model(tmp_path / "m.onnx") == with_constant()


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90\n"


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


MISHAPS = {
    "this is only a Git LFS pointer": lambda model, data: model.write_bytes(POINTER),
    "m.data is only a Git LFS pointer": lambda model, data: data.write_bytes(POINTER),
    "m.data is missing": lambda model, data: data.unlink(),
    "m.data is a link to gone": lambda model, data: (data.unlink(), data.symlink_to("gone")),
    "m.data is truncated": lambda model, data: os.truncate(data, 1000),
    "outside the model's folder": lambda model, data: relocate(model, f"../{model.parent.name}/m.data"),
    "which ONNX forbids": lambda model, data: relocate(model, str(data)),
    "a zip archive": lambda model, data: model.write_bytes(b"PK\x03\x04" + bytes(100)),
    "the limit is 8 GiB": lambda model, data: os.truncate(model, 9 << 30),
    "one ends at 2 GiB": lambda model, data: os.truncate(model, 3 << 30),
}


@pytest.mark.parametrize("words", MISHAPS)
def test_what_is_wrong_with_the_files_is_named(tmp_path, words):
    MISHAPS[words](saved(tmp_path), tmp_path / "m.data")
    with pytest.raises(BadInput, match=words):
        reading.read_model(tmp_path / "m.onnx")


def test_external_data_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_MODEL_BYTES", W.nbytes)
    with pytest.raises(BadInput, match="the limit is"):
        reading.read_model(saved(tmp_path))


@pytest.mark.parametrize("external", [True, False])
def test_a_bug_in_a_large_file_is_cut_out_and_outlives_the_file(fuzz, tmp_path, external):
    (tmp_path / "wrong.py").write_text(WRONG_OPTIMIZER)
    path = saved(tmp_path, external)
    (row,) = fuzz("check m.onnx --plugin wrong.py --corpus c.db --json").json
    assert (row["verdict"], row["ops"]) == ("bug", ["MatMul"])
    path.unlink()
    (tmp_path / "m.data").unlink(missing_ok=True)
    assert fuzz("replay --plugin wrong.py --corpus c.db").status == 1


def test_what_is_too_large_to_keep_says_when_its_file_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "_MAX_KEPT_BYTES", 0)
    whole = onnx_file.read_case(str(path := saved(tmp_path)), None)
    piece = onnx_file.for_keeping(submodels.onnx_piece(whole, specimen().failure, [0]))
    assert len(piece.subject.model) < 1000
    assert not judge(piece, ["onnxruntime"]).unchecked
    (tmp_path / "m.data").unlink()
    saved(tmp_path)
    with pytest.raises(BadInput, match="has changed"):
        judge(piece, ["onnxruntime"])
    path.unlink()
    with pytest.raises(BadInput, match="is gone"):
        judge(piece, ["onnxruntime"])
