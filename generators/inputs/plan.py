"""Which variants to try, in which order."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import replace

from generators.inputs.space import Dim, InputSpace
from generators.inputs.variants import Fill, Variant, fills_for

_LARGE_SIZES = (64, 129, 520)  # beyond the usual blocks, windows and tables
_FURTHEST_EDGE = 1 << 24  # past this, a condition is about the width of an integer
_GROWTH = 16
_FEW_ELEMENTS = 4096
_INPUTS_TRIED_ALONE = 4


def planned(space: InputSpace) -> list[Variant]:
    """Those that most often break an export come first, and the costly ones last."""
    example, limit = Variant.example(space), element_limit(space)
    ordinary = [*_small_sizes(space), *_special_values(space), *_large_sizes(space)]
    edges = sorted(_at_edges(space), key=lambda variant: variant.elements(space))
    near = [variant for variant in edges if variant.elements(space) <= limit]
    variants = [*near, *(variant for variant in ordinary if variant.elements(space) <= limit), *edges]
    return [one for one in dict.fromkeys(variants) if one != example and has_shapes(one, space)]


def drawn(space: InputSpace, seed: int = 0) -> Iterator[Variant]:
    """Without end, unless nothing can vary."""
    rng, limit = random.Random(seed), element_limit(space)
    if all(dim.least == dim.most for dim in space.dims) and all(len(fills_for(one)) == 1 for one in space.inputs):
        return
    for count in itertools.count(1):
        reach = 2 + count // 32  # sizes grow as a search goes on
        sizes = (dim.nearest(rng.randint(1, rng.randint(1, reach) * (dim.example + 2))) for dim in space.dims)
        fills = (rng.choice(fills_for(one)[1 : rng.choice([2, None])] or [Fill.EXAMPLE]) for one in space.inputs)
        variant = Variant(tuple(sizes), tuple(fills), count)
        if variant.elements(space) <= limit and has_shapes(variant, space):
            yield variant


def element_limit(space: InputSpace) -> int:
    """For a variant that nothing but curiosity asks for."""
    return max(_GROWTH * Variant.example(space).elements(space), _FEW_ELEMENTS)


def has_shapes(variant: Variant, space: InputSpace) -> bool:
    """An axis such as `length - 1` may come to nothing."""
    pairs = zip(variant.shapes(space), space.inputs, strict=True)
    return all(size >= min(had, 1) for shape, one in pairs for size, had in zip(shape, one.example.shape, strict=True))


def _small_sizes(space: InputSpace) -> Iterator[Variant]:
    example = Variant.example(space)
    # All at once and all different, so that no axis can stand in for another. Then all alike.
    yield _all_at(space, [dim.example + (1 + 2 * i) * dim.step for i, dim in enumerate(space.dims)])
    for size in (
        lambda dim: 1,
        lambda dim: dim.example + dim.step,
        lambda dim: dim.example - dim.step,
        _odd_and_double,
    ):
        yield from (example.resized(i, dim.nearest(size(dim))) for i, dim in enumerate(space.dims))
    for alike in (1, 2, 3):
        yield _all_at(space, [alike] * len(space.dims))


def _special_values(space: InputSpace) -> Iterator[Variant]:
    example = Variant.example(space)
    alone = []
    for fill, role in itertools.product(list(Fill)[1:], dict.fromkeys(one.role for one in space.inputs)):
        takers = [i for i, one in enumerate(space.inputs) if one.role == role and fill in fills_for(one)]
        yield replace(example, fills=tuple(fill if i in takers else Fill.EXAMPLE for i in range(len(space.inputs))))
        if fill in (Fill.ZEROS, Fill.BLANK_ROW, Fill.LOUD):
            alone += [example.refilled(i, fill) for i in takers[:_INPUTS_TRIED_ALONE]]
    yield from alone


def _large_sizes(space: InputSpace) -> Iterator[Variant]:
    example = Variant.example(space)
    for size in _LARGE_SIZES:
        larger = ((i, dim) for i, dim in enumerate(space.dims) if size > 2 * dim.example)
        yield from (example.resized(i, dim.nearest(size)) for i, dim in larger)
    yield from (example.resized(i, dim.nearest(8 * dim.example)) for i, dim in enumerate(space.dims))


def _at_edges(space: InputSpace) -> Iterator[Variant]:
    """On each side of each, and well past it, since an edge may be an estimate."""
    example = Variant.example(space)
    for i, dim in enumerate(space.dims):
        edges = [edge for edge in dim.edges if edge < _FURTHEST_EDGE]
        sizes = [edge + steps * dim.step for edge in edges for steps in (-1, 0, 1)]
        sizes += [edge + (edge - dim.example) // 2 for edge in edges]
        sizes += [dim.most] if dim.most and dim.most < _FURTHEST_EDGE else []
        yield from (example.resized(i, dim.nearest(size)) for size in sizes)


def _all_at(space: InputSpace, sizes: list[int]) -> Variant:
    fitted = (dim.nearest(size) for dim, size in zip(space.dims, sizes, strict=True))
    return replace(Variant.example(space), sizes=tuple(fitted))


def _odd_and_double(dim: Dim) -> int:
    return 2 * dim.example + 1
