"""Watches the dynamo exporter: capture, decomposition, type promotion, and the translation of each FX node."""

import inspect
import operator
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import takewhile
from types import CodeType
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from generators.eager.aten_mode import plain_tensors
from generators.origins import is_our_frame, our_code
from oracles import messages
from oracles.cases import PLUGIN_MODULE
from oracles.exporters.base import Export, Inputs, Request, location_of
from oracles.exporters.watching import (
    FalseClaim,
    OpRun,
    TorchProgram,
    WatchedExport,
    Work,
    call_theirs,
    false_claim,
    hooked,
)
from oracles.results.blame import ExportStage, Translation
from oracles.results.failures import CodeLocation
from oracles.stages import StepFailed, under_test

_TORCHLIB = re.compile(r"torch_?lib[/\\]ops[/\\]")
_INSIDE = "torch.onnx._internal.exporter"  # imported late: it takes seconds
_HOOKS = {
    f"{_INSIDE}._fx_passes.decompose_with_registry": "_decompose",
    f"{_INSIDE}._fx_passes.insert_type_promotion_nodes": "_promote",
    f"{_INSIDE}._core._translate_fx_graph": "_translate_graph",
    f"{_INSIDE}._core._handle_call_function_node_with_lowering": "_translate",
    f"{_INSIDE}._building._construct_node": "_make_node",
}
_RENAMINGS = (f"{_INSIDE}._ir_passes.rename_inputs", f"{_INSIDE}._ir_passes.rename_outputs")
_PREPARATION = f"{_INSIDE}._core._prepare_exported_program_for_export"
PRIVATE_NAMES = (*_HOOKS, *_RENAMINGS, _PREPARATION)


class WatchedDynamo(WatchedExport):
    def __init__(self, export: Callable[[Request], Export], request: Request) -> None:
        self._request = request
        self.at_work = Work(ExportStage.CAPTURE)
        self._works: dict[torch.fx.Node, Work] = {}
        self._onnx_values: dict[torch.fx.Graph, Mapping[str, Any]] = {}  # by the name of the FX node
        with ExitStack() as hooks:
            for name, method in _HOOKS.items():
                hooks.enter_context(hooked(name, getattr(self, method)))
            try:
                self.model = export(request).model
            except StepFailed as error:
                self.has_raised = True
                if self.at_work.stage == ExportStage.FINISH:  # where torch and onnxscript take turns
                    self.at_work = replace(self.at_work, location=_raiser(error))
            else:
                self.outputs = [output.name for output in self.model.graph.output]

    # The hooks

    def _decompose(self, real: Callable[..., Any], captured: ExportedProgram, registry: Any) -> ExportedProgram:
        self.at_work = Work(ExportStage.DECOMPOSE)
        self._captured, self._registry = captured, registry
        self._decomposed: ExportedProgram = real(captured, registry)  # type promotion will change it in place
        return self._decomposed

    def _promote(self, real: Callable[..., Any], module: torch.fx.GraphModule) -> None:
        self.at_work = _type_promotion()
        real(module)

    def _translate_graph(self, real: Callable[..., Any], graph: torch.fx.Graph, *args: Any, **kwargs: Any) -> Any:
        self._onnx_values[graph] = real(graph, *args, **kwargs)
        self.at_work = Work(ExportStage.FINISH)
        return self._onnx_values[graph]

    def _translate(self, real: Callable[..., Any], model: Any, node: torch.fx.Node, *args: Any, **kwargs: Any) -> None:
        from torch.onnx._internal.exporter import _dispatching

        with our_code():
            function = _dispatching.dispatch(node, self._registry)[0]
            location = translator_location(function) if function else None
            name = location.function if location else ""
            self.at_work = self._works[node] = replace(
                _work_on(node, ExportStage.TRANSLATE), name=name, location=location
            )
        real(model, node, *args, **kwargs)

    def _make_node(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        node, work = real(*args, **kwargs), self.at_work
        if work.location:
            with our_code():
                callers = tuple(dict.fromkeys([work.location, *map(location_of, _translators_at_work())]))
                work.made.append(Translation(node.op_type, work.location, callers[-1], work.origin, callers=callers))
        return node

    # The stages in PyTorch

    def programs(self) -> list[TorchProgram]:
        # Since type promotion has changed the exporter's own, the program before it has to be made again.
        before_promotion = cache(partial(self._decomposed_with, {}))
        return [
            TorchProgram(
                Work(ExportStage.CAPTURE),
                partial(self._run, lambda: self._captured),
                first_departure=self._first_misdescribed,
            ),
            TorchProgram(
                Work(ExportStage.DECOMPOSE), partial(self._run, before_promotion), self._with_one_op_left_whole
            ),
            TorchProgram(
                _type_promotion(),
                partial(self._run, lambda: self._decomposed),
                first_departure=partial(self._first_promoted, before_promotion),
            ),
            TorchProgram(
                _preparation(),
                self._run_by_signature,
                remark="Its passes leave a graph that is right, and a signature that names other outputs.",
            ),
        ]

    def _first_misdescribed(self, inputs: Inputs) -> Work | None:
        """torch.export runs fake tensors, and believes what they say of sizes and of shared memory."""
        values = self._values(self._captured, inputs)
        fakes = {node: node.meta.get("val") for node in values}
        for node in (node for node in values if node.op == "call_function"):
            if _false_claim(node, values[node]) or (_gives_a_view(node, fakes) and not _gives_a_view(node, values)):
                return _fake_kernel(node)
        return None

    def _first_promoted(self, before: Callable[[], ExportedProgram], inputs: Inputs) -> Work | None:
        right = {node.name: value for node, value in self._values(before(), inputs).items()}
        for node, value in self._values(self._decomposed, inputs).items():
            if torch.is_tensor(value) and torch.is_tensor(right.get(node.name)) and _differ(value, right[node.name]):
                work = _work_on(node, ExportStage.DECOMPOSE)
                return replace(_type_promotion(), op=work.op, origin=work.origin)
        return None

    def _with_one_op_left_whole(self) -> Iterator[TorchProgram]:
        used: dict[Any, Work] = {}  # in the order in which they return

        def noting(op: Any, decomposition: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            result = call_theirs(decomposition, *args, **kwargs)
            if result is not NotImplemented and op not in used:
                used[op] = self._work_of_decomposing(op, decomposition)
            return result

        with suppress(StepFailed):
            self._decomposed_with({op: partial(noting, op, function) for op, function in self._table().items()})
        for op, work in used.items():
            yield TorchProgram(work, partial(self._run, partial(self._decomposed_with, {op: None})))

    def _work_of_decomposing(self, op: Any, decomposition: Callable[..., Any]) -> Work:
        node = next((node for node in self._captured.graph.nodes if node.target == op), None)
        work = _work_on(node, ExportStage.DECOMPOSE) if node else Work(ExportStage.DECOMPOSE, op=_op_name(op))
        code = getattr(inspect.unwrap(decomposition), "__code__", None)
        if code is None:  # it is in C++
            return replace(work, name=work.op)
        return replace(work, name=location_of(code).function, location=location_of(code))

    def _table(self) -> dict[Any, Callable[..., Any]]:
        from torch.onnx._internal.exporter import _decomp

        translated = set(_decomp.get_onnx_implemented_overloads(self._registry))
        return _decomp.create_onnx_friendly_decomposition_table(translated)

    def _decomposed_with(self, changes: Mapping[Any, Callable[..., Any] | None]) -> ExportedProgram:
        table = {op: function for op, function in (self._table() | dict(changes)).items() if function}
        with under_test(), torch.fx.experimental._config.patch(backed_size_oblivious=True):
            return self._captured.run_decompositions(table)

    def _run(self, make: Callable[[], ExportedProgram], inputs: Inputs) -> list[Any]:
        program = make()
        values = self._values(program, inputs)
        results = zip(values[program.graph.output_node()], program.graph_signature.output_specs, strict=True)
        return [result for result, spec in results if spec.kind.name == "USER_OUTPUT"]

    def _run_by_signature(self, inputs: Inputs) -> list[Any]:
        """The exporter takes the outputs by their names in the signature, and not from the graph."""
        values = self._values(self._decomposed, inputs)
        named = {node.name: value for node, value in values.items()}
        specs = self._decomposed.graph_signature.output_specs
        results = zip(values[self._decomposed.graph.output_node()], specs, strict=True)
        return [named.get(spec.arg.name, result) for result, spec in results if spec.kind.name == "USER_OUTPUT"]

    def _values(self, program: ExportedProgram, inputs: Inputs) -> dict[torch.fx.Node, Any]:
        interpreter = torch.fx.Interpreter(program.graph_module, garbage_collect_values=False)
        placeholders = self._placeholders(program, inputs)
        with under_test():
            interpreter.run(*placeholders, enable_io_processing=False)
        return interpreter.env

    def _placeholders(self, program: ExportedProgram, inputs: Inputs) -> list[Any]:
        """Copies of all that the program may write to."""
        with under_test():
            values = program._graph_module_flat_inputs(*self._request.arguments(inputs))
        is_copied = (torch.is_tensor(value) and not isinstance(value, torch.nn.Parameter) for value in values)
        return [value.clone() if copies else value for value, copies in zip(values, is_copied, strict=True)]

    # Op by op

    def given(self, inputs: Inputs) -> dict[str, Any]:
        return {name: value for node, value in self._start(inputs).items() if (name := self._name_of(node))}

    def _start(self, inputs: Inputs) -> dict[torch.fx.Node, Any]:
        nodes = self._decomposed.graph.find_nodes(op="placeholder")
        return dict(zip(nodes, self._placeholders(self._decomposed, inputs), strict=True))

    def run_ops(self, inputs: Inputs) -> Iterator[OpRun]:
        values, module = self._start(inputs), self._decomposed.graph_module
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function":
                leaves, structure = pytree.tree_flatten((node.args, node.kwargs))
                operands = [values[leaf] if isinstance(leaf, torch.fx.Node) else leaf for leaf in leaves]
                values[node] = _call(node, structure, operands)
                if node.target is operator.getitem:  # its op answers for the results that are picked
                    continue
                names = {i: self._name_of(leaf) for i, leaf in enumerate(leaves) if torch.is_tensor(operands[i])}
                yield OpRun(
                    self._works[node],
                    self._by_name(node, values[node]),
                    operands,
                    {position: name for position, name in names.items() if name},
                    partial(self._compute, node, structure),
                    _false_claim(node, values[node]),
                )

    def _compute(self, node: torch.fx.Node, structure: Any, operands: Sequence[Any]) -> dict[str, Any]:
        return self._by_name(node, _call(node, structure, operands))

    def _by_name(self, node: torch.fx.Node, result: Any) -> dict[str, Any]:
        return {name: value for one, value in _results_read(node, result) if (name := self._name_of(one))}

    def _name_of(self, node: Any) -> str:
        """In the finished model: the exporter renames values to the last."""
        value = self._onnx_values[self._decomposed.graph].get(getattr(node, "name", ""))
        return getattr(value, "name", None) or ""

    # The passes at the end

    def passes(self, is_in_the_model: bool) -> Iterator[tuple[Work, AbstractContextManager[object]]]:
        for name in () if is_in_the_model else _RENAMINGS:
            location = location_of(pkgutil.resolve_name(name).__code__)
            yield Work(ExportStage.FINISH, name.rpartition(".")[2], location), hooked(name, lambda *_: None)


def translator_location(function: Any) -> CodeLocation:
    """Of a plain function, or of one that onnxscript has wrapped."""
    function = getattr(function, "func", None) or getattr(function, "function", function)
    return location_of(inspect.unwrap(function).__code__)


def _translators_at_work() -> list[CodeType]:
    """The outermost first."""
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = takewhile(lambda frame: frame.f_code is not WatchedDynamo._translate.__code__, stack)
    return [
        frame.f_code
        for frame in inside
        if _TORCHLIB.search(frame.f_code.co_filename) or frame.f_globals.get("__name__") == PLUGIN_MODULE
    ][::-1]


def _type_promotion() -> Work:
    from torch.onnx._internal.fx.passes import InsertTypePromotion

    location = replace(location_of(InsertTypePromotion._run.__code__), function=InsertTypePromotion.__name__)
    return Work(ExportStage.DECOMPOSE, location.function, location)


def _preparation() -> Work:
    location = location_of(pkgutil.resolve_name(_PREPARATION).__code__)
    return Work(ExportStage.DECOMPOSE, location.function, location)


def _raiser(error: StepFailed) -> CodeLocation | None:
    frames = traceback.walk_tb(messages.root_cause(error).__traceback__)
    theirs = [location_of(frame.f_code, line) for frame, line in frames if not is_our_frame(frame)]
    return theirs[-1] if theirs else None


def _work_on(node: torch.fx.Node, stage: ExportStage) -> Work:
    return Work(stage, op=_op_name(node.target), origin=node.meta.get("stack_trace") or "")


def _op_name(op: Any) -> str:
    return str(op.overloadpacket) if hasattr(op, "overloadpacket") else op.__name__


def _call(node: torch.fx.Node, structure: Any, operands: Sequence[Any]) -> Any:
    args, kwargs = pytree.tree_unflatten(operands, structure)
    with under_test():
        return call_theirs(node.target, *args, **kwargs)


def _results_read(node: torch.fx.Node, result: Any) -> list[tuple[torch.fx.Node, Any]]:
    """An op with several results has a node for each one."""
    if not isinstance(result, list | tuple):
        return [(node, result)] if node.users else []
    picks = (user for user in node.users if user.target is operator.getitem and user.users)
    return [(pick, result[pick.args[1]]) for pick in picks]


def _fake_kernel(node: torch.fx.Node) -> Work:
    return replace(_work_on(node, ExportStage.CAPTURE), name=f"the fake kernel of {_op_name(node.target)}")


def _gives_a_view(node: torch.fx.Node, values: Mapping[torch.fx.Node, Any]) -> bool:
    def memories(value: Any) -> set[int]:
        return {tensor.untyped_storage()._cdata for tensor in plain_tensors(value)}

    return bool(memories(values[node]) & memories([values[operand] for operand in node.all_input_nodes]))


def _false_claim(node: torch.fx.Node, result: Any) -> FalseClaim | None:
    for one, real in _results_read(node, result):
        fake = one.meta.get("val")
        if isinstance(real, torch.Tensor) and isinstance(fake, torch.Tensor):
            dtype = str(fake.dtype).removeprefix("torch.")
            if claim := false_claim(_fake_kernel(node), dtype, fake.shape, real):
                return claim
    return None


def _differ(one: torch.Tensor, other: torch.Tensor) -> bool:
    return (one.dtype, one.shape) != (other.dtype, other.shape) or not torch.allclose(one, other, 0, 0, equal_nan=True)
