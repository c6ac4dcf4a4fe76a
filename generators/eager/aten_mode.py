"""A dispatch mode that sees the ATen ops of any model, also those inside `torch.cond` and the loops."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

Arguments = dict[str, Any]  # of one call, by their ATen names and with the defaults filled in


class AtenMode(TorchDispatchMode):
    """Higher-order ops need `torch.compiler.set_stance("force_eager")` too, or they would be compiled."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes seconds

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def on_special_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """For an op on quantized, nested or sparse tensors, which most of torch's functions do not take."""
        return call_torch(func, args, kwargs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            # Its kernel refuses to run under a mode, so the mode comes back inside the functions that it is given.
            kernel = func.py_kernels.get(torch._C.DispatchKey.CompositeExplicitAutograd, func)
            return call_torch(kernel, [self._watching(arg) if _is_body(arg) else arg for arg in args], kwargs)
        if any(map(is_special, args)):
            return self.on_special_op(func, args, kwargs)
        return self.on_op(func, args, kwargs)

    def _watching(self, body: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return call_torch(body, args, kwargs)

        return watched


def call_torch(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The one place in a mode from which an exception is PyTorch's own."""
    return func(*args, **kwargs)


def is_special(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_special, value))
    return isinstance(value, torch.Tensor) and (value.is_quantized or value.is_nested or value.layout != torch.strided)


def plain_tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if torch.is_tensor(leaf) and not is_special(leaf)]


def _is_body(argument: Any) -> bool:
    return callable(argument) and not isinstance(argument, torch._ops.OperatorBase)


def aten_name(func: Any) -> str:
    name: str = func.overloadpacket.__name__
    return name if name.startswith("__") else name.removesuffix("_")


def named_arguments(func: Any, args: Any, kwargs: Arguments) -> Arguments:
    schema = func._schema.arguments
    return {item.name: args[i] if i < len(args) else item.default_value for i, item in enumerate(schema)} | kwargs
