"""What can be out of the ordinary about a call. In a minimal program, that is what its failure needs."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from generators.program.dtypes import FLOATS, PARTS_OF

_GEOMETRY = re.compile(r"dim[s12]?|keepdim|start|end|step|offset|stride|padding|dilation|size|min|max|return_\w+")


class Trait(StrEnum):
    """The values are keys in stored corpora and in ids, so they never change. Titles have words of their own."""

    INTEGERS = "integers"
    HALF = "half precision"
    FLOAT64 = "float64"
    COMPLEX = "complex numbers"
    MIXED_DTYPES = "mixed dtypes"
    RANK_0 = "a 0-d tensor"
    HIGH_RANK = "rank 2+"
    EMPTY = "an empty tensor"
    DYNAMIC_AXES = "dynamic axes"
    NOT_FINITE = "inf or NaN"
    ZEROS = "zeros"
    NEGATIVE_VALUES = "negative values"
    EQUAL_VALUES = "equal values"
    EXTREME_FLOATS = "extreme floats"
    LARGE_INTEGERS = "large integers"
    PYTHON_SCALAR = "a Python scalar"
    NEGATIVE_ARGUMENT = "a negative argument"


@dataclass(frozen=True)
class Keyword:
    """The trait of being given an optional argument."""

    name: str
    mode: str = ""  # its value, if that is a word such as "reflect", which picks another translation

    @property
    def is_an_option(self) -> bool:
        """Whether it may pick a branch of the translation. A shrinker keeps the others to get a telling shape."""
        return bool(self.mode) or not _GEOMETRY.fullmatch(self.name)

    def __str__(self) -> str:
        """Its stored key."""
        return f"{self.name}={self.mode!r}" if self.mode else f"{self.name}="


AnyTrait = Trait | Keyword
TraitsByOp = Mapping[str, frozenset[AnyTrait]]  # by op family

DTYPE_TRAITS = frozenset([Trait.INTEGERS, Trait.HALF, Trait.FLOAT64, Trait.COMPLEX, Trait.MIXED_DTYPES])
SHAPE_TRAITS = frozenset([Trait.RANK_0, Trait.EMPTY, Trait.DYNAMIC_AXES])
EDGE_TRAITS = frozenset([Trait.RANK_0, Trait.EMPTY])


def dtype_trait(dtype: str) -> Trait | None:
    """None for float32, which is the ordinary one."""
    if dtype in PARTS_OF:
        return Trait.COMPLEX
    if dtype not in FLOATS:
        return Trait.INTEGERS
    return {"float64": Trait.FLOAT64, "float16": Trait.HALF, "bfloat16": Trait.HALF}.get(dtype)


def keys_of(traits: Iterable[AnyTrait]) -> list[str]:
    return sorted(map(str, traits))


def trait_from_key(key: str) -> AnyTrait:
    name, is_keyword, mode = key.partition("=")
    return Keyword(name, mode.strip("'")) if is_keyword else Trait(key)
