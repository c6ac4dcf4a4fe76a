"""What an ONNX graph does with the values of each input, and so which values mean something to it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import onnx

from oracles.onnx_graphs import graphs

_MOVES = frozenset("Cast CastLike Expand Flatten Identity Reshape Slice Squeeze Tile Transpose Unsqueeze".split())  # noqa: SIM905
_ARITHMETIC = frozenset(["Abs", "Add", "Concat", "Gather", "Mul", "Neg", "Sub"])
_PICKS = frozenset(["Gather", "GatherElements", "ScatterElements", "Scatter", "GatherBlockQuantized"])
# The operands that are sizes, axes or counts.
_SETTINGS = {
    **dict.fromkeys(("ConstantOfShape", "Loop"), (0,)),
    **dict.fromkeys(("CumSum", "Expand", "OneHot", "Reshape", "Split", "Tile", "TopK", "Upsample"), (1,)),
    **dict.fromkeys(("Pad", "Squeeze", "Unsqueeze"), (1,)),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}
_LONGEST_SETTING = 16


class Use(NamedTuple):
    table: int | str | None = None  # the size of the axis that it picks from, or its name
    divides: bool = False
    is_a_setting: bool = False
    is_lengths: bool = False  # of the sequences in a batch
    is_converted: bool = False  # as a mask is, before it is applied


def uses_of(inferred: onnx.ModelProto) -> dict[str, Use]:
    """By the name of an input. The model is from `infer_afresh`."""
    flow = _Flow(inferred)
    return {value.name: flow.use_of(value) for value in graphs.real_inputs(inferred)}


class _Flow:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self._shapes: dict[str, list[int | str]] = {}
        for graph in graphs.all_graphs(model.graph):
            for value in (*graph.input, *graph.value_info):
                self._shapes[value.name] = [dim.dim_value or dim.dim_param for dim in value.type.tensor_type.shape.dim]
            self._shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
            for node in graph.node:
                for operand, name in enumerate(node.input):
                    self._readers[name].append((node, operand))

    def use_of(self, value: onnx.ValueInfoProto) -> Use:
        moved = list(self._reached(value.name, ()))
        computed = [(node.op_type, operand) for node, operand in self._reached(value.name, _ARITHMETIC)]
        tables = [table for node, operand in moved if (table := self._table(node, operand))]
        elements = math.prod(size or _LONGEST_SETTING + 1 for size in graphs.shape_of(value) or ())
        return Use(
            table=min((table for table in tables if isinstance(table, int)), default=next(iter(tables), None)),
            divides=any(use in (("Div", 1), ("Mod", 1)) for use in computed),
            is_a_setting=elements <= _LONGEST_SETTING and any(at in _SETTINGS.get(op, ()) for op, at in computed),
            is_lengths=any(node.op_type in ("GRU", "LSTM", "RNN") and operand == 4 for node, operand in moved),
            is_converted=any(node.op_type == "Cast" for node, _ in moved),
        )

    def _reached(self, name: str, through: Collection[str]) -> Iterator[tuple[onnx.NodeProto, int]]:
        """The nodes that get its values, as they are or after these ops, and as which operand."""
        waiting, seen = [name], {name}
        while waiting:
            for node, operand in self._readers[waiting.pop()]:
                yield node, operand
                is_data = operand == 0 or node.op_type not in (*_MOVES, "Gather")
                if is_data and (node.op_type in _MOVES or node.op_type in through):
                    waiting += set(node.output) - seen
                    seen.update(node.output)

    def _table(self, node: onnx.NodeProto, operand: int) -> int | str | None:
        if node.op_type in _PICKS and operand == 1:
            attributes = graphs.attributes_of(node)
            data, axis = node.input[0], attributes.get("axis", attributes.get("gather_axis", 0))
        elif node.op_type == "EmbedLayerNormalization" and operand == 0 and len(node.input) > 2:
            data, axis = node.input[2], 0
        else:
            return None
        shape = self._shapes.get(data, [])
        return shape[axis] if isinstance(axis, int) and -len(shape) <= axis < len(shape) else None
