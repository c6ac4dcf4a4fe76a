"""The range of shapes for which a backend that compiles ahead, as TensorRT does, is to build a user's model."""

from collections.abc import Callable

import onnx

from generators.eager.execution import Rejected
from generators.inputs.space import Dim, InputSpace
from generators.inputs.variants import Variant, arrays_of
from oracles.backends.base import ShapeRange, ShapeRanges
from oracles.subjects.base import LoadedSubject

_GROWTH = 2  # of a dim for which no limit is declared


def shape_ranges(subject: LoadedSubject, model: onnx.ModelProto) -> ShapeRanges:
    """Of the inputs whose shapes can change. An end that nobody has declared is one that the model takes."""
    positions = subject.input_positions(model)
    space = subject.input_space() if positions else None
    if space is None:
        return {}
    least = _furthest(subject, space, lambda dim: dim.nearest(1))
    most = _furthest(subject, space, lambda dim: dim.example if dim.most else dim.nearest(_GROWTH * dim.example))
    for index, dim in enumerate(space.dims):
        if dim.most:  # not tried, since it may be far too large to run
            most = most.resized(index, dim.nearest(dim.most))
    ends = [variant.shapes(space) for variant in (least, Variant.example(space), most)]
    ranges = {name: ShapeRange(*(shapes[position] for shapes in ends)) for name, position in positions.items()}
    return {name: one for name, one in ranges.items() if one.least != one.most}


def _furthest(subject: LoadedSubject, space: InputSpace, goal: Callable[[Dim], int]) -> Variant:
    reached = Variant.example(space)
    for index, dim in enumerate(space.dims):
        further = reached.resized(index, goal(dim))
        if further != reached and _takes(subject, space, further):
            reached = further
    return reached


def _takes(subject: LoadedSubject, space: InputSpace, variant: Variant) -> bool:
    try:
        subject.on(arrays_of(variant, space))
    except Rejected:
        return False
    return True
