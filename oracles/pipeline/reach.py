"""Which elements of an ONNX model's outputs its open points can reach. Runs in a worker.

A witness runs the model again with other values at the open elements. What then changes is open, and nothing else is.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from generators.program.values import is_float
from oracles.backends.base import Backend, Failed, Refused
from oracles.backends.registry import WITNESSES
from oracles.backends.running import node_values, run_on
from oracles.checks import integer_kernels, reordering, shaders
from oracles.checks.onnx_unspecified import Rule, Scope, rules_for
from oracles.checks.seen_node import SeenNode
from oracles.checks.tolerance import OpenElements, changed_elements, furthest_moves
from oracles.onnx_graphs import graphs
from oracles.onnx_graphs.cutting import Cutter, subgraph_as_model, with_inputs
from oracles.results.outputs import Feeds

_ODD_FLOATS = (np.nan, np.inf, -np.inf, 0.0)
_RANDOM_RUNS = 2
_VALUES_TRIED_ALONE = 8
_ITERATIONS_SEEN = 64  # of a loop
# With another index, these change an element that a few tries need not hit.
_TAKE_POSITIONS = frozenset(["Scatter", "ScatterElements", "ScatterND", "OneHot", "Equal", "MaxUnpool"])


@dataclass(frozen=True)
class _OpenValue:
    name: str
    mask: np.ndarray
    rule: Rule
    node: str


def open_elements(
    model: onnx.ModelProto, feeds: Feeds, scopes: Collection[Scope], reorders: bool
) -> list[OpenElements]:
    """By both witnesses: at an open point they may go different ways, and then meet different ones."""
    if not reorders and Scope.SHADERS not in scopes and not _has_rules(model, scopes):
        return []
    found = []
    for witness in WITNESSES:
        run = _Run(model, feeds, witness)
        if run.outputs is not None:
            found += run.open_elements(scopes)
            if reorders and (extreme := reordering.extreme_values(run.model, run.values)):
                found.append(OpenElements(reordering.REASON, run.reach(extreme)))
            if reorders:
                found += run.open_to_integer_kernels(scopes)
            if Scope.SHADERS in scopes:
                found += run.open_to_shaders(scopes)
    return found


def open_error(model: onnx.ModelProto, feeds: Feeds, scopes: Collection[Scope], node_type: str) -> str:
    """Why a backend may raise on these inputs. `node_type` is the one that its error names, if any."""
    nodes = (node for graph in graphs.all_graphs(model.graph) for node in graph.node)
    if not any(rule.may_raise for node in nodes for rule in rules_for(node, scopes)):
        return ""
    opens = (one for witness in WITNESSES for one in _Run(model, feeds, witness).open_values(scopes))
    allowed = (one for one in opens if one.rule.may_raise and node_type in ("", one.node, "If", "Loop", "Scan"))
    return next((one.rule.reason for one in allowed), "")


def _has_rules(model: onnx.ModelProto, scopes: Collection[Scope]) -> bool:
    nodes = (node for graph in graphs.all_graphs(model.graph) for node in graph.node)
    return bool(model.functions) or any(rules_for(node, scopes) for node in nodes)


class _Run:
    """One run of a model or a subgraph by one witness, with every value in it."""

    def __init__(self, model: onnx.ModelProto, feeds: Feeds, witness: Backend) -> None:
        self.model, self._feeds, self._witness = graphs.infer_afresh(model), feeds, witness
        self.values = node_values(self.model, feeds, witness)
        names = [output.name for output in self.model.graph.output]
        self.outputs = [self.values[name] for name in names] if self.values.keys() >= set(names) else None

    def open_elements(self, scopes: Collection[Scope]) -> list[OpenElements]:
        groups: dict[tuple[Rule, str], dict[str, np.ndarray]] = {}
        for one in self.open_values(scopes):
            masks = groups.setdefault((one.rule, one.node), {})
            masks[one.name] = one.mask | masks.get(one.name, False)
        return [
            OpenElements(
                rule.reason,
                self.reach(masks),
                node,
                rule.scope == Scope.FLOAT32_ROUNDING,
                self._bounds(masks) if rule.is_bounded else (),
            )
            for (rule, node), masks in groups.items()
        ]

    def open_to_integer_kernels(self, scopes: Collection[Scope]) -> Iterator[OpenElements]:
        is_drawn = Scope.DRAWN_PROGRAMS in scopes
        if is_drawn and (saturating := integer_kernels.saturating_products(self.model, self.values)):
            yield OpenElements(integer_kernels.SATURATES, self.reach(saturating))
        yield from self._off_by(integer_kernels.rounding_errors(self.model, self.values), integer_kernels.ROUNDS)

    def open_to_shaders(self, scopes: Collection[Scope]) -> Iterator[OpenElements]:
        if Scope.DRAWN_PROGRAMS in scopes and (odd := shaders.results_of_odd_floats(self.model, self.values)):
            yield OpenElements(shaders.ASSUMES_FINITE, self.reach(odd))
        yield from self._off_by(shaders.approximation_errors(self.model, self.values), shaders.APPROXIMATES)

    def _off_by(self, errors: Mapping[str, np.ndarray], reason: str) -> Iterator[OpenElements]:
        """What follows if these values are off by up to so much."""
        assert self.outputs is not None
        runs = (
            [run for names in _together_and_alone(errors) for run in self._runs_with(names, _moved)] if errors else []
        )
        if runs and all([one.shape for one in run] == [one.shape for one in self.outputs] for run in runs):
            reached, bounds = changed_elements(self.outputs, runs), furthest_moves(self.outputs, runs)
            yield OpenElements(reason, reached, bounds=bounds)

    def _bounds(self, masks: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        """How far the outputs move while these elements take other values from their own tensors."""
        assert self.outputs is not None
        runs = [run for names in _together_and_alone(masks) for run in self._runs_with(names, _another_element)]
        shapes = [array.shape for array in self.outputs]
        if not runs or any([array.shape for array in run] != shapes for run in runs):
            return ()
        return furthest_moves(self.outputs, runs)

    def open_values(self, scopes: Collection[Scope]) -> Iterator[_OpenValue]:
        for position, node in enumerate(self.model.graph.node):
            made = [name for name in node.output if name in self.values]
            if not made or any(name and name not in self.values for name in node.input):
                continue
            yield from self._open_in_subgraphs(node, scopes)
            inputs = [self.values.get(name) for name in node.input]
            run_on = partial(self._run_alone, position)
            seen = SeenNode(node, graphs.opset_of(self.model), inputs, self.values[made[0]].shape, run_on)
            for rule in rules_for(node, scopes):
                with np.errstate(all="ignore"):
                    mask = np.asarray(rule.open_elements(seen))
                if mask.any() and self.values[made[0]].size:
                    yield from (_OpenValue(name, self._fitted(mask, name), rule, node.op_type) for name in made)

    def reach(self, masks: Mapping[str, np.ndarray]) -> Sequence[np.ndarray | None]:
        """The elements of each output that these elements can change."""
        assert self.outputs is not None
        runs, wholly_open = [self.outputs], set[str]()
        for names in _together_and_alone(masks):
            some = list(self._runs_with(names, _anything))
            runs += some
            indices = [name for name in names if not is_float(self.values[name])]
            if not some:
                wholly_open.update(names)
            if not some or any(node.op_type in _TAKE_POSITIONS for node in self._nodes_after(indices)):
                wholly_open.update(*(node.output for node in self._nodes_after(names)))
        return [
            np.ones_like(mask) if mask is not None and output.name in wholly_open else mask
            for output, mask in zip(self.model.graph.output, changed_elements(self.outputs, runs), strict=True)
        ]

    def _runs_with(
        self, masks: Mapping[str, np.ndarray], other: Callable[[np.ndarray, np.ndarray, int], np.ndarray]
    ) -> Iterator[list[np.ndarray]]:
        model = with_inputs(self.model, {name: self.values[name] for name in masks})
        for seed in range(len(_ODD_FLOATS) + _RANDOM_RUNS):
            changed = {name: other(self.values[name], mask, seed) for name, mask in masks.items()}
            with suppress(Refused, Failed):  # an index may have left its range
                outputs = run_on(self._witness, model, {**self._feeds, **changed}).outputs
                yield [np.asarray(output.values) for output in outputs]

    def _nodes_after(self, names: Iterable[str]) -> list[onnx.NodeProto]:
        reached, nodes = set(names), []
        for node in self.model.graph.node:
            if node.op_type not in ("Shape", "Size") and reached.intersection(graphs.names_read(node)):
                reached.update(node.output)
                nodes.append(node)
        return nodes

    def _fitted(self, mask: np.ndarray, name: str) -> np.ndarray:
        shape = self.values[name].shape
        fits = mask.ndim <= len(shape) and all(a in (1, b) for a, b in zip(mask.shape[::-1], shape[::-1], strict=False))
        return np.broadcast_to(mask if fits else True, shape)

    def _run_alone(self, position: int, first_input: np.ndarray) -> np.ndarray | None:
        node = self.model.graph.node[position]
        piece = Cutter(self.model).piece([position], {**self.values, node.input[0]: first_input})
        if piece is None:
            return None
        return node_values(*piece, self._witness).get(node.output[0])

    def _open_in_subgraphs(self, node: onnx.NodeProto, scopes: Collection[Scope]) -> Iterator[_OpenValue]:
        inner = (one for body in graphs.subgraphs(node) for graph in graphs.all_graphs(body) for one in graph.node)
        if not any(rules_for(one, scopes) for one in inner):
            return
        for run in itertools.islice(self._runs_of_the_body(node), _ITERATIONS_SEEN):
            for one in list(run.open_values(scopes)):
                reached = run.reach({one.name: one.mask}) if run.outputs is not None else [None]
                if node.op_type != "If" or run.outputs is None:  # a loop may carry it into any of its results
                    is_reached = any(mask is None or mask.any() for mask in reached)
                    reached = [np.asarray(is_reached)] * len(node.output)
                for name, mask in zip(node.output, reached, strict=True):
                    if name in self.values and (mask is None or mask.any()):
                        yield replace(
                            one, name=name, mask=self._fitted(np.asarray(True) if mask is None else mask, name)
                        )

    def _runs_of_the_body(self, node: onnx.NodeProto) -> Iterator["_Run"]:
        attributes, given = graphs.attributes_of(node), [self.values.get(name) for name in node.input]
        if node.op_type == "If":
            yield self._run_of(attributes["then_branch" if np.all(given[0]) else "else_branch"], [])
        elif node.op_type == "Loop":
            trips, goes_on, *state = given
            for trip in itertools.count() if trips is None else range(int(trips.item())):
                if goes_on is not None and not goes_on.all():
                    return
                yield (run := self._run_of(attributes["body"], [np.array(trip), np.array(True), *state]))
                if run.outputs is None:
                    return
                goes_on, state = None if given[1] is None else run.outputs[0], list(run.outputs[1 : 1 + len(state)])
        elif node.op_type == "Scan" and graphs.opset_of(self.model) > 8:
            count = attributes["num_scan_inputs"]
            state, axes = given[:-count], attributes.get("scan_input_axes", [0] * count)
            backwards = attributes.get("scan_input_directions", [0] * count)
            rows = (
                np.moveaxis(self.values[name], axis, 0)[:: -1 if is_backwards else 1]
                for name, axis, is_backwards in zip(node.input[-count:], axes, backwards, strict=True)
            )
            for row in zip(*rows, strict=False):
                yield (run := self._run_of(attributes["body"], [*state, *map(np.array, row)]))
                if run.outputs is None:
                    return
                state = list(run.outputs[: len(state)])

    def _run_of(self, body: onnx.GraphProto, arguments: Sequence[Any]) -> "_Run":
        feeds = {formal.name: array for formal, array in zip(body.input, arguments, strict=False)}
        return _Run(*subgraph_as_model(self.model, body, {**self.values, **feeds}), self._witness)


def _together_and_alone(masks: Mapping[str, np.ndarray]) -> list[Mapping[str, np.ndarray]]:
    """A value that is given from outside no longer passes on what changes before it, so each is also tried alone."""
    alone = [{name: mask} for name, mask in masks.items()] if len(masks) > 1 else []
    return [masks, *alone[:_VALUES_TRIED_ALONE]]


def _another_element(array: np.ndarray, mask: np.ndarray, seed: int) -> np.ndarray:
    """Its least, its greatest, or some at random."""
    ordered = np.sort(array, axis=None)
    other = (ordered[0], ordered[-1])[seed] if seed < 2 else np.random.default_rng(seed).choice(ordered, array.shape)
    return np.where(mask, other, array)


def _moved(array: np.ndarray, error: np.ndarray, seed: int) -> np.ndarray:
    """Up, down, or each element its own way."""
    signs = (1, -1)[seed] if seed < 2 else np.random.default_rng(seed).choice([1, -1], array.shape)
    return np.asarray(array + error * signs, array.dtype)


def _anything(array: np.ndarray, mask: np.ndarray, seed: int) -> np.ndarray:
    """With other values at some elements. Over a few seeds, they change whatever depends on those."""
    rng = np.random.default_rng(seed)
    other: Any
    if array.dtype == bool:
        other = rng.random(array.shape) < 0.5 if seed % 2 else ~array
    elif is_float(array):
        other = _ODD_FLOATS[seed] if seed < len(_ODD_FLOATS) else 3 * rng.standard_normal(array.shape)
    elif array.dtype.kind not in "iu":  # text, or complex numbers
        other = np.roll(array, seed + 1)
    elif seed in (2, 3):
        other = (np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)[seed - 2]
    else:  # perhaps indices, so they stay within the range that they had
        other = seed if seed < 2 else rng.integers(0, min(int(array.max(initial=1)), 2**31) + 1, array.shape)
    return np.where(mask, np.asarray(other).astype(array.dtype), array)
