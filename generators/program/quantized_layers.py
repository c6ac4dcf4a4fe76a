"""What sets a quantized layer apart as data. It keeps its weights packed, so they cannot be loaded as a state."""

import numpy as np

from generators.program.program import Arg, Layer, Tensor
from generators.program.values import to_array

# Keywords that its constructor is not given: the grid of its result, and whether each row of weights has its own.
OUTPUT_GRID = ("scale", "zero_point")
PER_CHANNEL = "per_channel"

_LARGEST_WEIGHT = 63  # of 7 bits: on a CPU without VNNI, sums of wider products saturate


def is_quantized(layer: Layer) -> bool:
    return "quantized" in layer.name.split(".")


def constructor_keywords(layer: Layer) -> list[tuple[str, Arg]]:
    own = (*OUTPUT_GRID, PER_CHANNEL) if is_quantized(layer) else ()
    return [(key, value) for key, value in layer.kwargs if key not in own]


def weight_scales(weight: Tensor) -> list[float]:
    """For each row, as an observer would choose them."""
    rows = np.abs(to_array(weight).astype(np.float64))
    return [float(f"{max(row.max(initial=0), 0.01) / _LARGEST_WEIGHT:.3g}") for row in rows]
