"""Gets a static program's decomposed graph from one trace, where the exporter takes three.

All that follows is the exporter's own. What goes wrong only in `torch.export`, such as in lifting constants, in naming
or in a guard, does not show this way.
"""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.export import ExportedProgram, graph_signature
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec, TensorArgument
from torch.utils import _pytree as pytree

from oracles.exporters.base import Inputs
from oracles.exporters.dynamo_tables import decompositions_beside
from oracles.exporters.swapping import swapped

_DECOMPOSE = "torch.onnx._internal.exporter._fx_passes.decompose_with_registry"
_TRANSLATED_OPS = "torch.onnx._internal.exporter._decomp.get_onnx_implemented_overloads"
_FAKE_MODE = "torch._subclasses.fake_tensor.FakeTensorMode"
_FUNCTIONAL_MODE = "torch._subclasses.functional_tensor.FunctionalTensorMode"
_FUNCTIONALIZE = "torch._subclasses.functional_tensor.dispatch_functionalize"
_PYTHON_DISPATCHER = "torch._dispatch.python.enable_python_dispatcher"
_AS_IN_AN_EXPORT = ("torch.export._trace._ignore_backend_decomps", "torch._export.utils._compiling_state_context")
_LAZY_CODE = "torch.fx._lazy_graph_module._use_lazy_graph_module_flag"  # the graph is never run
PRIVATE_NAMES = (
    *(_DECOMPOSE, _TRANSLATED_OPS, _FAKE_MODE, _FUNCTIONAL_MODE, _FUNCTIONALIZE, _PYTHON_DISPATCHER),
    *(*_AS_IN_AN_EXPORT, _LAZY_CODE),
)

_theirs = cache(pkgutil.resolve_name)


class TracedProgram(ExportedProgram):
    """Has what the exporter reads of an exported program. It is traced when the exporter comes to decompose it."""

    def __init__(self, module: torch.nn.Module, inputs: Inputs) -> None:
        self.is_traced = False
        self._module, self._inputs = module, inputs
        self._range_constraints: dict[Any, Any] = {}
        self._constants = dict(module.named_parameters()) | dict(module.named_buffers())

    def named_parameters(self) -> Iterator[Any]:
        """To the translation, they are all constants."""
        return iter(())

    named_buffers = named_parameters

    def decompose(self, registry: Any) -> "TracedProgram":
        state = list(self._constants)
        self._graph_module = self._trace(registry)
        graph = self._graph_module.graph
        targets = [*state, *[None] * len(self._inputs)]
        specs = list(map(_input_spec, graph.find_nodes(op="placeholder"), targets))
        for node in graph.find_nodes(op="get_attr"):
            self._lift(node)
            specs.append(_input_spec(node, node.name))
        outputs = [
            OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(node.name), None) for node in graph.output_node().args[0]
        ]
        self._graph_signature = graph_signature.ExportGraphSignature(specs, outputs)
        self.is_traced = True
        return self

    def _trace(self, registry: Any) -> torch.fx.GraphModule:
        from torch.fx.experimental.proxy_tensor import make_fx
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        def run(*tensors: torch.Tensor) -> list[Any]:
            state = dict(zip(self._constants, tensors, strict=False))
            outputs: list[Any] = pytree.tree_leaves(
                torch.func.functional_call(self._module, state, tensors[len(state) :])
            )
            return outputs

        table = decompositions_beside(frozenset(_theirs(_TRANSLATED_OPS)(registry)))
        mode = _theirs(_FAKE_MODE)(shape_env=ShapeEnv(), allow_non_fake_inputs=True, export=True)
        fakes = [mode.from_tensor(one, static_shapes=True) for one in (*self._constants.values(), *self._inputs)]
        functional = _theirs(_FUNCTIONALIZE)(run, _theirs(_FUNCTIONAL_MODE)(export=True))
        plain_kernels, exporting = (_theirs(name)() for name in _AS_IN_AN_EXPORT)
        with mode, table.overriding_composites(), plain_kernels, exporting, torch.no_grad():  # noqa: SIM117
            with _theirs(_PYTHON_DISPATCHER)():
                module: torch.fx.GraphModule = make_fx(functional, table.of_the_others)(*fakes)
        module.graph.eliminate_dead_code()
        return module

    def _lift(self, node: torch.fx.Node) -> None:
        """A tensor that `forward` makes becomes one more input of the graph."""
        self._constants[node.name] = getattr(self._graph_module, node.target)
        node.op, node.target = "placeholder", node.name
        next(iter(node.graph.nodes)).prepend(node)


def _input_spec(node: torch.fx.Node, constant: str | None) -> InputSpec:
    return InputSpec(
        InputKind.CONSTANT_TENSOR if constant else InputKind.USER_INPUT, TensorArgument(node.name), constant
    )


@contextmanager
def tracing_in_place_of_decomposition() -> Iterator[None]:
    with swapped(_DECOMPOSE, TracedProgram.decompose), swapped(_LAZY_CODE, True):
        yield
