"""The transforms by name. Every module in this folder is imported, so a new one needs no line here."""

import importlib
import pkgutil
from functools import cache

from oracles.cases import ALL_TRANSFORMS, BadInput, Step
from oracles.transforms.base import TRANSFORMS, Rewriter, Transform


def transform_for(step: Step) -> Transform:
    if step.transform not in _transforms():
        raise _unknown(step)
    return _transforms()[step.transform](step.option)


def rewriter_for(step: Step) -> Rewriter:
    transform = transform_for(step) if step.transform in rewriter_names() else None
    if not isinstance(transform, Rewriter):
        raise _unknown(step)
    return transform


def rewriters() -> list[type[Rewriter]]:
    """The transforms that a user can ask for."""
    return [transform for _, transform in sorted(_transforms().items()) if issubclass(transform, Rewriter)]


def rewriter_names() -> tuple[str, ...]:
    return tuple(rewriter.name for rewriter in rewriters())


def _unknown(step: Step) -> BadInput:
    if step.transform == ALL_TRANSFORMS:
        return BadInput(f"--transform {ALL_TRANSFORMS} is for `fuzz run`: here, name each one")
    return BadInput(f"there is no transform {step.transform!r}: choose from {', '.join(rewriter_names())}")


@cache
def _transforms() -> dict[str, type[Transform]]:
    for module in pkgutil.iter_modules(importlib.import_module(__package__).__path__):
        importlib.import_module(f"{__package__}.{module.name}")
    return TRANSFORMS
