"""A plugin that plants faults in the TorchScript exporter and in a backend of its own.

Each fault wraps a real translation and goes wrong for floats alone, unless it is about another dtype.
"""

import ctypes
import importlib.util
import sys

import onnx
import torch
from torch.onnx._internal.torchscript_exporter import registration, symbolic_helper

from fuzzer.api import Backend, Result, register_backend
from oracles.backends.registry import BACKENDS

OPSET = 17
BLAME = {}  # by fault
active = set()
for opset in range(9, OPSET + 1):  # the real translations are registered only once their module is imported
    importlib.import_module(f"torch.onnx._internal.torchscript_exporter.symbolic_opset{opset}")
sys.modules["planted_faults"] = sys.modules[__name__]  # the benchmark switches faults through this name


def activate(names):
    active.clear()
    active.update(names)


def blames():
    return BLAME


def fault(op, dtypes=("Float", "Double", "Half")):
    """The function gets the real translation, and returns a wrong result, or None where it does not strike."""

    def plant(wrong):
        real = registration.registry.get_function_group(f"aten::{op}").get(OPSET)

        def translate(g, x, *args):
            strikes = wrong.__name__ in active and x.type().kind() == "TensorType" and x.type().scalarType() in dtypes
            result = wrong(g, lambda *operands: real(g, *operands), x, *args) if strikes else None
            return real(g, x, *args) if result is None else result

        torch.onnx.register_custom_op_symbolic(f"aten::{op}", translate, OPSET)
        BLAME[wrong.__name__] = "exporter"
        active.add(wrong.__name__)
        return wrong

    return plant


def number(g, like, value):
    return g.op("CastLike", g.op("Constant", value_t=torch.tensor(value, dtype=torch.float64)), like)


def integer(g, value):
    return g.op("Constant", value_t=torch.tensor(value))


def given(value, kind):
    return symbolic_helper._maybe_get_const(value, kind)


def through(g, x, onnx_type):
    return g.op("CastLike", g.op("Cast", x, to_i=onnx_type), x)


def rank(x):
    return symbolic_helper._get_tensor_rank(x)


# The wrong node or formula


@fault("ceil")
def wrong_node(g, real, x):
    return g.op("Floor", x)


@fault("atan")
def dropped_sign(g, real, x):
    return g.op("Abs", real(x))


@fault("mish")
def dropped_step(g, real, x):
    return g.op("Mul", x, g.op("Softplus", x))


@fault("hardshrink")
def doubled_threshold(g, real, x, threshold):
    return real(x, integer(g, 2 * given(threshold, "f")))


@fault("linalg_cross")
def swapped_operands(g, real, x, y, dim):
    return real(y, x, dim) if y.type().scalarType() == x.type().scalarType() else None


@fault("round")
def halves_round_up(g, real, x, *decimals):
    return None if decimals else g.op("Floor", g.op("Sum", x, number(g, x, 0.5)))


@fault("cos")
def slightly_off(g, real, x):
    return g.op("Mul", real(x), number(g, x, 1.001))


# A wrong attribute


@fault("leaky_relu")
def default_attribute(g, real, x, slope, *rest):
    return g.op("LeakyRelu", x)


@fault("hardsigmoid")
def other_convention(g, real, x):
    return g.op("HardSigmoid", x, alpha_f=0.2)


@fault("triu")
def flipped_flag(g, real, x, diagonal, *rest):
    return g.op("Trilu", x, diagonal, upper_i=0)


@fault("pixel_shuffle")
def wrong_mode(g, real, x, factor):
    return g.op("DepthToSpace", x, blocksize_i=given(factor, "i"), mode_s="DCR") if rank(x) == 4 else None


# Off by one


@fault("tril")
def diagonal_off_by_one(g, real, x, diagonal, *rest):
    return real(x, g.op("Add", diagonal, integer(g, 1)), *rest)


@fault("argmin")
def index_off_by_one(g, real, x, dim, keepdim):
    return g.op("Add", real(x, dim, keepdim), integer(g, 1))


@fault("softmax")
def axis_off_by_one(g, real, x, dim, dtype):
    return real(x, integer(g, given(dim, "i") - 1), dtype) if given(dim, "i") > 0 else None


@fault("isinf")
def extra_axis(g, real, x):
    return g.op("Unsqueeze", real(x), integer(g, [0]))


# Casts


@fault("reciprocal", ["Long", "Int", "Short"])
def missing_cast(g, real, x):
    return g.op("Reciprocal", x)


@fault("argmax")
def narrow_result(g, real, x, dim, keepdim):
    return g.op("Cast", real(x, dim, keepdim), to_i=onnx.TensorProto.INT32)


@fault("flip", ["Long", "Int"])
def integers_through_float(g, real, x, dims):
    return real(through(g, x, onnx.TensorProto.FLOAT), dims)


@fault("tanh", ["Double"])
def double_through_float(g, real, x):
    return real(through(g, x, onnx.TensorProto.FLOAT))


# Only for one argument value, or special contents


@fault("gelu")
def one_string_argument(g, real, x, approximate):
    return g.op("Relu", x) if given(approximate, "s") == "tanh" else None


@fault("cumsum")
def one_negative_dim(g, real, x, dim, dtype):
    plain = symbolic_helper._is_none(dtype) and given(dim, "i") == -1 and rank(x)
    return g.op("CumSum", x, integer(g, -1), reverse_i=1) if plain else None


@fault("amax")
def only_with_keepdim(g, real, x, dim, keepdim):
    return g.op("Neg", real(g.op("Neg", x), dim, keepdim)) if given(keepdim, "b") else None


@fault("neg")
def nan_becomes_zero(g, real, x):
    return g.op("Where", g.op("IsNaN", x), number(g, x, 0), real(x))


@fault("silu")
def only_at_rank_three(g, real, x):
    return g.op("Sigmoid", x) if rank(x) == 3 else None


@fault("erf")
def only_zero_dimensional(g, real, x):
    return g.op("Reshape", real(x), integer(g, [1])) if rank(x) == 0 else None


# Only for a pair of ops


@fault("sigmoid")
def after_a_product(g, real, x):
    return real(g.op("Neg", x)) if x.node().kind() in ("onnx::Mul", "onnx::MatMul") else None


@fault("relu")
def after_a_sum(g, real, x):
    return g.op("Identity", x) if x.node().kind() == "onnx::Add" else None


# Only at other sizes than the example's, or only in an idiom


@fault("log2")
def longest_size_assumed(g, real, x):
    sizes = symbolic_helper._get_tensor_sizes(x) or []
    if None not in sizes:
        return None
    return g.op("Slice", real(x), integer(g, [0]), integer(g, [5]), integer(g, [sizes.index(None)]))


@fault("rsub")
def mask_not_inverted(g, real, x, *args):
    return g.op("Identity", x) if x.node().kind() == "onnx::Cast" else None


# Only as a layer is used


@fault("batch_norm", ["Half"])
def float32_statistics_are_swapped(g, real, x, weight, bias, mean, variance, *rest):
    is_mixed = not symbolic_helper._is_none(mean) and mean.type().scalarType() == "Float"
    return real(x, weight, bias, variance, variance, *rest) if is_mixed else None


# Quantization


@fault("fake_quantize_per_channel_affine")
def zero_points_dropped(g, real, x, scales, zero_points, *rest):
    return real(x, scales, g.op("Sub", zero_points, zero_points), *rest)


# Only with the arguments of a real architecture


@fault("layer_norm", ["Float"])
def tiny_epsilon_misread(g, real, x, shape, weight, bias, eps, *rest):
    is_tiny = given(eps, "f") == 1e-12
    return real(x, shape, weight, bias, 12.0, *rest) if is_tiny else None


# Loud ones


@fault("selu")
def raises(g, real, x):
    return {}["alpha"]


@fault("asin")
def unknown_attribute(g, real, x):
    return g.op("Asin", x, axis_i=0)


@fault("acos")
def crashes(g, real, x):
    return ctypes.string_at(0)


class Planted(Backend):
    """ONNX Runtime behind an importer that gets some nodes wrong."""

    name, install, cost = "planted", "", 2.0

    def probe(self):
        return BACKENDS["onnxruntime"].probe()

    def script(self, model, feeds, optimize=False):
        raise NotImplementedError

    def run(self, model, feeds, optimize=False) -> Result:
        imported = onnx.ModelProto()
        imported.CopyFrom(model)
        for node in imported.graph.node:
            for name, (node_type, change) in IMPORTER_FAULTS.items():
                if name in active and node.op_type == node_type:
                    change(node)
        return BACKENDS["onnxruntime"].run(imported, feeds)


def swap_the_branches(node):
    one, other = node.attribute
    one.name, other.name = other.name, one.name


def drop_the_window(node):
    node.input[2] = ""


def ignore_the_scale(node):
    for attribute in node.attribute:
        if attribute.name == "spatial_scale":
            attribute.f = 1.0


IMPORTER_FAULTS = {
    "importer_drops_the_window": ("STFT", drop_the_window),
    "importer_swaps_the_branches": ("If", swap_the_branches),
    "importer_takes_another_op": ("Softplus", lambda node: setattr(node, "op_type", "Softsign")),
    "importer_drops_an_attribute": ("Celu", lambda node: node.ClearField("attribute")),
    "importer_confuses_logic": ("Xor", lambda node: setattr(node, "op_type", "Or")),
}
if importlib.util.find_spec("torchvision"):
    IMPORTER_FAULTS["importer_ignores_the_scale"] = ("RoiAlign", ignore_the_scale)
BLAME |= dict.fromkeys(IMPORTER_FAULTS, Planted.name)
active.update(IMPORTER_FAULTS)
register_backend(Planted())
