"""Draws a campaign's programs. Runs in a worker, since drawing runs eager PyTorch."""

import random

from generators.grow.builder import grow
from generators.grow.recipe import Recipe
from generators.harvest.mutation import program_near
from generators.harvest.seeds import Seed
from generators.program.program import Program
from oracles.stages import Stage, enter


def draw(recipe: Recipe, seed: int, count: int) -> list[Program]:
    """Stops at the first draw that PyTorch rejects."""
    # The public strategy drives the same grower with Hypothesis, which favours small choices and repeats itself.
    enter(Stage.EAGER)
    below, programs = random.Random(seed).randrange, list[Program]()
    while len(programs) < count and (program := grow(below, recipe)):
        programs.append(program)
    return programs


def mutate(seed: Seed, recipe: Recipe, rng_seed: int) -> list[Program]:
    """One program, or none if PyTorch rejects it."""
    enter(Stage.EAGER)
    program = program_near(seed, recipe, random.Random(rng_seed))
    return [program] if program else []
