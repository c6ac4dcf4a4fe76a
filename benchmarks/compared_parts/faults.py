"""The ways in which a shipped file goes wrong. Each gives a wrong copy and the name of the guilty node, or None."""

import copy
import re

import numpy as np
from onnx import numpy_helper

from benchmarks.missed_parts import plants


def _change_a_weight(model, rng, is_wanted, change):
    model = copy.deepcopy(model)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    places = [
        (node, position)
        for node in model.graph.node
        for position, name in enumerate(node.input)
        if name in stored and is_wanted(node, name, stored[name])
    ]
    if not places:
        return None
    node, position = rng.choice(places)
    tensor = stored[node.input[position]]
    old = numpy_helper.to_array(tensor)
    new = numpy_helper.from_array(np.asarray(change(old), old.dtype), f"{tensor.name} changed")
    model.graph.initializer.append(new)  # a copy, since other nodes may read it too
    node.input[position] = new.name
    return model, node.name


def stale_weight(model, rng):
    """As from a checkpoint of some steps before."""
    drift, noise = rng.choice((0.03, 0.1, 0.3)), np.random.default_rng(rng.getrandbits(32))
    return _change_a_weight(
        model,
        rng,
        lambda node, name, tensor: len(tensor.dims) > 1,
        lambda old: old + drift * old.std() * noise.standard_normal(old.shape),
    )


def wrong_scale(model, rng):
    """Of a quantized weight, as one node reads it."""
    factor, codes = rng.choice((0.5, 0.8, 1.25, 2.0)), {one.name for one in model.graph.initializer if one.dims[1:]}
    return _change_a_weight(
        model,
        rng,
        lambda node, name, tensor: (
            name.endswith(("_scale", "_scales")) and any(one.startswith(name.rpartition("_")[0] + "_") for one in codes)
        ),
        lambda old: old * factor,
    )


def wrong_node(model, rng):
    """A wrong constant, attribute or op, or swapped operands."""
    planted = plants.plant(model, "any", rng)
    return planted and (planted[0], plants.nodes_in(model)[int(re.search(r"#(\d+)", planted[2])[1])][1].name)
