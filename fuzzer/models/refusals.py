"""Lists all that a backend refuses in a user's model, where the backend itself names only the first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died, InternalError, in_worker
from oracles.results.failures import Failure, Judgement, Symptom, Verdict
from oracles.results.obstacles import Obstacle, Place
from oracles.stages import Stage

if TYPE_CHECKING:
    from oracles.pipeline import obstacles
else:
    obstacles = in_worker("oracles.pipeline.obstacles")

_MAX_OBSTACLES = 60
_NAMED_NODES = 3


@dataclass(frozen=True)
class Refusal:
    failure: Failure  # at its line of the user's code, or else with the names of its nodes
    piece: Case | None  # on which the backend says this first


@dataclass
class Refusals:
    found: list[Refusal] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # why there may be more

    def explain(self, failure: Failure) -> bool:
        """Whether it is a backend's refusal of the whole model, which adds nothing to these."""
        is_listed = any(one.failure.backend == failure.backend for one in self.found)
        return is_listed and _is_a_stop(failure) and failure.verdict == Verdict.GAP


def all_refusals(worker: WorkerClient, case: Case, judgement: Judgement) -> Refusals:
    """Of each backend that did not take the model. Refusals may lie behind an error too."""
    refusals = Refusals()
    stops = {one.backend: one for one in judgement.failures if _is_a_stop(one) and one.backend not in judgement.depths}
    for backend, stop in stops.items():
        met, doubt = _obstacles(worker, case, backend)
        gaps = [one for one in met if one.failure.verdict == Verdict.GAP]
        if gaps or stop.verdict == Verdict.GAP:
            refusals.found += _by_line(gaps)
            # No second opinion has been heard on an error that the refusals hide, so it is no verdict.
            errors = _by_line([one for one in met if one not in gaps and one.failure.kind != stop.kind])
            refusals.caveats += (f"{backend}: behind its refusals, it fails {_where(one.failure)}" for one in errors)
            refusals.caveats += [f"{backend}: it may refuse more: {doubt}"] if doubt else []
    return refusals


def _is_a_stop(failure: Failure) -> bool:
    return (failure.stage, failure.symptom) == (Stage.RUN, Symptom.RUNTIME_ERROR) and not failure.optimized


def _obstacles(worker: WorkerClient, case: Case, backend: str) -> tuple[list[Obstacle], str]:
    """And why they may not be all. There is a call for each, so that a crash loses none of those before it."""
    met: list[Obstacle] = []
    try:
        while len(met) < _MAX_OBSTACLES:
            left_out = {place.position for one in met for place in one.places}
            obstacle = worker.call(obstacles.next_obstacle, case, backend, left_out)
            if obstacle is None:
                if untried := worker.call(obstacles.count_untried, case, backend, left_out):
                    return met, f"{untried} of the nodes could not be tried, since what reaches them is not known"
                return met, ""
            if not obstacle.places:
                return met, "no node could be tried, since it takes no model with these opsets and this IR version"
            met.append(obstacle)
    except Died as death:
        if death.activity.stage == Stage.OURS:
            raise InternalError(f"a worker ended in our own code: {death.cause}") from death
        return met, f"on a part of the model, {death.cause}"
    return met, f"the list ends after {_MAX_OBSTACLES} refusals"


def _by_line(met: Sequence[Obstacle]) -> Iterator[Refusal]:
    """One for each line, type of node and message, in the order of the graph."""
    groups: dict[object, tuple[Obstacle, list[Place]]] = {}
    for place, obstacle in sorted(((place, one) for one in met for place in one.places), key=lambda pair: pair[0]):
        groups.setdefault((place.line, obstacle.op, obstacle.failure.kind), (obstacle, []))[1].append(place)
    for obstacle, places in groups.values():
        failure = replace(obstacle.failure, user_line=places[0].line, message=_message(obstacle, places))
        yield Refusal(failure, obstacle.piece)


def _message(obstacle: Obstacle, places: Sequence[Place]) -> str:
    nodes = f"{len(places)} {obstacle.op} nodes" if len(places) > 1 else f"the {obstacle.op} node"
    if not places[0].line:  # or else names would only be in the way
        names = ", ".join(repr(place.name) for place in places[:_NAMED_NODES])
        nodes += f" {names} and others" if len(places) > _NAMED_NODES else f" {names}"
    return f"at {nodes}: {obstacle.failure.message.removeprefix(f'{obstacle.op}: ')}"


def _where(failure: Failure) -> str:
    return f"{failure.message} ({failure.user_line})" if failure.user_line else failure.message
