"""Values for made-up inputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from generators.inputs.space import Sizes
from generators.program.dtypes import FLOATS
from generators.program.values import convert
from oracles.subjects.onnx_inputs.axes import Axes, shapes_at
from oracles.subjects.onnx_inputs.uses import Use

# None gives values that mean something. Where the model does not take those, all integers are one number.
FILLINGS = (None, 1, 0, 2)
DIVISORS = (1, 9)


@dataclass(frozen=True)
class Filler:
    axes: Axes
    dtypes: Mapping[str, str]
    uses: Mapping[str, Use]

    def feeds(self, sizes: Sizes, filling: int | None) -> dict[str, np.ndarray]:
        feeds = {}
        for seed, (name, shape) in enumerate(shapes_at(self.axes, sizes).items()):
            rng, dtype = np.random.default_rng(seed), self.dtypes[name]
            if filling is None:
                values = self._meaningful(name, shape, sizes, rng)
            else:
                values = rng.uniform(0.125, 1, shape) if dtype in FLOATS else np.full(shape, filling)
            feeds[name] = convert(values, dtype)
        return feeds

    def _meaningful(self, name: str, shape: tuple[int, ...], sizes: Sizes, rng: np.random.Generator) -> object:
        use, dtype = self.uses[name], self.dtypes[name]
        table = sizes.get(use.table) if isinstance(use.table, str) else use.table
        if _is_named(name, "mask") and not table:
            return _padding_mask(shape)
        if dtype in FLOATS and not table:
            return rng.uniform(0.5, 2, shape) if use.is_a_setting or use.divides else rng.standard_normal(shape)
        if _is_named(name, "position") and shape:
            return np.broadcast_to(self._past(name, sizes) + np.arange(shape[-1]), shape)
        if table:
            return rng.integers(0, table, shape)
        if len(shape) <= 1 and (use.is_lengths or _is_named(name, "len(gth)?s?$")):
            return np.full(shape, self._length(name, sizes))
        if use.divides:
            return rng.integers(*DIVISORS, shape, endpoint=True)
        if dtype == "uint8" and len(shape) >= 3:  # pixels
            return rng.integers(0, 256, shape)
        if use.is_a_setting or (use.is_converted and len(shape) >= 2):
            return np.ones(shape) if use.is_a_setting else _padding_mask(shape)
        return rng.integers(0, 2, shape)

    def _past(self, name: str, sizes: Sizes) -> int:
        """The length of a cache, after which the positions go on."""
        own = {dim for axis in self.axes[name] for dim in axis.dims}
        return next((size for dim, size in sizes.items() if _is_named(dim, "past") and dim not in own), 0)

    def _length(self, name: str, sizes: Sizes) -> int:
        """That of the axis along which it counts: a dynamic one if there is any, and not its own."""
        own = [axis.text for axis in self.axes[name]]
        others = [axis for axes in self.axes.values() for axis in axes[1:] if axis.text not in own]
        candidates: Sequence[int] = [axis.at(sizes) for axis in others if axis.dims]
        return min(candidates or [axis.at(sizes) for axis in others], default=1)


def _padding_mask(shape: tuple[int, ...]) -> np.ndarray:
    """Of a batch, the last sample is a quarter shorter."""
    mask = np.ones(shape)
    if len(shape) >= 2 and shape[0] > 1:
        mask[-1, ..., shape[-1] - shape[-1] // 4 :] = 0
    return mask


def _is_named(name: str, pattern: str) -> bool:
    return bool(re.search(pattern, name, re.IGNORECASE))
