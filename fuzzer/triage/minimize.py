"""From a failure to a finding: shrink it, confirm it alone through the plain API, and find whose fault it is."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from corpus import identity
from corpus.findings import Specimen, Trigger
from fuzzer.triage.known_triggers import FailingCase, KnownTriggers
from fuzzer.triage.shrinker import Shrinker
from fuzzer.triage.stand_ins import substitute_plain_ops
from fuzzer.workers.toolchain import Toolchain
from generators.program.model import Program, family
from generators.shrink import arguments, graph, tensors
from oracles.blame.decide import blame
from oracles.pipeline.client import WorkerClient
from oracles.results.failures import FLOAT32_PRECISION, Symptom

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
    if not isinstance(failing.case.subject, Program):
        return TriageResult(examine(worker, failing, witnesses))
    exporter = next(one for one in inventory.exporters if one.name == failing.case.exporter)
    if failing.case.opset not in exporter.opsets:  # shrinking is faster, and blame plainer, without the conversion
        nearest = min(exporter.opsets, key=lambda opset: abs(opset - failing.case.opset))
        plain = replace(failing.case, opset=nearest)
        if same := worker.judge(plain, failing.backends, quick=True).like(failing.failure):
            failing = replace(failing, case=plain, failure=same)
    state = Shrinker(worker, failing, inventory.spellings, min(exporter.batch_size - 1, _LOOKAHEAD))
    state.run(_FIRST_PASSES)
    if focus and not set(map(family, focus)).intersection(state.best.traits):
        return TriageResult(is_off_topic=True)
    if finding := known.recognise(state.best):
        return TriageResult(known_as=finding)
    before, separate = state.best, graph.with_separate_leaves(state.program)
    if separate != state.program:
        state.best = state.fails_alike(separate) or before
    _shrink(state)
    triggers = [_trigger(state.best, before)]
    # Several composite ops may rest on the one that is wrong. Where a function is named, it unites them already.
    parts = None if failing.failure.node or failing.failure.raised_in else worker.ask("decomposed", state.program)
    if parts and (found := state.fails_alike(parts)):
        state.best = found
        _shrink(state)
    if plainer := _plainer_bug(worker, state.best):
        result = triage(worker, plainer, known, toolchain, focus)
        return replace(result, triggers=(*result.triggers, *triggers))
    shrunk, substitutes = state.best, substitute_plain_ops(state)
    if substitutes:
        _shrink(state)
        triggers.append(_trigger(state.best, state.best))
    # A shortcut may have led the shrinker astray, so fall back on what it started from.
    for candidate in _distinct([state.best, shrunk, failing]):
        if specimen := examine(worker, candidate, witnesses):
            stand_ins = [i for i, op in enumerate(specimen.ops) if op in substitutes and candidate is state.best]
            needed = [i for i in range(len(specimen.ops)) if i not in stand_ins]
            core = worker.ask("core_of", specimen.case.subject, needed[-1]) if needed else ""
            specimen = replace(specimen, stand_ins=tuple(stand_ins), core=core or "")
            return TriageResult(specimen, triggers=tuple(triggers), others=tuple(state.others.values()))
    return TriageResult()


def _shrink(state: Shrinker) -> None:
    state.run(_TELLING_PASSES)
    state.run((*_POLISHING_PASSES, *_TELLING_PASSES), _POLISHING_BATCHES)


def examine(worker: WorkerClient, failing: FailingCase, witnesses: tuple[str, ...]) -> Specimen | None:
    """Confirm a failure as it is and find who is to blame, or None if it does not show again."""
    case, backends = failing.case, failing.backends
    for tries in range(1, _CONFIRMATIONS + 1):
        judgement = worker.judge(case, backends)
        if failure := judgement.like(failing.failure):
            # Exports repeat themselves. A runtime that reads stray memory does not.
            reruns = _RERUNS * (failure.stage == "run" and failure.symptom != Symptom.TIMEOUT)
            reruns *= isinstance(case.subject, Program)
            seen = 1 + sum(bool(worker.judge(case, backends, quick=True).like(failure)) for _ in range(reruns))
            culprit = blame(worker, case, failure, witnesses)
            return Specimen(case, failure, culprit, judgement.traits, rate=seen / (tries + reruns))
    return None


def _plainer_bug(worker: WorkerClient, failing: FailingCase) -> FailingCase | None:
    """Another failure, of which the minimal one is only a consequence or a milder form."""
    program = failing.case.subject
    assert isinstance(program, Program)
    for prefix in graph.prefixes(program):
        if 0 < len(prefix.calls) < len(program.calls) and (bug := _first_bug(worker, failing, prefix)):
            return bug
    if program.is_dynamic and (bug := _first_bug(worker, failing, tensors.static(program, failing.failure.run))):
        return bug
    if failing.failure.kind == FLOAT32_PRECISION:  # unless float32 goes wrong too, and by more
        bug = _first_bug(worker, failing, tensors.retyped(program, "float64", "float32"))
        if bug and bug.failure.symptom == Symptom.VALUE and bug.failure.kind != FLOAT32_PRECISION:
            return bug
    return None


def _first_bug(worker: WorkerClient, failing: FailingCase, program: Program) -> FailingCase | None:
    case = replace(failing.case, subject=program)
    judgement = worker.judge(case, failing.backends, quick=True)
    return FailingCase(case, judgement.bugs[0], judgement.traits) if judgement.bugs else None


def _trigger(minimal: FailingCase, original: FailingCase) -> Trigger:
    return identity.trigger(minimal.case.exporter, minimal.failure, minimal.traits, original.traits)


def _distinct(failing_cases: list[FailingCase]) -> list[FailingCase]:
    return [one for i, one in enumerate(failing_cases) if all(one.case != other.case for other in failing_cases[:i])]
