"""The op catalogue: how an op is declared, and the list of those that are."""

import importlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType
from typing import Any

import torch

from generators.program.program import PATTERN_PREFIX, InvalidProgram, Layer, Program

OMIT: Any = object()  # as a keyword's value: leave the keyword out


class Args:
    """The arguments of one call: required ones by position, optional ones by keyword."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = {key: value for key, value in kwargs.items() if value is not OMIT}
        self.spelling = ""

    def spelled(self, spelling: str) -> "Args":
        """For an op whose spellings take different arguments."""
        self.spelling = spelling
        return self


# Declarations and patterns are given a `Draw`, which is built on the catalogue and so cannot be named here.
Declaration = Callable[[Any], Args]


@dataclass(frozen=True)
class Op:
    name: str
    spellings: tuple[str, ...]  # the plainest first
    declaration: Declaration
    precondition: Callable[..., object] | None = None
    first_opset: int = 0  # only for an op that PyTorch documents as one ONNX operator


# A pattern makes its own calls, through `Draw.call` and `Draw.apply`.
Pattern = Callable[[Any], object]

_ops: dict[str, Op] = {}
_patterns: dict[str, Pattern] = {}
_forms: dict[str, list[tuple[float, Pattern]]] = {}  # by op, each with its share of the op's draws
_layers: dict[str, list[tuple[str, dict[str, Any]]]] = {}  # by class: each op, with the keywords that choose it
_left_out: dict[str, str] = {}
plugin_functions: dict[str, Callable[..., Any]] = {}
libraries: dict[str, ModuleType] = {}  # the packages that ops need, by the names that programs call them


def op(*specs: str | Callable[..., Any], needs: str = "", first_opset: int = 0) -> Callable[[Declaration], Declaration]:
    """Declare ops that take their arguments alike, one spec for each.

    A spec lists an op's spellings: `"torch.add +"`, `"F.pad"`, `".view"` (a method only). The first names the op,
    unless the spec starts with `name:`. `torch.x` brings the method `.x` with it where there is one; `torch.x!`
    does not, for a method that takes other arguments. A plugin may also give a function of its own. An op that `needs`
    a package is left out where that does not import.
    """

    def register(declaration: Declaration) -> Declaration:
        for spec in specs:
            name, _, words = (spec if isinstance(spec, str) else _adopt(spec)).rpartition(":")
            spellings = [spelling for word in words.split() for spelling in _spellings(word)]
            name = name or spellings[0].rpartition(".")[2]
            if name in _ops:
                raise ValueError(f"the op {name} is declared twice")
            if needs and (problem := _import_problem(needs)):
                _left_out[name] = problem
            else:
                _ops[name] = Op(name, tuple(spellings), declaration, first_opset=first_opset)
        catalogue.cache_clear()
        return declaration

    return register


@cache
def _import_problem(package: str) -> str:
    try:
        libraries[package] = importlib.import_module(package)
    except Exception as error:  # one that was built for another torch raises anything
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            return f"it needs {package}, which is not installed. Install it with: pip install {package}"
        return f"it needs {package}, which does not import beside torch {torch.__version__}: {error}"
    return ""


def _adopt(function: Callable[..., Any]) -> str:
    """Programs call it by its name, and so does a repro script once it has run the plugin."""
    name = getattr(function, "__qualname__", "")
    if not re.fullmatch(r"[A-Za-z]\w*", name) or re.fullmatch(
        r"[a-z]\d+|torch|F|nn|inf|nan|model|inputs|export|run", name
    ):
        raise ValueError(f"an op must be a top-level function with a name of its own, not {function!r}")
    if name in catalogue():
        raise ValueError(f"the catalogue already has an op named {name}")
    plugin_functions[name] = function
    return name


def precondition(*names: str) -> Callable[[Callable[..., object]], Callable[..., object]]:
    """Declare what these ops need of their positional arguments, where PyTorch does not check and corrupts memory.

    A shrinker also tries numbers in place of tensors, and any rank. For those it must say no, and not raise.
    """

    def register(holds: Callable[..., object]) -> Callable[..., object]:
        _ops.update({name: replace(_ops[name], precondition=holds) for name in names if name not in _left_out})
        return holds

    return register


def pattern(function: Pattern) -> Pattern:
    """Declare a pattern: several catalogued calls in a shape that some optimizer or exporter looks for."""
    _patterns[PATTERN_PREFIX + function.__name__] = function
    return function


def form(*names: str, share: float) -> Callable[[Pattern], Pattern]:
    """Declare another way to draw these ops, which makes its own calls: through a layer, for one."""

    def register(function: Pattern) -> Pattern:
        for name in names:
            _forms.setdefault(name, []).append((share, function))
        return function

    return register


def declare_layer(name: str, op_name: str, **keywords: Any) -> None:
    """Let programs hold `nn.NAME`, whose work this op does. With `keywords`: if it is constructed with those."""
    _layers.setdefault(name, []).append((op_name, keywords))


def _spellings(word: str) -> list[str]:
    module, _, name = word.rpartition(".")
    if module == "torch" and hasattr(torch.Tensor, name):
        return [word, f".{name}"]
    return [word.removesuffix("!")]


@cache
def catalogue() -> dict[str, Op]:
    _import_all("generators.torch_ops.ops")
    return dict(sorted(_ops.items()))  # whichever family was imported first, a seed gives the same programs


def ops_left_out() -> dict[str, str]:
    """Those that are declared but cannot run here, each with the reason."""
    catalogue()
    return {name: problem for name, problem in _left_out.items() if name not in _ops}


@cache
def patterns() -> dict[str, Pattern]:
    _import_all("generators.torch_ops.patterns")
    return dict(sorted(_patterns.items()))


@cache
def forms() -> dict[str, list[tuple[float, Pattern]]]:
    _import_all("generators.torch_ops.layers")
    return _forms


def is_drawn_as_a_function(name: str) -> bool:
    """False if its other forms take all of the op's draws."""
    return sum(share for share, _ in forms().get(name, ())) < 1


def op_of_layer(layer: Layer) -> str:
    """Empty for one that is not in the catalogue."""
    forms()  # layers are declared beside them
    given = list(layer.kwargs)
    fitting = [entry for entry in _layers.get(layer.name, ()) if all(pair in given for pair in entry[1].items())]
    return max(fitting, key=lambda entry: len(entry[1]))[0] if fitting else ""


def pattern_names() -> tuple[str, ...]:
    """Names such as `pattern:layer_norm`. A recipe takes them wherever it takes an op's name."""
    return tuple(patterns())


def _import_all(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


def find_op(name: str) -> str | None:
    """The catalogue's name for `cumsum`, `aten::cumsum`, an alias such as `clip`, or a layer such as `LSTM`."""
    name = name.removeprefix("aten::")
    if name in catalogue():
        return name
    for entry in catalogue().values():
        if any(
            name in (word.rpartition(".")[2], word.removeprefix("torch.").replace(".", "_")) for word in entry.spellings
        ):
            return entry.name
    return op_of_layer(Layer(name.removeprefix("nn."))) or None


def too_new_for(opset: int, program: Program) -> Op | None:
    entries = (catalogue()[call.op] for call in program.all_calls)
    return next((entry for entry in entries if entry.first_opset > opset), None)


def require_catalogued(program: Program) -> None:
    for call in program.all_calls:
        entry = catalogue().get(call.op)
        if entry is None or call.spelling not in entry.spellings:
            raise InvalidProgram(f"the program calls {call.spelling!r}, which is not in the catalogue")
        if call.layer and not op_of_layer(call.layer):
            raise InvalidProgram(f"the program holds the layer {call.layer.name!r}, which is not in the catalogue")
