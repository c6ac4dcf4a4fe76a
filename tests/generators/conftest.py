import random

import pytest

from generators.catalogue import catalogue, pattern_names
from generators.grow.builder import grow
from generators.grow.recipe import Recipe
from generators.program.program import Program


@pytest.fixture(scope="session")
def sample() -> list[Program]:
    """One program around each op and each pattern."""
    names, rng = (*catalogue(), *pattern_names()), random.Random(0)
    grown = (grow(rng.randrange, Recipe(rng.randint(1, 8), names, (name,))) for name in names)
    return [program for program in grown if program]
