"""What a shipped file is held against."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from generators.inputs.space import InputSpace
from oracles.checks.tolerance import Spread
from oracles.comparing.interface import Interface, Port
from oracles.comparing.noise import Noise
from oracles.exporters.freezing import Freeze


@dataclass(frozen=True)
class Example:
    inputs: Sequence[np.ndarray]
    outputs: Sequence[np.ndarray]
    spread: Callable[[], Spread] | None = None  # how far rounding can move the outputs, if it can be rerun; costly
    noise: Callable[[], Noise] | None = None  # in the place of that, if it has low precision itself
    freeze: Callable[[], Freeze | None] = lambda: None  # why no export from the first example holds here; costly


@dataclass(frozen=True)
class InnerValue:
    """Something that the original computes on its way."""

    array: np.ndarray
    name: str = ""  # in an ONNX graph
    module: str = ""
    line: str = ""


class Original(ABC):
    examples: Sequence[Example]

    @property
    @abstractmethod
    def input_ports(self) -> Sequence[Port]: ...

    @property
    @abstractmethod
    def output_ports(self) -> Sequence[Port]: ...

    def input_space(self, interface: Interface) -> InputSpace | None:
        """What else both it and the shipped file are meant to take. None if it cannot be run."""
        return None

    def on(self, arrays: Sequence[np.ndarray]) -> "Original":
        """With one example, for inputs from its `input_space`. Raises `Rejected` if they mean nothing to it."""
        raise NotImplementedError

    @abstractmethod
    def inner_values(self, run: int) -> Sequence[InnerValue]:
        """In the order in which they are computed for one of the examples."""

    @abstractmethod
    def weights(self) -> Mapping[str, np.ndarray]:
        """By name."""
