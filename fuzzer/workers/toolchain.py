"""Which exporters and backends a command works with, each proved on known-good models before it is trusted."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from fuzzer.workers.pool import GPU_WORKERS, Pool
from oracles.cases import ALL_TRANSFORMS, OLDEST_OPSET, BadInput, Step
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died, in_worker
from oracles.results.failures import Depth
from oracles.results.installed import BackendInfo, Component, ExporterInfo, Inventory, RewriterInfo

if TYPE_CHECKING:
    from oracles.pipeline import probing
else:
    probing = in_worker("oracles.pipeline.probing")

C = TypeVar("C", bound=Component)


@dataclass(frozen=True)
class Toolchain:
    inventory: Inventory
    backends: tuple[BackendInfo, ...]  # the working ones
    left_out: tuple[BackendInfo, ...] = ()  # would be used by default, if they worked
    transforms: tuple[RewriterInfo, ...] = ()  # of a campaign, each with the options that it is to try
    transforms_left_out: tuple[RewriterInfo, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(backend.name for backend in self.backends)

    @property
    def witnesses(self) -> tuple[str, ...]:
        """The backends that any worker may ask for a second opinion."""
        return tuple(backend.name for backend in self.backends if not uses_gpu(backend))

    @property
    def slots(self) -> int | None:
        """How many workers may use all of the backends."""
        return GPU_WORKERS if any(map(uses_gpu, self.backends)) else None

    def versions(self, backends: Iterable[str] | None = None) -> dict[str, str]:
        wanted = set(self.names if backends is None else backends)
        used = {one.name: one.installation.version for one in self.backends if one.installation and one.name in wanted}
        tools = {one.package: one.installation.version for one in self.transforms if one.installation and one.package}
        return {**self.inventory.versions, **used, **tools}


def uses_gpu(backend: BackendInfo) -> bool:
    return backend.installation is not None and backend.installation.depth is Depth.GPU


def take_inventory(pool: Pool) -> Inventory:
    return pool.call(probing.inventory)


def assemble(pool: Pool, inventory: Inventory, names: Sequence[str], required: bool = True) -> Toolchain:
    """With these backends, or with the default ones that work."""
    chosen = named(inventory.backends, names, "backend") or [one for one in inventory.backends if one.is_used_unasked]
    return of_those_that_work(inventory, [prove_backend(pool, backend) for backend in chosen], bool(names), required)


def of_those_that_work(
    inventory: Inventory, proved: Sequence[BackendInfo], are_named: bool, required: bool = True
) -> Toolchain:
    working, broken = [one for one in proved if one.installation], [one for one in proved if not one.installation]
    if required and broken and (are_named or not working):
        first = broken[0]
        raise BadInput(f"the backend {first.name} is unavailable: {first.problem}. Install it with: {first.install}")
    return Toolchain(inventory, tuple(working), tuple(broken))


def with_transforms(pool: Pool, toolchain: Toolchain, names: Sequence[str]) -> Toolchain:
    """One that is named without an option is tried with each of its own. One that is named must work."""
    steps = [Step.parse(name) for name in names if name != ALL_TRANSFORMS]
    every = toolchain.inventory.transforms
    asked = named(every, [step.transform for step in steps], "transform")
    pool.call(probing.transform_versions, [step for step in steps if step.option])  # which objects to a wrong option
    proved = []
    for transform in every if ALL_TRANSFORMS in names else asked:
        options = [step.option for step in steps if step.transform == transform.name]
        proof = prove_transform(pool, transform)
        if proof.problem and transform in asked:
            raise BadInput(f"the transform {proof.name} is unavailable: {proof.problem}. Try: {proof.install}")
        proved.append(replace(proof, options=tuple(options)) if options and all(options) else proof)
    working, broken = (one for one in proved if one.installation), (one for one in proved if one.problem)
    return replace(toolchain, transforms=tuple(working), transforms_left_out=tuple(broken))


def require_exporters(pool: Pool, inventory: Inventory, names: Iterable[str]) -> None:
    for exporter in named(inventory.exporters, names, "exporter"):
        if problem := prove_exporter(pool, exporter).problem:
            raise BadInput(f"the exporter {exporter.name} is unavailable: {problem}. Try: {exporter.install}")


def prove_exporter(pool: Pool, exporter: ExporterInfo) -> ExporterInfo:
    return pool.run(_prove, probing.prove_exporter, exporter)


def prove_backend(pool: Pool, backend: BackendInfo) -> BackendInfo:
    return pool.run(_prove, probing.prove_backend, backend)


def prove_transform(pool: Pool, transform: RewriterInfo) -> RewriterInfo:
    return pool.run(_prove, probing.prove_transform, transform)


def _prove(worker: WorkerClient, proof: Callable[[C], C], component: C) -> C:
    try:
        return worker.call(proof, component)
    except Died as death:
        return replace(component, problem=f"on a known-good model, {death.cause}")


def named(components: Sequence[C], names: Iterable[str], kind: str) -> list[C]:
    by_name = {component.name: component for component in components}
    for name in names:
        if name not in by_name:
            raise BadInput(f"there is no {kind} {name!r}: choose from {', '.join(by_name)}")
    return [by_name[name] for name in dict.fromkeys(names)]


def opsets_by_exporter(inventory: Inventory, names: Sequence[str], opsets: Sequence[int]) -> Mapping[str, list[int]]:
    """Unless exporters are named, each opset goes to those that target it, or else to the nearest."""
    for opset in opsets:
        if not OLDEST_OPSET <= opset <= inventory.newest_opset:
            raise BadInput(f"there is no opset {opset}: choose from {OLDEST_OPSET} to {inventory.newest_opset}")
    for gone in inventory.exporters_left_out:
        if gone.name in names:
            raise BadInput(f"the exporter {gone.name} is unavailable: {gone.problem}")
    exporters = named(inventory.exporters, names, "exporter") or inventory.exporters
    if not opsets:
        return {exporter.name: [*exporter.converts_to, *exporter.opsets] for exporter in exporters}
    chosen: dict[str, list[int]] = {}
    for opset in dict.fromkeys(opsets):
        distances = {exporter.name: min(abs(opset - own) for own in exporter.opsets) for exporter in exporters}
        for name, distance in distances.items():
            if names or distance == min(distances.values()):
                chosen.setdefault(name, []).append(opset)
    return chosen
