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
    partial: tuple[np.ndarray, np.ndarray] | None = None  # in place of `values`: the elements, and which are unknown

    @classmethod
    def of(cls, values: np.ndarray, unknown: np.ndarray | None = None) -> "Output":
        if unknown is None or not unknown.any():
            return cls(values.dtype.name, values.shape, values)
        return cls(values.dtype.name, values.shape, partial=None if unknown.all() else (values, unknown))

    def completed_by(self, expected: np.ndarray) -> np.ndarray | None:
        """The values to compare, with the expected element for each unknown one."""
        if self.partial is None or (self.shape, self.dtype) != (expected.shape, expected.dtype.name):
            return self.values
        values, unknown = self.partial
        return np.where(unknown, expected, values)
