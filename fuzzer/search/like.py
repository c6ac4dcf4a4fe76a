"""The models of `fuzz run --like`, as the main process sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.models.files import is_a_torch_model, require_a_file, torch_script
from fuzzer.search.fresh_programs import Space
from fuzzer.search.options import Options
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.toolchain import opsets_by_exporter
from generators.harvest.seeds import Harvest, Seed, ops_of
from oracles.cases import BadInput
from oracles.remote import Died, in_worker
from oracles.results.installed import ExportWishes, Inventory

if TYPE_CHECKING:
    from fuzzer.search import harvesting
else:
    harvesting = in_worker("fuzzer.search.harvesting")

# A whole model needs what `fuzz check` allows it, and not what one small program does.
_LEAST_SECONDS, _LEAST_MEGABYTES = 600.0, 4 * WorkerSettings.megabytes


@dataclass(frozen=True)
class LikedModel:
    file: str
    harvest: Harvest
    wishes: ExportWishes


def require_torch_models(files: Sequence[str]) -> None:
    """At once, before any library is loaded."""
    for file in files:
        try:
            require_a_file(Path(file))
            if not is_a_torch_model(file):
                raise BadInput("give a torch model: a .py file that defines `model` and `inputs`, a .pt2 or a .pt file")
        except BadInput as error:
            raise BadInput(f"--like {file}: {error}") from error


def read_model(file: str, settings: WorkerSettings) -> LikedModel:
    """On this machine, in a worker of its own: nothing that the user's code does reaches the campaign's workers."""
    seconds, megabytes = max(settings.seconds, _LEAST_SECONDS), max(settings.megabytes, _LEAST_MEGABYTES)
    try:
        with Pool(1, replace(settings, seconds=seconds, megabytes=megabytes)) as pool:
            harvest, wishes = pool.call(harvesting.harvest, torch_script(Path(file).absolute()))
    except Died as death:
        raise BadInput(f"--like {file}: the model does not run in eager PyTorch: {death.cause}") from death
    except BadInput as error:
        raise BadInput(f"--like {file}: {error}") from error
    if not harvest.seeds:
        calls = ", ".join([*harvest.outside, *harvest.unusable]) or "no function of torch"
        raise BadInput(f"--like {file}: no seed came of the model, which calls {calls}")
    return LikedModel(file, harvest, wishes)


def seeds_of(models: Sequence[LikedModel]) -> list[Seed]:
    return [seed for model in models for seed in model.harvest.seeds]


def space_near(models: Sequence[LikedModel], space: Space) -> Space:
    """A further op is one that the models call too."""
    ops = ops_of(seeds_of(models))
    focus = tuple(op for op in ops if op in space.focus)
    if not focus:
        raise BadInput(f"the model of --like calls no op of --op: choose from {', '.join(ops)}")
    return replace(space, ops=ops, focus=focus)


def opsets_for(models: Sequence[LikedModel], options: Options, inventory: Inventory) -> Mapping[str, list[int]]:
    """As the flags say, or else the model's `export_kwargs`, or else each exporter at its default opset."""
    chosen: dict[str, set[int]] = {}
    for wishes in (model.wishes for model in models):
        names = options.exporters or ([wishes.exporter] if wishes.exporter else [])
        opsets = options.opsets or ([wishes.opset] if wishes.opset else [])
        for name, some in opsets_by_exporter(inventory, names, opsets).items():
            chosen.setdefault(name, set()).update(some if opsets else [inventory.exporter(name).default_opset])
    return {name: sorted(some) for name, some in chosen.items()}
