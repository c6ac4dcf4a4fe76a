"""The op catalogue: how an op is declared, and the list of those that are."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import torch

from generators.program import InvalidProgram, Program

if TYPE_CHECKING:
    from generators.draw import Draw

OMIT: Any = object()  # as a keyword's value: leave the keyword out


class Args:
    """The arguments of one call: required ones by position, optional ones by keyword."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = {key: value for key, value in kwargs.items() if value is not OMIT}


Declaration = Callable[["Draw"], Args]


@dataclass(frozen=True)
class Op:
    name: str
    spellings: tuple[str, ...]  # the plainest first
    declaration: Declaration


_ops: dict[str, Op] = {}


def op(*specs: str) -> Callable[[Declaration], Declaration]:
    """Declare ops that take their arguments alike, one spec for each.

    A spec lists an op's spellings: `"torch.add +"`, `"F.pad"`, `".view"` (a method only). The first names the op,
    unless the spec starts with `name:`. `torch.x` brings the method `.x` with it where there is one; `torch.x!`
    does not, for a method that takes other arguments.
    """

    def register(declaration: Declaration) -> Declaration:
        for spec in specs:
            name, _, words = spec.rpartition(":")
            spellings = [spelling for word in words.split() for spelling in _spellings(word)]
            name = name or spellings[0].rpartition(".")[2]
            if name in _ops:
                raise ValueError(f"the op {name} is declared twice")
            _ops[name] = Op(name, tuple(spellings), declaration)
        return declaration

    return register


def _spellings(word: str) -> list[str]:
    module, _, name = word.rpartition(".")
    if module == "torch" and hasattr(torch.Tensor, name):
        return [word, f".{name}"]
    return [word.removesuffix("!")]


@cache
def catalogue() -> dict[str, Op]:
    families = importlib.import_module("generators.ops")
    for family in sorted(module.name for module in pkgutil.iter_modules(families.__path__)):
        importlib.import_module(f"generators.ops.{family}")
    return _ops


def find_op(name: str) -> str | None:
    """The catalogue's name for `cumsum`, `aten::cumsum`, or an alias such as `clip`."""
    name = name.removeprefix("aten::")
    if name in catalogue():
        return name
    for entry in catalogue().values():
        if any(
            name in (word.rpartition(".")[2], word.removeprefix("torch.").replace(".", "_")) for word in entry.spellings
        ):
            return entry.name
    return None


def require_catalogued(program: Program) -> None:
    for call in program.calls:
        entry = catalogue().get(call.op)
        if entry is None or call.spelling not in entry.spellings:
            raise InvalidProgram(f"the program calls {call.spelling!r}, which is not in the catalogue")
