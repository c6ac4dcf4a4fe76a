"""Hypothesis strategies for variants. They shrink towards the example."""

import random
import threading
from collections.abc import Callable
from contextlib import suppress

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from generators.inputs.plan import element_limit, has_shapes
from generators.inputs.space import Dim, InputSpace
from generators.inputs.variants import Fill, Variant, fills_for

_BIAS = 4
_SHRINKING = hypothesis.settings(
    max_examples=500,
    database=None,
    deadline=None,
    verbosity=hypothesis.Verbosity.quiet,
    phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
    suppress_health_check=list(hypothesis.HealthCheck),
)
_one_at_a_time = threading.Lock()  # older versions of Hypothesis are not safe across threads


def variants(space: InputSpace) -> st.SearchStrategy[Variant]:
    sizes = st.tuples(*map(_sizes, space.dims))
    fills = st.tuples(*(st.sampled_from(fills_for(one)) for one in space.inputs))
    limit = element_limit(space)
    drawn = st.builds(Variant, sizes, fills, st.integers(0, 2**16))
    return drawn.filter(lambda variant: has_shapes(variant, space) and variant.elements(space) <= limit)


def simplest(found: Variant, space: InputSpace, fails: Callable[[Variant], bool]) -> Variant:
    """The nearest to the example that fails as the found one does."""
    sizes = st.tuples(*(_sizes_up_to(dim, size) for dim, size in zip(space.dims, found.sizes, strict=True)))
    fills = st.tuples(*map(_fills_up_to, found.fills))
    between = st.builds(Variant, sizes, fills, st.just(found.seed)).filter(lambda one: has_shapes(one, space))
    with _one_at_a_time, suppress(NoSuchExample):
        return hypothesis.find(between, fails, settings=_SHRINKING, random=random.Random(0))
    return found


def _sizes(dim: Dim) -> st.SearchStrategy[int]:
    fewest, most = ((dim.nearest(size) - dim.example) // dim.step for size in (0, 3 * dim.example + 32))
    return st.integers(fewest, most).map(lambda steps: dim.example + steps * dim.step)


def _sizes_up_to(dim: Dim, size: int) -> st.SearchStrategy[int]:
    """Most draws give the far end, which is known to fail: Hypothesis shrinks only what it has drawn itself."""
    steps, direction = abs(size - dim.example) // dim.step, 1 if size > dim.example else -1
    return st.integers(0, _BIAS * steps).map(lambda some: dim.example + direction * min(some, steps) * dim.step)


def _fills_up_to(fill: Fill) -> st.SearchStrategy[Fill]:
    return st.just(fill) if fill == Fill.EXAMPLE else st.sampled_from([Fill.EXAMPLE, *[fill] * _BIAS])
