"""Runs a model node by node in `onnx.reference`, with ONNX Runtime for the nodes that it cannot or should not run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper

from generators.origins import raise_if_ours
from oracles.backends.base import Failed, Refused
from oracles.backends.reference import refusal_or_failure
from oracles.backends.reference_driver import Evaluator, StandIn
from oracles.backends.registry import FAST_WITNESS, REFERENCE
from oracles.backends.running import run_on
from oracles.onnx_graphs import graphs, weights
from oracles.onnx_graphs.cutting import nodes_as_model
from oracles.results.outputs import Feeds
from oracles.stages import Stage, during

# Gives a node's outputs, given the node, a function that runs it, and its inputs.
Hook = Callable[[onnx.NodeProto, Callable[..., Sequence[Any]], Sequence[Any]], Sequence[Any]]


class _HookError(BaseException):
    """Carries an error of ours past the evaluator, which would take it for the model's."""


def run_mixed(model: onnx.ModelProto, feeds: Feeds, delegated: Collection[str], hook: Hook) -> list[np.ndarray]:
    """Every node goes through `hook`, in subgraphs too. Raises `Refused` or `Failed`."""

    class Mixed(Evaluator):
        def _load_impl(self, node: onnx.NodeProto, input_types: Any = None) -> Any:
            return partial(_Node, partial(super()._load_impl, node, input_types), node.op_type in delegated, hook)

    bare, given = weights.as_feeds(model)
    given |= {name: array.copy() for name, array in feeds.items()}
    try:
        with during(Stage.RUN, REFERENCE.name), np.errstate(all="ignore"):
            outputs = Mixed(bare).run(None, given)
    except _HookError as error:
        raise error.args[0] from None
    except Exception as error:
        raise refusal_or_failure(error) from error
    return [np.asarray(output) for output in outputs]


class _Node(StandIn):
    def __init__(
        self, load: Callable[[], Any], is_delegated: bool, hook: Hook, node: onnx.NodeProto, params: Mapping[str, Any]
    ) -> None:
        super().__init__(node)
        self._is_delegated, self._hook = is_delegated, hook
        self._opsets = [helper.make_opsetid(*entry) for entry in params["opsets"].items()]
        self._own: Any = None
        try:
            self._own = load()(node, params)
            self.has_linked_attribute = self._own.has_linked_attribute
        except Exception as error:  # it has many ways to say that it lacks an op
            raise_if_ours(error)

    def need_context(self) -> bool:
        return any(graphs.subgraphs(self.onnx_node))

    def run(self, *inputs: Any, **options: Any) -> Sequence[Any]:
        try:
            return tuple(self._hook(self.onnx_node, partial(self._compute, **options), inputs))
        except (Refused, Failed):
            raise
        except Exception as error:
            raise _HookError(error) from error

    def _compute(self, *inputs: Any, **options: Any) -> Sequence[Any]:
        first, second = self._in_the_reference, self._in_the_runtime
        if self._is_delegated:
            first, second = second, first
        try:
            return first(inputs, options)
        except (Refused, Failed):
            return second(inputs, options)

    def _in_the_reference(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> Sequence[Any]:
        if self._own is None:
            raise Refused(f"onnx.reference lacks {self.op_type}")
        try:
            return tuple(self._own.run(*inputs, **options))
        except Exception as error:
            raise refusal_or_failure(error) from error

    def _in_the_runtime(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> Sequence[Any]:
        known = {**(options.get("context") or {}), **dict(zip(self.input, inputs, strict=True))}
        given = {name: known[name] for name in graphs.names_read(self.onnx_node) if name and name in known}
        if self.has_linked_attribute or not all(isinstance(value, np.ndarray) for value in given.values()):
            raise Refused(f"{self.op_type} cannot be run alone")
        names = [name for name in self.output if name]
        model, feeds = nodes_as_model([self.onnx_node], self._opsets, given, names)
        made = dict(zip(names, run_on(FAST_WITNESS, model, feeds).outputs, strict=True))
        return [made[name].values if name else None for name in self.output]
