"""What a subject is once a worker has loaded it: an ONNX model, what to feed it, and what must come out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from generators.inputs.space import InputSpace
from generators.program.traits import TraitsByOp
from oracles.backends.base import ShapeRanges
from oracles.checks import compare
from oracles.checks.onnx_unspecified import Scope
from oracles.checks.tolerance import OpenElements, Spread
from oracles.exporters.freezing import Freeze
from oracles.results.failures import Failure, Mismatch
from oracles.results.outputs import Feeds


@dataclass(frozen=True)
class InputSet:
    index: int  # a failure's `run`
    feeds: Feeds
    expected: list[np.ndarray] | None  # None where nothing can compute it
    spread: Callable[[], Spread]  # how far rounding can move the outputs; costly
    freeze: Callable[[], Freeze | None] = lambda: None  # why the export does not hold for these inputs; costly
    # Whether a wrong element is what comes out if a write does not reach the other views of its memory.
    misses_a_write: Callable[[Mismatch], bool] = lambda mismatch: False
    compares_values: bool = True
    # The open points of the ONNX model, under these scopes and perhaps with reordered arithmetic; costly.
    open_points: Callable[[frozenset[Scope], bool], Sequence[OpenElements]] = lambda scopes, reorders: ()
    caveat: str = ""  # what agreeing with `expected` does not show
    differences: Callable[..., list[Failure]] = compare.differences  # or one like it, with another tolerance
    label: str = ""  # starts each message about it
    # A cheap spread that allows less than the true one. Outputs within it need no closer look.
    narrow_spread: Callable[[], Spread] | None = None
    ranges: Callable[[], ShapeRanges] = dict  # of all the inputs that the model is meant to take; costly


class LoadedSubject(ABC):
    is_held_to_the_spec = True
    is_drawn = False  # whether it is a program, and no model that somebody ships

    @property
    @abstractmethod
    def model(self) -> onnx.ModelProto:
        """Before any step that we apply. Raises `StepFailed`."""

    @abstractmethod
    def input_sets(self, model: onnx.ModelProto) -> list[InputSet]:
        """For the model that the steps have made of its own."""

    @property
    def torch_outputs(self) -> list[np.ndarray] | None:
        """What eager PyTorch gives for the first inputs. Without it, only the witnesses say what is right."""
        return None

    def misfit(self) -> Failure | None:
        """Why its model cannot even be given its inputs, or be held against its outputs."""
        return None

    def stated_limit(self, failure: Failure) -> str:
        """The exporter's warning that comes to a refusal of what fails, if it gave one."""
        return ""

    def input_space(self) -> InputSpace | None:
        """What else it is meant to take, if other inputs can be searched."""
        return None

    def input_positions(self, model: onnx.ModelProto) -> dict[str, int]:
        """Of the model's inputs, among those of its `input_space`."""
        return {}

    def on(self, arrays: Sequence[np.ndarray]) -> "LoadedSubject":
        """The same model, on inputs from its `input_space`. Raises `Rejected` if they mean nothing to it."""
        raise NotImplementedError

    def traits(self, run: int = 0) -> TraitsByOp:
        return {}

    def operand_dtypes(self) -> tuple[str, ...]:
        return ()

    def line_of_node(self, node: onnx.NodeProto) -> str:
        """The line of the user's code from which this node of its model comes."""
        return ""

    def user_module(self, failure: Failure) -> str:
        """The module of the user's model that runs the failure's `user_line`."""
        return ""

    def user_line(self, failure: Failure, error: BaseException | None) -> str:
        """The line of the user's code that leads to the failure. `error` is what a step raised, if one did."""
        return ""
