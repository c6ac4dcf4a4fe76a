"""An export that was watched from stage to stage, so that each stage can be tried by itself."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any
from unittest import mock

import onnx
import torch

from oracles.checks.compare import fits
from oracles.results.blame import ExportStage, Site, Translation
from oracles.results.failures import CodeLocation

Inputs = tuple[Any, ...]

# Compiled code has no frames, so a `ValueError` of its own would pass for one of its caller's. This frame is nobody's.
call_theirs: Callable[..., Any] = eval("lambda function, /, *args, **kwargs: function(*args, **kwargs)", {})


@dataclass(frozen=True, eq=False)
class Work:
    """What one function or pass of an exporter does for one export."""

    stage: ExportStage
    name: str = ""
    location: CodeLocation | None = None  # compiled code has none
    op: str = ""  # the ATen op that it is for
    origin: str = ""  # the stack at which that op was captured
    made: list[Translation] = field(default_factory=list)
    site: Site | None = None  # if it is neither a function nor a pass


@dataclass(frozen=True)
class TorchProgram:
    """What a stage has made of the model, in a form that PyTorch still runs."""

    maker: Work
    run: Callable[[Inputs], list[Any]]  # raises `StepFailed`
    # The same with one function of that stage left out, the innermost first. Costly.
    variants: Callable[[], Iterator["TorchProgram"]] = lambda: iter(())
    # The work on the first op at which it goes wrong, if that can be told. Raises `StepFailed`.
    first_departure: Callable[[Inputs], Work | None] = lambda _: None
    remark: str = ""  # for the evidence, should this be the first that is wrong


@dataclass(frozen=True)
class FalseClaim:
    """The exporter takes a result to have a shape or a dtype that it has not, and builds on that."""

    claimant: Work
    claimed: str
    actual: str


def false_claim(claimant: Work, dtype: str, sizes: Sequence[object] | None, real: torch.Tensor) -> FalseClaim | None:
    """A size that is no number claims nothing."""
    own = str(real.dtype).removeprefix("torch.")
    numbers = None if sizes is None else [size if isinstance(size, int) else None for size in sizes]
    if dtype == own and fits(numbers, real.shape):
        return None
    return FalseClaim(claimant, f"{dtype}{list(sizes or ())}", f"{own}{list(real.shape)}")


@dataclass(frozen=True)
class OpRun:
    """One op of the program that is translated, as PyTorch runs it. Values go by their names in the ONNX model."""

    work: Work
    results: Mapping[str, Any]  # only those that something reads
    operands: Sequence[Any] = ()  # flattened
    operand_names: Mapping[int, str] = field(default_factory=dict)  # of the tensors among them, by position
    compute: Callable[[Sequence[Any]], Mapping[str, Any]] | None = None  # on other operands; raises `StepFailed`
    false_claim: FalseClaim | None = None
    # What answers for a wrong dtype, if the translation is right for the op that it was written for.
    misleader: Work | None = None
    mistyped_argument: Work | None = None  # what has given one of its constant arguments a wrong dtype


class WatchedExport(ABC):
    has_raised = False
    at_work: Work  # when it ended
    model: onnx.ModelProto | None = None  # as translated; its outputs may be more than the real ones
    outputs: Sequence[str] = ()

    @abstractmethod
    def programs(self) -> Sequence[TorchProgram]:
        """In the order of the stages."""

    @abstractmethod
    def given(self, inputs: Inputs) -> Mapping[str, Any]:
        """The inputs of `model`. May raise `StepFailed`."""

    @abstractmethod
    def run_ops(self, inputs: Inputs) -> Iterator[OpRun]:
        """May raise `StepFailed`."""

    @abstractmethod
    def passes(self, is_in_the_model: bool) -> Iterator[tuple[Work, AbstractContextManager[object]]]:
        """The passes over the ONNX nodes that `model` has had, or the later ones, each with what switches it off."""


def has_all(names: tuple[str, ...]) -> bool:
    """Whether this version of torch has these private names."""
    return not first_missing(names)


@cache
def first_missing(names: tuple[str, ...]) -> str:
    for name in names:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            return name
    return ""


def hooked(name: str, hook: Callable[..., Any]) -> AbstractContextManager[object]:
    """While active, `hook` is called in the place of the function of this name, which it gets before the arguments."""
    real = partial(call_theirs, pkgutil.resolve_name(name))
    return mock.patch(name, lambda *args, **kwargs: hook(real, *args, **kwargs))
