"""What a worker finds installed. Plain data that imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from oracles.results.failures import Depth


@dataclass(frozen=True)
class Installation:
    version: str
    path: str
    depth: Depth
    warning: str = ""


@dataclass(frozen=True, kw_only=True)
class Component:
    """An exporter, a transform or a backend, as found on this machine."""

    name: str
    install: str  # the command that installs it
    cost: float = 0.0  # rough milliseconds per small case
    installation: Installation | None = None  # once it has got known-good models right
    problem: str = ""  # why it cannot be used


@dataclass(frozen=True, kw_only=True)
class ExporterInfo(Component):
    is_torchs_default: bool
    opsets: tuple[int, ...]  # its own
    converts_to: tuple[int, ...]
    default_opset: int
    can_skip_its_capture: bool

    def nearest_opset(self, opset: int) -> int:
        return min(max(opset, self.opsets[0]), self.opsets[-1])


@dataclass(frozen=True, kw_only=True)
class BackendInfo(Component):
    is_used_unasked: bool
    reruns_are_cheap: bool


@dataclass(frozen=True, kw_only=True)
class RewriterInfo(Component):
    package: str
    options: tuple[str, ...]  # those that a campaign tries


@dataclass(frozen=True)
class TransformInfo:
    project: str
    switched_off: str


@dataclass(frozen=True)
class ExportWishes:
    """What a user's file says about how it is to be exported. A flag beats it."""

    exporter: str | None = None
    opset: int | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inventory:
    exporters: tuple[ExporterInfo, ...]
    backends: tuple[BackendInfo, ...]
    versions: Mapping[str, str]
    spellings: Mapping[str, tuple[str, ...]]  # of every catalogued op, the plainest first
    patterns: tuple[str, ...]
    newest_opset: int
    transforms: tuple[RewriterInfo, ...] = ()
    ops_left_out: Mapping[str, str] = field(default_factory=dict)  # for want of a package, each with the reason
    node_types: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # and patterns of them, with their opsets
    exporters_left_out: tuple[ExporterInfo, ...] = ()  # that this torch does not have

    def exporter(self, name: str) -> ExporterInfo:
        return next(exporter for exporter in self.exporters if exporter.name == name)
