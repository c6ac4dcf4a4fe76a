"""`torch.onnx.export(dynamo=True)`. Its private parts are imported late: they take seconds."""

import copy
import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any
from unittest import mock

import torch
from torch.onnx import _constants

from oracles.exporters.base import (
    Export,
    Exporter,
    ExportFailed,
    Inputs,
    Request,
    Translation,
    keywords,
    source_of,
    under_test,
)

_FIRST_OPSET = 18


class Dynamo(Exporter):
    name = "dynamo"
    cost = 300.0
    opsets = range(_FIRST_OPSET, _constants.ONNX_MAX_OPSET + 1)
    default_opset = _constants.ONNX_DEFAULT_OPSET
    by_default = True
    has_optimizer = True
    translator_files = re.compile(
        r"torch_?lib[/\\]ops[/\\]|torch[/\\](_refs|_decomp)[/\\]|onnxscript[/\\](optimizer|rewriter)"
    )
    # torch.export says with these that it cannot capture the program; the translation never starts.
    refusal_types = (
        "NotImplementedError",
        "DispatchError",
        "GuardOnDataDependentSymNode",
        "ConstraintViolationError",
        "DataDependentOutputException",
        "DynamicOutputShapeException",
        "Unsupported",
        "UserError",
    )

    def export(self, request: Request) -> Export:
        program = self._export(request)

        def admits(inputs: Inputs) -> bool:
            try:
                program.exported_program.module()(*inputs, **request.options.get("kwargs", {}))
            except (AssertionError, RuntimeError):  # a guard on the sizes
                return False
            return True

        with under_test():
            model = program.model_proto
        return Export(model, self.input_names(request), admits)

    def script(self, request: Request) -> str:
        options = keywords(self._options(request))
        if request.dynamic_axes:
            shapes = repr(self._dynamic_shapes(request, ...)).replace("Ellipsis", "torch.export.Dim.DYNAMIC")
            options += f", dynamic_shapes={shapes}"
        if request.options:
            options = f"**dict({options}) | export_kwargs"
        return f"def export():\n    return torch.onnx.export(model, inputs, {options}).model_proto\n"

    def translations(self, request: Request) -> list[Translation]:
        try:
            program = self._export(replace(request, optimize=False))
        except ExportFailed:
            return []
        targets = {node.name: node.target for node in program.exported_program.graph.nodes}
        registry = _registry_builder()(max(request.opset, _FIRST_OPSET))
        found = []
        for node in program.model.graph:
            origin = re.match(r"%(\w+)", node.metadata_props.get("pkg.torch.onnx.fx_node", ""))
            candidates = registry.get_decomps(targets.get(origin[1])) if origin else []
            if function := next((meta.onnx_function for meta in candidates if not meta.is_complex), None):
                function = getattr(function, "func", None) or getattr(function, "function", function)
                source = source_of(inspect.unwrap(function).__code__)
                found.append(Translation(node.op_type, source, source))
        return found

    @contextmanager
    def shortcuts(self) -> Iterator[None]:
        """Most of a small export's time goes to building the same op registry again."""
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        build = _registry_builder()

        def cached(opset_version: int = _FIRST_OPSET) -> Any:
            registry = copy.copy(build(opset_version))  # a user's translations are added to it
            registry.functions = {target: list(metas) for target, metas in registry.functions.items()}
            return registry

        with mock.patch.object(ONNXRegistry, "from_torchlib", staticmethod(cached)):
            yield

    @contextmanager
    def optimizer_passes(self, skip: str = "") -> Iterator[list[str]]:
        from onnxscript.rewriter import RewriteRule

        fired: list[str] = []
        try_rewrite = RewriteRule.try_rewrite

        def watched(rule: Any, *args: Any, **kwargs: Any) -> Any:
            name = rule.name or _pattern_name(rule)
            replacement = None if name == skip else try_rewrite(rule, *args, **kwargs)
            if replacement is not None and name not in fired:
                fired.append(name)
            return replacement

        with mock.patch.object(RewriteRule, "try_rewrite", watched):
            yield fired

    def _export(self, request: Request) -> Any:
        options = self._options(request)
        if request.dynamic_axes:
            options["dynamic_shapes"] = self._dynamic_shapes(request, torch.export.Dim.DYNAMIC)
        options |= {**request.options, "input_names": options["input_names"]}
        if not request.optimize:
            options["optimize"] = False
        with under_test():
            return torch.onnx.export(request.module, request.inputs, **options)

    def _options(self, request: Request) -> dict[str, Any]:
        names = self.input_names(request)
        return {"dynamo": True, "opset_version": request.opset, "input_names": names, "verbose": False}

    def _dynamic_shapes(self, request: Request, marker: object) -> tuple[dict[int, object] | None, ...]:
        axes = (request.dynamic_axes.get(i) for i in range(len(request.inputs)))
        return tuple(dict.fromkeys(some, marker) if some else None for some in axes)


def _pattern_name(rule: Any) -> str:
    """An unnamed rule goes by the ONNX ops that it matches."""
    return "+".join(str(node.op) for node in rule._target_pattern) + " rule"


@cache
def _registry_builder() -> Any:
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    return cache(ONNXRegistry.from_torchlib)
