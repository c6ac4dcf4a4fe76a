"""Draws a campaign's programs. Runs in a worker, since drawing runs eager PyTorch."""

import random

from fuzzer.search.sweep import Sweep
from generators.grow.builder import Builder, grow_the_best
from generators.grow.near_misses import near_miss
from generators.grow.recipe import Recipe
from generators.harvest.mutation import program_near
from generators.harvest.seeds import Seed
from generators.program.facets import facets_of
from generators.program.program import Program
from oracles.stages import Stage, enter
from oracles.subjects.program import note_as_valid


def draw(recipe: Recipe, seed: int, sweep: Sweep, drafts: int) -> Program | None:
    """Of so many drafts, the one that does the most for the sweep. None if PyTorch rejects the first."""
    # The public strategy drives the same grower with Hypothesis, which favours small choices and repeats itself.
    enter(Stage.EAGER)
    op = recipe.required[0]
    below = random.Random(seed).randrange
    return _noted(grow_the_best(below, recipe, drafts, lambda one: sweep.worth(facets_of(one, op)), Builder))


def mutate(seed: Seed, recipe: Recipe, rng_seed: int) -> Program | None:
    enter(Stage.EAGER)
    return _noted(program_near(seed, recipe, random.Random(rng_seed)))


def vary(program: Program, recipe: Recipe, rng_seed: int) -> Program | None:
    enter(Stage.EAGER)
    return _noted(near_miss(program, recipe, random.Random(rng_seed)))


def _noted(program: Program | None) -> Program | None:
    if program:
        note_as_valid(program)
    return program
