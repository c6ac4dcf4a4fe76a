"""Puts functions in the place of layers where they fail alike, so that both forms of an op are one finding."""

from dataclasses import replace
from typing import TYPE_CHECKING

from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.shrinker import Shrinker
from generators.program.traits import Keyword, TraitsByOp
from generators.shrink import arguments, layers, tensors
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker

if TYPE_CHECKING:
    from fuzzer.triage import in_eager
else:
    in_eager = in_worker("fuzzer.triage.in_eager")

# A function takes some of a layer's options by position, where they can no longer be dropped.
_PASSES_BEFORE = (tensors.make_static, arguments.drop_keywords, layers.drop_constructor_keywords)


def replace_layers(worker: WorkerClient, shrinker: Shrinker) -> TraitsByOp:
    """Returns the traits that the program had just before, or none if no layer gave way."""
    if not shrinker.program.layers:
        return {}
    shrinker.run(_PASSES_BEFORE)
    before = shrinker.best
    for index in reversed(range(len(shrinker.program.calls))):
        has_a_layer = index < len(shrinker.program.calls) and shrinker.program.calls[index].layer
        if has_a_layer and (functions := worker.attempt(in_eager.as_functions, shrinker.program, index)):
            shrinker.adopt(functions)
    return {} if shrinker.best is before else before.traits


def with_keywords_of(layered: TraitsByOp, minimal: FailingCase) -> FailingCase:
    """A trigger must ask for the keywords that the layer needed, though its function has no such keywords."""
    keywords = {op: {trait for trait in traits if isinstance(trait, Keyword)} for op, traits in layered.items()}
    return replace(minimal, traits={op: traits.union(keywords.get(op, ())) for op, traits in minimal.traits.items()})
