"""What a transform is: something that turns one ONNX model into another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import ClassVar, TypeVar

import onnx

from oracles.cases import BadInput
from oracles.results.outputs import Feeds


class Contract(Enum):
    """What a transform promises. Each keeps the model valid, its inputs, and its outputs' names, dtypes and shapes."""

    EXACT = auto()  # the same values, to within rounding
    REORDERS = auto()  # so too, except where another order of the arithmetic overflows
    FLOAT16 = auto()  # the same, to within what rounding each value to float16 explains
    QUANTIZED = auto()  # the same, to within what the new model's own scales explain
    STRUCTURE = auto()  # nothing about the values, which are not compared


class Transform(ABC):
    """All that blame needs to know. To add one, subclass `Tool`."""

    name: ClassVar[str]
    contract: ClassVar[Contract] = Contract.EXACT

    def __init__(self, option: str) -> None:
        """`option` is what follows the colon in `--transform NAME:OPTION`."""
        if option:
            raise BadInput(f"the transform {self.name} takes no option")

    @property
    def project(self) -> str:
        """The name under which it is blamed."""
        return self.name

    @property
    def switched_off(self) -> str:
        """Ends the sentence "It does not fail …" of a report."""
        return f"without {self.name}"

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        """Those that may touch this model, the most specific first. Blame leaves out one at a time."""
        return ()


class Rewriter(Transform):
    """A transform that hands the new model over. A backend's optimizer does not."""

    package: ClassVar[str] = ""  # the distribution that it calls, whose version goes into reports
    options: ClassVar[tuple[str, ...]] = ("",)  # those that a campaign tries
    keeps_to_the_spec: ClassVar[bool] = True  # or else only the types of its standard nodes are checked
    made_for: ClassVar[str] = ""  # a backend that must run its model, if it has run the one before
    calibrates: ClassVar[bool] = False  # on the example, so that it promises nothing of other values
    example: Callable[[], Feeds] = staticmethod(dict)  # the model's first inputs

    def load(self) -> None:
        """Imports its library, for the workers that are forked later."""

    @abstractmethod
    def apply(self, model: onnx.ModelProto, skip: str) -> onnx.ModelProto:
        """The new model. `model` is a copy, free to be changed; `skip` is one of `passes`, or empty.

        Call the library under `oracles.stages.under_test()`. Any other exception is an error of ours.
        """

    @abstractmethod
    def script(self, skip: str) -> str:
        """Source for a repro script that defines `transform(model) -> model`, and imports what it needs."""


T = TypeVar("T", bound=type[Transform])
TRANSFORMS: dict[str, type[Transform]] = {}


def register_transform(transform: T) -> T:
    if transform.name in TRANSFORMS:
        raise ValueError(f"there is already a transform named {transform.name!r}")
    TRANSFORMS[transform.name] = transform
    return transform
