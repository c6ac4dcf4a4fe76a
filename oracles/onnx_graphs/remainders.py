"""What remains of a model when nodes are left out. Unlike a plain piece, it keeps its dynamic axes."""

import copy
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from oracles.onnx_graphs import graphs
from oracles.onnx_graphs.cutting import Cutter
from oracles.results.outputs import Feeds

_USUAL = ("float32", "int64")
_LONGEST_SETTING = 16  # a larger constant is a weight, whose values no backend minds


class Remainders:
    def __init__(self, model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> None:
        self._nodes, self._values, self._cutter = model.graph.node, values, Cutter(model)
        self.positions = [position for position, node in enumerate(self._nodes) if node.op_type != "Constant"]
        self._makers = {name: position for position, node in enumerate(self._nodes) for name in node.output if name}
        self._outputs = {value.name for value in model.graph.output}
        self._shapes = _dynamic_shapes(model)

    def self_contained(self, positions: Sequence[int]) -> list[int]:
        """Without the nodes that would need or leave a value that cannot cross the edge, such as a sequence."""
        kept, inside = [], set[str]()
        for position in positions:
            read = self._makers.keys() & graphs.names_read(self._nodes[position])
            if all(name in self._values or name in inside for name in read):
                kept.append(position)
                inside.update(self._nodes[position].output)
        wanted, used = set[str](), []
        for position in reversed(kept):
            if all(name in self._values or name in wanted for name in self._nodes[position].output if name):
                used.append(position)
                wanted.update(graphs.names_read(self._nodes[position]))
        return used[::-1]

    def piece(self, positions: Sequence[int]) -> tuple[onnx.ModelProto, Feeds] | None:
        cut = self._cutter.piece(positions, self._values) if positions else None
        if cut is None:
            return None
        for value in (*cut[0].graph.input, *cut[0].graph.output) if self._shapes else ():
            dims, shape = value.type.tensor_type.shape.dim, self._shapes.get(value.name)
            if shape is not None and len(shape.dim) == len(dims):
                value.type.tensor_type.shape.CopyFrom(shape)
        return cut

    def with_plain_ends(self, piece: onnx.ModelProto) -> onnx.ModelProto | None:
        """With the unusual outputs that the cut has made cast to float32. None if it has none."""
        widened = copy.deepcopy(piece)
        made_by_the_cut = (value for value in widened.graph.output if value.name not in self._outputs)
        unusual = [value for value in made_by_the_cut if graphs.dtype_of(value) not in _USUAL]
        for value in unusual:
            name = f"{value.name} as float32"
            widened.graph.node.append(helper.make_node("Cast", [value.name], [name], to=onnx.TensorProto.FLOAT))
            value.name, value.type.tensor_type.elem_type = name, onnx.TensorProto.FLOAT
        return widened if unusual else None

    def feeders_of(self, position: int) -> list[int]:
        return sorted({self._makers[name] for name in self._nodes[position].input if name in self._makers})

    def form_of(self, position: int) -> Hashable:
        """Equal for nodes that are the same model when they are alone, but for names and weights."""
        node = self._nodes[position]
        operands = tuple(self._form_of_operand(name) for name in node.input)
        attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
        return node.domain, node.op_type, attributes, operands, tuple(map(bool, node.output))

    def _form_of_operand(self, name: str) -> Hashable:
        if (array := self._values.get(name)) is None:
            return name
        if self._cutter.is_variable(name):
            dims = self._shapes[name].dim if name in self._shapes else ()
            return array.dtype, array.shape, tuple(dim.HasField("dim_value") for dim in dims)
        is_a_setting = array.size <= _LONGEST_SETTING
        return array.dtype, array.shape, array.tobytes() if is_a_setting else None


def _dynamic_shapes(model: onnx.ModelProto) -> dict[str, onnx.TensorShapeProto]:
    """By the name of a tensor. None at all, if the inputs have fixed shapes."""
    if all(None not in (graphs.shape_of(value) or ()) for value in graphs.real_inputs(model)):
        return {}
    inferred = graphs.infer_afresh(model).graph
    # An exporter knows more of the sizes than shape inference does, so its word comes last.
    values = (value for one in (inferred, model.graph) for value in (*one.value_info, *one.output, *one.input))
    return {value.name: value.type.tensor_type.shape for value in values if graphs.shape_of(value) is not None}
