"""Finds another bug of which a minimal failure is only a consequence or a milder form."""

from collections.abc import Callable, Iterator
from functools import partial

from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.shrinker import Shrinker
from generators.program.program import Program
from generators.shrink import bodies, graph, tensors
from oracles.pipeline.client import WorkerClient
from oracles.results.failures import SILENT, Failure, Flaw, Symptom
from oracles.stages import Stage

Plainer = Callable[[Program], Program]

_OTHER_DTYPES = ("float32", "float64", "int64")


def plainer_cause(worker: WorkerClient, shrinker: Shrinker, earlier: FailingCase) -> FailingCase | None:
    """For the shrinker's best, which it came to from `earlier`. A bug that is not the cause goes into its `others`."""
    failing = shrinker.best
    # The shrinker has left in a body only what the failure needs, so a bug that it has by itself is the cause.
    for hoisted in dict.fromkeys(program.tidy() for program in bodies.hoist_a_body(shrinker.problem())):
        if (bug := _first_bug(worker, failing, hoisted)) and _can_lead_to(bug.failure, failing.failure):
            return bug
    for plainer in _plainer_forms(failing):
        bug = _first_bug(worker, failing, plainer(shrinker.program))
        if bug is None:
            continue
        if _can_lead_to(bug.failure, failing.failure) and not _shows_without(worker, failing, earlier, plainer):
            return bug
        shrinker.others.setdefault(bug.failure.identity, bug)
    if failing.failure.kind == Flaw.FLOAT32_PRECISION:  # unless float32 goes wrong too, and by more
        bug = _first_bug(worker, failing, tensors.retyped(shrinker.program, "float64", "float32"))
        if bug and bug.failure.symptom == Symptom.VALUE and bug.failure.kind != Flaw.FLOAT32_PRECISION:
            return bug
    return None


def _plainer_forms(failing: FailingCase) -> Iterator[Plainer]:
    """Its first calls alone, the fewest first; then the whole without dynamic axes."""
    program = failing.case.program
    for end, prefix in enumerate(graph.prefixes(program)):
        if 0 < len(prefix.calls) < len(program.calls):
            yield partial(_prefix, end)
    if program.is_dynamic:
        yield partial(_static, failing.failure.run)


def _prefix(end: int, program: Program) -> Program:
    return list(graph.prefixes(program))[end]


def _static(run: int, program: Program) -> Program:
    return tensors.static(program, min(run, program.run_count - 1))


def _can_lead_to(cause: Failure, effect: Failure) -> bool:
    if cause.symptom == Symptom.VALUE:  # no exporter or checker sees a value that is computed at run time
        return effect.stage == Stage.RUN
    if cause.symptom in SILENT:
        return True
    # An error does not lead to a wrong result, for which the model has to be exported, checked and run.
    return not (effect.stage == Stage.RUN and effect.symptom in SILENT)


def _shows_without(worker: WorkerClient, failing: FailingCase, earlier: FailingCase, plainer: Plainer) -> bool:
    """The experiment: with other values or dtypes, does the failure stay where the plainer form has no bug?"""
    for variant in _variants(failing.case.program, earlier.case.program):
        judgement = worker.judge(failing.case.with_program(variant), failing.failure.backends, quick=True)
        if judgement.like(failing.failure):
            plain = worker.judge(failing.case.with_program(plainer(variant)), failing.failure.backends, quick=True)
            if not plain.failures and not plain.rejected:
                return True
    return False


def _variants(minimal: Program, earlier: Program) -> list[Program]:
    variants = [earlier] if earlier.ops == minimal.ops else []
    for leaf in minimal.leaves[:1]:
        variants += [tensors.retyped(minimal, leaf.value.dtype, dtype) for dtype in _OTHER_DTYPES]
    return [variant for variant in variants if variant != minimal]


def _first_bug(worker: WorkerClient, failing: FailingCase, program: Program) -> FailingCase | None:
    case = failing.case.with_program(program)
    judgement = worker.judge(case, failing.failure.backends, quick=True)
    return FailingCase(case, judgement.bugs[0], judgement.traits_of(judgement.bugs[0])) if judgement.bugs else None
