"""The ATen ops that each installed exporter registers, and which of them the catalogue reaches."""

import random
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import torch

from generators.catalogue import catalogue
from generators.eager import execution
from generators.eager.recorder import AtenRecorder
from generators.grow.builder import grow
from generators.grow.recipe import Recipe
from generators.program.program import Program

_SAMPLES = 100  # of one op, at most
_PATIENCE = 3  # an op that shows variety gets more samples: this many, times the square of those that were new

# A reason, and the ops that it excuses. An op that the catalogue reaches needs no excuse.
EXCLUSIONS = {
    "random": r"rand.*|bernoulli|multinomial|normal.*|_sample_dirichlet|_standard_gamma",
    "uninitialized memory": r"(new_)?empty.*",
    "training only": r".*_backward|.*dropout_|_native_batch_norm_legit_functional",
    "runs on a GPU only": r"_scaled_dot_product_(flash|efficient)_attention|_grouped_mm|is_pinned",
    "returns a Python bool": r"allclose|equal|is_nonzero|is_floating_point",
    "only torch.jit.script emits it, and programs are traced": (
        r"Delete|__(contains|getitem|is|isnot|not)_|__(derive_index|range_length|interpolate)|_set_item|append|insert"
        r"|pop|len|list|dim|tensor|as_tensor|floordiv|conv(_transpose)?[123]d"
    ),
    "not an ATen op, though registered as one": r"get_pool_ceil_padding|_floor_divide",
}


@dataclass(frozen=True)
class Reach:
    """One exporter's registered ATen ops, in three sorted parts."""

    exporter: str
    reached: tuple[str, ...]
    missing: tuple[str, ...]
    excluded: dict[str, str]  # op to reason

    @property
    def share(self) -> float:
        """Of the ops that are not excluded."""
        return len(self.reached) / (len(self.reached) + len(self.missing))


def reach(exporter: str) -> Reach:
    """Measured by running samples of every declaration, which takes some seconds."""
    registered, observe = _EXPORTERS[exporter]
    names, seen = registered(), set[str]()
    for op in catalogue():
        seen |= _ops_behind(op, observe, _PATIENCE)
    # A rare argument or spelling may have been passed over, so ops with a name like a missing one get a longer look.
    stems = {name.strip("_") for name in names - seen}
    for op in catalogue():
        if any(op in (stem, stem.removesuffix("_dim"), f"bitwise_{stem}") for stem in stems):
            seen |= _ops_behind(op, observe, _SAMPLES)
    reasons = {name: why for name in sorted(names - seen) for why, ops in EXCLUSIONS.items() if re.fullmatch(ops, name)}
    return Reach(exporter, tuple(sorted(names & seen)), tuple(sorted(names - seen - set(reasons))), reasons)


def _ops_behind(op: str, observe: Callable[[Program], set[str]], patience: int) -> set[str]:
    seen, news = set[str](), 0
    for count, program in enumerate(_samples(op)):
        found = observe(program)
        news += not found <= seen
        seen |= found
        if count >= patience * max(news, 1) ** 2:
            break
    return seen


def _samples(op: str) -> Iterator[Program]:
    below = random.Random(op).randrange
    recipe = Recipe(1, (), (op,), ("float32", "float32", "int64", "bool"), dynamic=0, fresh=0)
    return filter(None, (grow(below, recipe) for _ in range(_SAMPLES)))


def _torchscript_registry() -> set[str]:
    from torch.onnx._internal import torchscript_exporter as package

    for version in range(7, torch.onnx._constants.ONNX_TORCHSCRIPT_EXPORTER_MAX_OPSET + 1):
        __import__(f"{package.__name__}.symbolic_opset{version}")  # registers on import
    names = package.registration.registry.all_functions()
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def _dynamo_registry() -> set[str]:
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    functions = ONNXRegistry.from_torchlib(torch.onnx._constants.ONNX_MAX_OPSET).functions
    # The keys are names such as "aten::add.Tensor", or in older versions the overloads themselves.
    found = (re.match(r"aten(?:::|\.)(\w+)", str(target)) for target in functions)
    return {match[1] for match in found if match}


def _traced(program: Program) -> set[str]:
    """What the tracer hands to the TorchScript exporter, which takes `add_` for `add` and `__or__` for `__or_`."""
    if program.has_bodies:
        return set()
    with warnings.catch_warnings(), suppress(RuntimeError, TypeError):  # some ops cannot be traced
        warnings.simplefilter("ignore")
        graph, _ = torch.jit._get_trace_graph(execution.build_module(program), execution.input_sets(program)[0])
        names = {node.kind().removeprefix("aten::") for node in graph.nodes()}
        return names | {name.removesuffix("_") for name in names}
    return set()


def _dispatched(program: Program) -> set[str]:
    """torch.export keeps an op that has a translation and decomposes the others, so each level of a call counts."""
    with AtenRecorder() as recorder:
        execution.build_module(program)(*execution.input_sets(program)[0])
    called = {
        call.spelling.removeprefix("torch.").removeprefix("F.").strip(".").replace(".", "_") for call in program.calls
    }
    return {step.function.overloadpacket.__name__ for step in recorder.calls} | called | _traced(program)


_EXPORTERS = {"torchscript": (_torchscript_registry, _traced), "dynamo": (_dynamo_registry, _dispatched)}


def reach_as_data(exporter: str) -> dict[str, Any]:
    """For the main process, which must not import this module."""
    found = reach(exporter)
    return asdict(found) | {"reached": sorted(found.reached), "missing": sorted(found.missing)}
