"""The ways to make one node wrong. Each changes the node in place and says how, or gives None if it does not apply."""

import copy
import re

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

# Mostly small: a factor of ten would flatter any tolerance.
FACTORS = (1.02, 1.05, 1.1, 0.9, 1.5, 2.0, -1.0, 0.0)
LOOKALIKES = [
    family.split()
    for family in (
        "Add Sub Mul Div Max Min",
        "Pow Mod PRelu Mul",
        "Sum Mean Max",
        "Less LessOrEqual Greater GreaterOrEqual Equal",
        "And Or Xor",
        "BitwiseAnd BitwiseOr BitwiseXor",
        "Relu LeakyRelu Elu Selu Celu Softplus Gelu HardSwish Mish",
        "Sigmoid HardSigmoid Tanh Erf Softsign",
        "Sin Cos Tan Sinh Cosh",
        "Asin Acos Atan Asinh Acosh Atanh",
        "Exp Log Sqrt Reciprocal",
        "Floor Ceil Round",
        "Abs Neg Sign",
        "IsNaN IsInf",
        "Softmax LogSoftmax",
        "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSumExp",
        "ArgMax ArgMin",
        "MaxPool AveragePool",
        "GlobalMaxPool GlobalAveragePool",
        "LayerNormalization RMSNormalization",
    )
]
WORDS = [
    family.split()
    for family in (
        "constant reflect edge",
        "nearest linear cubic",
        "bilinear nearest bicubic",
        "half_pixel asymmetric align_corners",
        "floor ceil round_prefer_ceil",
        "zeros border reflection",
        "add mul max min",
        "mean sum",
        "none tanh",
        "DCR CRD",
        "LEFT RIGHT",
        "forward reverse",
    )
]

FLAGS = re.compile(
    r"keepdims|ceil_mode|count_include_pad|trans[AB]|exclusive|reverse|largest|sorted|select_last_index|upper|fmod"
    r"|allowzero|align_corners|antialias|exclude_outside|noop_with_empty_axes|detect_.*|training_mode|is_causal"
)


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from graphs_in(attribute.g)


def nodes_in(model):
    return [(graph, node) for graph in graphs_in(model.graph) for node in graph.node if node.op_type != "Constant"]


def wrong_constant(model, graph, node, rng):
    constants = {tensor.name: tensor for one in graphs_in(model.graph) for tensor in one.initializer}
    for other in (other for one in graphs_in(model.graph) for other in one.node):
        if other.op_type == "Constant" and other.attribute[0].name == "value":
            constants[other.output[0]] = other.attribute[0].t
    positions = [position for position, name in enumerate(node.input) if name in constants]
    if not positions:
        return None
    position = rng.choice(positions)
    values = numpy_helper.to_array(constants[node.input[position]]).copy()
    if not values.size:
        return None
    flat, element = values.reshape(-1), rng.randrange(values.size)
    is_whole = values.size == 1 or rng.random() < 0.5
    part = slice(None) if is_whole else slice(element, element + 1)
    if values.dtype == bool:
        flat[part], change = ~flat[part], "negated"
    elif values.dtype.kind in "iu" or not flat[part].any():
        step = rng.choice((1, -1))
        flat[part], change = flat[part] + np.array(step).astype(values.dtype), f"{step:+}"
    else:
        factor = rng.choice(FACTORS)
        flat[part], change = flat[part].astype(np.float64) * factor if factor else 0, f"times {factor:g}"
    # A copy of its own, since other nodes may read the same constant.
    node.input[position] = "planted"
    constant = helper.make_node("Constant", [], ["planted"], value=numpy_helper.from_array(values))
    graph.node.insert(0, constant)
    return f"input {position}{'' if is_whole else f' at element {element}'} {change}"


def wrong_attribute(model, graph, node, rng):
    if node.domain:
        return None
    opset = next(one.version for one in model.opset_import if not one.domain)
    declared = onnx.defs.get_schema(node.op_type, opset).attributes
    attributes = {name: one.default_value for name, one in declared.items() if one.default_value.type}
    attributes |= {one.name: one for one in node.attribute}
    if not attributes:
        return None
    name = rng.choice(sorted(attributes))
    old = helper.get_attribute_value(attributes[name])
    new = _other_value(old, rng)
    if new is None or new == old:
        return None
    kept = [copy.deepcopy(one) for one in node.attribute if one.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, new)])
    return f"{name} {_show(old)} -> {_show(new)}"


def _other_value(old, rng):
    if isinstance(old, float):
        return old * rng.choice((*FACTORS, 1000.0)) if old else 0.5  # an epsilon matters only when it is far off
    if isinstance(old, int):
        return old + rng.choice((1, -1))
    if isinstance(old, bytes):
        others = [word for family in WORDS if old.decode() in family for word in family]
        return rng.choice(others).encode() if others else None
    if isinstance(old, onnx.TensorProto):
        values = numpy_helper.to_array(old)
        return numpy_helper.from_array(np.where(values == 1, 0, 1).astype(values.dtype))
    if isinstance(old, list) and old and isinstance(old[0], int):
        new = rng.sample(old, len(old))
        if new == old:  # moved from one to another, which often keeps the shape
            new[rng.randrange(len(new))] += 1
            new[rng.randrange(len(new))] -= 1
        return new
    return None


def _show(value):
    if isinstance(value, onnx.TensorProto):
        return str(numpy_helper.to_array(value).ravel()[:4])
    if isinstance(value, float):
        return f"{value:g}"
    return value.decode() if isinstance(value, bytes) else str(value)


def wrong_op(model, graph, node, rng):
    others = [op for family in LOOKALIKES if node.op_type in family for op in family if op != node.op_type]
    if not others or rng.random() < 0.15:
        if not node.input or len(node.output) > 1:
            return None
        node.op_type = "Identity"
        del node.input[1:], node.attribute[:]
        return "left out"
    node.op_type = rng.choice(others)
    known = onnx.defs.get_schema(node.op_type).attributes
    kept = [copy.deepcopy(one) for one in node.attribute if one.name in known]
    del node.attribute[:]
    node.attribute.extend(kept)
    return f"becomes {node.op_type}"


def wrong_operand(model, graph, node, rng):
    given = [position for position, name in enumerate(node.input) if name]
    if len(given) > 1 and rng.random() < 0.5:
        first, second = sorted(rng.sample(given, 2))
        node.input[first], node.input[second] = node.input[second], node.input[first]
        return f"inputs {first} and {second} swapped"
    if not given:
        return None
    position = rng.choice(given)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type for value in (*inferred.input, *inferred.value_info, *inferred.output)}
    earlier = [value.name for value in graph.input]
    earlier += [name for other in graph.node[: list(graph.node).index(node)] for name in other.output]
    old = node.input[position]
    alike = [name for name in earlier if name != old and name in types and types[name] == types.get(old)]
    if not alike:
        return None
    node.input[position] = rng.choice(alike[-4:])  # a slip reads a neighbour
    return f"input {position} reads {node.input[position]}"


KINDS = {"constant": wrong_constant, "attribute": wrong_attribute, "op": wrong_op, "operand": wrong_operand}


def near_the_mask(model):
    """The positions in `nodes_in` of the nodes that prepare or apply the mask, which is the second input."""
    data, mask, near = {model.graph.input[0].name}, {model.graph.input[1].name}, []
    for position, (_, node) in enumerate(nodes_in(model)):
        if node.op_type == "Shape":
            continue
        if mask.intersection(node.input):
            near.append(position)
        if data.intersection(node.input):
            data.update(node.output)
        elif mask.intersection(node.input):
            mask.update(node.output)
    return near


def _has_a_meaning(node):
    """The checker lets a flag of 2 through, and a `saturate` on a cast to which it does not apply."""
    return all(
        one.i == 1 if one.name == "saturate" else one.i in (0, 1) or not FLAGS.fullmatch(one.name)
        for one in node.attribute
    )


def plant(model, kind, rng):
    """A copy with one wrong node and what is wrong with it, or None. `kind` is one of `KINDS`, "any" or "mask"."""
    model = copy.deepcopy(model)
    nodes = nodes_in(model)
    positions = near_the_mask(model) if kind == "mask" else list(range(len(nodes)))
    kind = kind if kind in KINDS else rng.choice(list(KINDS))
    for position in rng.sample(positions, len(positions)):
        graph, node = nodes[position]
        op = node.op_type
        with np.errstate(all="ignore"):
            change = KINDS[kind](model, graph, node, rng)
        if change:
            return (model, kind, f"{op} #{position} {change}") if _has_a_meaning(node) else None
    return None
