"""`onnx.reference`, for old opsets too. It imports only ONNX, since its text is the repro script."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import load_op, op_loop

# What these ops did before they had an attribute for it. The later default means something else.
BEFORE_OPSET_11 = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


class NotConvertible(NotImplementedError):
    """Neither the evaluator nor the converter has this version of an op."""


class Evaluator(ReferenceEvaluator):
    """ONNX tests the newest version of each op, and for many that is all it has. So older nodes are run as that."""

    def __init__(self, proto: Any, *args: Any, **options: Any) -> None:
        if isinstance(proto, onnx.ModelProto) and proto.functions:  # a node cannot be converted without its attributes
            proto = onnx.inliner.inline_local_functions(proto)
        super().__init__(proto, *args, **options)

    def _load_impl(self, node: onnx.NodeProto, input_types: Any = None) -> Any:
        opset = self.opsets.get("", 0)
        if node.domain or not node.input or not onnx.defs.has(node.op_type, opset):
            return super()._load_impl(node, input_types)
        if node.op_type == "Loop":
            return Loop
        target, converts = how_to_run(node.op_type, opset)
        if target == opset or any(item.ref_attr_name or item.HasField("g") for item in node.attribute):
            return super()._load_impl(node, input_types)
        return (lambda *_: Converted(node, opset, target)) if converts else load_op("", node.op_type, target)


class Loop(op_loop.Loop):
    def _run(self, trips: Any, condition: Any, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        return super()._run(trips, np.array(True) if condition is None else condition, *args, **options)


class StandIn:
    """What the evaluator needs of a node's implementation, but for `run`."""

    has_linked_attribute = False

    def __init__(self, node: onnx.NodeProto) -> None:
        self.onnx_node, self.input, self.output, self.op_type = node, node.input, node.output, node.op_type

    def need_context(self) -> bool:
        return False


class Converted(StandIn):
    """One node at a time, so that one op which the converter lacks does not stop the others."""

    def __init__(self, node: onnx.NodeProto, opset: int, target: int) -> None:
        super().__init__(node)
        inputs = [name and f"x{i}" for i, name in enumerate(node.input)]
        nameless = helper.make_node(node.op_type, inputs, [f"y{i}" for i in range(len(node.output))])
        nameless.attribute.extend(node.attribute)
        self.convert = functools.partial(convert, nameless.SerializeToString(), opset, target)

    def run(self, *inputs: Any, **_: Any) -> Sequence[Any]:
        feeds = {f"x{i}": array for i, array in enumerate(inputs) if array is not None}
        return self.convert(tuple((name, array.dtype, array.shape) for name, array in feeds.items())).run(None, feeds)


@functools.lru_cache(1024)
def convert(node_bytes: bytes, opset: int, target: int, inputs: Sequence[tuple[str, Any, Any]]) -> Any:
    node = onnx.NodeProto.FromString(node_bytes)
    given = [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(t), shape) for n, t, shape in inputs]
    graph = helper.make_graph([node], "node", given, [onnx.ValueInfoProto(name=name) for name in node.output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    try:
        model = onnx.version_converter.convert_version(model, target)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise NotConvertible(f"No implementation for {node.op_type} at opset {opset}: {error}") from None
    for new in model.graph.node:
        if new.op_type == "Resize" and opset < 11:
            kept = [item for item in new.attribute if item.name not in BEFORE_OPSET_11]
            new.ClearField("attribute")
            new.attribute.extend([*kept, *(helper.make_attribute(*item) for item in BEFORE_OPSET_11.items())])
    return Evaluator(model)


@functools.cache
def how_to_run(op_type: str, opset: int) -> tuple[int, bool]:
    """At which opset, and whether the node has to be converted for that."""
    last = onnx.defs.onnx_opset_version()
    own, newest = onnx.defs.get_schema(op_type, opset), onnx.defs.get_schema(op_type, last)
    if newest.deprecated:
        return newest.since_version + 1, True
    written_for = implemented_version(op_type, opset)
    if written_for and form(onnx.defs.get_schema(op_type, written_for)) == form(own):
        (inputs, attributes), (new_inputs, new_attributes) = form(own), form(newest)
        only_gained_attributes = inputs == new_inputs and attributes.items() < new_attributes.items()
        return (last if only_gained_attributes and len(own.outputs) >= len(newest.outputs) else opset), False
    is_expanded = own.has_function or own.has_context_dependent_function  # type: ignore[attr-defined]
    if is_expanded and not implemented_version(op_type, last):
        return opset, False
    return newest.since_version, True


def implemented_version(op_type: str, opset: int) -> int:
    """The opset that the class which would run the op is written for; 0 if there is no such class."""
    try:
        implementation = load_op("", op_type, opset, evaluator_cls=ReferenceEvaluator)
    except (RuntimeError, NotImplementedError):
        return 0
    if not isinstance(implementation, type):
        return 0
    suffix = implementation.__name__.rpartition("_")[2]
    return int(suffix) if suffix.isdigit() else onnx.defs.onnx_opset_version()


def form(schema: onnx.defs.OpSchema) -> tuple[int, Mapping[str, bytes]]:
    """Most new versions of an op only take more dtypes. One that means something else changes this too."""
    defaults = {name: item.default_value.SerializeToString() for name, item in schema.attributes.items()}
    return len(schema.inputs), defaults


def run(model: bytes, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    try:
        return [np.asarray(output) for output in Evaluator(onnx.load_from_string(model)).run(None, dict(feeds))]
    except Exception as error:
        raise RuntimeError(error) from error
