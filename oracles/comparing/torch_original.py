"""A torch model, as eager PyTorch runs it. It is never exported."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from generators.eager.execution import torch_to_array
from generators.inputs.space import InputSpace
from oracles.comparing.interface import Interface, Port
from oracles.comparing.original import Example, InnerValue, Original
from oracles.comparing.torch_values import ValueRecorder
from oracles.exporters import torchscript_freezes
from oracles.exporters.base import Export
from oracles.exporters.freezing import Freeze
from oracles.stages import Stage, during
from oracles.subjects import torch_inputs
from oracles.subjects.declared_axes import Axis
from oracles.subjects.script import LoadedScript


class TorchOriginal(Original):
    def __init__(self, script: LoadedScript, runs: Sequence[int] = ()) -> None:
        """`runs` chooses among the script's sets of inputs."""
        self._script, self._request, self._runs = script, script.request, runs or range(len(script.inputs))
        leaves = pytree.tree_leaves(script.inputs[0])
        # In the order of the model's parameters, as exporters have them.
        in_order = [*(one for one in self._request.leaves_by_signature() if isinstance(one, int)), *range(len(leaves))]
        self._leaves = [i for i in dict.fromkeys(in_order) if isinstance(leaves[i], torch.Tensor | int | float)]
        self.examples = [self._example(run) for run in self._runs]

    @cached_property
    def input_ports(self) -> list[Port]:
        given, own = self._request.options.get("input_names") or (), self._request.leaf_names
        return [
            Port((*given[i : i + 1], *([own[leaf]] if leaf in own else ())), array, is_a_number=leaf not in own)
            for i, (leaf, array) in enumerate(zip(self._leaves, self.examples[0].inputs, strict=True))
        ]

    @cached_property
    def output_ports(self) -> list[Port]:
        given = self._request.options.get("output_names") or ()
        with during(Stage.EAGER), self._script.running(), torch.no_grad():
            result = self._request.call(self._request.module, self._script.request.inputs)
        leaves = [(path, leaf) for path, leaf in pytree.tree_leaves_with_path(result) if leaf is not None]
        return [
            Port((*given[i : i + 1], *_key_of(path)), array, is_a_number=not torch.is_tensor(leaf))
            for i, ((path, leaf), array) in enumerate(zip(leaves, self.examples[0].outputs, strict=True))
        ]

    def input_space(self, interface: Interface) -> InputSpace:
        """Along the axes that the script declares dynamic, or else those that the file does."""
        user, example = self._script.user, self._script.inputs[self._runs[0]]
        tensors = {leaf: position for position, leaf in enumerate(self._request.leaf_names)}
        if not any(user.axes.values()):
            free = ((self._leaves[port], axes) for port, axes in interface.free_axes().items())
            declared = {tensors[leaf]: {i: _axis(name) for i, name in axes.items()} for leaf, axes in free if axes}
            user = replace(user, axes=declared)
        feeds = {name: self._leaves[port] for name, port in interface.inputs.items()}
        # However the file was made, a trace shows the sizes at which the model's code goes another way.
        traced = partial(torchscript_freezes.comparisons, self._request)
        export = Export(interface.model, feeds, lambda *_: True, comparisons=traced)
        with during(Stage.EAGER), self._script.running():
            space = torch_inputs.declared_space(example, user.names, user.axes)
            return torch_inputs.with_edges(torch_inputs.fitted(space, example, self._script.compute), user, export)

    def on(self, arrays: Sequence[np.ndarray]) -> "TorchOriginal":
        return TorchOriginal(self._script.on(arrays), [len(self._script.inputs)])

    def on_ports(self, arrays: Sequence[np.ndarray]) -> "TorchOriginal":
        """Like `on`, with an array for each port."""
        return self.on([arrays[self._leaves.index(leaf)] for leaf in self._request.leaf_names])

    def inner_values(self, run: int) -> Sequence[InnerValue]:
        recorder = ValueRecorder(self._script.user.own_module)
        with during(Stage.EAGER), recorder.watching_modules():
            self._script.compute(self._script.inputs[self._runs[run]], recorder)
        return recorder.values

    def weights(self) -> Mapping[str, np.ndarray]:
        state = self._script.user.own_module.state_dict()
        return {
            name: torch_to_array(one) for name, one in state.items() if torch.is_tensor(one) and one.is_floating_point()
        }

    def _example(self, run: int) -> Example:
        leaves = pytree.tree_leaves(self._script.inputs[run])
        arrays = [
            torch_to_array(one) if torch.is_tensor(one) else np.asarray(one)
            for one in map(leaves.__getitem__, self._leaves)
        ]
        spread, freeze = partial(self._script.spread, run), partial(self._freeze, run)
        return Example(arrays, self._script.expected[run], spread, freeze=freeze)

    def _freeze(self, run: int) -> Freeze | None:
        """Only one with a place in the code counts, since the file need not come from a trace."""
        if run == 0:
            return None
        with during(Stage.EAGER), self._script.running():
            found = torchscript_freezes.freeze(self._request, self._script.inputs[run], self._script.expected[run])
        return found if found and found.stack else None


def _axis(name: str) -> Axis:
    """A name that an exporter has made up tells which axes are equal, and is not shown."""
    return Axis(f"_{name}" if re.fullmatch(r"s\d+|unk__\d+|.*_dynamic_axes_\d+", name) else name)


def _key_of(path: Sequence[Any]) -> tuple[str, ...]:
    """Under which a dict or a named tuple holds an output."""
    key = getattr(path[0], "key", getattr(path[0], "name", None)) if len(path) == 1 else None
    return (key,) if isinstance(key, str) else ()
