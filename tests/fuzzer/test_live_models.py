"""`fuzzer.api` for a model in a test."""

import inspect

import onnxruntime
import pytest
import torch
from hypothesis import find, given, settings

from fuzzer.api import export, model_inputs

OLD = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
pytestmark = pytest.mark.filterwarnings("ignore")


class Window(torch.nn.Module):
    def forward(self, x):
        if x.shape[0] > 8:
            x = x[-8:]
        return x.sum(0)


def test_export_takes_what_torchs_takes_and_leaves_the_model_as_it_was(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2), torch.nn.Dropout())
    x, state = torch.randn(4, 3), torch.get_rng_state()
    export(model, (x,), tmp_path / "m.onnx", **OLD)
    assert (model.training, int(model[1].num_batches_tracked)) == (True, 0)
    assert torch.equal(state, torch.get_rng_state())
    (y,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x.numpy()})
    assert torch.allclose(torch.from_numpy(y), model.eval()(x), atol=1e-6)
    assert inspect.signature(export) == inspect.signature(torch.onnx.export)


def test_export_raises_on_a_bug_and_writes_nothing(tmp_path):
    with pytest.raises(AssertionError, match=r"(?s)fails from rows = 9 on.*if x.shape\[0\] > 8"):
        export(Window(), (torch.randn(4, 3),), tmp_path / "m.onnx", **OLD)
    assert not list(tmp_path.iterdir())


def test_export_names_a_wrong_call():
    with pytest.raises(TypeError, match="opset"):
        export(Window(), (torch.randn(4, 3),), opset=17)
    with pytest.raises(ValueError, match="in eager PyTorch"):
        export(torch.nn.Linear(2, 2), (torch.randn(4, 3),))


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = torch.nn.Embedding(30, 2), torch.nn.Embedding(12, 2)

    def forward(self, ids, mask):
        return (self.words(ids) + self.places(torch.arange(ids.shape[1]))) * mask[..., None]


EXAMPLE = {"ids": torch.tensor([[4, 7, 5], [9, 3, 2]]), "mask": torch.tensor([[1, 1, 1], [1, 1, 0]])}


def tagger_inputs():
    return model_inputs(Tagger(), EXAMPLE, dynamic_axes={"ids": [0, 1], "mask": [0, 1]})


def test_drawn_inputs_mean_something_to_the_model():
    @settings(max_examples=30, database=None, deadline=None, derandomize=True)
    @given(tagger_inputs())
    def holds(inputs):
        assert inputs["ids"].shape == inputs["mask"].shape
        assert (inputs["ids"].max() < 30, inputs["ids"].shape[1] <= 12) == (True, True)
        assert set(inputs["mask"].flatten().tolist()) <= {0, 1}

    holds()


def test_drawn_inputs_shrink_towards_the_example():
    quick = settings(database=None, derandomize=True)
    assert find(tagger_inputs(), lambda inputs: inputs["ids"].shape[1] > 6, settings=quick)["ids"].shape == (2, 7)
