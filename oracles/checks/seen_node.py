"""A node with its values, as the rules of what ONNX leaves open see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from oracles.onnx_graphs.graphs import attributes_of


@dataclass(frozen=True)
class SeenNode:
    """A node, with the values that a witness saw go in and come out."""

    proto: onnx.NodeProto
    opset: int
    inputs: Sequence[Any]  # an array, or None for one that is left out
    shape: tuple[int, ...]  # of its first output
    run_on: Callable[[np.ndarray], np.ndarray | None]  # its first output for another first input, if that runs

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return attributes_of(self.proto)

    @property
    def x(self) -> np.ndarray:
        return np.asarray(self.inputs[0], np.float64)

    @property
    def given(self) -> list[np.ndarray]:
        return [array for array in self.inputs if array is not None]

    def input(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def reduced(self, array: np.ndarray, how: Callable[..., Any] = np.any) -> np.ndarray:
        """An array like its first input, reduced over the axes that it reduces."""
        if self.proto.op_type.startswith("Global"):
            axes = list(range(2, array.ndim))
        elif self.proto.op_type.startswith("Arg"):
            axes = [self.attributes.get("axis", 0)]
        else:
            axes = list(np.ravel(self.attributes.get("axes", [] if self.input(1) is None else self.input(1))))
        if not axes and not self.attributes.get("noop_with_empty_axes"):
            axes = list(range(array.ndim))
        return np.reshape(
            how(array, axis=tuple({axis % array.ndim for axis in axes}) if array.ndim else None), self.shape
        )

    def rows(self, mask: np.ndarray) -> np.ndarray:
        """The rows along its `axis` that hold any of these elements."""
        if mask.ndim == 0:
            return mask
        flattens = self.opset < 13 and self.proto.op_type != "TopK"  # all the axes from that one on
        axis = self.attributes.get("axis", 1 if flattens else -1) % mask.ndim
        return np.asarray(mask.any(tuple(range(axis, mask.ndim)) if flattens else axis, keepdims=True))

    def scattered(self, counted: np.ndarray | bool) -> np.ndarray:
        """For a scatter: how many of these updates each element gets."""
        data, indices, updates = self.inputs
        counts = np.zeros(data.shape, np.int64)
        if self.proto.op_type == "ScatterND":
            places = tuple(np.moveaxis(indices, -1, 0))
        else:
            grid = list(np.indices(indices.shape))
            grid[self.attributes.get("axis", 0)] = indices
            places = tuple(grid)
        if updates.size and counts.size and counts[places].shape == updates.shape:
            np.add.at(counts, places, counted)
        return counts
