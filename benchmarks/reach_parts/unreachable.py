"""The functions of onnxscript's torch_lib that no export of a deterministic model in eval mode runs, and why."""

import ast
import importlib.util
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import torch

from generators.catalogue import catalogue
from oracles.exporters.dynamo_tables import FIRST_OPSET, registry_for

Function = tuple[str, str]  # its file, and its name

_COMPILED = "onnxscript compiles them, and Python never runs them"
_UNREGISTERED = "they are not registered"
_NO_TORCHVISION = "they need torchvision"
_OVERRIDDEN = "another function is registered ahead of them"
_NO_TENSOR = "they are for complex operands, and the op takes no tensor"
_DECOMPOSED = "torch decomposes the op first"
_TRAINING = "they are for training"
_RANDOM = "their values are random"
# A function with several ops or callers takes the last reason that any of them has. "" stands for reachable.
_ORDER = (_UNREGISTERED, _NO_TORCHVISION, _OVERRIDDEN, _NO_TENSOR, _DECOMPOSED, _TRAINING, _RANDOM, "")

_UPDATES_STATISTICS = "aten::_native_batch_norm_legit_functional"  # no tag says so
_SWITCHES = {"train", "training", "dropout_p"}  # with these an op is tagged as random, though it need not be


def in_torch_lib(paths: Mapping[str, Path]) -> dict[Function, str]:
    nodes = [(file, node) for file, path in paths.items() for node in _definitions(ast.parse(path.read_text("utf-8")))]
    reasons = {(file, node.name): _UNREGISTERED for file, node in nodes}
    if not importlib.util.find_spec("torchvision"):
        reasons |= {function: _NO_TORCHVISION for function in reasons if function[0] == "vision.py"}
    named = defaultdict(list)
    for file, node in nodes:
        named[node.name].append((file, node.name))
    callees = defaultdict(set)
    for file, node in nodes:
        for inner in ast.walk(node):  # any mention counts, of a function in any file
            callees[file, node.name].update(named.get(getattr(inner, "id", getattr(inner, "attr", "")), ()))
    pending = [*reasons.items(), *((function, reason) for function, reason in _registered() if function in reasons)]
    settled: dict[Function, str] = {}
    while pending:
        function, reason = pending.pop()
        if function not in settled or _ORDER.index(reason) > _ORDER.index(settled[function]):
            settled[function] = reason
            pending += [(callee, reason) for callee in callees[function]]
    compiled = {(file, node.name): _is_compiled(node) for file, node in nodes}  # the last of a name decides
    settled |= {function: _COMPILED for function in compiled if compiled[function]}
    return {function: reason for function, reason in settled.items() if reason}


def _definitions(scope: ast.Module | ast.If) -> Iterator[ast.FunctionDef]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.FunctionDef):
            yield node
        elif isinstance(node, ast.If):
            yield from _definitions(node)


def _is_compiled(node: ast.FunctionDef) -> bool:
    """Its `if` becomes an ONNX `If`."""
    decorators = map(ast.unparse, node.decorator_list)
    return any(one.startswith("torch_op") and "trace_only=True" not in one for one in decorators)


def _registered() -> Iterator[tuple[Function, str]]:
    catalogue()  # the registry holds only the ops of libraries that are imported
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of each op that torchvision would add
    for opset in range(FIRST_OPSET, onnx.defs.onnx_opset_version() + 1):
        for entries in registry_for(opset).functions.values():
            for entry in entries:
                first = next(one for one in entries if one.is_complex == entry.is_complex)  # as the exporter picks
                yield _function(entry.onnx_function), _why_never_called(entry) if entry is first else _OVERRIDDEN


def _function(translation: Any) -> Function:
    python = getattr(translation, "func", None) or getattr(translation, "function", translation)
    package, _, module = python.__module__.rpartition(".")
    return (f"{module}.py" if package.endswith("torch_lib.ops") else ""), python.__name__


def _why_never_called(entry: Any) -> str:
    op = entry.fx_target
    if not isinstance(op, torch._ops.OpOverload):
        return ""
    arguments = op._schema.arguments
    if entry.is_complex and not any("Tensor" in str(one.type) for one in arguments):
        return _NO_TENSOR
    may_alias = torch.Tag.maybe_aliasing_or_mutating in op.tags or any(one.alias_info for one in arguments)
    is_composite = torch._C._dispatch_has_kernel(op.name()) and op._can_decompose()
    # Export keeps a composite op whole only if it cannot alias, or is dropout.
    if may_alias and is_composite and op is not torch.ops.aten.dropout.default:
        return _DECOMPOSED
    if "_backward" in op.name() or op.name() == _UPDATES_STATISTICS:
        return _TRAINING
    if torch.Tag.nondeterministic_seeded in op.tags and not _SWITCHES & {one.name for one in arguments}:
        return _RANDOM
    return ""
