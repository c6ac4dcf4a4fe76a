"""What needs no TensorRT: its real error messages, the making of scripts, and its absence."""

import ast
import builtins
import collections
import symtable

import onnx.parser
import pytest

from oracles.backends.base import Failed, Refused, Unavailable
from oracles.backends.tensorrt import errors, library, script
from oracles.backends.tensorrt.backend import TensorRT, _refusal_or_failure
from oracles.backends.tensorrt.layers import RULES
from oracles.results.failures import Depth

FAILURES = [
    "MatMul: Shape Error (reshape changes volume to multiple of original non-zero volume. Reshaping [2,1,4] to [1,4].)",
    "OneHot: Internal Error (Assertion !isInFlight(p.second.symbolicRep) failed.)",
    "API Usage Error (ElementWiseOperation DIV must have same input types. But they are of types Half and Float.)",
    "Myelin attachExceptionMsgToGraph] MyelinCheckException: CHECK(output_dims.size() != 0) failed.)",
    "Flatten: Assertion failed: output: Failed to add an identity layer.",
    "MyelinCheckException: CHECK_EQ(dim_count(), stride_order().size()) failed. LHS: 1 RHS: 0)",
    "Internal Error (Could not find any implementation for node {ForeignNode}.)",
    "basic_string::_M_construct null not valid",
]
REFUSALS = [
    "Internal Error (Could not find any implementation for node /conv/Conv.)",
    "Det: UNSUPPORTED_NODE in checkDet",
    "Myelin attachExceptionMsgToGraph] MyelinCheckException: CHECK(is_constant()) failed.)",
    "Unsqueeze: Shape Error (unsqueeze axis is not a constant)",
    "ArgMax: API Usage Error (at least 2 dimensions are required for input.)",
    'DFT: creator && "Plugin not found, are the plugin name, version, and namespace correct?"',
    "API Usage Error (ElementWiseOperation DIV must have same input types. But they are of types UInt8 and Int32.)",
    "Internal Error (Assertion !layerImpls.empty() failed. node_0 has no runners that implement it)",
    "MyelinCheckException: CHECK(false) failed. Strided & Dilated Deconv are currently not supported)",
]


@pytest.mark.parametrize("message", FAILURES + REFUSALS)
def test_failures_are_told_from_refusals(message):
    assert errors.is_failure(message) == (message in FAILURES)


def test_the_names_in_a_foreign_node_are_dropped():
    message = "Could not find any implementation for node {ForeignNode[/Add...(Unnamed Layer* 3) [Shuffle]]}."
    assert library.shorten(message) == "Could not find any implementation for node {ForeignNode}."


def test_a_missing_package_is_unavailable():
    with pytest.raises(Unavailable, match="is not installed"):
        TensorRT("tensorrt", module="no_such_tensorrt", oldest=10, cost=1).probe()


def test_inlined_names_are_unique():
    counts = collections.Counter(name for name, _ in script.definitions())
    assert [name for name, count in counts.items() if count > 1] == []


def globals_read(table):
    own = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return own.union(*map(globals_read, table.get_children()))


@pytest.mark.parametrize(("kinds", "on_gpu"), [(RULES, False), (["LOOP_OUTPUT"], False), (None, False), (None, True)])
def test_a_script_defines_every_name_that_it_uses(kinds, on_gpu):
    source = script.write_script("tensorrt", kinds, on_gpu=on_gpu)
    table = symtable.symtable(source, "repro.py", "exec")
    bound = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    assert globals_read(table) - bound - set(dir(builtins)) == set()
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert not any("oracles" in ast.unparse(node) for node in imports)


@pytest.mark.parametrize(("dtype", "verdict"), [("uint8", Refused), ("int32", Failed)])
def test_a_garbled_error_is_a_refusal_only_on_uint8_weights(dtype, verdict):
    model = onnx.parser.parse_model(f'<opset_import: ["": 17]> g (x) => (y) <{dtype}[1] w = {{1}}> {{ y = Add(x, w) }}')
    assert type(_refusal_or_failure(FAILURES[-1], Depth.PARSE, model)) is verdict
