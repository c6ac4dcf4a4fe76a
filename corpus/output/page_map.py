"""The page's map of what is safe to export: what the campaigns counted, and the cells that each finding marks."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from corpus import identity
from corpus.findings import Cell, Extent, Finding, Instead, Outcome, Specimen, Status, Versions
from corpus.output import page_words
from generators.program.dtypes import FLOATS, INTEGERS
from generators.program.program import DType, family
from oracles.results.blame import Blame

DTYPE_COLUMNS = (*FLOATS, *INTEGERS, "bool")

_NOT_UNDER_TEST = ("python", "numpy", "onnx-export-fuzzer")
_KINDRED_DTYPES = (("float16", "bfloat16"), (*INTEGERS, "bool"))

# By name: True where a finding was seen, and False where it may well be too. It does not reach the others.
Reach = dict[str, bool]


@dataclass
class Setup:
    """An exporter and its backends at one set of versions. Each has a map of its own."""

    exporter: str
    backends: tuple[str, ...]
    versions: Versions
    # By op, dtype and opset.
    counts: dict[str, dict[str, dict[int, Counter[Outcome]]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(lambda: defaultdict(Counter)))
    )

    @property
    def key(self) -> str:
        """Its name in a link."""
        versions = tuple(f"{package} {version}" for package, version in sorted(self.versions.items()))
        return "-".join([self.exporter, *self.backends, identity.short_id(versions)[:4]])

    def to_json(self) -> dict[str, Any]:
        backends = " and ".join(map(page_words.name, self.backends)) or "no runtime"
        return {
            "key": self.key,
            "exporter": self.exporter,
            "label": f"{page_words.name(self.exporter)} → {backends}",
            "versions": ", ".join(f"{package} {version}" for package, version in self.versions.items()),
            "counts": self.counts,
        }


def setups(tallies: Sequence[tuple[Versions, Mapping[tuple[Cell, Outcome], int]]]) -> list[Setup]:
    """The one that most people use comes first."""
    found: dict[str, Setup] = {}
    for versions, counts in tallies:
        under_test = {package: version for package, version in versions.items() if package not in _NOT_UNDER_TEST}
        lanes = {}
        for exporter, backends in {(cell.exporter, cell.backends) for cell, _ in counts}:
            setup = Setup(exporter, tuple(filter(None, backends.split("+"))), under_test)
            lanes[exporter, backends] = found.setdefault(setup.key, setup)
        for (cell, outcome), count in counts.items():
            if outcome != Outcome.BARREN and ":" not in cell.op:  # a pattern is no op
                lanes[cell.exporter, cell.backends].counts[cell.op][cell.dtype][cell.opset][outcome] += count
    return sorted(found.values(), key=lambda one: ("onnxruntime" not in one.backends, one.exporter, one.key))


class Marker:
    """Says which cells a finding marks. A program that passed there proves little, since most bugs need a trigger."""

    def __init__(self, every_setup: Sequence[Setup]) -> None:
        self._setups = {setup.key: setup for setup in every_setup}
        self._families: dict[str, set[str]] = defaultdict(set)
        for op in {op for setup in every_setup for op in setup.counts}:
            self._families[family(op)].add(op)

    def mark(
        self, finding: Finding, specimen: Specimen | None, extent: Extent | None, versions: Versions
    ) -> dict[str, Any]:
        """Without its specimen, which is damaged, a finding still marks what its row names."""
        reaches = {key: _reach_in(setup, finding, extent, versions) for key, setup in self._setups.items()}
        return {
            "id": finding.id,
            "verdict": finding.verdict,
            "setups": {key: is_seen for key, is_seen in reaches.items() if is_seen is not None},
            "ops": self._ops(finding, specimen),
            "dtypes": _dtypes(finding, specimen, extent),
            "opsets": finding.opsets,
            # Unshrunk, a failure has too many ops to cast doubt on each at every opset.
            "onlyAtItsOpsets": finding.status == Status.PENDING,
            "ruledOutAt": _ruled_out(extent, extent.opsets) if extent else [],
            "exporter": finding.exporter,
        }

    def mark_further(self, finding: Finding, specimen: Specimen, versions: Versions) -> dict[str, Any]:
        """For another case of the finding, of which its hits and its extent say nothing."""
        case, backend = specimen.case, specimen.failure.backend or None
        alone = replace(finding, exporter=case.exporter, backend=backend, opsets=(case.opset,), dtypes=specimen.dtypes)
        return self.mark(alone, specimen, None, versions)

    def _ops(self, finding: Finding, specimen: Specimen | None) -> Reach:
        if specimen is None:
            return dict.fromkeys(finding.ops, False)
        fault = specimen.blame.fault
        inner = [specimen.core, fault.op.removeprefix("aten.").partition(".")[0] if fault else ""]
        reach = {op: False for op in inner if family(op) in self._families}
        if specimen.case.subject.program is None or specimen.case.is_a_graph:  # its ops, if it has any, are ONNX nodes
            return reach
        needed = [op for index, op in enumerate(specimen.ops) if index not in specimen.stand_ins]
        for op in needed or specimen.ops:
            # An in-place op inherits the bugs of the plain one, but not the other way round.
            kin = (other for other in self._families.get(family(op), ()) if other.endswith("_") or op[-1] != "_")
            reach |= dict.fromkeys([op, *kin], False)
        return reach | dict.fromkeys((needed or specimen.ops)[-1:], True)


def _reach_in(setup: Setup, finding: Finding, extent: Extent | None, versions: Versions) -> bool | None:
    if _is_a_backends(finding) and finding.backend not in setup.backends:
        return None
    is_same_release = all(versions.get(package, version) == version for package, version in setup.versions.items())
    if finding.status == Status.FIXED and not is_same_release:
        return None
    if setup.exporter == finding.exporter:
        return is_same_release and finding.status != Status.PENDING and not finding.transform
    return False if may_show_with(setup.exporter, finding, extent) else None


def may_show_with(exporter: str, finding: Finding, extent: Extent | None) -> bool:
    if exporter == finding.exporter:
        return True
    if extent and (extent.exporters.get(exporter) or exporter in extent.instead):
        return exporter not in _ruled_out(extent, extent.exporters)
    # What comes after the export may go wrong whichever exporter made the model.
    return _is_a_backends(finding) or bool(finding.transform) or not finding.exporter


def _is_a_backends(finding: Finding) -> bool:
    return Blame(finding.blame).is_on(finding.backend or "")


def _dtypes(finding: Finding, specimen: Specimen | None, extent: Extent | None) -> Reach:
    program = specimen.case.subject.program if specimen else None
    calls = program.calls if program else ()
    given = specimen.dtypes if specimen else finding.dtypes
    named = [atom.name for call in calls for atom in call.atoms() if isinstance(atom, DType)]
    # The op's dtype is that of the first tensor. A further one may be only an index or a mask.
    first, *further = [*given, *named] or ["float32"]
    seen = {first, *(dtype for dtype in finding.dtypes if dtype not in further)}
    if extent:
        seen.update(dtype for dtype, fails in extent.dtypes.items() if fails)
    doubtful = {*seen, *further}
    if finding.status != Status.PENDING:
        # Shrinking moves to float32 where it can, so a finding in float32 is one that needs no special dtype.
        kin = [DTYPE_COLUMNS] if "float32" in seen else [some for some in _KINDRED_DTYPES if doubtful & set(some)]
        doubtful.update(*kin)
    if extent:
        doubtful -= set(_ruled_out(extent, extent.dtypes)) - set(further)
    return dict.fromkeys(sorted(doubtful), False) | dict.fromkeys(sorted(seen), True)


def _ruled_out(extent: Extent, tried: Mapping[Any, bool]) -> list[Any]:
    """To fail in another way is not to be safe, and an extent from an earlier release does not tell the two apart."""
    return [where for where in tried if extent.instead.get(str(where)) in (Instead.PASSES, Instead.REFUSED)]
