"""Watches the TorchScript exporter: the tracer, the JIT's passes, and the symbolic function of each node."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import CodeType, FrameType
from typing import Any

import onnx
import torch
from torch.utils import _pytree as pytree

from generators.eager.aten_mode import is_special
from generators.eager.execution import dtype_name
from generators.origins import is_our_frame, our_code
from oracles.exporters.base import Default, Export, Feed, Inputs, Request, location_of
from oracles.exporters.jit_interpreter import Interpreter, LoneNode, by_name, copied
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
from oracles.onnx_graphs.graphs import shape_of
from oracles.results.blame import IMPLICIT_CASTS_PASS, ExportStage, Machinery, NamedCause, Translation
from oracles.stages import StepFailed, under_test

SYMBOLIC_FILES = re.compile(r"symbolic_opset\d+\.py$")
WITH_HELPERS = re.compile(r"symbolic_(opset\d+|helper)\.py$")

# What these leave can still be run in PyTorch.
_PASSES_ON_OPS = (
    "_jit_pass_constant_propagation",
    "_jit_pass_cse",
    "_jit_pass_canonicalize_graph_fuser_ops",
    "_jit_pass_peephole",
    "_jit_pass_fuse_addmm",
)
_REMOVE_WRITES = "_jit_pass_onnx_remove_inplace_ops_for_onnx"
_PREPARING_PASSES = (_REMOVE_WRITES, "_jit_pass_onnx_preprocess", "_jit_pass_erase_number_types")
_PEEPHOLE = "_jit_pass_onnx_peephole"
_LATER_PASSES = {
    _PEEPHOLE: ExportStage.OPTIMIZE,
    "_jit_pass_onnx_eval_peephole": ExportStage.OPTIMIZE,
    "_jit_pass_onnx_constant_fold": ExportStage.OPTIMIZE,
    "_jit_pass_onnx_deduplicate_initializers": ExportStage.OPTIMIZE,
    "_jit_pass_onnx_cast_all_constant_to_floating": ExportStage.OPTIMIZE,
    "_jit_pass_onnx_graph_shape_type_inference": ExportStage.FINISH,
    "_jit_pass_onnx_assign_output_shape": ExportStage.FINISH,
}
_PASSES = {
    **dict.fromkeys((*_PASSES_ON_OPS, *_PREPARING_PASSES), ExportStage.DECOMPOSE),
    IMPLICIT_CASTS_PASS: ExportStage.OPTIMIZE,
    **_LATER_PASSES,
}
INSIDE = "torch.onnx._internal.torchscript_exporter"
_HOOKS = {
    f"{INSIDE}.utils._create_jit_graph": "_capture",
    "torch._C._jit_pass_onnx": "_translate_graph",
    f"{INSIDE}.utils._run_symbolic_function": "_translate",
    f"{INSIDE}.jit_utils._add_op": "_make_node",
}
PRIVATE_NAMES = (*_HOOKS, *(f"torch._C.{name}" for name in _PASSES))

_PICKS = ("prim::ListUnpack", "aten::__getitem__")  # the op that has made the list answers for what they give
_TRACED, _WRITTEN = "traced", "written"  # how the names start that values are given here
_OUTPUTS = ""  # stands for the graph's outputs, among the readers of a value


@dataclass
class _Translated:
    """How the graph that reaches the symbolic functions goes into the model. Values go by their names in the trace."""

    onnx_names: dict[str, str] = field(default_factory=dict)
    works: dict[str, Work] = field(default_factory=dict)  # that make each value
    reads: dict[str, list[str]] = field(default_factory=dict)  # of the node that makes each value
    mistyped: set[str] = field(default_factory=set)  # lists of integers that have become tensors of something else


class WatchedTorchScript(WatchedExport):
    def __init__(self, export: Callable[[Request], Export], request: Request, feeds: Sequence[Feed]) -> None:
        self._request, self._feeds = request, feeds
        self.at_work = Work(ExportStage.CAPTURE)
        self._graphs: list[tuple[Work, Any]] = []  # the trace, and what each pass that changes it leaves
        self._translated = _Translated()
        self._passes_run: set[str] = set()
        self._passes_in_the_model = [IMPLICIT_CASTS_PASS]
        self._depth = 0  # of symbolic functions, which nest for the nodes of a block
        with ExitStack() as hooks:
            for name, method in _HOOKS.items():
                hooks.enter_context(hooked(name, getattr(self, method)))
            for name, stage in _PASSES.items():
                hooks.enter_context(hooked(f"torch._C.{name}", partial(self._run_pass, Work(stage, name))))
            try:
                export(request)
            except StepFailed:
                self.has_raised = True

    # The hooks

    def _capture(self, real: Callable[..., Any], *args: Any) -> Any:
        graph, self._parameters, *rest = real(*args)
        with our_code():
            torch._C._jit_pass_inline(graph)  # the exporter's own next step
            _name_the_results(_TRACED, graph.nodes())
            self._graphs.append((self.at_work, graph.copy()))
        self.at_work = Work(ExportStage.DECOMPOSE)
        return graph, self._parameters, *rest

    def _run_pass(self, work: Work, real: Callable[..., Any], graph: Any, *args: Any) -> Any:
        self.at_work = work
        self._passes_run.add(work.name)
        result = real(graph, *args)
        if work.name in _PASSES_ON_OPS:
            self._graphs.append((work, graph.copy()))
        elif work.name == _REMOVE_WRITES:
            with our_code():
                _name_the_replacements(self._graphs[-1][1], graph)
        self.at_work = Work(work.stage)
        return result

    def _translate_graph(self, real: Callable[..., Any], graph: Any, export_type: Any) -> Any:
        """First a copy, in which every value is an output: those can be followed through any pass."""
        with our_code():
            placeholders = graph.findAllNodes("onnx::Placeholder", False)
            _name_the_results(_WRITTEN, (node for node in placeholders if node.s("name").endswith("_")))
            copy = graph.copy()
            self._translated.reads = _reads_by_result(copy)
            values = [value for node in copy.nodes() for value in node.outputs() if _can_be_compared(value)]
            count, inputs = len(list(copy.outputs())), [value.debugName() for value in self._graphs[0][1].inputs()]
            names = [value.debugName() for value in values]
            for value in values:
                copy.registerOutput(value)
        with suppress(StepFailed), under_test():  # if the graph itself fails too, it does so below
            translated = real(copy, export_type)
            torch._C._jit_pass_onnx_scalar_type_analysis(translated, True, self._request.opset)
            if any(node.kind().startswith("prim::List") for node in translated.nodes()):  # ONNX has no such nodes
                self._passes_in_the_model.append(_PEEPHOLE)
                call_theirs(torch._C._jit_pass_onnx_peephole, translated, self._request.opset, False)
            self.model = _as_model(translated, self._request.opset, export_type)
        if self.model:
            outputs = [value.name for value in self.model.graph.output]
            self.outputs = outputs[:count]
            self._translated.onnx_names = dict(zip(names, outputs[count:], strict=False))
            self._translated.onnx_names |= zip(inputs, (value.name for value in self.model.graph.input), strict=False)
        self._depth = 0
        result = real(graph, export_type)
        self.at_work = Work(ExportStage.OPTIMIZE)
        return result

    def _translate(self, real: Callable[..., Any], graph: Any, block: Any, node: Any, *args: Any) -> Any:
        if not self._depth:
            with our_code():
                self.at_work = self._work_on(node)
        self._depth += 1
        results = real(graph, block, node, *args)
        self._depth -= 1
        with our_code():
            if _is_mistyped(node, results):
                self._translated.mistyped.add(node.output().debugName())
        return results

    def _work_on(self, node: Any) -> Work:
        works = self._translated.works
        if node.kind() in _PICKS and node.inputsAt(0).debugName() in works:
            work = works[node.inputsAt(0).debugName()]
        else:
            op = _kind_of(node)
            location = _symbolic_function(op, self._request.opset)
            name = location.function if location else ""
            work = Work(ExportStage.TRANSLATE, name, location, _op_name(op), node.sourceRange())
        works |= dict.fromkeys((value.debugName() for value in node.outputs()), work)
        return work

    def _make_node(self, real: Callable[..., Any], context: Any, opname: str, *args: Any, **kwargs: Any) -> Any:
        with our_code():
            if translation := translation_of(sys._getframe(), context, opname, kwargs):
                self.at_work.made.append(translation)
        return real(context, opname, *args, **kwargs)

    # The stages in PyTorch

    def programs(self) -> list[TorchProgram]:
        return [TorchProgram(work, partial(self._run, graph)) for work, graph in self._graphs]

    def _run(self, graph: Any, inputs: Inputs) -> list[Any]:
        return Interpreter(graph, self._graph_inputs(inputs)).finish()

    def _graph_inputs(self, inputs: Inputs) -> list[Any]:
        """Copies of all that the graph may write to."""
        leaves = pytree.tree_leaves(inputs)
        values = [feed.value if isinstance(feed, Default) else leaves[feed] for feed in self._feeds]
        if not isinstance(self._request.module, torch.jit.ScriptModule):  # the tracer makes tensors of numbers
            values = torch.jit._flatten(tuple(values))[0]
        weights = (one if isinstance(one, torch.nn.Parameter) else one.clone() for one in self._parameters)
        return [*copied(values), *weights]

    # Op by op

    def given(self, inputs: Inputs) -> dict[str, Any]:
        return self._in_the_model(by_name(self._graphs[0][1].inputs(), self._graph_inputs(inputs)))

    def run_ops(self, inputs: Inputs) -> Iterator[OpRun]:
        """The trace itself is run. What the passes have changed since then is matched to it by name."""
        graph = self._graphs[0][1]
        run = Interpreter(graph, self._graph_inputs(inputs))
        has_writes = any(LoneNode(node).writes for node in graph.nodes())
        for node in graph.nodes():
            results = [value.debugName() for value in node.outputs()]
            yield from self._written_since(run, node.inputs(), results[0]) if results else ()
            work, lone = self._translated.works.get(results[0]) if results else None, LoneNode(node)
            if work is None or not self._in_the_model(dict.fromkeys(results)):
                run.step(lone)
                continue
            leaves, structure = pytree.tree_flatten(run.operands(lone))
            names = self._in_the_model({run.name_of(leaf): position for position, leaf in enumerate(leaves)})
            operands = copied(leaves) if has_writes else leaves
            run.step(lone)
            computed = self._in_the_model({name: run.values[name] for name in results})
            yield OpRun(
                work,
                copied(computed) if has_writes else computed,
                operands,
                {position: name for name, position in names.items()},
                partial(self._compute, lone, structure),
                self._false_claim(work, computed),
                misleader=_for_its_twin(lone, work, pytree.tree_unflatten(operands, structure))
                if lone.writes
                else None,
                mistyped_argument=self._mistyped_argument(results[0]),
            )
        yield from self._written_since(run, graph.outputs(), _OUTPUTS)

    def _mistyped_argument(self, result: str) -> Work | None:
        translated = self._translated
        mistyped = (name for name in translated.reads.get(result, ()) if name in translated.mistyped)
        return next(map(translated.works.get, mistyped), None)

    def _false_claim(self, work: Work, results: Mapping[str, Any]) -> FalseClaim | None:
        for name, real in results.items():
            if name in self._inferred and torch.is_tensor(real) and not is_special(real):
                node, shape = self._inferred[name]
                site = NamedCause(Machinery.SHAPE_INFERENCE, node)
                claimant = replace(work, name=site.key, made=[], site=site)
                if claim := false_claim(claimant, dtype_name(real), shape, real):
                    return claim
        return None

    @cached_property
    def _inferred(self) -> dict[str, tuple[str, Sequence[int | None] | None]]:
        """The type of the node that makes each value, and the shape that the exporter has inferred for it."""
        assert self.model is not None
        makers = {name: node.op_type for node in self.model.graph.node for name in node.output}
        return {one.name: (makers[one.name], shape_of(one)) for one in self.model.graph.output if one.name in makers}

    def _compute(self, lone: LoneNode, structure: Any, operands: Sequence[Any]) -> dict[str, Any]:
        results = lone(pytree.tree_unflatten(copied(operands) if lone.writes else operands, structure))
        return self._in_the_model(by_name(lone.node.outputs(), results))

    def _written_since(self, run: Interpreter, reads: Any, reader: str) -> Iterator[OpRun]:
        """ONNX has no writes. What a node reads in the place of a tensor that was written to has to show them."""
        for value, instead in zip(reads, self._translated.reads.get(reader, ()), strict=False):
            if write := run.last_write_to(value.debugName()):
                work = Work(ExportStage.DECOMPOSE, _REMOVE_WRITES, None, _op_name(write.kind()), write.sourceRange())
                if instead.startswith(_WRITTEN):  # an assignment to elements, which has a translation
                    work = self._translated.works.get(instead, work)
                yield OpRun(work, self._in_the_model({instead: copied(run.values[value.debugName()])}))

    def _in_the_model(self, values: Mapping[str, Any]) -> dict[str, Any]:
        names = self._translated.onnx_names
        return {names[name]: value for name, value in values.items() if name in names}

    # The passes on ONNX nodes

    def passes(self, is_in_the_model: bool) -> Iterator[tuple[Work, AbstractContextManager[object]]]:
        for name in self._passes_in_the_model if is_in_the_model else _LATER_PASSES:
            if name in self._passes_run:
                # Those that change the weights return them, and take them as their second argument.
                yield (
                    Work(_PASSES[name], name),
                    hooked(f"torch._C.{name}", lambda _, graph, weights=None, *rest: weights),
                )


def translation_of(frame: FrameType, context: Any, opname: str, attributes: Mapping[str, Any]) -> Translation | None:
    """For a node that is being added in this frame."""
    node = opname.rpartition("::")[2]
    callers = tuple(map(location_of, _symbolic_stack(frame, with_helpers=node == "Cast")))
    if not callers:
        return None
    traced, to = context.original_node, attributes.get("to_i")  # an autograd function's symbolic has no traced node
    origin = traced.sourceRange() if traced is not None else ""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(int(to)).name if to and int(to) else ""
    if torch.is_tensor(constant := attributes.get("value_t")) and node == "Constant":
        dtype = dtype_name(constant)
    return Translation(node, callers[0], callers[-1], origin, dtype, callers)


def _symbolic_stack(frame: FrameType | None, with_helpers: bool) -> list[CodeType]:
    """The symbolic functions at work, the outermost first: torch's own, or ones registered from outside."""
    codes, helpers = [], []
    while frame and frame.f_code.co_name not in ("_run_symbolic_function", "_run_symbolic_method"):
        code = frame.f_code
        is_foreign = not frame.f_globals.get("__name__", "torch.").startswith("torch.") and not is_our_frame(frame)
        is_wrapper = code.co_name.startswith(("wrap", "<"))
        files = WITH_HELPERS if with_helpers else SYMBOLIC_FILES
        if is_foreign or (files.search(code.co_filename) and not is_wrapper):
            codes.append(code)
        elif code.co_filename.endswith("symbolic_helper.py") and not is_wrapper:
            helpers.append(code)
        frame = frame.f_back
    codes = codes or helpers[-1:]  # some symbolic functions are made by a helper
    return codes[::-1] if frame else []


def _symbolic_function(kind: str, opset: int) -> Any:
    from torch.onnx._internal.torchscript_exporter.registration import registry

    group = registry.get_function_group(kind.removesuffix("_"))
    code = getattr(inspect.unwrap(group.get(opset)), "__code__", None) if group else None
    return location_of(code) if code else None


def _is_mistyped(node: Any, result: Any) -> bool:
    if node.kind() != "prim::Constant" or str(node.output().type()) != "List[int]":
        return False
    made = result.type() if isinstance(result, torch.Value) else None
    return isinstance(made, torch.TensorType) and made.scalarType() != "Long"


def _op_name(kind: str) -> str:
    return kind.replace("::", ".")


def _for_its_twin(lone: LoneNode, work: Work, operands: Sequence[Any]) -> Work | None:
    """An in-place op is translated as the op without the underscore, whose result may have another dtype."""
    with suppress(StepFailed):
        if LoneNode(lone.node, lone.node.kind().removesuffix("_"))(copied(operands))[0].dtype != operands[0].dtype:
            return replace(
                work,
                stage=ExportStage.DECOMPOSE,
                name=_REMOVE_WRITES,
                location=None,
                op=_op_name(lone.node.kind()),
                made=[],
            )
    return None


def _name_the_results(prefix: str, nodes: Any) -> None:
    """A pass that replaces a node mostly hands the names of its results on."""
    for number, value in enumerate(value for node in nodes for value in node.outputs()):
        value.setDebugName(f"{prefix}_{number}")


def _name_the_replacements(before: Any, after: Any) -> None:
    """The pass that removes writes hands no names on. Its new nodes are in the order of the old ones."""
    kept = {value.debugName() for node in after.nodes() for value in node.outputs()}
    lost: dict[str, list[str]] = {}
    for node in before.nodes():
        if node.outputsSize() == 1 and (name := node.output().debugName()).startswith(_TRACED) and name not in kept:
            lost.setdefault(node.kind().removesuffix("_"), []).append(name)
    new: dict[str, list[Any]] = {}
    for node in after.nodes():
        if node.outputsSize() == 1 and not node.output().debugName().startswith(_TRACED):
            new.setdefault(_kind_of(node).removesuffix("_"), []).append(node.output())
    for kind, values in new.items():
        if len(values) == len(lost.get(kind, ())):
            for value, name in zip(values, lost[kind], strict=True):
                value.setDebugName(name)


def _kind_of(node: Any) -> str:
    """An assignment to elements reaches the symbolic functions wrapped in a placeholder."""
    return f"aten::{node.s('name')}" if node.kind() == "onnx::Placeholder" else str(node.kind())


def _reads_by_result(graph: Any) -> dict[str, list[str]]:
    reads = {_OUTPUTS: [value.debugName() for value in graph.outputs()]}
    for node in graph.nodes():
        reads |= {value.debugName(): [one.debugName() for one in node.inputs()] for value in node.outputs()}
    return reads


def _can_be_compared(value: Any) -> bool:
    is_named = re.fullmatch(rf"({_TRACED}|{_WRITTEN})_\d+", value.debugName())
    is_computed = value.node().kind() != "prim::Constant"
    return bool(is_named and is_computed and value.uses()) and value.type().kind() == "TensorType"


def _as_model(graph: Any, opset: int, export_type: Any) -> onnx.ModelProto:
    """Its weights are inputs."""
    torch._C._jit_pass_dce_allow_deleting_nodes_with_side_effects(graph)
    return onnx.load_from_string(
        call_theirs(graph._export_onnx, {}, opset, {}, False, export_type, True, True, {}, True, "", {})[0]
    )
