"""What goes into a model, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

Feeds = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Output:
    """One output, as far as the backend got. `None` means unknown, and is never held against it."""

    dtype: str
    shape: tuple[int | None, ...] | None
    values: np.ndarray | None = None

    @classmethod
    def of(cls, values: np.ndarray) -> "Output":
        return cls(values.dtype.name, values.shape, values)
