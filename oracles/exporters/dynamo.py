"""`torch.onnx.export(dynamo=True)`. Its private parts are imported late: they take seconds."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
import torch
from torch.onnx import _constants
from torch.utils import _pytree as pytree

from oracles import messages
from oracles.exporters import dynamo_guards, dynamo_tables, dynamo_trace, rewrite_rules
from oracles.exporters.base import Export, Exporter, Feed, Inputs, Request, keywords
from oracles.exporters.dynamo_tables import FIRST_OPSET
from oracles.exporters.dynamo_trace import TracedProgram, tracing_in_place_of_decomposition
from oracles.exporters.dynamo_watch import PRIVATE_NAMES, WatchedDynamo, translator_location
from oracles.exporters.watching import first_missing, has_all
from oracles.onnx_graphs import weights
from oracles.onnx_graphs.graphs import opset_of
from oracles.results import reach
from oracles.results.blame import EXPORT_OPTIMIZER, Translation
from oracles.stages import StepFailed, under_test

translation_table: dict[Any, Any] = {}  # from plugins
_TRIAL = Request(torch.nn.ReLU().eval(), (torch.ones(2),), FIRST_OPSET)


class Dynamo(Exporter):
    name = "dynamo"
    cost = 40.0
    can_skip_its_capture = True
    opsets = range(FIRST_OPSET, _constants.ONNX_MAX_OPSET + 1)
    converts_to = range(11, FIRST_OPSET)
    default_opset = _constants.ONNX_DEFAULT_OPSET
    is_torchs_default = True
    optimizer = EXPORT_OPTIMIZER
    translator_files = re.compile(
        r"torch_?lib[/\\]ops[/\\]|torch[/\\](_refs|_decomp)[/\\]|onnxscript[/\\](optimizer|rewriter)"
    )
    translating_function = "torch.onnx._internal.exporter._core._handle_call_function_node_with_lowering"
    refusing_files = re.compile(r"torch_?lib[/\\]ops[/\\]")
    # torch.export says with these that it cannot capture the program; the translation never starts.
    refusal_types = (
        "DispatchError",
        "GuardOnDataDependentSymNode",
        "ConstraintViolationError",
        "DataDependentOutputException",
        "DynamicOutputShapeException",
        "UncapturedHigherOrderOpError",
        "Unsupported",
        "UnsupportedFakeTensorException",
        "UserError",
    )
    watched_names = PRIVATE_NAMES
    _failed_shortcut = ""

    def export(self, request: Request) -> Export:
        try:
            program = self._export(request)
        except StepFailed as error:
            in_capture = type(error.__cause__).__name__ == "TorchExportError"
            error.is_refusal = in_capture and self.refuses_the_sizes(request, error)
            raise
        captured = cache(program.exported_program.module)

        def admits(inputs: Inputs, expected: Sequence[np.ndarray | None]) -> bool:
            try:
                outputs = request.call(captured(), inputs)
            except (AssertionError, RuntimeError, IndexError, ZeroDivisionError):  # a guard on the sizes
                return False
            # torch.export takes a dynamic size to be at least 2, and does not guard all that it concludes from that.
            tensors = [torch.as_tensor(leaf) for leaf in pytree.tree_leaves(outputs) if leaf is not None]
            shapes = [(*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape) for tensor in tensors]
            return all(one is None or one.shape == shape for one, shape in zip(expected, shapes, strict=False))

        freeze = partial(dynamo_guards.freeze, request, program.exported_program)
        return Export(
            _model_of(program, request.opset),
            self._feeds(request, program),
            admits,
            freeze,
            partial(_translations, program, request.opset),
            partial(dynamo_guards.comparisons, request, program.exported_program),
        )

    def script(self, request: Request) -> str:
        options = keywords(self._options(request))
        if _needs_dynamic_shapes(request):
            shapes = repr(self._dynamic_shapes(request, ...)).replace("Ellipsis", "torch.export.Dim.DYNAMIC")
            options += f", dynamic_shapes={shapes}"
        if translation_table:
            options += ", custom_translation_table=custom_translation_table"
        if request.options or request.keywords:
            options = f"**dict({options}) | export_kwargs"
        if not request.optimize:
            options += " | dict(optimize=False)" if request.options or request.keywords else ", optimize=False"
        return f"def export():\n    return torch.onnx.export(model, inputs, {options}).model_proto\n"

    def translations(self, request: Request, export: Callable[[], Export]) -> list[Translation]:
        if made := export().translations():
            return made
        # The optimizer may have left no node with a note.
        return _translations(self._export(replace(request, optimize=False)), request.opset)

    def watch(self, request: Request) -> WatchedDynamo | None:
        if not has_all(PRIVATE_NAMES):
            return None
        with self.shortcuts():
            return WatchedDynamo(self.export, request)

    @contextmanager
    def shortcuts(self) -> Iterator[None]:
        if self._why_no_shortcuts():
            yield
            return
        with dynamo_tables.held_tables(), rewrite_rules.watching_rules():
            yield

    def export_traced(self, request: Request) -> Export:
        if self._why_no_shortcuts():
            return self.export(request)
        traced = TracedProgram(request.module, request.inputs)
        try:
            program = self._export_from(traced, request)
        except StepFailed:
            if traced.is_traced:
                raise
            return self.export(request)  # only the real capture can say whose error that is
        feeds = dict(zip(self.input_names(request), self.graph_inputs(request), strict=True))
        return Export(_model_of(program, request.opset), feeds, admits=lambda *_: True)

    @contextmanager
    def noting_reach(self, reached: set[str]) -> Iterator[None]:
        rules: AbstractContextManager[list[str]] = (
            nullcontext([]) if self._why_no_shortcuts() else rewrite_rules.watching_rules()
        )
        with super().noting_reach(reached), rules as fired:
            yield
        reached.update(map(reach.rule, fired))

    def graph_inputs(self, request: Request) -> list[Feed]:
        leaves = pytree.tree_leaves(request.inputs)
        return [position for position in dynamo_guards.leaf_order(request) if torch.is_tensor(leaves[position])]

    def try_shortcuts(self) -> str:
        """A private function may keep its name and change its ways."""
        if not self._why_no_shortcuts():
            try:
                with self.shortcuts():
                    self._export_from(TracedProgram(_TRIAL.module, _TRIAL.inputs), _TRIAL)
            except Exception as error:
                self._failed_shortcut = (
                    f"a shortcut fails with this torch ({messages.summarize(messages.root_cause(error))})"
                )
        return self._why_no_shortcuts() and f"{self._why_no_shortcuts()}, so exports take the slow, plain way"

    def _why_no_shortcuts(self) -> str:
        return _missing_internals() or self._failed_shortcut

    def _export_from(self, traced: TracedProgram, request: Request) -> Any:
        with tracing_in_place_of_decomposition():
            return self._export(replace(request, program=traced))

    def refuses_the_sizes(self, request: Request, error: BaseException) -> bool:
        is_dynamic = request.dynamic_axes or request.options.get("dynamic_shapes")
        return bool(is_dynamic) and messages.is_about_symbolic_sizes(str(messages.root_cause(error)))

    def _export(self, request: Request) -> Any:
        options = self._options(request)
        if _needs_dynamic_shapes(request):
            options["dynamic_shapes"] = self._dynamic_shapes(request, torch.export.Dim.DYNAMIC)
        if translation_table:
            options["custom_translation_table"] = translation_table
        options |= {**request.options, "input_names": options["input_names"]}
        if not request.optimize:
            options["optimize"] = False
        args, kwargs = request.export_arguments()
        _forget_earlier_kernels()
        with under_test():
            return torch.onnx.export(request.program or request.module, args, **kwargs, **options)

    def _feeds(self, request: Request, program: Any) -> dict[str, Feed]:
        specs = (
            spec for spec in program.exported_program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"
        )
        kinds = [type(spec.arg).__name__ for spec in specs]
        if "SymIntArgument" not in kinds:
            return dict(zip(self.input_names(request), self.graph_inputs(request), strict=False))
        leaves = [
            leaf for leaf, kind in enumerate(kinds) if kind != "ConstantArgument"
        ]  # a dynamic int is an input too
        return {value.name: leaf for value, leaf in zip(program.model.graph.inputs, leaves, strict=False)}

    def _options(self, request: Request) -> dict[str, Any]:
        names = self.input_names(request)
        return {"dynamo": True, "opset_version": request.opset, "input_names": names, "verbose": False}

    def _dynamic_shapes(self, request: Request, marker: object) -> Any:
        leaves, structure = pytree.tree_flatten(request.inputs)
        axes = (request.dynamic_axes.get(i) for i in range(len(leaves)))
        shapes = pytree.tree_unflatten([dict.fromkeys(some, marker) if some else None for some in axes], structure)
        by_parameter = request.call(inspect.signature(request.module.forward).bind, shapes).arguments
        return by_parameter if request.keywords else tuple(by_parameter.values())


def _model_of(program: Any, wanted_opset: int) -> onnx.ModelProto:
    with under_test():
        model = program.model_proto
    if (opset := opset_of(model)) > wanted_opset:  # torch only logs a warning
        reason = f"the exporter cannot convert the model, and leaves it at opset {opset}"
        raise StepFailed from NotImplementedError(reason)
    return weights.set_aside(model)


def _forget_earlier_kernels() -> None:
    """An export swaps some ops' kernels for its own, and would get those that the last export has left cached."""
    for op in getattr(torch._ops, "cached_ops", ()):
        op._dispatch_cache.clear()


def _needs_dynamic_shapes(request: Request) -> bool:
    """Unless the user has declared them in torch's own way."""
    is_declared = request.program or any(request.options.get(key) for key in ("dynamic_shapes", "dynamic_axes"))
    return bool(request.dynamic_axes) and not is_declared


def _translations(program: Any, opset: int) -> list[Translation]:
    if _missing_internals():
        return []
    targets = {node.name: node.target for node in program.exported_program.graph.nodes}
    registry = dynamo_tables.registry_for(opset)
    found = []
    for node in program.model.graph:
        origin = re.match(r"%(\w+)", node.metadata_props.get("pkg.torch.onnx.fx_node", ""))
        target = targets.get(origin[1]) if origin else None
        own = (meta.onnx_function for meta in registry.get_decomps(target) if not meta.is_complex) if target else ()
        if function := translation_table.get(target) or next(iter(own), None):
            source = translator_location(function)
            found.append(Translation(node.op_type, source, source))
    return found


def _missing_internals() -> str:
    name = first_missing((*dynamo_tables.PRIVATE_NAMES, *dynamo_trace.PRIVATE_NAMES, *rewrite_rules.PRIVATE_NAMES))
    return name and f"this torch has no {name}"
