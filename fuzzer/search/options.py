"""What a campaign is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from typing import TYPE_CHECKING

from fuzzer.search.fresh_programs import Space
from fuzzer.workers.pool import Pool
from generators.program.dtypes import DTYPES
from generators.program.program import PATTERN_PREFIX
from oracles.cases import BadInput
from oracles.remote import in_worker
from oracles.results.installed import Inventory

if TYPE_CHECKING:
    from oracles.pipeline import probing
else:
    probing = in_worker("oracles.pipeline.probing")

MAX_NODES = 64


class ProgramSource(StrEnum):
    TORCH = "torch"
    ONNX = "onnx"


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
    sources: tuple[ProgramSource, ...] = (ProgramSource.TORCH,)
    triages: bool = True  # or else its failures are left to the listener

    def __post_init__(self) -> None:
        for dtype in self.dtypes:
            if dtype not in DTYPES:
                raise BadInput(f"there is no dtype {dtype!r}: choose from {', '.join(DTYPES)}")
        if self.exporters and ProgramSource.TORCH not in self.sources:
            raise BadInput("--source onnx has no exporter: leave --exporter out, or add --source torch")

    def torch_space(self, pool: Pool, inventory: Inventory) -> Space | None:
        """None if no torch program is wanted."""
        named = [op for op in self.ops if op not in self._node_types(inventory)]
        if ProgramSource.TORCH not in self.sources or (self.ops and not named):
            return None
        return self._space(tuple(inventory.spellings), inventory.patterns, pool.call(probing.catalogue_names, named))

    def onnx_space(self, inventory: Inventory) -> Space | None:
        """None if no graph is wanted."""
        known = self._node_types(inventory)
        named = [op for op in self.ops if op in known]
        if ProgramSource.TORCH not in self.sources and (unknown := [op for op in self.ops if op not in known]):
            close = [name for name in known if name.lower() == unknown[0].lower()] or get_close_matches(
                unknown[0], known
            )
            hint = f"did you mean {', '.join(close)}? " if close else ""
            raise BadInput(f"there is no ONNX op {unknown[0]!r} to draw: {hint}`fuzz ops --source onnx` lists them all")
        if not known or (self.ops and not named):
            return None
        patterns = tuple(name for name in known if name.startswith(PATTERN_PREFIX))
        return self._space(tuple(name for name in known if name not in patterns), patterns, named)

    def _node_types(self, inventory: Inventory) -> list[str]:
        return list(inventory.node_types) if ProgramSource.ONNX in self.sources else []

    def _space(self, ops: tuple[str, ...], patterns: tuple[str, ...], named: Sequence[str]) -> Space:
        everything = ops + patterns if self.max_nodes > 1 else ops
        dtypes = tuple(dict.fromkeys(self.dtypes)) or DTYPES
        return Space(ops, tuple(dict.fromkeys(named)) or everything, dtypes, self.max_nodes)
