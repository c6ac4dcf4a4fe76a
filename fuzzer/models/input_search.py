"""Looks for the inputs that break a model which is right on its own example: one export, and many runs."""

import functools
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fuzzer.models.input_words import describe_break
from generators.inputs import plan
from generators.inputs.space import InputSpace, Role
from generators.inputs.variants import Fill, Variant, arrays_of
from generators.program.values import from_array
from oracles.cases import BadInput, Case
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.failures import Failure, Judgement, OverLimit, Symptom

if TYPE_CHECKING:
    from oracles.pipeline import loaded_case
else:
    loaded_case = in_worker("oracles.pipeline.loaded_case")

DEFAULT_SECONDS = 30.0
DEFAULT_INPUTS = 40
_MAX_BREAKS = 4
_PATIENCE = 3
_RUNG = 4  # a far size is approached in steps of this factor, whose time may grow by its square


@dataclass(frozen=True)
class Budget:
    """By default a fixed list of inputs, so that a gate repeats itself. Given a time, as many as fit."""

    seconds: float | None = None
    at_most: float = DEFAULT_SECONDS  # for the fixed list

    def after(self, seconds: float) -> "Budget":
        """Once the model's own inputs have taken so long: a large model or a busy machine gets more time."""
        return replace(self, at_most=max(self.at_most, _PATIENCE * seconds))


@dataclass(frozen=True)
class Break:
    case: Case  # with the inputs
    failure: Failure
    variant: Variant


@dataclass(frozen=True)
class Search:
    """What was tried, and what came of it."""

    judged: int = 0
    in_part: int = 0  # further inputs, on which something was left open
    dropped: int = 0  # that the model itself does not take
    sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # the least and the most judged, by dim
    notes: tuple[str, ...] = ()
    breaks: tuple[Break, ...] = ()
    input_names: tuple[str, ...] = ()


def search(worker: WorkerClient, case: Case, backends: Sequence[str], own: Judgement, budget: Budget) -> Search | None:
    """`own` is the judgement of the case's own inputs. None if its subject has no other inputs."""
    space = worker.call(loaded_case.input_space, case)
    return _Searcher(worker, case, tuple(backends), space, own, budget).run() if space and space.inputs else None


class _Searcher:
    def __init__(
        self,
        worker: WorkerClient,
        case: Case,
        backends: tuple[str, ...],
        space: InputSpace,
        own: Judgement,
        budget: Budget,
    ) -> None:
        self._worker, self._case, self._backends, self._space, self._own = worker, case, backends, space, own
        self._budget, self._seconds = budget, budget.seconds or budget.at_most
        self._deadline = time.monotonic() + self._seconds
        self._example = Variant.example(space)
        self._tried: dict[Variant, Judgement] = {}
        self._took: dict[Variant, float] = {}
        self._notes = list(space.notes)

    def run(self) -> Search:
        breaks: list[Break] = []
        for variant in self._variants():
            for bug in self._judge(variant).bugs:
                if found := self._new_break(variant, bug, breaks):
                    breaks.append(found)
            if len(breaks) >= _MAX_BREAKS:
                self._notes.append(f"the search ended at {len(breaks)} breaking inputs")
                break
        taken = [variant for variant, judgement in self._tried.items() if not judgement.rejected]
        judged = [variant for variant in taken if self._is_judged_whole(self._tried[variant])]
        by_dim = zip(self._space.dims, zip(*(one.sizes for one in (self._example, *judged)), strict=True), strict=True)
        return Search(
            judged=len(judged),
            in_part=len(taken) - len(judged),
            dropped=len(self._tried) - len(taken),
            sizes={dim.name: (min(sizes), max(sizes)) for dim, sizes in by_dim},
            notes=tuple(dict.fromkeys(self._notes)),
            breaks=tuple(breaks),
            input_names=tuple(one.name for one in self._space.inputs),
        )

    def _variants(self) -> Iterator[Variant]:
        planned = plan.planned(self._space)
        for count, variant in enumerate(planned):
            if self._time_left() <= 0:
                self._notes.append(f"the time ran out with {len(planned) - count} planned inputs left; see --time")
                return
            yield from self._on_the_way_to(variant)
        drawn = plan.drawn(self._space)
        if self._budget.seconds is None:
            drawn = itertools.islice(drawn, 2 * DEFAULT_INPUTS)  # the model may take few of them
        for variant in drawn:
            taken = sum(not judgement.rejected for judgement in self._tried.values())
            if self._time_left() <= 0 or (self._budget.seconds is None and taken >= DEFAULT_INPUTS):
                return
            yield variant

    def _on_the_way_to(self, goal: Variant) -> Iterator[Variant]:
        """A size far beyond the example's could take hours, or all the memory."""
        rungs = [goal]
        while rungs[0].elements(self._space) > plan.element_limit(self._space):
            sizes = zip(self._space.dims, rungs[0].sizes, strict=True)
            lower = replace(
                goal, sizes=tuple(dim.nearest(max(size // _RUNG, min(size, dim.example))) for dim, size in sizes)
            )
            if lower == rungs[0]:
                break
            rungs.insert(0, lower)
        for rung, next_rung in itertools.pairwise(rungs):
            yield rung
            if self._tried[rung].rejected:
                return
            if next_rung not in self._tried and self._took[rung] * _RUNG**2 > self._time_left():
                dim = next(dim for dim, size in zip(self._space.dims, goal.sizes, strict=True) if size != dim.example)
                self._notes.append(
                    f"{dim.name} has a limit or a condition at a size that was too large to try; see --time"
                )
                return
        yield goal

    def _judge(self, variant: Variant) -> Judgement:
        if variant not in self._tried:
            started = time.monotonic()
            self._tried[variant] = self._judge_afresh(variant)
            self._took[variant] = time.monotonic() - started
        return self._tried[variant]

    def _judge_afresh(self, variant: Variant) -> Judgement:
        deaths = len(self._worker.deaths)
        try:
            judgement = self._worker.judge(self._case_for(variant), self._backends, quick=True)
        except BadInput as error:  # it has taken eager PyTorch down
            self._notes.append(f"on one input, {error}")
            return Judgement(rejected=str(error))
        finally:
            del self._worker.deaths[deaths:]
        is_larger = variant.elements(self._space) > self._example.elements(self._space)
        if is_larger and (slow := next((bug for bug in judgement.bugs if isinstance(bug.kind, OverLimit)), None)):
            self._notes.append(f"on one large input, {slow.message}")
            return Judgement(caveats=(slow.message,))
        return judgement

    def _shrunk(self, found: Variant, bug: Failure) -> Break:
        from generators.inputs.strategies import simplest

        started = time.monotonic()

        def alike(variant: Variant) -> Failure | None:
            is_late = time.monotonic() - started > self._seconds
            if variant == self._example or (is_late and variant not in self._tried):
                return None
            return next((other for other in self._judge(variant).bugs if _cause(other) == _cause(bug)), None)

        def fails(variant: Variant) -> bool | None:
            """None if that cannot be told."""
            if alike(variant):
                return True
            is_known = variant == self._example or (variant in self._tried and not self._tried[variant].rejected)
            return False if is_known else None

        best = simplest(found, self._space, lambda variant: bool(alike(variant)))
        failure = replace(alike(best) or bug, breaking_input=describe_break(best, self._space, fails))
        self._deadline += time.monotonic() - started
        return Break(self._case_for(best), failure, best)

    def _new_break(self, variant: Variant, bug: Failure, breaks: Sequence[Break]) -> Break | None:
        """All wrong values look alike. One is news if it stays where the input lacks what the known ones need."""
        alike = [one.variant for one in breaks if _cause(one.failure) == _cause(bug)]
        if alike and bug.symptom != Symptom.VALUE:
            return None
        rest = functools.reduce(self._without, alike, variant)
        if (rest.sizes, rest.fills) == (self._example.sizes, self._example.fills):
            return None
        bugs = self._judge(rest).bugs if plan.has_shapes(rest, self._space) else ()
        return next((self._shrunk(rest, other) for other in bugs if _cause(other) == _cause(bug)), None)

    def _without(self, variant: Variant, known: Variant) -> Variant:
        for index, (dim, size) in enumerate(zip(self._space.dims, known.sizes, strict=True)):
            if size != dim.example:
                variant = variant.resized(index, dim.example)
        for position, (one, fill) in enumerate(zip(self._space.inputs, known.fills, strict=True)):
            # The ways to fill a mask mean different things. Those of numbers overlap.
            if fill != Fill.EXAMPLE and (one.role != Role.MASK or variant.fills[position] == fill):
                variant = variant.refilled(position, Fill.EXAMPLE)
        return variant

    def _case_for(self, variant: Variant) -> Case:
        return replace(self._case, inputs=tuple(map(from_array, arrays_of(variant, self._space))))

    def _is_judged_whole(self, judgement: Judgement) -> bool:
        """As far as the case's own inputs were."""
        is_open = len(judgement.failures) > len(judgement.bugs)
        return not is_open and set(judgement.caveats) <= set(self._own.caveats)

    def _time_left(self) -> float:
        return self._deadline - time.monotonic()


def _cause(bug: Failure) -> object:
    """A frozen size may give wrong values at one size, and an error at the next."""
    return bug.user_line if bug.symptom == Symptom.SPECIALIZED else bug.identity
