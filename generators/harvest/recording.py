"""Records all that a model calls as one long seed. Unlike the pieces of `fuzz check`, that keeps no values."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from generators.eager.aten_mode import AtenMode, call_torch, is_special
from generators.eager.execution import Rejected, as_tensors, dtype_name, run_call
from generators.eager.model_calls import UnfitArgument, plain_argument
from generators.eager.recorder import FunctionWatcher, same_values
from generators.harvest.contents import form_of
from generators.harvest.private_numbers import PrivateNumbers
from generators.harvest.seeds import Form, Seed
from generators.harvest.spelling import Spelled, name_of, spell_aten_op, spell_function
from generators.origins import our_code
from generators.program.dtypes import DTYPES, PARTS_OF
from generators.program.program import AUTOCAST, Arg, Call, InvalidProgram, LeafKind, Ref, atoms, map_atoms

_READS_VALUES = ("item", "tolist", "numpy", "__array__", "__float__", "__int__", "__index__", "aten::item")
_MAKES_A_CONSTANT = ("tensor", "as_tensor", "asarray")  # of Python numbers


class Recording:
    def __init__(self, model: torch.nn.Module, inputs: Any) -> None:
        self.count = 0  # of the calls that gave a tensor, outside the catalogue too
        self.outside: dict[str, None] = {}
        self._calls: list[Call] = []
        self._forms: dict[str, Form] = {}
        self._names: dict[int, tuple[str, torch.Tensor]] = {}  # the tensor is kept so that its id stays its own
        self._kinds: dict[int, LeafKind] = {id(buffer): "buffer" for buffer in model.buffers()}
        self._kinds |= {id(parameter): "parameter" for parameter in model.parameters()}
        self._is_saved = any(
            isinstance(part, torch.jit.ScriptModule | torch.fx.GraphModule) for part in model.modules()
        )
        self._private = PrivateNumbers()
        for value in pytree.tree_leaves(inputs):
            if isinstance(value, int | float):
                self._private.note(value)
        self._is_busy = False

    @property
    def seed(self) -> Seed:
        return Seed(tuple(self._calls), self._forms)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A saved model calls ATen ops. Only in inference mode do those arrive whole, before they are decomposed."""
        if not self._is_saved:
            with torch.no_grad(), _Functions(self):
                yield
            return
        with torch.inference_mode(), torch.jit.optimized_execution(False), _AtenOps(self), _Functions(self):
            yield

    def run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Makes the call, and records it unless it is part of another."""
        if self._is_busy:
            return call_torch(function, args, kwargs)
        self._is_busy = True
        try:
            result = call_torch(function, args, kwargs)
            with our_code(), torch._C.DisableTorchFunction():
                self._record(function, tuple(args), kwargs, result)
            return result
        finally:
            self._is_busy = False

    def _record(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        name = name_of(function)
        if name in _READS_VALUES:
            self._private.note(result)
        writes = name.startswith("__i") or (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace")
        does_nothing = args and result is args[0] and not writes
        if name != "__setitem__" and (does_nothing or not any(map(torch.is_tensor, as_tensors(result)))):
            return
        if name in _MAKES_A_CONSTANT and not any(map(torch.is_tensor, atoms(args))) and _is_ordinary(result):
            self._new_name(result, "constant")
            return
        self.count += 1
        for spelled in self._spellings(function, args, kwargs, result, bool(writes)):
            with suppress(UnfitArgument):
                self._add(spelled, result)
                return
        self.outside[name] = None
        for tensor in as_tensors(result):  # what reads it from now on reads an input
            self._names.pop(id(tensor), None)

    def _spellings(
        self, function: Any, args: Any, kwargs: dict[str, Any], result: Any, writes: bool
    ) -> Iterable[Spelled]:
        if is_special([*args, *kwargs.values(), result]):
            return ()
        if not isinstance(function, torch._ops.OpOverload):
            return filter(None, [spell_function(function, args, kwargs)])
        return (guess for guess in spell_aten_op(function, args, kwargs) if self._gives(guess, result, writes))

    def _gives(self, guess: Spelled, expected: Any, writes: bool) -> bool:
        tensors = {self._name(atom): atom for atom in atoms((guess.args, *guess.kwargs.values())) if _is_ordinary(atom)}
        try:
            result = run_call(self._call(guess), tensors, limit=2**62)
        except (Rejected, UnfitArgument, InvalidProgram):
            return False
        made, wanted = as_tensors(result), as_tensors(expected)
        if len(made) != len(wanted) or not all(map(torch.is_tensor, (*made, *wanted))):
            return False
        return writes or all(map(same_values, made, wanted))  # a write has changed its operand by now

    def _add(self, spelled: Spelled, result: Any) -> None:
        if not all(map(_is_ordinary, as_tensors(result))):
            raise UnfitArgument
        call = self._call(spelled)
        operands = [self._forms[name] for name in call.reads()]
        sizes = {size for tensor in (*operands, *as_tensors(result)) for size in tensor.shape}
        call = call.map_atoms(lambda atom: self._private.public(atom, sizes))
        if torch.is_autocast_enabled("cpu"):
            call = replace(call, kwargs=(*call.kwargs, (AUTOCAST, plain_argument(torch.get_autocast_dtype("cpu")))))
        if call.mutates:  # a seed may start here, and no program may write to its leaves
            own = self._new_name(spelled.args[0])
            self._calls.append(Call("clone", ".clone", call.args[:1], results=(own,)))
            self._calls.append(replace(call, args=(Ref(own), *call.args[1:])))
            return
        results = tuple(map(self._new_name, as_tensors(result)))
        self._calls.append(replace(call, results=results, unpacks=isinstance(result, tuple | list)))

    def _call(self, spelled: Spelled) -> Call:
        def argument(atom: Any) -> Arg:
            if _is_ordinary(atom):
                return Ref(self._name(atom))
            return plain_argument(atom.item() if isinstance(atom, np.generic) else atom)

        keywords = tuple((key, map_atoms(value, argument)) for key, value in spelled.kwargs.items())
        return Call(spelled.op, spelled.spelling, map_atoms(spelled.args, argument), keywords)

    def _name(self, tensor: torch.Tensor) -> str:
        return self._names[id(tensor)][0] if id(tensor) in self._names else self._new_name(tensor)

    def _new_name(self, tensor: torch.Tensor, kind: LeafKind = "input") -> str:
        name = f"t{len(self._forms)}"
        self._names[id(tensor)] = name, tensor
        self._forms[name] = form_of(tensor, self._kinds.get(id(tensor), kind))
        return name


def _is_ordinary(value: Any) -> bool:
    return torch.is_tensor(value) and dtype_name(value) in (*DTYPES, *PARTS_OF)


class _Everything:
    def __contains__(self, function: object) -> bool:
        return True


class _Functions(FunctionWatcher):
    def __init__(self, recording: Recording) -> None:
        super().__init__(_Everything())
        self._recording = recording

    def on_call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self._recording.run(func, args, kwargs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_special(args):  # no seed comes of it, and that must be said
            return self.on_call(func, args, kwargs or {})
        return super().__torch_function__(func, types, args, kwargs)


class _AtenOps(AtenMode):
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self._recording.run(func, args, kwargs)

    on_special_op = on_op
