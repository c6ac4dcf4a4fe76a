"""What a campaign is asked to do."""

from dataclasses import dataclass

from fuzzer.explorer import Space
from fuzzer.workers.pool import Pool
from generators.dtypes import DTYPES
from oracles.cases import BadInput
from oracles.verdicts import Inventory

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

    def __post_init__(self) -> None:
        for dtype in self.dtypes:
            if dtype not in DTYPES:
                raise BadInput(f"there is no dtype {dtype!r}: choose from {', '.join(DTYPES)}")

    def space(self, pool: Pool, inventory: Inventory) -> Space:
        ops = tuple(inventory.spellings)
        focus = pool.call("oracles.survey:catalogue_names", self.ops)
        dtypes = tuple(dict.fromkeys(self.dtypes)) or DTYPES
        return Space(ops, tuple(dict.fromkeys(focus)) or ops, dtypes, self.max_nodes)
