"""Makes a specimen of a failure as it is: finds who is to blame, and confirms it if it would be a new finding."""

from collections.abc import Collection, Container
from dataclasses import replace
from typing import TYPE_CHECKING

from corpus import identity
from corpus.findings import Specimen
from fuzzer.triage.confirmation import confirm
from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.mechanisms import with_mechanism
from fuzzer.triage.onnx_pieces import with_its_nodes
from oracles.blame.decide import blame
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.blame import Blame, Node

if TYPE_CHECKING:
    from fuzzer.triage import in_eager
else:
    in_eager = in_worker("fuzzer.triage.in_eager")


def examine(
    worker: WorkerClient,
    failing: FailingCase,
    witnesses: tuple[str, ...],
    known: Container[str],
    substitutes: Collection[str] = (),
) -> Specimen | None:
    """None if it does not show again. `known` holds the ids of findings; `substitutes` are the ops that stand in."""
    case, specimen = failing.case, None
    is_a_program = case.subject.program is not None
    judgement = worker.judge(case, failing.failure.backends, quick=is_a_program, until=failing.failure)
    if failure := judgement.like(failing.failure):
        specimen = _blamed(worker, FailingCase(case, failure, judgement.traits_of(failure)), witnesses, substitutes)
        if identity.short_id(identity.signature(specimen)) in known:  # only one more hit, which is not worth a process
            return replace(specimen, is_confirmed=False)
    confirmed = confirm(worker, case, failing.failure)
    if confirmed is None:
        return None
    if specimen is None:
        specimen = _blamed(worker, FailingCase(case, confirmed.failure, confirmed.traits), witnesses, substitutes)
    return replace(specimen, failure=confirmed.failure if is_a_program else specimen.failure, rate=confirmed.rate)


def _blamed(
    worker: WorkerClient, failing: FailingCase, witnesses: tuple[str, ...], substitutes: Collection[str]
) -> Specimen:
    case, ops = failing.case, failing.case.subject.ops
    blamed = blame(worker, case, failing.failure, witnesses)
    stand_ins = tuple(index for index, op in enumerate(ops) if op in substitutes)
    needed = [index for index in range(len(ops)) if index not in stand_ins]
    if case.is_a_graph:
        return with_its_nodes(worker, Specimen(case, failing.failure, _at_its_node(blamed, failing), failing.traits))
    core = worker.attempt(in_eager.core_of, case.program, needed[-1]) if case.subject.program and needed else ""
    specimen = Specimen(case, failing.failure, blamed, failing.traits, stand_ins, core or "")
    return with_its_nodes(worker, with_mechanism(worker, specimen))


def _at_its_node(blamed: Blame, failing: FailingCase) -> Blame:
    """Of a minimal graph more is known than of a node that is cut out: which of its attributes the failure needs."""
    ops, site = failing.case.subject.ops, blamed.site
    if site is None and len(ops) == 1 and blamed.is_on(failing.failure.backend) and not failing.failure.optimized:
        site = Node(ops[0])
    if not isinstance(site, Node):
        return blamed
    return replace(blamed, site=site, traits=tuple(sorted(failing.traits.get(site.name, ()), key=str)))
