"""The one way in which the oracles run a backend."""

import numpy as np
import onnx

from oracles import remote
from oracles.backends.base import Backend, Failed, Refused, Result, TooLarge, Unavailable
from oracles.cache import Recent
from oracles.cases import BadInput
from oracles.onnx_graphs import graphs, weights
from oracles.results.failures import Depth
from oracles.results.outputs import Feeds
from oracles.stages import Stage, during

_embedded: Recent[onnx.ModelProto] = Recent()


def for_backend(backend: Backend, model: onnx.ModelProto) -> onnx.ModelProto:
    """The model as any method of this backend is to be given it. Raises `TooLarge`."""
    if backend.takes_weights_aside or not weights.bytes_aside(model):
        return model
    if not weights.fits_a_protobuf(model):
        raise TooLarge(f"this tool cannot hand a model of over 2 GiB to {backend.name}")
    return _embedded.fetch(model.SerializeToString(), lambda: weights.embedded(model))


def run_on(backend: Backend, model: onnx.ModelProto, feeds: Feeds, optimized: bool = False, skip: str = "") -> Result:
    """Raises `Refused` or `Failed`. `skip` is a pass of the backend's optimizer."""
    model = for_backend(backend, model)
    with during(Stage.RUN, backend.name, optimized):
        try:
            return backend.run_without(model, feeds, skip) if skip else backend.run(model, feeds, optimized)
        except Failed as error:
            if error.depth == Depth.GPU:
                remote.spoiled.set()
            raise
        except Unavailable as error:
            raise BadInput(f"{backend.name} has stopped working: {error}") from error


def node_values(model: onnx.ModelProto, feeds: Feeds, backend: Backend) -> dict[str, np.ndarray]:
    """The top-level graph's tensors by name. Only the inputs and weights, if the backend cannot run the model."""
    values = {tensor.name: weights.to_array(tensor) for tensor in model.graph.initializer} | dict(feeds)
    inferred = graphs.infer_afresh(model)
    graph = inferred.graph
    sequences = {value.name for value in graph.value_info if value.type.WhichOneof("value") != "tensor_type"}
    names = [name for node in graph.node for name in node.output if name and name not in sequences]
    graph.ClearField("output")
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    try:
        outputs = run_on(backend, inferred, feeds).outputs
    except (Refused, Failed):
        return values
    return values | {name: out.values for name, out in zip(names, outputs, strict=False) if out.values is not None}
