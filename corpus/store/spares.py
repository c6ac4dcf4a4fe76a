"""Which of a finding's specimens are kept, and which leads. The order of their arrival has no part in it."""

from collections.abc import Iterable
from dataclasses import dataclass

from corpus import impact
from corpus.findings import Specimen

KEPT = 3  # with the one that leads


@dataclass(frozen=True)
class Kept:
    """A specimen, with what was loaded when it failed."""

    specimen: Specimen
    plugins: tuple[str, ...]  # file names
    environment: str


def best_few(candidates: Iterable[Kept]) -> list[Kept]:
    """The best of each variety, the leading one first. Of equals, the earlier stays."""
    by_variety: dict[object, Kept] = {}
    for one in sorted(candidates, key=_rank):
        by_variety.setdefault(_variety(one.specimen), one)
    first, *others = by_variety.values()
    return [first, *(one for one in others if one.specimen.case.subject.program)][:KEPT]  # a file may be large


def _variety(specimen: Specimen) -> object:
    program = specimen.case.subject.program
    return program and (specimen.case.exporter, tuple(call.spelling for call in program.calls), specimen.dtypes)


def _rank(kept: Kept) -> tuple[object, ...]:
    """What anyone can reproduce, then the worst, then what most is known of, then the smallest."""
    specimen = kept.specimen
    case, program = specimen.case, specimen.case.subject.program
    return (
        not specimen.is_confirmed,
        -specimen.rate,
        len(kept.plugins),
        program is None,
        -impact.rate(specimen).points,
        specimen.blame.fault is None,
        specimen.mechanism is None,
        len(specimen.ops),
        sum(leaf.value.size for leaf in program.leaves) if program else 0,
        # The rest only breaks ties.
        (case.exporter, -case.opset, specimen.ops, program.digest if program else ""),
        (specimen.failure.node, str(specimen.failure.kind), specimen.failure.message, repr(specimen.blame.site)),
        (repr(specimen.blame.fault), specimen.mechanism or "", sorted(map(str, specimen.blame.traits))),
        sorted((op, sorted(map(str, traits))) for op, traits in specimen.traits.items()),
    )
