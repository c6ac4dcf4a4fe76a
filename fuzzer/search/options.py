"""What a campaign is asked to do."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fuzzer.search.fresh_programs import Space
from fuzzer.workers.pool import Pool
from generators.program.dtypes import DTYPES
from oracles.cases import BadInput
from oracles.remote import in_worker
from oracles.results.installed import Inventory

if TYPE_CHECKING:
    from oracles.pipeline import probing
else:
    probing = in_worker("oracles.pipeline.probing")

MAX_NODES = 64


@dataclass(frozen=True)
class Options:
    seed: int
    opsets: tuple[int, ...] = ()
    exporters: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    seconds: float | None = None
    cases: int | None = None
    max_nodes: int = 8
    plugins: tuple[str, ...] = ()
    transforms: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for dtype in self.dtypes:
            if dtype not in DTYPES:
                raise BadInput(f"there is no dtype {dtype!r}: choose from {', '.join(DTYPES)}")

    def space(self, pool: Pool, inventory: Inventory) -> Space:
        ops = tuple(inventory.spellings)
        focus = pool.call(probing.catalogue_names, self.ops)
        dtypes = tuple(dict.fromkeys(self.dtypes)) or DTYPES
        everything = ops + inventory.patterns if self.max_nodes > 1 else ops
        return Space(ops, tuple(dict.fromkeys(focus)) or everything, dtypes, self.max_nodes)
