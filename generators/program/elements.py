"""A tensor's elements as Python numbers, for commands that cannot wait for NumPy to load."""

import struct

from generators.program.program import Tensor

_CODES = {"float16": "e", "float32": "f", "float64": "d", "bool": "?"}
_CODES |= {"uint8": "B", "int8": "b", "int16": "h", "int32": "i", "int64": "q"}


def elements(tensor: Tensor) -> tuple[float, ...]:
    if tensor.dtype == "bfloat16":  # the upper half of a float32
        halves = struct.unpack(f"{tensor.size}H", tensor.data)
        return struct.unpack(f"{tensor.size}f", struct.pack(f"{tensor.size}I", *(half << 16 for half in halves)))
    return struct.unpack(f"{tensor.size}{_CODES[tensor.dtype]}", tensor.data)
