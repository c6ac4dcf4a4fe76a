"""The corpus as one self-contained HTML page."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from corpus.findings import Cell, Finding, Outcome, Specimen, Versions
from corpus.output.reports import template
from corpus.paths import texts_without_paths
from generators.program.dtypes import FLOATS, INTEGERS
from generators.program.render import render
from oracles.results.repro import Repro

_NODES_DRAWN = 60
_SCRIPT_LENGTH = 50_000


class PageData(Protocol):
    """What the page reads of a corpus."""

    def sound_specimen(self, finding: str) -> Specimen | None: ...
    def environments(self) -> dict[str, Versions]: ...
    def tallies(self, environment: str) -> Counter[tuple[Cell, Outcome]]: ...


def page(corpus: PageData, findings: Sequence[Finding], repros: Mapping[str, Repro]) -> str:
    """A finding without a repro is shown by its program. A damaged one is left out."""
    specimens = ((finding, corpus.sound_specimen(finding.id)) for finding in findings)
    data = {
        "findings": [_entry(one, specimen, repros.get(one.id)) for one, specimen in specimens if specimen],
        "dtypes": [*FLOATS, *INTEGERS, "bool"],
        "maps": _maps(corpus),
    }
    # With no "<" in it, nothing in the data can end its script element.
    text = json.dumps(texts_without_paths(data), separators=(",", ":")).replace("<", "\\u003c")
    return template("page.html").render(data=text)


def _entry(finding: Finding, specimen: Specimen, repro: Repro | None) -> dict[str, Any]:
    nodes, script = (repro.nodes, repro.script) if repro else ((), "")
    if program := specimen.case.subject.program:
        nodes = nodes or tuple((call.op, tuple(call.reads()), call.results) for call in program.calls)
        script = script or "# For `fuzz check`. `fuzz report` writes the whole script.\n" + render(program)
    keys = ("id", "title", "symptom", "blame", "exporter", "status", "opsets", "dtypes", "found")
    return {key: getattr(finding, key) for key in keys} | {
        "depth": specimen.failure.depth.meaning if specimen.failure.depth else "",
        "notes": [
            specimen.failure.message,
            *specimen.blame.evidence,
            *(f"See {one}" for one in specimen.blame.translators),
        ],
        "nodes": nodes[:_NODES_DRAWN],
        "script": script if len(script) <= _SCRIPT_LENGTH else "# Too long for this page: use `fuzz report`.",
    }


def _maps(corpus: PageData) -> list[dict[str, Any]]:
    """One for each set of versions, exporter, backend and opset, with the outcomes by op and dtype."""
    maps: dict[tuple[str, str, str, int], dict[str, dict[str, Counter[Outcome]]]] = {}
    for environment, versions in corpus.environments().items():
        label = ", ".join(f"{name} {version}" for name, version in versions.items() if name not in ("python", "numpy"))
        for (cell, outcome), count in corpus.tallies(environment).items():
            if outcome != Outcome.BARREN and ":" not in cell.op:  # a pattern is no op
                cells = maps.setdefault((label, cell.exporter, cell.backends, cell.opset), defaultdict(dict))
                cells[cell.op].setdefault(cell.dtype, Counter())[outcome] += count
    return [
        {"versions": label, "exporter": exporter, "backends": backends, "opset": opset, "cells": cells}
        for (label, exporter, backends, opset), cells in sorted(maps.items())
    ]
