"""The backend, for the `tensorrt` and `tensorrt_rtx` packages alike."""

import contextlib
import copy
import functools
import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
import onnx
import onnx.parser

from oracles.backends.base import TRIVIAL_MODEL, Backend, Failed, Refused, Result, ShapeRanges, Unavailable
from oracles.backends.tensorrt import errors, precision
from oracles.backends.tensorrt.evaluator import NoVerdict
from oracles.backends.tensorrt.gpu import run_engine
from oracles.backends.tensorrt.library import Parsed, TensorRTError, has_gpu, shared_builder
from oracles.backends.tensorrt.network import Network, describe, read_network
from oracles.backends.tensorrt.script import parser_survives, write_script
from oracles.cache import Recent
from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds, Output
from oracles.stages import Stage, enter


def _has_control_flow(model: onnx.ModelProto) -> bool:
    nodes = (node for body in (model.graph, *model.functions) for node in body.node)
    return any(attribute.HasField("g") for node in nodes for attribute in node.attribute)


def _computes_on_uint8_weights(model: onnx.ModelProto) -> bool:
    """TensorRT documents that it has uint8 only for inputs, outputs and quantizers."""
    weights = {one.name for one in model.graph.initializer if one.data_type == onnx.TensorProto.UINT8}
    others = (node for node in model.graph.node if not node.op_type.endswith(("QuantizeLinear", "DequantizeLinear")))
    return any(weights.intersection(node.input) for node in others)


def _refusal_or_failure(message: str, depth: Depth, model: onnx.ModelProto) -> Refused | Failed:
    if errors.is_out_of_memory(message):  # others may be using the GPU too
        return Refused(f"out of memory: {message}", depth)
    if errors.is_cuda_error(message) and has_gpu():  # the process is spoiled, at whatever stage
        return Failed(message, Depth.GPU)
    if depth is Depth.GPU:
        failed = not errors.names_a_limit(message)
    else:
        failed = errors.is_failure(message, _has_control_flow(model))
        failed = failed and not (depth is Depth.PARSE and _computes_on_uint8_weights(model))
    return Failed(message, depth) if failed else Refused(message, depth)


def translate(network: Network, model: onnx.ModelProto, feeds: Feeds) -> Result:
    """The network's outputs on the CPU as far as they can be told, and the first reason why not further."""
    try:
        evaluated = precision.evaluate(network, model, feeds)
    except NoVerdict as reason:
        evaluated = [reason] * len(network.outputs)
    outputs, notes = [], []
    for tensor, values in zip(network.outputs, evaluated, strict=True):
        if isinstance(values, NoVerdict):
            outputs.append(Output(tensor.dtype, tensor.shape))
            notes.append(str(values))
        else:
            outputs.append(Output.of(values.array, values.unknown))
            if values.unknown.any():
                notes.append(values.reason)
    has_values = any(output.values is not None or output.partial for output in outputs)
    return Result(outputs, Depth.TRANSLATION if has_values else Depth.BUILD, notes[0] if notes else "")


def _where_known(values: np.ndarray, translated: Output) -> Output:
    """An engine's output without the elements that have no verdict on the CPU."""
    if translated.values is not None:
        return Output.of(values)
    if translated.partial and translated.shape == values.shape:
        return Output.of(values, translated.partial[1])
    return Output(values.dtype.name, values.shape)


class TensorRT(Backend):
    by_default = True
    reruns_are_cheap = True
    narrows = MappingProxyType({"float64": "float32"})

    def __init__(self, name: str, module: str, oldest: int, cost: float) -> None:
        self.name, self.module, self.oldest, self.cost = name, module, oldest, cost
        self.install = f'pip install ".[{name}]"'
        self._ranges: ShapeRanges = {}
        # Apart, so that an input outside the range does not push the range's engine out.
        self._range_plan: Recent[Any] = Recent()
        self._exact_plan: Recent[Any] = Recent()

    def over(self, ranges: Callable[[], ShapeRanges]) -> "TensorRT":
        if not ranges():
            return self
        self.probe()  # which the copy need not do again
        other = copy.copy(self)
        other._ranges = ranges()
        return other

    @property
    def trt(self) -> Any:
        try:
            return importlib.import_module(self.module)
        except (ImportError, OSError) as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name == self.module
            reason = "is not installed" if missing else f"does not load: {' '.join(str(error).split())}"
            raise Unavailable(f"{self.name} {reason}") from error

    def probe(self) -> Installation:
        return self._installation

    @functools.cached_property
    def _installation(self) -> Installation:
        trt = self.trt
        if int(trt.__version__.split(".")[0]) < self.oldest:
            raise Unavailable(f"{self.name} {trt.__version__} is too old: {self.oldest} or later is needed")
        try:
            shared_builder(trt)
        except TensorRTError as error:
            reason = f"does not start: {error}" if has_gpu() else "needs an NVIDIA GPU, and there is none"
            raise Unavailable(f"{self.name} {reason}") from error
        if not has_gpu():
            return Installation(trt.__version__, trt.__file__, Depth.TRANSLATION)
        # A GPU is no promise: the driver may be too old, the card unsupported, or the CUDA runtime missing.
        try:
            parsed = Parsed(
                trt, onnx.parser.parse_model(TRIVIAL_MODEL).SerializeToString(), {"x": np.ones(2, np.float32)}
            )
            run_engine(parsed, parsed.build(for_this_gpu=True))
        except (TensorRTError, ImportError, OSError) as error:
            warning = f"there is a GPU, but engines do not run on it: {' '.join(str(error).split())}"
            return Installation(trt.__version__, trt.__file__, Depth.TRANSLATION, warning)
        return Installation(trt.__version__, trt.__file__, Depth.GPU)

    def run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> Result:
        on_gpu = self.probe().depth is Depth.GPU
        with self._stage(Depth.PARSE, model):
            parsed = Parsed(self.trt, data := model.SerializeToString(), feeds)
        # The range of an input that is itself a shape is not known.
        ranges = {} if any(one.is_shape_tensor for one in parsed.inputs) else self._ranges_around(feeds)
        refused_range = ""
        if ranges:
            others = tuple(feed.shape for name, feed in feeds.items() if name not in ranges)
            key = data, tuple(ranges.items()), others, on_gpu
            plan, refused_range = self._range_plan.fetch(key, lambda: self._try_to_build(parsed, ranges, model))
        if not ranges or refused_range:
            # Of the inputs, a build depends on the shapes, and on the contents of those that are shapes themselves.
            given = [(parsed.feeds[one.name], one.is_shape_tensor) for one in parsed.inputs]
            forms = tuple((feed.shape, feed.tobytes() if is_a_shape else b"") for feed, is_a_shape in given)
            with self._stage(Depth.BUILD, model):
                plan = self._exact_plan.fetch((data, forms, on_gpu), lambda: parsed.build(on_gpu))
        return replace(self._run_plan(parsed, plan, model, feeds), refused_range=refused_range)

    def _ranges_around(self, feeds: Feeds) -> ShapeRanges:
        is_within = all(name in feeds and ends.holds(feeds[name].shape) for name, ends in self._ranges.items())
        return self._ranges if is_within else {}

    def _try_to_build(self, parsed: Parsed, ranges: ShapeRanges, model: onnx.ModelProto) -> tuple[Any, str]:
        """The plan, or else why there is none. That is never a bug: the model itself may not hold at the ends."""
        try:
            with self._stage(Depth.BUILD, model):
                return parsed.build(self.probe().depth is Depth.GPU, ranges), ""
        except (Refused, Failed) as error:
            if error.depth is Depth.GPU:
                raise
            ends = (f"{name} from {list(one.least)} to {list(one.most)}" for name, one in ranges.items())
            return None, f"it takes single shapes, but not their range: {error} ({', '.join(ends)})"

    def _run_plan(self, parsed: Parsed, plan: Any, model: onnx.ModelProto, feeds: Feeds) -> Result:
        if self.probe().depth is not Depth.GPU:
            return translate(read_network(parsed), model, feeds)
        with self._stage(Depth.GPU, model):
            values = run_engine(parsed, plan)
        if precision.uses_float64(model, feeds):
            translated = translate(read_network(parsed), model, feeds)
            return Result(list(map(_where_known, values, translated.outputs)), Depth.GPU, translated.note)
        return Result([Output.of(each) for each in values], Depth.GPU)

    @contextlib.contextmanager
    def _stage(self, depth: Depth, model: onnx.ModelProto) -> Iterator[None]:
        enter(Stage.RUN, self.name)  # each gets the whole time limit: a build and the first run both compile kernels
        try:
            yield
        except TensorRTError as error:
            raise _refusal_or_failure(str(error), depth, model) from None

    def explain(self, model: onnx.ModelProto, feeds: Feeds) -> str:
        network = self.network(model, feeds)
        return "" if network is None else describe(network)

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        network = self.network(model, feeds) if parser_survives(self.module, model.SerializeToString()) else None
        kinds = None
        if network is not None and translate(network, model, feeds).depth is Depth.TRANSLATION:
            kinds = [layer.kind for layer in network.layers]
        gpu_values = kinds is not None or not precision.uses_float64(model, feeds)
        on_gpu = self.probe().depth is Depth.GPU
        return write_script(self.module, kinds, on_gpu=on_gpu, gpu_values=gpu_values, ranges=self._ranges_around(feeds))

    def network(self, model: onnx.ModelProto, feeds: Feeds) -> Network | None:
        """What the parser makes of the model, if it takes it."""
        self.probe()
        try:
            return read_network(Parsed(self.trt, model.SerializeToString(), feeds))
        except TensorRTError:
            return None
