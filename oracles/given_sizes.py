"""The sizes that the user asks of made-up inputs. Plain data that imports nothing heavy."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from oracles.cases import BadInput

T = TypeVar("T")
_SIZE = r"[0-9]{1,12}"


@dataclass(frozen=True)
class GivenSizes:
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # by the name of an input
    dims: Mapping[str, int] = field(default_factory=dict)  # by the name that the model gives an axis

    @classmethod
    def parse(cls, shapes: Iterable[str], dims: Iterable[str]) -> "GivenSizes":
        return cls(_named("--shape", shapes, _shape, "image=1x3x224x224"), _named("--dim", dims, _size, "batch=4"))

    def __bool__(self) -> bool:
        return bool(self.shapes or self.dims)


def _named(flag: str, texts: Iterable[str], parse: Callable[[str], T | None], example: str) -> dict[str, T]:
    found: dict[str, T] = {}
    for text in texts:
        name, _, rest = (part.strip() for part in text.rpartition("="))
        value = parse(rest)
        if not name or value is None:
            raise BadInput(f"{flag} {text!r} cannot be read: write it like {flag} {example}")
        if found.setdefault(name, value) != value:
            raise BadInput(f"{flag} gives {name!r} two different sizes")
    return found


def _shape(text: str) -> tuple[int, ...] | None:
    """Also as Python prints one."""
    if text in ("[]", "()"):
        return ()
    sizes = re.split(r"\s*[xX\N{MULTIPLICATION SIGN},]\s*", text.strip("[]() ").removesuffix(","))
    return tuple(map(int, sizes)) if all(re.fullmatch(_SIZE, size) for size in sizes) else None


def _size(text: str) -> int | None:
    return int(text) if re.fullmatch(_SIZE, text) else None
