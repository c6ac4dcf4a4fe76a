"""The stages of the pipeline, and how a worker says which one it is in. Imports nothing heavy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from generators.origins import raise_if_ours


class Stage(StrEnum):
    """Whose code runs."""

    EAGER = "eager"  # PyTorch, for the expected outputs
    EXPORT = "export"
    TRANSFORM = "transform"
    CHECK = "check"  # ONNX's checker and its type inference
    RUN = "run"  # a backend
    OURS = "ours"


@dataclass(frozen=True)
class Activity:
    """What a worker is doing, so that its death can be laid at the right door."""

    stage: Stage
    project: str = ""  # the backend or the transform
    optimized: bool = False  # whether that backend's optimizer is on
    node: str = ""  # the type of the node that an exporter is adding


class StepFailed(Exception):
    """An exporter or a transform raised. What it raised is the cause."""

    is_refusal = False  # whatever its wording, unless Python itself raised it or it admits a bug
    project = ""  # that of the transform, unless the step is part of the export


_listeners: list[Callable[[Activity], None]] = []
_activity = Activity(Stage.OURS)


def listen_to_stages(listener: Callable[[Activity], None]) -> None:
    _listeners.append(listener)


def enter(stage: Stage, project: str = "", optimized: bool = False, node: str = "") -> None:
    """Say whose code runs next."""
    _announce(Activity(stage, project, optimized, node))


@contextmanager
def during(stage: Stage, project: str = "", optimized: bool = False) -> Iterator[None]:
    """These nest: one backend may ask another for the values inside a model."""
    before = _activity
    enter(stage, project, optimized)
    try:
        yield
    finally:
        _announce(before)


@contextmanager
def under_test() -> Iterator[None]:
    """Marks the one call of an exporter or a transform whose exceptions are the library's.

    One that was raised in our own code, such as a patch that the library calls, is an internal error even here.
    """
    try:
        yield
    except StepFailed:
        raise
    except Exception as error:
        raise_if_ours(error)
        raise StepFailed from error


def _announce(activity: Activity) -> None:
    global _activity
    _activity = activity
    for listener in _listeners:
        listener(activity)
