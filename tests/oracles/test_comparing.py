"""A shipped file against its original, judged in this process."""

import copy

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from onnx import numpy_helper

from benchmarks.compared_parts.conversions import CONVERSIONS
from fuzzer.api import BugFound, assert_matches

pytestmark = pytest.mark.filterwarnings("ignore")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.head = (torch.nn.Linear(32, size, bias=False) for size in (32, 32, 16))

    def forward(self, x, y):
        hidden = x + self.left(x).tanh() + self.right(y)
        return {"scores": self.head(hidden), "hidden": hidden}


class Norm(torch.nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True))


class Window(torch.nn.Module):
    def forward(self, x):
        if x.shape[0] > 300:
            x = x[-300:]
        return x.sum(0)


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net(), (torch.randn(8, 32), torch.randn(8, 32))


@pytest.fixture
def ship(tmp_path):
    """Exports, converts and changes a model. Its first axes are dynamic."""

    def ship(model, inputs, conversion=None, *, change=None, calibration=1.0, name="shipped", **options):
        path, names = tmp_path / f"{name}.onnx", ["x", "y"][: len(inputs)]
        options = {"input_names": names, "dynamic_axes": {one: {0: "rows"} for one in names}} | options
        torch.onnx.export(model, inputs, path, dynamo=False, **options)
        shipped = onnx.load(path)
        if conversion:
            samples = [{one: calibration * array.numpy() for one, array in zip(names, inputs, strict=True)}]
            # On a CPU without VNNI, ONNX Runtime's sums of 8-bit products saturate.
            narrow = {"reduce_range": True} if conversion in ("static", "operators") else {}
            shipped = CONVERSIONS[conversion](shipped, samples, **narrow)
        if change:
            change(shipped)
        onnx.save(shipped, path)
        return path

    return ship


def bug_of(*arguments, **options):
    with pytest.raises(BugFound) as caught:
        assert_matches(*arguments, **options)
    return caught.value.rows[0] | {"text": str(caught.value)}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_a_right_file_passes_and_a_stale_weight_is_placed_in_its_module(net, ship, conversion):
    model, inputs = net
    (row,) = assert_matches(model, ship(model, inputs, conversion), inputs, search=conversion == "float16")
    assert (row["verdict"], len(row["outputs"])) == ("pass", 2)
    assert (row["outputs"][0]["relative_error"] > 1e-5) == (conversion != "float32")

    stale = copy.deepcopy(model)
    stale.right.weight.data += {"float32": 1e-4, "float16": 2e-3}.get(conversion, 0.06) * torch.randn(32, 32)
    bug = bug_of(model, ship(stale, inputs, conversion), inputs)
    assert (bug["symptom"], bug["blame"], "'/right/" in bug["site"]) == ("value", "file", True)
    assert bug["module"] == (None if conversion == "float32" else "right (Linear)")  # that one is fused with the sum
    assert "self.right(y)" in bug["line"]


def test_a_wrong_scale_is_found_against_another_file(net, ship):
    def double_the_last_scale(shipped):
        scale = [one for one in shipped.graph.initializer if one.name.endswith("_scale")][-1]
        scale.CopyFrom(numpy_helper.from_array(2 * numpy_helper.to_array(scale), scale.name))

    original = ship(*net, name="original")
    assert assert_matches(original, ship(*net, "dynamic"), search=False)[0]["made_up_inputs"]
    assert "/head/" in bug_of(original, ship(*net, "dynamic", change=double_the_last_scale))["site"]


def test_names_pair_the_inputs_and_outputs_and_a_slip_in_them_is_told(net, ship):
    model, (x, y) = net
    assert_matches(model, ship(*net, input_names=None, dynamic_axes=None), {"y": y, "x": x}, search=False)
    assert "'y' and 'x' change places" in bug_of(model, ship(*net, input_names=["y", "x"]), (x, y))["text"]
    assert bug_of(model, ship(*net, output_names=["hidden", "scores"]), (x, y))["symptom"] == "shape"
    assert (
        "but the original gives 2"
        in bug_of(model, ship(*net, change=lambda one: one.graph.output.pop()), (x, y))["message"]
    )


def test_other_weights_altogether_are_told(ship):
    inputs = (torch.randn(2, 4),)
    assert "the same weights?" in bug_of(torch.nn.Linear(4, 4), ship(torch.nn.Linear(4, 4), inputs), inputs)["text"]


def test_the_files_axes_are_searched_up_to_a_branch_in_the_model(ship):
    inputs = (torch.randn(4, 2),)
    bug = bug_of(Window(), ship(Window(), inputs), inputs)
    assert (bug["symptom"], bug["input"]["description"]) == ("specialized", "fails from rows = 301 on")
    assert "if x.shape[0] > 300" in bug["line"]


def test_a_fixed_axis_is_a_bug_only_where_the_model_declares_it_dynamic(net, ship):
    model, inputs = net
    fixed = ship(*net, dynamic_axes=None)
    assert "takes only [8, 32]" in bug_of(model, fixed, inputs, dynamic_axes={0: [0], 1: [0]})["message"]
    assert assert_matches(ship(*net, name="original"), fixed, search=False)[0]["made_up_inputs"]["x"] == (8, 32)


def test_a_float16_overflow_is_named_though_the_cpu_hides_it(ship):
    model, small, large = torch.nn.Sequential(Norm()), (torch.full((2, 8), 5.0),), (torch.full((2, 8), 500.0),)
    shipped = ship(model, small, "float16")
    assert_matches(model, shipped, small, search=False)
    bug = bug_of(model, shipped, large)
    assert ("overflow" in bug["message"], bug["site"], bug["module"]) == (True, "Pow node '/0/Pow'", "0 (Norm)")


def test_clipping_is_a_bug_on_the_users_inputs_and_no_pass_on_made_up_ones(net, ship):
    model, inputs = net
    shipped = ship(*net, "static", calibration=0.1)
    assert "quantizer overflow: the QuantizeLinear node" in bug_of(model, shipped, inputs)["message"]
    (row,) = assert_matches(ship(*net, name="original"), shipped, search=False)
    assert (row["verdict"], "give --inputs" in row["message"]) == ("unspecified", True)


def test_a_weight_of_zeros_adds_no_noise_that_hides_a_fault(ship):
    torch.manual_seed(0)
    model, inputs = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16)), (torch.randn(4, 8, 16),)
    model[0].bias.data.zero_()
    stale = copy.deepcopy(model)
    stale[1].weight.data += 0.03 * torch.randn(16, 16)
    assert assert_matches(model, ship(model, inputs, "static"), inputs, search=False)[0]["verdict"] == "pass"
    assert "low precision explains about" in bug_of(model, ship(stale, inputs, "static"), inputs)["message"]


def test_scales_that_are_far_too_coarse_excuse_nothing(net, ship):
    def widen(shipped):
        (scale,) = [one for one in shipped.graph.initializer if one.name == "y_scale"]
        scale.CopyFrom(numpy_helper.from_array(30 * numpy_helper.to_array(scale), scale.name))

    model, inputs = net
    shipped = ship(*net, "static", change=widen)
    assert "'y_QuantizeLinear' uses" in bug_of(model, shipped, inputs)["message"]
    assert assert_matches(ship(*net, name="original"), shipped, search=False)[0]["verdict"] == "unspecified"


def test_a_tolerance_binds_on_the_example_and_hides_no_bug_in_the_search(net, ship):
    model, inputs = net
    shipped = ship(*net, "float16")
    assert "beyond atol 1e-06" in bug_of(model, shipped, inputs, atol=1e-6)["message"]
    (row,) = assert_matches(model, shipped, inputs, atol=0.008)
    assert (row["verdict"], row["search"]["in_part"] > 0) == ("pass", True)

    inputs = (torch.randn(4, 2),)
    assert bug_of(Window(), ship(Window(), inputs, "float16"), inputs, atol=0.01)["symptom"] == "specialized"


@pytest.mark.parametrize("name", ["model.pt", "model.pt2"])
def test_a_saved_model_is_an_original(net, ship, tmp_path, name):
    model, (x, y) = net
    if name == "model.pt":
        torch.jit._serialization.save(torch.jit._script.script(model), tmp_path / name)
    else:
        torch.export.save(torch.export.export(model, (x, y)), tmp_path / name)
    np.savez(inputs := tmp_path / "inputs.npz", y=y, x=x)
    assert assert_matches(tmp_path / name, ship(*net), inputs, search=False)[0]["verdict"] == "pass"
    model.head.weight.data *= 1.01
    assert "'/head/MatMul'" in bug_of(tmp_path / name, ship(*net), inputs)["site"]


def test_recorded_outputs_and_given_inputs(net, ship, tmp_path):
    model, (x, y) = net
    shipped, path = ship(*net, output_names=["scores", "hidden"]), tmp_path / "golden.npz"
    outputs = {name: value.detach().numpy() for name, value in reversed(model(x, y).items())}
    np.savez(path, y=y, x=x, **outputs)
    assert assert_matches(path, shipped)[0]["verdict"] == "pass"

    np.savez(tmp_path / "inputs.npz", x=x, y=y)
    np.savez(path, **outputs | {"hidden": outputs["hidden"] + 1e-3})
    bug = bug_of(path, shipped, tmp_path / "inputs.npz")
    assert [round(output["max_error"], 4) for output in bug["outputs"]] == [0, 0.001]
    with pytest.raises(ValueError, match="holds only inputs"):
        assert_matches(tmp_path / "inputs.npz", shipped)
