"""Runs a body call by call, so that each is judged as it would be outside."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from generators.program.program import Body, Call, Ref, atoms, map_atoms

Values = dict[str, Any]


class RunningBody:
    """A function that raises `ValueError` where PyTorch would not take it for a body."""

    def __init__(
        self, body: Body, around: Mapping[str, Any], results_of: Callable[[Call, Values], Values], may_repeat: bool
    ) -> None:
        """`may_repeat` lets it be given a tensor that it also captures, or the same one twice."""
        self.given: list[Values] = []  # its parameters, each time that it was called
        self._body, self._results_of, self._may_repeat = body, results_of, may_repeat
        self._captured = {atom.name: around[atom.name] for atom in body.atoms() if isinstance(atom, Ref)}

    def __call__(self, *arguments: Any) -> Any:
        tensors, structure = pytree.tree_flatten(arguments)
        if structure != pytree.tree_structure(self._body.parameters):
            raise ValueError("the body takes other arguments")
        self.given.append({ref.name: one for ref, one in zip(atoms(self._body.parameters), tensors, strict=True)})
        values = self._captured | self.given[-1]
        outside = list(filter(torch.is_tensor, values.values()))
        if self._may_repeat:
            outside = list({id(tensor): tensor for tensor in outside}.values())
        versions = [tensor._version for tensor in outside]
        for call in self._body.calls:
            values |= self._results_of(call, values)
        result = map_atoms(self._body.returns, lambda atom: values[atom.name] if isinstance(atom, Ref) else atom)
        results = list(atoms(result))
        if versions != [tensor._version for tensor in outside]:
            raise ValueError("a body must not write to what it is given")
        if not all(map(torch.is_tensor, results)):
            raise ValueError("a body must return tensors")
        if len({id(tensor.untyped_storage()) for tensor in (*outside, *results)}) < len(outside) + len(results):
            raise ValueError("what a body is given and what it returns must not share memory")
        return result
