"""Exports many programs as one module, and splits the result into a model for each."""

import re
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
import onnx
import torch

from generators.origins import raise_if_ours
from oracles.exporters.base import PLACEHOLDER_DOMAIN, Export, Exporter, Feed, Inputs, Request
from oracles.exporters.freezing import Freeze
from oracles.onnx_graphs import graphs
from oracles.onnx_graphs.cutting import Cutter
from oracles.stages import StepFailed

ExportOrError = Export | StepFailed


def export_together(
    exporter: Exporter, requests: dict[int, tuple[Request, int]]
) -> Iterator[tuple[int, ExportOrError]]:
    """Takes requests for one opset, each with its number of outputs. One that gets no outcome must go alone."""
    if len(requests) < 2:
        return
    keys, parts = list(requests), [request for request, _ in requests.values()]
    batch = _Batch(parts)
    try:
        with exporter.shortcuts(), exporter.going_on_after_errors() as errors:
            whole = exporter.export(batch.request())
    except StepFailed as error:
        # A part that raised may have left the tracer in disorder.
        culprits = set(batch.errors) or {_culprit(error)} - {None}
        yield from _without(culprits, exporter, requests)
        return
    outputs = [value.name for value in whole.model.graph.output][1:]
    if len(outputs) != sum(requests[key][1] for i, key in enumerate(keys) if i not in batch.errors):
        yield from _without((), exporter, requests)
        return
    cutter = Cutter(whole.model)
    for i, key in enumerate(keys):
        if i in batch.errors:
            yield key, _failed(batch.errors[i], exporter.refuses_the_sizes(parts[i], batch.errors[i]))
            continue
        names = list(whole.feeds)[batch.span(i)]
        start = len(whole.model.graph.output) - len(outputs)
        model, outputs = cutter.leading_to(outputs[: requests[key][1]], names), outputs[requests[key][1] :]
        if not _keeps_axes_dynamic(model, parts[i]):
            continue  # alone, it is refused before any op is translated
        placeholders = (
            node for graph in graphs.all_graphs(model.graph) for node in graph.node if node.domain == PLACEHOLDER_DOMAIN
        )
        if first := next(placeholders, None):
            yield key, _failed(errors[first.attribute[0].i])
        else:
            feeds: dict[str, Feed] = {name: leaf for leaf, name in enumerate(names)}
            alone = cache(partial(_alone, exporter, parts[i]))
            yield key, Export(model, feeds, partial(_admits, whole, batch, i, start), partial(_freeze, alone))


def _without(
    culprits: Collection[int | None], exporter: Exporter, requests: dict[int, tuple[Request, int]]
) -> Iterator[tuple[int, ExportOrError]]:
    """Tries again without the parts at these positions, or in halves if there are none."""
    keys = [key for i, key in enumerate(requests) if i not in culprits]
    half = len(keys) // 2
    retries = [keys] if len(keys) < len(requests) else [keys[:half], keys[half:]]
    for some in retries:
        yield from export_together(exporter, {key: requests[key] for key in some})


class _Batch(torch.nn.Module):
    def __init__(self, requests: Sequence[Request]) -> None:
        super().__init__()
        self.parts = torch.nn.ModuleList(request.module for request in requests)
        self.errors: dict[int, Exception] = {}
        self._requests = requests
        self._starts = [0, *accumulate(len(request.inputs) for request in requests)]
        self.eval()

    def span(self, part: int) -> slice:
        return slice(self._starts[part], self._starts[part + 1])

    def inputs(self) -> list[Any]:
        return [tensor for request in self._requests for tensor in request.inputs]

    def request(self) -> Request:
        axes = {
            start + position: some
            for start, request in zip(self._starts, self._requests, strict=False)
            for position, some in request.dynamic_axes.items()
        }
        # A forward of its own, since torch.export matches dynamic shapes to named arguments.
        names = ", ".join(f"x{i}" for i in range(self._starts[-1]))
        errors = self.errors  # the exporter puts the module's attributes back as they were
        self.forward = eval(f"lambda {names}: run([{names}])", {"run": partial(self._run, errors)})
        return replace(
            self._requests[0], module=self, inputs=tuple(self.inputs()), dynamic_axes=axes, may_fix_axes=True
        )

    def _run(self, errors: dict[int, Exception], inputs: list[Any]) -> tuple[Any, ...]:
        outputs = [torch.zeros(1)]  # so that there is one even if every part fails
        for i, part in enumerate(self.parts):
            try:
                result = part(*inputs[self.span(i)])
            except Exception as error:
                errors[i] = error
            else:
                outputs += result if isinstance(result, tuple) else [result]
        return tuple(outputs)


def _keeps_axes_dynamic(model: onnx.ModelProto, request: Request) -> bool:
    shapes = [graphs.shape_of(value) or () for value in model.graph.input]
    wanted = ((position, axis) for position, axes in request.dynamic_axes.items() for axis in axes)
    return len(shapes) == len(request.inputs) and all(shapes[position][axis] is None for position, axis in wanted)


def _admits(whole: Export, batch: _Batch, part: int, start: int, inputs: Inputs, expected: Sequence[Any]) -> bool:
    """`start` is the position of the part's first output."""
    everything = batch.inputs()
    everything[batch.span(part)] = inputs
    return whole.admits(tuple(everything), [*[None] * start, *expected])


def _alone(exporter: Exporter, request: Request) -> Export | None:
    with suppress(StepFailed), exporter.shortcuts():
        return exporter.export(request)
    return None


def _freeze(alone: Callable[[], Export | None], inputs: Inputs, expected: Sequence[np.ndarray]) -> Freeze | None:
    """The conditions of a batch are those of all its parts, so this takes an export of its own."""
    export = alone()
    return export.freeze(inputs, expected) if export else Freeze("it is exported in a batch", is_excused=True)


def _failed(cause: Exception, is_refusal: bool = False) -> StepFailed:
    raise_if_ours(cause)
    error = StepFailed()
    error.__cause__, error.is_refusal = cause, is_refusal
    return error


def _culprit(error: BaseException | None) -> int | None:
    """The part that a graph pass was working on when it raised, if its traceback shows."""
    if error is None:
        return None
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for value in frame.f_locals.values():
            if type(value) is torch.fx.Node and (
                found := re.search(r"parts\.(\d+)", str(value.meta.get("nn_module_stack")))
            ):
                return int(found[1])
    return _culprit(error.__cause__)
