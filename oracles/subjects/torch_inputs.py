"""The input space of a user's torch model: from its declared axes, from what it does with its inputs, and by trying."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from generators.eager.execution import array_to_torch, torch_to_array
from generators.eager.undefined import Guarded
from generators.inputs.calibration import calibrated
from generators.inputs.roles import with_roles
from generators.inputs.space import Dim, Input, InputSpace, Role, Size
from generators.inputs.variants import Variant, arrays_of
from generators.origins import raise_if_ours
from oracles.exporters.base import Export, Inputs
from oracles.exporters.freezing import Comparisons
from oracles.onnx_graphs import graphs
from oracles.subjects.declared_axes import Axis, DeclaredAxes
from oracles.subjects.model_driver import map_tensors, tensors_in
from oracles.subjects.user_model import UserModel

Compute = Callable[[Inputs, Any], object]  # runs the model with a mode active


def like(example: Any, arrays: Sequence[np.ndarray]) -> Any:
    tensors = (array_to_torch(array) for array in arrays)
    return map_tensors(lambda _: next(tensors), example)


def declared_space(example: Any, names: Sequence[str], declared: DeclaredAxes) -> InputSpace:
    """Without roles. Unnamed axes of different inputs are one dim if they are equal in the example."""
    dims: dict[tuple[str, int, int], Dim] = {}
    inputs = []
    for position, (name, tensor) in enumerate(zip(names, tensors_in(example), strict=True)):
        sizes, unnamed = [Size(size) for size in tensor.shape], list[int]()
        for index, axis in sorted(declared.get(position, {}).items()):
            size = (tensor.shape[index] - axis.offset) // axis.factor
            key = axis.dim, size, 0 if axis.dim else unnamed.count(size)
            unnamed += [] if axis.dim else [size]
            is_shown = axis.dim and not axis.dim.startswith("_") and all(one.name != axis.dim for one in dims.values())
            dim = dims.setdefault(key, Dim(axis.dim if is_shown else f"{name}.shape[{index}]", size, 0))
            dims[key] = _within(dim, axis)
            sizes[index] = Size(axis.offset, ((dim.name, axis.factor),))
        inputs.append(Input(name, torch_to_array(tensor), tuple(sizes)))
    return InputSpace(tuple(inputs), tuple(dims.values()))


def input_space(user: UserModel, compute: Compute) -> InputSpace:
    example = user.model.inputs[0]
    return fitted(declared_space(example, user.names, user.axes), example, compute)


def fitted(space: InputSpace, example: Any, compute: Compute) -> InputSpace:
    """With the roles, ties and steps that show when the model runs."""

    def takes(arrays: Sequence[np.ndarray]) -> bool:
        try:
            compute(like(example, arrays), Guarded())
        except Exception as error:
            raise_if_ours(error, but_for_objections=True)
            return False
        return True

    lookups = _Lookups(space)
    compute(example, lookups)
    return calibrated(with_roles(space, lookups.seen), takes)


def with_edges(space: InputSpace, user: UserModel, export: Export) -> InputSpace:
    """With the sizes at which a comparison that the export has frozen comes out the other way."""
    space = _without_fixed_axes(space, user, export)

    def compared(variant: Variant) -> Comparisons:
        try:
            return export.comparisons(like(user.model.inputs[0], arrays_of(variant, space)))
        except Exception as error:  # the tracer runs the model, which need not take this size
            raise_if_ours(error, but_for_objections=True)
            return Comparisons()

    example, dims = Variant.example(space), []
    here = compared(example)
    for index, dim in enumerate(space.dims):
        # Two steps, since one may be lost in a division.
        others = dict.fromkeys(dim.nearest(size) for size in (dim.example + dim.step, 2 * dim.example + 8, 2))
        sizes = [size for size in others if size != dim.example][:2] if here.margins else []
        edges = {edge for size in sizes for edge in _edges(dim, here, size, compared(example.resized(index, size)))}
        dims.append(replace(dim, edges=tuple(sorted(edges))))
    return replace(space, dims=tuple(dims), thresholds=here.thresholds)


def _edges(dim: Dim, here: Comparisons, size: int, there: Comparisons) -> Iterator[int]:
    """Where a straight line through the two margins of a comparison crosses zero."""
    for key, margin in here.margins.items():
        slope = (there.margins.get(key, margin) - margin) / (size - dim.example)
        if slope and math.isfinite(margin / slope) and (edge := round(dim.example - margin / slope)) > 1:
            yield edge


def _without_fixed_axes(space: InputSpace, user: UserModel, export: Export) -> InputSpace:
    """`Dim.AUTO` lets the exporter fix an axis, and then promises nothing for another size."""
    shapes = {export.feeds.get(value.name): graphs.shape_of(value) for value in export.model.graph.input}
    fixed = {
        name
        for position, leaf in enumerate(user.model.leaf_names)
        for index, axis in user.axes.get(position, {}).items()
        if axis.may_be_fixed and (shape := shapes.get(leaf)) and shape[index] is not None
        for name, _ in space.inputs[position].axes[index].terms
    }
    dims = tuple(replace(one, least=one.example, most=one.example) if one.name in fixed else one for one in space.dims)
    notes = (f"the exporter has fixed {name}, as Dim.AUTO allows" for name in sorted(fixed))
    return replace(space, dims=dims, notes=(*space.notes, *notes))


def _within(dim: Dim, axis: Axis) -> Dim:
    limits = [most for most in (dim.most, axis.most) if most is not None]
    return replace(dim, least=min(max(dim.least, axis.least), dim.example), most=min(limits, default=None))


class _Lookups(TorchFunctionMode):
    """Sees which inputs are looked up in a table, and how many rows that has."""

    def __init__(self, space: InputSpace) -> None:
        super().__init__()
        self.seen: dict[str, Input] = {}
        self._integers = [one for one in space.inputs if one.example.dtype.kind in "iu" and one.example.size]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (F.embedding, F.embedding_bag) and (ids := self._input_behind(args[0])):
            rows = min(len(args[1]), self.seen[ids.name].high + 1 if ids.name in self.seen else math.inf)
            self.seen[ids.name] = replace(
                ids, role=Role.IDS, low=0, high=min(rows - 1, np.iinfo(ids.example.dtype).max)
            )
            if offsets := self._input_behind((kwargs or {}).get("offsets")):
                self.seen[offsets.name] = replace(offsets, role=Role.OFFSETS, bound=ids.axes[0])
        return func(*args, **kwargs or {})

    def _input_behind(self, value: Any) -> Input | None:
        """By its values, so that a reshape or a cast on the way does not hide it."""
        if not torch.is_tensor(value):
            return None
        values = torch_to_array(value).ravel()
        return next((one for one in self._integers if np.array_equal(one.example.ravel(), values)), None)
