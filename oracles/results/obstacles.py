"""Where a backend stops. Plain data that imports nothing heavy."""

from dataclasses import dataclass

from oracles.cases import Case
from oracles.results.failures import Failure


@dataclass(frozen=True, order=True)
class Place:
    position: int  # of a node in the graph
    name: str  # its own, or else that of its output
    line: str  # of the user's code, if the model has any


@dataclass(frozen=True)
class Obstacle:
    """The nodes of one type at which a backend says the same."""

    failure: Failure
    op: str = ""
    places: tuple[Place, ...] = ()  # none if it is the model as such, as with too new an opset
    piece: Case | None = None  # a few nodes that show the failure by themselves
