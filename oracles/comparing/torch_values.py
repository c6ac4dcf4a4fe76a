"""Records the floats that a torch model computes, each with its module and the line of the user's code."""

import traceback
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn.modules import module as modules

from generators.eager.aten_mode import AtenMode, call_torch, plain_tensors
from generators.eager.execution import torch_to_array
from oracles.comparing.original import InnerValue
from oracles.subjects.source_lines import line_in_frames, parts_of


class ValueRecorder(AtenMode):
    def __init__(self, root: torch.nn.Module) -> None:
        super().__init__()
        self.values: list[InnerValue] = []
        self._names = parts_of(root)
        self._stored = {id(tensor) for tensor in (*root.parameters(), *root.buffers())}
        self._running: list[str] = []

    def watching_modules(self) -> ExitStack:
        stack = ExitStack()
        stack.enter_context(modules.register_module_forward_pre_hook(lambda module, _: self._enter(module)))
        stack.enter_context(modules.register_module_forward_hook(self._leave, always_call=True))
        return stack

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = call_torch(func, args, kwargs)
        if func.is_view and id(args[0]) in self._stored:  # a transposed weight is no news, and is large
            return result
        if tensors := [tensor for tensor in plain_tensors(result) if tensor.is_floating_point()]:
            line = line_in_frames(_callers())
            module = next(filter(None, reversed(self._running)), "")
            self.values += [InnerValue(torch_to_array(tensor).copy(), "", module, line) for tensor in tensors]
        return result

    def _enter(self, module: torch.nn.Module) -> None:
        self._running.append(self._names.get(id(module), ""))

    def _leave(self, *_: Any) -> None:
        self._running.pop()


def _callers() -> list[traceback.FrameSummary]:
    """Up to where PyTorch has called this mode."""
    stack = traceback.extract_stack()
    return stack[: max(i for i, frame in enumerate(stack) if frame.name == "__torch_dispatch__")]
