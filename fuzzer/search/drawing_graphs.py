"""Draws a campaign's programs of ONNX nodes. Runs in a worker."""

import random
from contextlib import suppress
from functools import partial

from fuzzer.search.sweep import Sweep
from generators.eager.execution import Rejected
from generators.grow.builder import grow_the_best
from generators.grow.near_misses import CHANGES_OF_OPERANDS
from generators.grow.recipe import Recipe
from generators.onnx_ops.builder import GraphBuilder
from generators.program.facets import facets_of
from generators.program.program import Program
from oracles.backends.base import Failed, Refused
from oracles.backends.registry import WITNESSES
from oracles.subjects.graph import LoadedGraph, tracer_for
from oracles.subjects.opinions import outputs_of

_TRIES = 4


def draw(recipe: Recipe, opset: int, seed: int, sweep: Sweep, drafts: int) -> Program | None:
    """Of so many drafts, the one that does the most for the sweep."""
    op, new_builder = recipe.required[0], partial(GraphBuilder, tracer=tracer_for(opset))
    return grow_the_best(
        random.Random(seed).randrange, recipe, drafts, lambda one: sweep.worth(facets_of(one, op)), new_builder
    )


def vary(program: Program, recipe: Recipe, opset: int, seed: int) -> Program | None:
    """No declaration vouches for a near miss, so both witnesses must run it."""
    rng = random.Random(seed)
    for _ in range(_TRIES):
        changed = rng.choice(CHANGES_OF_OPERANDS)(program, recipe, rng)
        if changed and changed != program:
            with suppress(Rejected, Refused, Failed):
                loaded = LoadedGraph(changed := changed.tidy(), opset, quick=True)
                for witness in WITNESSES:
                    outputs_of(witness, loaded.model, loaded.feeds)
                return changed
    return None
