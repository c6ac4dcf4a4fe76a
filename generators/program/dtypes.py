"""The dtypes that programs use, by their torch names."""

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")

# From the plainest to the oddest: the shrinker moves towards the front.
DTYPES = ("float32", "int64", "int32", "float64", "bool", "float16", "int16", "int8", "uint8", "bfloat16")

# A program holds these only where a declaration asks for one. A quantized tensor is never a leaf or an output.
COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}
PARTS_OF = {whole: part for part, whole in COMPLEX_OF.items()}
STORAGE_OF = {"quint8": "uint8", "qint8": "int8", "qint32": "int32"}
ALL_DTYPES = (*DTYPES, *PARTS_OF, *STORAGE_OF)

ITEM_SIZE = {
    **dict.fromkeys(("bool", "uint8", "int8"), 1),
    **dict.fromkeys(("int16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "float32"), 4),
    **dict.fromkeys(("int64", "float64", "complex64"), 8),
    "complex128": 16,
}


def integer_range(dtype: str) -> tuple[int, int]:
    """The smallest and the largest value of an integer or bool dtype."""
    if dtype == "bool":
        return 0, 1
    bits = 8 * ITEM_SIZE[dtype]
    return (0, 2**bits - 1) if dtype.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
