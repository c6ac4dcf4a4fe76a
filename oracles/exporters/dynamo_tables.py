"""The tables that every dynamo export builds again, built once. Most of a small export's time goes to them."""

import copy
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from oracles.exporters.swapping import swapped

FIRST_OPSET = 18

_INSIDE = "torch.onnx._internal.exporter"  # imported late: it takes seconds
_BUILD_REGISTRY = f"{_INSIDE}._registration.ONNXRegistry.from_torchlib"
_PICK_BY_OPSET = f"{_INSIDE}._registration.ONNXRegistry._cleanup_registry_based_on_opset_version"
_BUILD_TABLE = f"{_INSIDE}._decomp.create_onnx_friendly_decomposition_table"
_LIST_OPS = "torch._export.utils._materialize_cpp_cia_ops"
_SPLIT_TABLE = "torch.export.exported_program._split_decomp_table_to_cia_and_python_decomp"
_OVERRIDE = "torch.export.exported_program._override_composite_implicit_decomp"
_FAKE_KERNELS = "torch._subclasses.fake_impls.op_implementations_dict"
PRIVATE_NAMES = (_BUILD_REGISTRY, _PICK_BY_OPSET, _BUILD_TABLE, _LIST_OPS, _SPLIT_TABLE, _OVERRIDE, _FAKE_KERNELS)

Table = Mapping[Any, Callable[..., Any]]  # by op


@contextmanager
def held_tables() -> Iterator[None]:
    with ExitStack() as swaps:
        for name, stand_in in _stand_ins().items():
            swaps.enter_context(swapped(name, stand_in))
        yield


def forget_decompositions() -> None:
    """For when a user's code has run, which may have added ops or changed the exporter."""
    _decompositions.clear()
    _stand_ins.cache_clear()
    _theirs.cache_clear()


@cache
def registry_for(opset: int) -> Any:
    registry = copy.copy(_registry_of_every_opset())
    registry._opset_version = max(opset, FIRST_OPSET)
    _theirs(_PICK_BY_OPSET)(registry)
    return registry


@cache
def _registry_of_every_opset() -> Any:
    build = _theirs(_BUILD_REGISTRY)
    with swapped(_PICK_BY_OPSET, lambda _: None):
        return build(FIRST_OPSET)


@dataclass(frozen=True)
class Decompositions:
    """For one set of translated ops. Composite ops are decomposed by their kernels, and the others by the tracer."""

    whole: Table
    of_composites: Table
    of_the_others: Table
    _kernels: Mapping[Any, tuple[dict[Any, Any], dict[Any, Any]]]  # of each composite op, with their dispatch cache
    _fake_kernels: Table

    @contextmanager
    def overriding_composites(self) -> Iterator[None]:
        """To the same effect as torch's own, which registers each kernel anew."""
        usual = [op.py_kernels for op in self._kernels]
        fake_kernels = _theirs(_FAKE_KERNELS)
        added = {op: kernel for op, kernel in self._fake_kernels.items() if op not in fake_kernels}
        fake_kernels.update(added)
        for op, (kernels, dispatch_cache) in self._kernels.items():
            op.py_kernels, op._dispatch_cache = kernels, dispatch_cache
        try:
            yield
        finally:
            for op, kernels in zip(self._kernels, usual, strict=True):
                op.py_kernels, op._dispatch_cache = kernels, {}
            for op in added:
                del fake_kernels[op]


_decompositions: dict[frozenset[Any], Decompositions] = {}


def decompositions_beside(translated: frozenset[Any]) -> Decompositions:
    if translated not in _decompositions:
        whole = _theirs(_BUILD_TABLE)(set(translated))
        composites, others = _theirs(_SPLIT_TABLE)(dict(whole))
        with _theirs(_OVERRIDE)(composites):
            kernels = {op: (dict(op.py_kernels), dict[Any, Any]()) for op in composites}
            fake_kernels = {op: _theirs(_FAKE_KERNELS)[op] for op in composites}
        _decompositions[translated] = Decompositions(whole, composites, others, kernels, fake_kernels)
    return _decompositions[translated]


@cache
def _theirs(name: str) -> Any:
    return pkgutil.resolve_name(name)


@cache
def _stand_ins() -> dict[str, Any]:
    for name in PRIVATE_NAMES:  # before any is swapped
        _theirs(name)
    return {
        _BUILD_REGISTRY: staticmethod(_copy_of_a_registry),
        _BUILD_TABLE: lambda translated: dict(decompositions_beside(frozenset(translated)).whole),
        _LIST_OPS: cache(_theirs(_LIST_OPS)),
        _SPLIT_TABLE: _split,
        _OVERRIDE: _override,
    }


def _copy_of_a_registry(opset_version: int = FIRST_OPSET) -> Any:
    """A user's translations are added to it."""
    registry = copy.copy(registry_for(opset_version))
    registry.functions = {target: list(metas) for target, metas in registry.functions.items()}
    return registry


def _split(table: Table) -> tuple[Table, Table]:
    """Blame and `--fix` export with tables of their own, which take torch's way."""
    for held in _decompositions.values():
        if table == held.whole:
            return held.of_composites, dict(held.of_the_others)
    parts: tuple[Table, Table] = _theirs(_SPLIT_TABLE)(table)
    return parts


def _override(composites: Table) -> AbstractContextManager[None]:
    for held in _decompositions.values():
        if composites is held.of_composites:
            return held.overriding_composites()
    theirs: AbstractContextManager[None] = _theirs(_OVERRIDE)(composites)
    return theirs
