"""A minimal case is small and of low rank, whether its failure needs that or not. This finds out."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from corpus.corners import turns_on_its_shape
from corpus.findings import Specimen
from fuzzer.triage.mechanisms import passes
from generators.grow import ordinary
from generators.program.program import Program, Tensor
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker

if TYPE_CHECKING:
    from fuzzer.triage import in_eager
else:
    in_eager = in_worker("fuzzer.triage.in_eager")

_SIZES_TRIED = 2  # since each costs an export


def with_a_passing_shape(worker: WorkerClient, specimen: Specimen) -> Specimen:
    if not turns_on_its_shape(specimen) or specimen.rate < 1:
        return specimen
    for program in (*_batched(worker, specimen.case.program), *_larger(worker, specimen)):
        if passes(worker, specimen, program):
            shape = program.leaves[0].value.shape
            evidence = (*specimen.blame.evidence, f"It passes if the first tensor has shape {list(shape)}.")
            return replace(specimen, passing_shape=shape, blame=replace(specimen.blame, evidence=evidence))
    return specimen


def _batched(worker: WorkerClient, program: Program) -> Iterator[Program]:
    """A new first axis is a batch only if the result stays as it is, behind such an axis."""
    own = _result(worker, program)
    for batched in ordinary.with_a_batch_axis(program):
        if own and _result(worker, batched) == replace(own, shape=(1, *own.shape)):
            yield batched
            return


def _larger(worker: WorkerClient, specimen: Specimen) -> list[Program]:
    """Nothing, if the ordinary case has failed at a larger size."""
    program, shape = specimen.case.program, specimen.case.program.leaves[0].value.shape
    if specimen.ordinary and specimen.ordinary.case.program.leaves[0].value.shape != shape:
        return []
    sized = (one for one in dict.fromkeys(ordinary.at_real_sizes(program)) if one.leaves[0].value.shape != shape)
    return list(islice((one for one in sized if _result(worker, one)), _SIZES_TRIED))


def _result(worker: WorkerClient, program: Program) -> Tensor | None:
    return (worker.attempt(in_eager.values_of, program, 0) or {}).get(program.outputs[0])
