"""The corpus as one self-contained HTML page."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from corpus.findings import Finding, Outcome
from corpus.output.reports import template, without_home
from corpus.store.corpus import Corpus
from generators.program.dtypes import FLOATS, INTEGERS
from generators.program.model import InvalidProgram, Program
from generators.program.render import render
from oracles.cases import BadInput
from oracles.results.failures import Repro

_NODES_DRAWN = 60
_SCRIPT_LENGTH = 50_000


def page(corpus: Corpus, findings: Sequence[Finding], repros: Mapping[str, Repro]) -> str:
    """A finding without a repro is shown by its program."""
    data = {
        "findings": [_entry(corpus, finding, repros.get(finding.id)) for finding in findings],
        "dtypes": [*FLOATS, *INTEGERS, "bool"],
        "maps": _maps(corpus),
    }
    # With no "<" in it, nothing in the data can end its script element.
    text = without_home(json.dumps(data, separators=(",", ":"))).replace("<", "\\u003c")
    return template("page.html").render(data=text)


def _entry(corpus: Corpus, finding: Finding, repro: Repro | None) -> dict[str, Any]:
    specimen = corpus.specimen(finding.id)
    subject, nodes, script = specimen.case.subject, repro.nodes if repro else (), repro.script if repro else ""
    if isinstance(subject, Program):
        nodes = nodes or tuple((call.op, tuple(call.reads()), call.results) for call in subject.calls)
        try:
            script = script or "# For `fuzz check`. `fuzz report` writes the whole script.\n" + render(subject)
        except InvalidProgram as error:
            raise BadInput(f"finding {finding.id} is damaged: {error}") from error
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


def _maps(corpus: Corpus) -> list[dict[str, Any]]:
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
