"""Experiments for the mistakes that an exporter makes in the same way in op after op."""

from dataclasses import replace
from typing import TYPE_CHECKING

from corpus.findings import Mechanism, Specimen
from corpus.identity import strong_traits
from generators.program.dtypes import FLOATS
from generators.program.program import Call, DType, Program
from generators.program.traits import Trait
from generators.shrink import tensors
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.blame import EXPORTER
from oracles.results.failures import TYPE_FLAWS, Flaw, Symptom

if TYPE_CHECKING:
    from fuzzer.triage import in_eager, in_the_export
else:
    in_eager = in_worker("fuzzer.triage.in_eager")
    in_the_export = in_worker("fuzzer.triage.in_the_export")

_EVIDENCE = {
    Mechanism.ALIAS: "It passes if the op is called by its usual name.",
    Mechanism.FLOAT32_CONSTANT: "The model holds a number as float32, and casts it afterwards.",
    Mechanism.NO_CAST_TO_FLOAT: "It passes if the integers are first cast to the floats that PyTorch computes in.",
    Mechanism.NO_WIDENING: "It passes if the integers are first cast to the wider ones that PyTorch computes in.",
}


def with_mechanism(worker: WorkerClient, specimen: Specimen) -> Specimen:
    if specimen.blame.project != EXPORTER or specimen.case.subject.program is None:
        return specimen
    for experiment in (_usual_name_passes, _constant_is_rounded, _promoted_integers_pass):
        if mechanism := experiment(worker, specimen):
            evidence = (*specimen.blame.evidence, _EVIDENCE[mechanism])
            return replace(specimen, mechanism=mechanism, blame=replace(specimen.blame, evidence=evidence))
    return specimen


def _usual_name_passes(worker: WorkerClient, specimen: Specimen) -> Mechanism | None:
    program = specimen.case.program
    if all(_name(call) == call.op for call in program.calls):
        return None
    usual = worker.call(in_eager.with_usual_names, program)
    is_renamed = list(map(_name, usual.calls)) != list(map(_name, program.calls))
    return Mechanism.ALIAS if is_renamed and passes(worker, specimen, usual) else None


def _name(call: Call) -> str:
    """An operator is no alias: `1 / x` is other ops than `div`."""
    name = call.spelling.rpartition(".")[2]
    return name if name.isidentifier() else call.op


def _constant_is_rounded(worker: WorkerClient, specimen: Specimen) -> Mechanism | None:
    failure = specimen.failure
    needs_float64 = failure.kind == Flaw.FLOAT32_PRECISION or Trait.FLOAT64 in strong_traits(specimen)
    if failure.symptom != Symptom.VALUE or not needs_float64:
        return None
    return Mechanism.FLOAT32_CONSTANT if worker.attempt(in_the_export.has_a_rounded_constant, specimen.case) else None


def _promoted_integers_pass(worker: WorkerClient, specimen: Specimen) -> Mechanism | None:
    """For an op that leaves the integers' dtype by its own rule, and not because an argument tells it to."""
    program, failure = specimen.case.program, specimen.failure
    given = {leaf.value.dtype for leaf in program.leaves}
    is_told = any(isinstance(atom, float | DType) for call in program.calls for atom in call.atoms())
    is_about_types = failure.kind in TYPE_FLAWS or failure.symptom == Symptom.DTYPE
    if not is_about_types or is_told or len(given) != 1 or given & set(FLOATS):
        return None
    values = worker.attempt(in_eager.values_of, program, 0)
    result = values and values.get(program.outputs[0])
    if not result or result.dtype in (*given, "bool"):
        return None
    promoted = tensors.retyped(program, given.pop(), result.dtype)
    gives_the_same = (worker.attempt(in_eager.values_of, promoted, 0) or {}).get(program.outputs[0]) == result
    if not gives_the_same or not passes(worker, specimen, promoted):
        return None
    return Mechanism.NO_CAST_TO_FLOAT if result.dtype in FLOATS else Mechanism.NO_WIDENING


def passes(worker: WorkerClient, specimen: Specimen, program: Program) -> bool:
    """A backend may lack a kernel for it, but the exporter may not refuse it."""
    backends = specimen.failure.backends or ("onnxruntime",)
    judgement = worker.judge(specimen.case.with_program(program), backends, quick=True)
    return not judgement.rejected and not judgement.bugs and all(failure.backend for failure in judgement.failures)
