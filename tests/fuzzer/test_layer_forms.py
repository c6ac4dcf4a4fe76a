import numpy as np

from corpus.identity import signature
from generators.eager.layer_state import with_fitting_state
from generators.program.program import Call, Layer, Leaf, Program, Ref
from generators.program.values import from_array
from tests.fuzzer.test_triage import minimal
from tests.support import X, Y, call, plant, program


def leaf(name, values, dtype="float32"):
    return Leaf(name, from_array(np.array(values, dtype)))


def test_a_layer_and_its_function_end_as_one_finding(worker_with, toolchain, tmp_path):
    worker = worker_with(plant(tmp_path, "prelu", "return g.op('Relu', x)"))
    values = [[-1.5, 2], [3, -4]]
    layer = Call("prelu", "F.prelu", (X,), results=("v0",), layer=Layer("PReLU", (), (("num_parameters", 2),)))
    of_the_layer = minimal(worker, toolchain, with_fitting_state(Program((leaf("x0", values),), (layer,), ("v0",))))
    of_the_function = minimal(worker, toolchain, program([values, [0.5]], call("F.prelu", X, Y)))
    assert not of_the_layer.case.program.layers
    assert signature(of_the_layer) == signature(of_the_function)


def test_a_layer_that_must_stay_loses_its_keywords_and_sizes(worker_with, toolchain, tmp_path):
    """A packed sequence has no function to give way to. The fault needs one, and two directions."""
    fault = """
        from torch.onnx._internal.torchscript_exporter import symbolic_helper, symbolic_opset9
        if args[0].type().scalarType() == "Long" and symbolic_helper._get_const(args[-1], "i", "bidirectional"):
            return {}["reverse"]
        return symbolic_opset9._one_hidden_rnn("GRU")(g, x, *args)
    """
    worker = worker_with(plant(tmp_path, "gru", fault))
    layer = Layer("GRU", (1, 3), (("num_layers", 2), ("bias", False), ("bidirectional", True)))
    calls = (
        Call("pack_padded_sequence", "nn.utils.rnn.pack_padded_sequence", (X, Y), results=("v0",)),
        Call("gru", "torch.gru", (Ref("v0"),), results=("v1", "v2"), unpacks=True, layer=layer),
    )
    leaves = leaf("x0", [[[1]], [[2]]]), leaf("x1", [2], "int64")
    found = minimal(worker, toolchain, with_fitting_state(Program(leaves, calls, ("v2",)))).case.program
    assert found.ops == ("pack_padded_sequence", "gru")
    assert [(one.args, one.kwargs) for one in found.layers] == [((1, 1), (("bidirectional", True),))]
