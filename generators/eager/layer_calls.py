"""Puts in a layer's place the calls of functions that it makes, with its state as parameters."""

import inspect
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from generators.catalogue import is_drawn_as_a_function
from generators.eager.aten_mode import call_torch
from generators.eager.execution import build_layer, from_torch, sizes, to_torch, trace
from generators.eager.model_calls import NO_ARGUMENTS, UnfitArgument, plain_argument, spellings_by_function
from generators.eager.results import flattened, is_sequence, nesting_of
from generators.program.program import AUTOCAST, Arg, Call, Leaf, LeafKind, Program, Ref, map_atoms


def without_layer(program: Program, index: int) -> Program | None:
    """For the layer of the call at `index`. None if its op is only ever a layer, or a program cannot hold its calls."""
    call, values = program.calls[index], trace(program)
    if call.layer is None or not is_drawn_as_a_function(call.op) or sizes(program).intersection(call.reads()):
        return None
    operands = {name: to_torch(values[name]) for name in call.reads()}
    given = call.map_atoms(lambda atom: operands[atom.name] if isinstance(atom, Ref) else atom)
    keywords = {key: value for key, value in given.kwargs if key != AUTOCAST}
    module, transcript = build_layer(call.layer), _Transcript(operands)
    try:
        with torch.autocast("cpu", getattr(torch, call.autocast.name)) if call.autocast else nullcontext(), transcript:
            result = module(*given.args, **keywords)
        instead = dict(zip(call.results, map(transcript.argument, flattened(result)), strict=True))
    except UnfitArgument:
        return None
    region = ((AUTOCAST, call.autocast),) if call.autocast else ()
    inner = (replace(one, kwargs=one.kwargs + region) for one in transcript.calls)
    later = (
        one.map_atoms(lambda atom: instead.get(atom.name, atom) if isinstance(atom, Ref) else atom)
        for one in program.calls[index + 1 :]
    )
    outputs = tuple(instead.get(name, Ref(name)).name for name in program.outputs)
    return Program((*program.leaves, *transcript.leaves), (*program.calls[:index], *inner, *later), outputs).tidy()


class _Transcript(TorchFunctionMode):
    """Writes down the outermost calls. A tensor that is made from no other becomes a buffer."""

    def __init__(self, operands: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.leaves: list[Leaf] = []
        self.calls: list[Call] = []
        self._names = {id(tensor): name for name, tensor in operands.items()}
        self._kept: list[torch.Tensor] = []  # so that each id stays its tensor's own
        self._new_names: Iterator[str] = (f"inner{i}" for i in count())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = call_torch(func, args, kwargs or {})
        made = flattened(result)
        if any(map(torch.is_tensor, made)) and any(map(torch.is_tensor, flattened(args))):
            self._write_down(func, args, kwargs or {}, result)
        return result

    def _write_down(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if func not in spellings_by_function():
            if result is args[0] and not func.__name__.endswith("_"):  # dropout, in eval mode
                return
            raise UnfitArgument
        required, optional = _by_name(func, args)
        keywords = tuple(
            (key, map_atoms(value, self.argument))
            for key, value in (optional | kwargs).items()
            if value is not None and key not in NO_ARGUMENTS
        )
        call = Call(*spellings_by_function()[func], map_atoms(required, self.argument), keywords)
        results = tuple(map(self._name, flattened(result)))
        self.calls.append(replace(call, results=results, unpacks=is_sequence(result), nesting=nesting_of(result)))

    def argument(self, atom: Any) -> Arg:
        if not torch.is_tensor(atom):
            return plain_argument(atom)
        if id(atom) not in self._names:
            kind: LeafKind = "parameter" if isinstance(atom, torch.nn.Parameter) else "buffer"
            self.leaves.append(Leaf(self._name(atom), from_torch(atom), kind))
        return Ref(self._names[id(atom)])

    def _name(self, tensor: torch.Tensor) -> str:
        self._kept.append(tensor)
        self._names[id(tensor)] = next(self._new_names)
        return self._names[id(tensor)]


def _by_name(func: Any, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The required arguments, and the optional ones as keywords. Only a compiled function gets those by position."""
    overload = getattr(getattr(torch.ops.aten, func.__name__, None), "default", None)
    if overload is None or not inspect.isbuiltin(func):
        return args, {}
    given = zip(overload._schema.arguments, args, strict=False)
    optional = {formal.name: value for formal, value in given if formal.has_default_value()}
    return args[: len(args) - len(optional)], optional
