"""The transforms by name. Every module in this folder is imported, so a new one needs no line here."""

import importlib
import pkgutil
from functools import cache

from oracles.cases import BadInput, Step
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


def rewriter_names() -> tuple[str, ...]:
    """The transforms that a user can ask for."""
    return tuple(sorted(name for name, transform in _transforms().items() if issubclass(transform, Rewriter)))


def _unknown(step: Step) -> BadInput:
    return BadInput(f"there is no transform {step.transform!r}: choose from {', '.join(rewriter_names())}")


@cache
def _transforms() -> dict[str, type[Transform]]:
    for module in pkgutil.iter_modules(importlib.import_module(__package__).__path__):
        importlib.import_module(f"{__package__}.{module.name}")
    return TRANSFORMS
