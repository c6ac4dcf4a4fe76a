"""From a failure to a finding: shrink it, confirm it alone through the plain API, and find whose fault it is."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from corpus import identity
from corpus.findings import Specimen, Trigger
from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.known_triggers import KnownTriggers
from fuzzer.triage.shrinker import Shrinker
from fuzzer.triage.stand_ins import substitute_plain_ops
from fuzzer.workers.toolchain import Toolchain
from generators.program.program import Program, family
from generators.shrink import arguments, graph, tensors
from oracles.blame.decide import blame
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.failures import Flaw, Symptom
from oracles.stages import Stage

if TYPE_CHECKING:
    from fuzzer.triage import in_eager
else:
    in_eager = in_worker("fuzzer.triage.in_eager")

_FIRST_PASSES = (tensors.make_static, *graph.PASSES)
# These change a signature, so they run to the end.
_TELLING_PASSES = (
    *_FIRST_PASSES,
    tensors.crop,
    tensors.leap,
    arguments.drop_keywords,
    tensors.make_inputs,
    tensors.pick_the_wrong_element,
    tensors.make_values_plain,
    tensors.flatten,
    tensors.fill_empty_tensors,
    tensors.simplify_dtypes,
    arguments.spell_plainly,
    tensors.simplify_values,
)
_POLISHING_PASSES = (tensors.drop_axes, tensors.shorten_axes, arguments.simplify_arguments)
_POLISHING_BATCHES = 3  # for an exporter that is slow enough to need batches
_CONFIRMATIONS = 3
_RERUNS = 4
_LOOKAHEAD = 11  # beyond this, more is wasted after a success than is saved before it


@dataclass(frozen=True)
class TriageResult:
    """A specimen, or a known finding, or neither if the failure did not show again."""

    specimen: Specimen | None = None
    known_as: str | None = None
    triggers: tuple[Trigger, ...] = ()
    others: tuple[FailingCase, ...] = ()
    is_off_topic: bool = False


def triage(
    worker: WorkerClient, failing: FailingCase, known: KnownTriggers, toolchain: Toolchain, focus: Collection[str] = ()
) -> TriageResult:
    """Given a `focus`, a failure that needs none of its ops is dropped."""
    witnesses, inventory = toolchain.witnesses, toolchain.inventory
    if failing.case.subject.program is None:
        return TriageResult(examine(worker, failing, witnesses))
    exporter = inventory.exporter(failing.case.exporter)
    if failing.case.opset not in exporter.opsets:  # shrinking is faster, and blame plainer, without the conversion
        plain = replace(failing.case, opset=exporter.nearest_opset(failing.case.opset))
        if same := worker.judge(plain, failing.failure.backends, quick=True).like(failing.failure):
            failing = replace(failing, case=plain, failure=same)
    shrinker = Shrinker(worker, failing, inventory.spellings, min(exporter.batch_size - 1, _LOOKAHEAD))
    shrinker.run(_FIRST_PASSES)
    if focus and not set(map(family, focus)).intersection(shrinker.best.traits):
        return TriageResult(is_off_topic=True)
    if finding := known.recognise(shrinker.best):
        return TriageResult(known_as=finding)
    before, separate = shrinker.best, graph.with_separate_leaves(shrinker.program)
    if separate != shrinker.program:
        shrinker.best = shrinker.fails_alike(separate) or before
    _shrink(shrinker)
    triggers = [_trigger(shrinker.best, before)]
    # Several composite ops may rest on the one that is wrong. Where a function is named, it unites them already.
    parts = (
        None
        if failing.failure.node or failing.failure.raised_in
        else worker.attempt(in_eager.decomposed, shrinker.program)
    )
    if parts and (found := shrinker.fails_alike(parts)):
        shrinker.best = found
        _shrink(shrinker)
    if plainer := _plainer_bug(worker, shrinker.best):
        result = triage(worker, plainer, known, toolchain, focus)
        return replace(result, triggers=(*result.triggers, *triggers))
    shrunk, substitutes = shrinker.best, substitute_plain_ops(shrinker)
    if substitutes:
        _shrink(shrinker)
        triggers.append(_trigger(shrinker.best, shrinker.best))
    # A shortcut may have led the shrinker astray, so fall back on what it started from.
    for candidate in _distinct([shrinker.best, shrunk, failing]):
        if specimen := examine(worker, candidate, witnesses):
            stand_ins = [i for i, op in enumerate(specimen.ops) if op in substitutes and candidate is shrinker.best]
            needed = [i for i in range(len(specimen.ops)) if i not in stand_ins]
            core = worker.attempt(in_eager.core_of, specimen.case.program, needed[-1]) if needed else ""
            specimen = replace(specimen, stand_ins=tuple(stand_ins), core=core or "")
            return TriageResult(specimen, triggers=tuple(triggers), others=tuple(shrinker.others.values()))
    return TriageResult()


def _shrink(shrinker: Shrinker) -> None:
    shrinker.run(_TELLING_PASSES)
    shrinker.run((*_POLISHING_PASSES, *_TELLING_PASSES), _POLISHING_BATCHES)


def examine(worker: WorkerClient, failing: FailingCase, witnesses: tuple[str, ...]) -> Specimen | None:
    """Confirm a failure as it is and find who is to blame, or None if it does not show again."""
    case, backends = failing.case, failing.failure.backends
    for tries in range(1, _CONFIRMATIONS + 1):
        judgement = worker.judge(case, backends)
        if failure := judgement.like(failing.failure):
            # Exports repeat themselves. A runtime that reads stray memory does not.
            is_cheap = case.subject.program is not None and failure.symptom != Symptom.TIMEOUT
            reruns = _RERUNS if failure.stage == Stage.RUN and is_cheap else 0
            seen = 1 + sum(bool(worker.judge(case, backends, quick=True).like(failure)) for _ in range(reruns))
            blamed = blame(worker, case, failure, witnesses)
            return Specimen(case, failure, blamed, judgement.traits_of(failure), rate=seen / (tries + reruns))
    return None


def _plainer_bug(worker: WorkerClient, failing: FailingCase) -> FailingCase | None:
    """Another failure, of which the minimal one is only a consequence or a milder form."""
    program = failing.case.program
    for prefix in graph.prefixes(program):
        if 0 < len(prefix.calls) < len(program.calls) and (bug := _first_bug(worker, failing, prefix)):
            return bug
    if program.is_dynamic and (bug := _first_bug(worker, failing, tensors.static(program, failing.failure.run))):
        return bug
    if failing.failure.kind == Flaw.FLOAT32_PRECISION:  # unless float32 goes wrong too, and by more
        bug = _first_bug(worker, failing, tensors.retyped(program, "float64", "float32"))
        if bug and bug.failure.symptom == Symptom.VALUE and bug.failure.kind != Flaw.FLOAT32_PRECISION:
            return bug
    return None


def _first_bug(worker: WorkerClient, failing: FailingCase, program: Program) -> FailingCase | None:
    case = failing.case.with_program(program)
    judgement = worker.judge(case, failing.failure.backends, quick=True)
    return FailingCase(case, judgement.bugs[0], judgement.traits_of(judgement.bugs[0])) if judgement.bugs else None


def _trigger(minimal: FailingCase, original: FailingCase) -> Trigger:
    return identity.trigger(minimal.case.exporter, minimal.failure, minimal.traits, original.traits)


def _distinct(failing_cases: list[FailingCase]) -> list[FailingCase]:
    return [one for i, one in enumerate(failing_cases) if all(one.case != other.case for other in failing_cases[:i])]
