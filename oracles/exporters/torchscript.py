"""`torch.onnx.export(dynamo=False)`."""

import io
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import onnx
import torch
from torch.onnx import _constants
from torch.utils import _pytree as pytree

from generators.eager.execution import torch_to_array
from generators.origins import our_code
from oracles import messages
from oracles.exporters import torchscript_freezes
from oracles.exporters.base import Default, Export, Exporter, Feed, Inputs, Request, keywords
from oracles.exporters.torchscript_freezes import jit_trace
from oracles.exporters.torchscript_watch import (
    INSIDE,
    PRIVATE_NAMES,
    SYMBOLIC_FILES,
    WITH_HELPERS,
    WatchedTorchScript,
    translation_of,
)
from oracles.exporters.watching import has_all
from oracles.onnx_graphs import reading, weights
from oracles.results.blame import Translation
from oracles.stages import Stage, StepFailed, enter, under_test

_ADD_NODE = "_add_op"
_LAST_OPSET = 20


class TorchScript(Exporter):
    name = "torchscript"
    cost = 8.0
    opsets = range(7, getattr(_constants, "ONNX_TORCHSCRIPT_EXPORTER_MAX_OPSET", _LAST_OPSET) + 1)
    default_opset = _constants.ONNX_DEFAULT_OPSET
    translator_files = SYMBOLIC_FILES
    translating_function = f"{INSIDE}.utils._run_symbolic_function"
    refusing_files = WITH_HELPERS
    shared_functions = (_ADD_NODE,)
    refusal_types = ("UnsupportedOperatorError",)
    watched_names = PRIVATE_NAMES

    def absence(self) -> str:
        return "" if has_all((INSIDE,)) else "this torch has no TorchScript exporter"

    def export(self, request: Request) -> Export:
        options = {**self._options(request), **request.options}
        options["input_names"] = self.input_names(request)
        options.pop("dynamic_shapes", None)  # it takes only `dynamic_axes`, which say the same
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = _export(request, options)
        # The tracer warns when it freezes a value.
        has_warned = any(
            issubclass(warning.category, torch.jit.TracerWarning) and "torch.tensor results" not in str(warning.message)
            for warning in caught
        )
        limits = (str(warning.message) for warning in caught if request.dynamic_axes)
        limit = next(filter(messages.advises_an_opset_for_dynamic_sizes, limits), "")
        admits = partial(_trace_holds, request, has_warned)
        freeze = partial(torchscript_freezes.freeze, request)
        feeds = dict(zip(options["input_names"], self.graph_inputs(request), strict=False))
        comparisons = partial(torchscript_freezes.comparisons, request)
        return Export(model, feeds, admits, freeze, comparisons=comparisons, warning=limit)

    def script(self, request: Request) -> str:
        options = keywords(self._options(request))
        if request.options or request.keywords:
            options = f"**dict({options}) | export_kwargs"
        if "dynamic_shapes" in request.options:
            options += " | dict(dynamic_shapes=None)"
        return (
            "def export():\n"
            "    file = io.BytesIO()\n"
            f"    torch.onnx.export(model, inputs, file, {options})\n"
            "    return onnx.load_from_string(file.getvalue())\n"
        )

    def translations(self, request: Request, export: Callable[[], Export]) -> list[Translation]:
        found: list[Translation] = []

        def watch(frame: FrameType, event: str, _: object) -> None:
            if frame.f_code.co_name == _ADD_NODE and event in ("call", "return"):
                note(frame, event)

        @our_code()
        def note(frame: FrameType, event: str) -> None:
            node = frame.f_locals["opname"].rpartition("::")[2]
            enter(Stage.EXPORT, node=node if event == "call" else "")  # its shape is inferred in C++, which may crash
            context, opname, attributes = (frame.f_locals[name] for name in ("graph_context", "opname", "kwargs"))
            if event == "call" and (translation := translation_of(frame, context, opname, attributes)):
                found.append(translation)

        sys.setprofile(watch)
        try:
            with suppress(StepFailed):  # the nodes up to the error still tell who was translating
                self.export(request)
        finally:
            sys.setprofile(None)
        return found

    def node_stacks(self, request: Request) -> dict[str, str]:
        """Only a verbose export keeps them."""
        model = self.export(replace(request, options={**request.options, "verbose": True})).model
        return {node.name: node.doc_string for node in model.graph.node}

    def graph_inputs(self, request: Request) -> list[Feed]:
        """Numbers too, and the defaults of the parameters that are left out."""
        leaves = pytree.tree_leaves(request.inputs)
        values = (
            (feed, feed.value if isinstance(feed, Default) else leaves[feed]) for feed in request.leaves_by_signature()
        )
        return [feed for feed, value in values if isinstance(value, torch.Tensor | int | float)]

    def watch(self, request: Request) -> WatchedTorchScript | None:
        # torch traces a model with quantized layers in another way, which leaves their weights packed in the graph.
        has_packed_weights = any(hasattr(module, "_packed_params") for module in request.module.modules())
        if has_packed_weights or not has_all(PRIVATE_NAMES):
            return None
        return WatchedTorchScript(self.export, request, self.graph_inputs(request))

    def _options(self, request: Request) -> dict[str, Any]:
        names = self.input_names(request)
        options: dict[str, Any] = {"dynamo": False, "opset_version": request.opset, "input_names": names}
        if request.dynamic_axes:
            leaves = (
                (name, feed)
                for name, feed in zip(names, self.graph_inputs(request), strict=False)
                if isinstance(feed, int)
            )
            options["dynamic_axes"] = {
                name: list(axes) for name, leaf in leaves if (axes := request.dynamic_axes.get(leaf))
            }
        return options


def _export(request: Request, options: dict[str, Any]) -> onnx.ModelProto:
    """Past 2 GiB torch needs a folder, for a file to each weight. Folded constants may add to the module's own."""
    args, kwargs = request.export_arguments()
    held = (*request.module.parameters(), *request.module.buffers())
    if sum(tensor.nbytes for tensor in held if tensor.layout == torch.strided) < weights.MAX_PROTOBUF_BYTES / 4:
        file = io.BytesIO()
        with under_test():
            torch.onnx.export(request.module, args, file, **kwargs, **options)
        return weights.set_aside(onnx.load_from_string(file.getvalue()))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        with under_test():
            torch.onnx.export(request.module, args, str(path), **kwargs, **options)
        return reading.read_model(path, is_temporary=True)


def _trace_holds(request: Request, has_warned: bool, inputs: Inputs, expected: Sequence[np.ndarray]) -> bool:
    """The exporter is not to blame for what the tracer has frozen, with a warning or without."""
    try:
        traced = jit_trace(request.module, request.inputs)
    except (RuntimeError, TypeError):  # torch.jit.trace takes fewer kinds of input and output than the exporter
        return not has_warned
    try:
        with torch.no_grad(), torch.jit.optimized_execution(False):
            outputs = [torch_to_array(leaf) for leaf in pytree.tree_leaves(traced(*inputs))]
    except RuntimeError:
        return False
    return [(one.shape, one.tobytes()) for one in outputs] == [(one.shape, one.tobytes()) for one in expected]
