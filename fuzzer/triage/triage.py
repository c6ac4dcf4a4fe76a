"""From a failure to a finding: reduce its graph, see whether it is known, shrink it, confirm it, find the blame."""

from collections.abc import Callable, Collection, Container
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from corpus import identity
from corpus.findings import Specimen, Trigger
from fuzzer.triage.examination import examine
from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.graph_shrinker import GraphShrinker
from fuzzer.triage.known_triggers import KnownTriggers
from fuzzer.triage.layer_forms import replace_layers, with_keywords_of
from fuzzer.triage.ordinary_case import with_an_ordinary_case
from fuzzer.triage.passing_shape import with_a_passing_shape
from fuzzer.triage.plainer_causes import plainer_cause
from fuzzer.triage.shrinker import FaithfulShrinker, Shrinker
from fuzzer.triage.stand_ins import substitute_plain_ops
from fuzzer.workers.toolchain import Toolchain
from generators.program.program import family
from generators.shrink import arguments, bodies, graph, layers, sizes, tensors
from oracles.blame.decide import blame
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.blame import UNDETERMINED, Blame, Pass
from oracles.results.failures import Symptom
from oracles.results.installed import Inventory
from oracles.stages import Stage

if TYPE_CHECKING:
    from fuzzer.triage import in_eager
else:
    in_eager = in_worker("fuzzer.triage.in_eager")

_FIRST_PASSES = (tensors.make_static, sizes.fix_axes, bodies.hoist_a_body, *graph.PASSES)
# These change a signature, so they run to the end.
_TELLING_PASSES = (
    *_FIRST_PASSES,
    bodies.simplify_bodies,
    tensors.crop,
    tensors.leap,
    arguments.drop_keywords,
    layers.drop_constructor_keywords,
    tensors.make_inputs,
    tensors.pick_the_wrong_element,
    tensors.make_values_plain,
    layers.make_state_plain,
    tensors.flatten,
    tensors.fill_empty_tensors,
    tensors.simplify_dtypes,
    arguments.spell_plainly,
    tensors.simplify_values,
)
_POLISHING_PASSES = (layers.reduce_sizes, tensors.drop_axes, tensors.shorten_axes, arguments.simplify_arguments)
_POLISHING_EXPORTS = 40


@dataclass(frozen=True)
class TriageResult:
    """A specimen, or a known finding, or neither if the failure did not show again."""

    specimen: Specimen | None = None
    known_as: str | None = None
    triggers: tuple[Trigger, ...] = ()  # for the specimen's finding
    others: tuple[FailingCase, ...] = ()
    is_off_topic: bool = False


def triage(
    worker: WorkerClient, failing: FailingCase, known: KnownTriggers, toolchain: Toolchain, focus: Collection[str] = ()
) -> TriageResult:
    """Given a `focus`, a failure that needs none of its ops is dropped."""
    if failing.case.subject.program is None:
        return TriageResult(examine(worker, failing, toolchain.witnesses, known.findings))
    # Each experiment in which a hang shows would take the whole time limit. Its confirmation still does.
    with worker.runner.hurried() if failing.failure.symptom == Symptom.TIMEOUT else nullcontext():
        if failing.case.is_a_graph:
            return _triage_a_graph(worker, failing, known, toolchain, focus)
        return _triage_a_program(worker, failing, known, toolchain, focus)


def _triage_a_graph(
    worker: WorkerClient, failing: FailingCase, known: KnownTriggers, toolchain: Toolchain, focus: Collection[str]
) -> TriageResult:
    """What else the shrinker meets is dropped: nothing vouches for a candidate that fails in another way."""
    shrinker, inventory = GraphShrinker(worker, failing), toolchain.inventory
    if not failing.is_irreducible(inventory):
        shrinker.reduce()
    reduced = shrinker.best
    if not is_on_topic(reduced, focus):
        return TriageResult(is_off_topic=True)
    if finding := known.recognise(reduced.outline(inventory)):
        return TriageResult(known_as=finding)
    needs_its_opset = not shrinker.move_to_the_usual_opset()
    shrinker.shrink()
    for candidate in _distinct([shrinker.best, reduced]):
        if specimen := examine(worker, candidate, toolchain.witnesses, known.findings):
            triggers = _triggers(reduced, candidate, specimen, inventory)
            return TriageResult(replace(specimen, spares_the_default_opset=needs_its_opset), triggers=triggers)
    return TriageResult()


def _triage_a_program(
    worker: WorkerClient, failing: FailingCase, known: KnownTriggers, toolchain: Toolchain, focus: Collection[str]
) -> TriageResult:
    failing = _without_conversion(worker, failing, toolchain.inventory)
    shrinker = _with_reduced_graph(worker, failing, toolchain.inventory)
    reduced = shrinker.best
    if not is_on_topic(reduced, focus):
        return TriageResult(is_off_topic=True)
    if finding := known.recognise(reduced.outline(toolchain.inventory)):
        return TriageResult(known_as=finding, others=tuple(shrinker.others.values()))
    layered = replace_layers(worker, shrinker)
    _shrink_with_separate_leaves(shrinker)
    # Polishing changes no signature, so it is wasted on what will only be one more hit.
    if not known.recognise(shrinker.best.outline(toolchain.inventory)):
        _polish(shrinker)
    with_its_own_ops = with_keywords_of(layered, shrinker.best)
    _decompose(worker, shrinker)
    if cause := plainer_cause(worker, shrinker, reduced):
        # No trigger is kept for the consequence: the next failure that looks like it may have another cause.
        return triage(worker, cause, known, toolchain, focus)
    specimen = _settle_on_a_specimen(worker, shrinker, failing, toolchain.witnesses, known.findings)
    if specimen is None:
        return TriageResult()
    # If only the original fails again, the shrinker went astray, and what it did without says nothing.
    is_astray = specimen.case == failing.case and specimen.case != shrinker.best.case
    triggers = () if is_astray else _triggers(reduced, with_its_own_ops, specimen, toolchain.inventory)
    if identity.short_id(identity.signature(specimen)) not in known.findings:
        specimen = with_a_passing_shape(worker, with_an_ordinary_case(worker, specimen, toolchain))
    return TriageResult(specimen, triggers=triggers, others=tuple(shrinker.others.values()))


def triage_a_piece(
    worker: WorkerClient, piece: FailingCase, known: KnownTriggers, toolchain: Toolchain
) -> TriageResult:
    """For a piece of a user's model, which must not turn into a plainer bug than its own."""
    piece, inventory = _without_conversion(worker, piece, toolchain.inventory), toolchain.inventory
    shrinker = _with_reduced_graph(worker, piece, inventory, FaithfulShrinker)
    reduced = shrinker.best
    if finding := known.recognise(reduced.outline(inventory)):
        return TriageResult(known_as=finding)
    _shrink_with_separate_leaves(shrinker)
    _polish(shrinker)
    with_its_own_ops = shrinker.best
    _decompose(worker, shrinker)
    specimen = _settle_on_a_specimen(worker, shrinker, piece, toolchain.witnesses, known.findings)
    unshrunk = blame(worker, reduced.case, reduced.failure, toolchain.witnesses)
    if specimen and not _is_blamed_alike(specimen.blame, unshrunk):
        specimen, with_its_own_ops = examine(worker, reduced, toolchain.witnesses, known.findings), reduced
    if specimen is None:
        return TriageResult()
    triggers = _triggers(reduced, with_its_own_ops, specimen, inventory)
    # What the failure needs, and so its id, is as a campaign would find it: without a dtype that does not matter.
    plainer = Shrinker(worker, FailingCase(specimen.case, specimen.failure, specimen.traits), inventory.spellings)
    plainer.run([tensors.simplify_dtypes])
    return TriageResult(replace(specimen, traits=plainer.best.traits), triggers=triggers)


def minimized(
    worker: WorkerClient, failing: FailingCase, inventory: Inventory, admits: Callable[[FailingCase], bool]
) -> FailingCase:
    """The simplest case that fails alike and that is admitted. It keeps its own ops."""
    shrinker = (
        GraphShrinker(worker, failing) if failing.case.is_a_graph else Shrinker(worker, failing, inventory.spellings)
    )
    shrinker.admits = admits
    if isinstance(shrinker, GraphShrinker):
        shrinker.shrink()
    else:
        _shrink_with_separate_leaves(shrinker)
        _polish(shrinker)
    return shrinker.best


def _is_blamed_alike(shrunk: Blame, original: Blame) -> bool:
    if original.project == UNDETERMINED:
        return True
    are_passes = isinstance(shrunk.site, Pass) and isinstance(original.site, Pass)
    return shrunk.project == original.project and (shrunk.site == original.site or not are_passes)


def is_on_topic(failing: FailingCase, focus: Collection[str]) -> bool:
    if failing.case.steps and failing.failure.stage == Stage.EXPORT:  # it has not got as far as the transform
        return False
    return not focus or not set(map(family, focus)).isdisjoint(map(family, failing.case.subject.ops))


def _without_conversion(worker: WorkerClient, failing: FailingCase, inventory: Inventory) -> FailingCase:
    """At the exporter's nearest own opset, if it fails there too: shrinking is then faster, and blame plainer."""
    if not failing.is_converted(inventory):
        return failing
    plain = replace(failing.case, opset=inventory.exporter(failing.case.exporter).nearest_opset(failing.case.opset))
    judgement = worker.screen(plain, failing.failure.backends)
    same = judgement.like(failing.failure)
    return FailingCase(plain, same, judgement.traits_of(same)) if same else failing


def _with_reduced_graph(
    worker: WorkerClient, failing: FailingCase, inventory: Inventory, kind: type[Shrinker] = Shrinker
) -> Shrinker:
    shrinker = kind(worker, failing, inventory.spellings)
    if len(shrinker.program.all_calls) > 1:
        shrinker.run(_FIRST_PASSES)
    return shrinker


def _shrink_with_separate_leaves(shrinker: Shrinker) -> None:
    shrinker.run(_FIRST_PASSES)
    separate = graph.with_separate_leaves(shrinker.program)
    if separate != shrinker.program:
        shrinker.adopt(separate)
    shrinker.run(_TELLING_PASSES)


def _decompose(worker: WorkerClient, shrinker: Shrinker) -> None:
    """Several composite ops may rest on the one that is wrong. Where a function is named, it unites them already."""
    if shrinker.best.failure.node or shrinker.best.failure.raised_in:
        return
    parts = worker.attempt(in_eager.decomposed, shrinker.program)
    if parts and shrinker.adopt(parts):
        _shrink(shrinker)


def _shrink(shrinker: Shrinker) -> None:
    shrinker.run(_TELLING_PASSES)
    _polish(shrinker)


def _polish(shrinker: Shrinker) -> None:
    shrinker.run((*_POLISHING_PASSES, *_TELLING_PASSES), _POLISHING_EXPORTS)


def _settle_on_a_specimen(
    worker: WorkerClient, shrinker: Shrinker, original: FailingCase, witnesses: tuple[str, ...], known: Container[str]
) -> Specimen | None:
    """With stand-ins where they do. A shortcut may have led the shrinker astray, so fall back on earlier programs."""
    shrunk, substitutes = shrinker.best, substitute_plain_ops(shrinker)
    if substitutes:
        _shrink(shrinker)
    for candidate in _distinct([shrinker.best, shrunk, original]):
        stand_ins = substitutes if candidate is shrinker.best else ()
        if specimen := examine(worker, candidate, witnesses, known, stand_ins):
            return specimen
    return None


def _triggers(
    reduced: FailingCase, shrunk: FailingCase, specimen: Specimen, inventory: Inventory
) -> tuple[Trigger, ...]:
    """One for the failure as it came, and one for the specimen, whose ops may be others."""
    final = FailingCase(specimen.case, specimen.failure, specimen.traits)
    return (
        identity.trigger(reduced.outline(inventory), reduced.failure, shrunk.traits),
        identity.trigger(final.outline(inventory), final.failure, final.traits),
    )


def _distinct(failing_cases: list[FailingCase]) -> list[FailingCase]:
    return [one for i, one in enumerate(failing_cases) if all(one.case != other.case for other in failing_cases[:i])]
