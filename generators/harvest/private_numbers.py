"""Keeps a model's weights and inputs out of the Python numbers in its calls, as in `x * self.gain.item()`."""

import math
from collections.abc import Collection

import numpy as np
import torch

from generators.harvest.sizes import SMALL

_WRITTEN_DIGITS = 5  # a number with more was computed
_CONSTANTS = (math.pi, 2 * math.pi, math.sqrt(2 / math.pi), math.log(2), math.log(10_000))
_LIMITS = {
    limit
    for info in map(torch.finfo, (torch.float16, torch.bfloat16, torch.float32, torch.float64))
    for limit in (info.max, info.eps, info.tiny)
}


class PrivateNumbers:
    def __init__(self) -> None:
        self._has_floats = False
        self._integers: set[int] = set()

    def note(self, numbers: object) -> None:
        """These came out of a tensor, or are inputs themselves."""
        array = np.asarray(numbers)
        if array.dtype.kind in "fc":
            self._has_floats = True
        elif array.dtype.kind in "iu":
            self._integers.update(np.unique(array).tolist())

    def public(self, atom: object, sizes: Collection[int]) -> object:
        """`sizes` are those of the call's tensors."""
        if type(atom) is int and atom in self._integers and abs(atom) > SMALL and atom not in sizes:
            return 1
        if type(atom) is complex:
            return complex(self._float(atom.real), self._float(atom.imag))
        return self._float(atom) if type(atom) is float else atom

    def _float(self, number: float) -> float:
        is_written = not self._has_floats and float(f"{number:.{_WRITTEN_DIGITS}g}") == number
        return number if is_written or _is_common(abs(number)) else float(f"{number:.1g}")


def _is_common(number: float) -> bool:
    """Optimizers look for these, such as the root of a head's size."""
    if not number or not math.isfinite(number) or number in _LIMITS:
        return True
    squares = (number**2, number**-2) if 0.01 < number < 100 else ()
    is_a_root = any(square >= 1 and math.isclose(square, round(square), rel_tol=1e-12) for square in squares)
    return is_a_root or any(math.isclose(number, constant, rel_tol=1e-9) for constant in _CONSTANTS)
