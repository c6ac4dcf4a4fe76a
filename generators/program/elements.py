"""A tensor's elements as Python numbers, for commands that cannot wait for NumPy to load."""

import struct

from generators.program.dtypes import PARTS_OF
from generators.program.program import Tensor

_CODES = {"float16": "e", "float32": "f", "float64": "d", "bool": "?"}
_CODES |= {"uint8": "B", "int8": "b", "int16": "h", "int32": "i", "int64": "q"}


def elements(tensor: Tensor) -> tuple[float, ...]:
    """Of a complex tensor, the two parts of each."""
    if tensor.dtype in PARTS_OF:
        return elements(Tensor(PARTS_OF[tensor.dtype], (*tensor.shape, 2), tensor.data))
    if tensor.dtype == "bfloat16":  # the upper half of a float32
        halves = struct.unpack(f"{tensor.size}H", tensor.data)
        return struct.unpack(f"{tensor.size}f", struct.pack(f"{tensor.size}I", *(half << 16 for half in halves)))
    return struct.unpack(f"{tensor.size}{_CODES[tensor.dtype]}", tensor.data)
