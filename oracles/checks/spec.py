"""Checks a model against the ONNX specification."""

import re
from collections.abc import Iterator, Mapping, Sequence

import onnx

from oracles import messages
from oracles.onnx_graphs import graphs
from oracles.results.failures import Failure, Flaw, Kind, Symptom, Verdict, Wording
from oracles.stages import Stage

_TORCH_DOMAINS = re.compile(r"(org\.pytorch\.)?(aten|prims?)$|pkg\.(torch|onnxscript)")


def check_nodes(inferred: onnx.ModelProto) -> Failure | None:
    """The first node that was left untranslated, is newer than the opset, or breaks its schema's type constraints."""
    return next(flaws_of_nodes(inferred), None)


def flaws_of_nodes(inferred: onnx.ModelProto) -> Iterator[Failure]:
    opsets = {entry.domain: entry.version for entry in inferred.opset_import}
    return _check_graph(inferred.graph, opsets, {})


def check_fully(model: onnx.ModelProto) -> Failure | None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        text = str(error)
        node = re.search(r"op_type:(\w+)|OpType: (\w+)", text)
        reason = re.sub(r"\[\w+Error\] |Inference error\(s\): |\(op_type:.*?\): ", "", text)
        return _invalid(
            Wording(messages.normalize(reason)),
            messages.headline(reason),
            node[1] or node[2] if node else "",
            text[:4000],
        )
    return None


def _check_graph(graph: onnx.GraphProto, opsets: Mapping[str, int], outer: Mapping[str, str]) -> Iterator[Failure]:
    types = dict(outer)
    types |= {tensor.name: _tensor_type(tensor.data_type) for tensor in graph.initializer}
    types |= {
        value.name: name for value in (*graph.input, *graph.value_info, *graph.output) if (name := _type(value.type))
    }
    for node in graph.node:
        if node.op_type in ("ATen", "PythonOp") or _TORCH_DOMAINS.match(node.domain):
            yield _invalid(Flaw.UNTRANSLATED, f"{node.domain}::{node.op_type} is left untranslated", node.op_type)
        elif onnx.defs.has(node.op_type, opsets.get(node.domain, 0), node.domain):
            yield from _check_types(node, opsets[node.domain], types)
        elif not node.domain and onnx.defs.has(node.op_type):
            yield _invalid(
                Flaw.NODE_TOO_NEW, f"{node.op_type} does not exist yet at opset {opsets.get('')}", node.op_type
            )
        for subgraph in graphs.subgraphs(node):
            yield from _check_graph(subgraph, opsets, types)


def _check_types(node: onnx.NodeProto, opset: int, types: Mapping[str, str]) -> Iterator[Failure]:
    schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    label = f"{node.op_type}-{schema.since_version}"
    where = f"node {node.name!r} at opset {opset}" if node.name else f"at opset {opset}"
    bound: dict[str, str] = {}
    for role, formal, name in (
        *_pair("input", schema.inputs, node.input),
        *_pair("output", schema.outputs, node.output),
    ):
        actual = types.get(name)
        if actual is None:
            continue
        if actual not in formal.types:
            allowed = ", ".join(sorted(map(_plain, formal.types)))
            message = f"{label} does not allow {_plain(actual)} for {role} {formal.name} ({where}); it allows {allowed}"
            # Where not even Identity takes the type, no translation could be valid and the node is beside the point.
            too_new = actual.startswith("tensor") and actual not in _identity_types(opset) and not node.domain
            yield (
                _invalid(Flaw.TYPE_TOO_NEW, message, "")
                if too_new
                else _invalid(Flaw.TYPE_NOT_ALLOWED, message, node.op_type)
            )
        elif formal.is_homogeneous and bound.setdefault(formal.type_str, actual) != actual:
            both = f"{_plain(bound[formal.type_str])} and {_plain(actual)}"
            yield _invalid(Flaw.TYPES_DIFFER, f"{label} gets {both} ({where}); they must be one type", node.op_type)


def _identity_types(opset: int) -> set[str]:
    return onnx.defs.get_schema("Identity", opset).inputs[0].types


def _pair(
    role: str, formals: Sequence[onnx.defs.OpSchema.FormalParameter], names: Sequence[str]
) -> Iterator[tuple[str, onnx.defs.OpSchema.FormalParameter, str]]:
    variadic = bool(formals) and formals[-1].option == onnx.defs.OpSchema.FormalParameterOption.Variadic
    for i, name in enumerate(names if variadic else names[: len(formals)]):
        yield role, formals[min(i, len(formals) - 1)], name


def _type(proto: onnx.TypeProto) -> str | None:
    if proto.HasField("sequence_type"):
        element = _type(proto.sequence_type.elem_type)
        return f"seq({element})" if element else None
    return _tensor_type(proto.tensor_type.elem_type) if proto.tensor_type.elem_type else None


def _tensor_type(element: int) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element).lower()})"


def _plain(onnx_type: str) -> str:
    name = re.sub(r"^tensor\((.*)\)$", r"\1", onnx_type)
    return {"float": "float32", "double": "float64"}.get(name, name)


def _invalid(kind: Kind, message: str, node: str, details: str = "") -> Failure:
    return Failure(Verdict.BUG, Symptom.INVALID_MODEL, kind, message, stage=Stage.CHECK, node=node, details=details)
