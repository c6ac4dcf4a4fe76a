"""What a backend is: something that turns an ONNX model and its inputs into outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import onnx

from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds, Output

# For a backend to try when it is probed.
TRIVIAL_MODEL = '<ir_version: 8, opset_import: ["": 17]> trivial (float[2] x) => (float[2] y) { y = Neg(x) }'


class Unavailable(Exception):
    """The backend cannot be used on this machine. The message says why, in one line."""


class Refused(Exception):
    """The backend said clearly that it does not support the model: a gap."""

    def __init__(self, message: str, depth: Depth | None = None) -> None:
        super().__init__(message)
        self.depth = depth


class TooLarge(Refused):
    """The model cannot be handed to the backend as one protobuf. That is our limit, and says nothing of the backend."""


class Failed(Exception):
    """The backend broke on the model. Any other exception out of a backend is an error of ours."""

    def __init__(self, message: str, depth: Depth | None = None) -> None:
        super().__init__(message)
        self.depth = depth


@dataclass(frozen=True)
class Result:
    outputs: Sequence[Output]
    depth: Depth
    note: str = ""  # why values are missing, if they are
    refused_range: str = ""  # why it takes the model for these shapes only, and not for their whole range


class ShapeRange(NamedTuple):
    least: tuple[int, ...]
    usual: tuple[int, ...]
    most: tuple[int, ...]

    def holds(self, shape: Sequence[int]) -> bool:
        ends = zip(self.least, shape, self.most, strict=False)
        return len(shape) == len(self.usual) and all(least <= size <= most for least, size, most in ends)


ShapeRanges = Mapping[str, ShapeRange]  # by the name of an input


class Backend(ABC):
    name: str
    install: str  # the command that installs it
    cost: float = 1.0  # rough milliseconds per small model; decides its share of a campaign
    by_default: bool = False  # whether campaigns use it unasked, where it works
    reruns_are_cheap: bool = False  # whether further inputs for the last model cost much less than `cost`
    has_optimizer: bool = False  # whether `run` gives `optimize` a meaning
    quotes_its_errors = False  # whether each word of a failure's message is also in the error that its script raises
    has_the_optimizer_of: str = ""  # another backend, whose bug it is if that has it too
    runs_shaders: bool = False  # whether WebGPU's bounds on accuracy are all that it promises
    takes_weights_aside: bool = False  # whether it knows `oracles.onnx_graphs.weights`, or needs them in the model
    narrows: Mapping[str, str] = MappingProxyType({})  # documented changes of dtype

    @abstractmethod
    def probe(self) -> Installation:
        """Import the library and say how deep it goes here, or raise `Unavailable`."""

    @abstractmethod
    def run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> Result:
        """Compute the graph's outputs in order, or raise `Refused` or `Failed`."""

    @abstractmethod
    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        """Source for a repro script that defines `run(model: bytes, feeds: dict) -> list[np.ndarray]`.

        It imports only the libraries under test. It raises `RuntimeError` where the backend fails on the model,
        and `NotImplementedError` where it cannot tell.
        """

    def over(self, ranges: Callable[[], ShapeRanges]) -> "Backend":
        """The same backend, building for a whole range of shapes, if it is one that needs to know. They are costly."""
        return self

    def explain(self, model: onnx.ModelProto, feeds: Feeds) -> str:
        """What the backend made of the model, as text for a report."""
        return ""

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        """The optimizer passes that may touch this model, the most specific first."""
        return ()

    def passes_that_fire(self, model: onnx.ModelProto) -> Collection[str]:
        """Those of its optimizer's that change this model, if it can tell at little cost. They guide the search."""
        return ()

    def run_without(self, model: onnx.ModelProto, feeds: Feeds, skipped_pass: str) -> Result:
        """Run optimized, but for one of `passes`."""
        raise NotImplementedError

    def option_without(self, skipped_pass: str) -> str:
        """What a user writes to leave out one of `passes`, or the whole optimizer if that is empty."""
        raise NotImplementedError
