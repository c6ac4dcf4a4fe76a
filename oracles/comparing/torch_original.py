"""A torch model, as eager PyTorch runs it. It is never exported."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch.utils import _pytree as pytree

from generators.eager.execution import torch_to_array
from oracles.comparing.interface import Port
from oracles.comparing.original import Example, InnerValue, Original
from oracles.comparing.torch_values import ValueRecorder
from oracles.stages import Stage, during
from oracles.subjects.torch_model import LoadedTorchModel


class TorchOriginal(Original):
    def __init__(self, subject: LoadedTorchModel) -> None:
        self._subject = subject
        request = subject.request
        keywords = request.options.get("kwargs", {})

        def leaves(inputs):  # type: ignore[no-untyped-def]
            found = pytree.tree_leaves((inputs, keywords))
            return [one for one in found if isinstance(one, torch.Tensor | int | float)]

        def arrays(inputs):  # type: ignore[no-untyped-def]
            return [torch_to_array(one) if torch.is_tensor(one) else np.asarray(one) for one in leaves(inputs)]

        self.examples = [
            Example(arrays(inputs), subject.expected[run], partial(subject._spread, run))
            for run, inputs in enumerate(subject.inputs)
        ]
        parameters = list(inspect.signature(request.module.forward).parameters)
        is_flat = len(parameters) >= len(request.inputs) == len(self.examples[0].inputs)
        given = list(request.options.get("input_names") or ())
        self.input_ports = [
            Port((*given[i : i + 1], *(parameters[i : i + 1] if is_flat else ())), array, not torch.is_tensor(leaf))
            for i, (array, leaf) in enumerate(zip(self.examples[0].inputs, leaves(subject.inputs[0]), strict=True))
        ]
        names = list(request.options.get("output_names") or ())
        self.output_ports = [Port(tuple(names[i : i + 1]), array) for i, array in enumerate(subject.expected[0])]

    def inner_values(self, run: int) -> Sequence[InnerValue]:
        recorder = ValueRecorder(self._subject.request.module)
        with during(Stage.EAGER), recorder.watching_modules():
            self._subject.compute(self._subject.inputs[run], recorder)
        return recorder.values

    def weights(self) -> Mapping[str, np.ndarray]:
        state = self._subject.request.module.state_dict()
        return {
            name: torch_to_array(one) for name, one in state.items() if torch.is_tensor(one) and one.is_floating_point()
        }
