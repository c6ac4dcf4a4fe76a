"""A backend's own graph optimizer. It works inside the backend, so its model is never seen: only what that computes."""

from collections.abc import Sequence

import onnx

from oracles.backends.registry import BACKENDS
from oracles.cases import Step
from oracles.results.blame import optimizer_of
from oracles.stages import Stage
from oracles.transforms.base import Contract, Transform, register_transform


@register_transform
class BackendOptimizer(Transform):
    name = "backend-optimizer"
    contract = Contract.REORDERS
    switched_off = "with graph optimizations off"

    def __init__(self, option: str) -> None:
        self._backend = BACKENDS[option]

    @classmethod
    def step(cls, backend: str) -> Step:
        return Step(cls.name, backend, stage=Stage.RUN)

    @property
    def project(self) -> str:
        return optimizer_of(self._backend.name)

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        return self._backend.passes(model)
