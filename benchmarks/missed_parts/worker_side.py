"""The steps that need torch or ONNX, and may crash."""

import random

import onnx

from benchmarks.missed_parts import plants
from benchmarks.missed_parts.float64 import Yardstick
from generators.catalogue import catalogue, pattern_names
from generators.grow.builder import grow
from generators.grow.recipe import Recipe
from generators.program.dtypes import DTYPES
from oracles.pipeline.loaded_case import load

# A campaign's odds, without its learning: program N must stay the same when the oracles change.
DTYPE_WEIGHTS = {"float32": 12, "int64": 3, "int32": 3, "float64": 3, "float16": 2, "bool": 1.5}
PATTERN_TURNS = 4
COMPANIONS = 12
MAX_NODES = 8
LONGER_SHARE = 0.4  # twice a campaign's, since nothing steers these away from ops that fail


def draw(seed):
    """A program, or None if PyTorch rejects the draw, and whether it has a pattern."""
    rng, ops = random.Random(seed), tuple(catalogue())
    op = rng.choice(ops + pattern_names() * PATTERN_TURNS)
    (dtype,) = rng.choices(DTYPES, [DTYPE_WEIGHTS.get(one, 1) for one in DTYPES])
    dtypes = (dtype, dtype, *DTYPES)
    if rng.random() < LONGER_SHARE:
        recipe = Recipe(rng.randint(2, MAX_NODES), (op, *rng.choices(ops, k=COMPANIONS)), (op,), dtypes, dtype)
    else:
        recipe = Recipe(1, (op,), (op,), dtypes, dtype, hard_values=True)
    return grow(rng.randrange, recipe), op in pattern_names()


def save_plant(case, kind, seed, attempts, path):
    """Saves the first plant that counts, and gives its kind and its description. None if there is none."""
    loaded, rng, seen = load(case), random.Random(seed), set()
    model, sets = loaded.model, loaded.input_sets
    if any(node.op_type.startswith(("Random", "Bernoulli", "Multinomial")) for _, node in plants.nodes_in(model)):
        return None
    feeds, eager = [one.feeds for one in sets], [one.expected for one in sets]
    try:
        yardstick = Yardstick(model, feeds, eager)
    except Exception:
        return None
    for _ in range(attempts):
        drawn = plants.plant(model, kind, rng)
        if drawn is None or drawn[2] in seen:
            continue
        planted, drawn_kind, change = drawn
        seen.add(change)
        if error := yardstick.measure(planted):
            onnx.save(planted, path)
            return drawn_kind, f"{change}: {error}"
    return None
