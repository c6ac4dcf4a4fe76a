"""The corpus as one self-contained HTML page."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from corpus.causes import by_cause
from corpus.findings import Cell, Extent, Finding, Outcome, Specimen, Status, Versions
from corpus.output import extent_words, page_map, page_words, titles
from corpus.output.reports import template
from corpus.paths import texts_without_paths
from generators.program.render import render
from oracles.results.failures import Verdict
from oracles.results.repro import Repro

if TYPE_CHECKING:
    from corpus.store.spares import Kept

_NODES_DRAWN = 60
_SCRIPT_LENGTH = 50_000
_AROUND_THE_ADVICE = re.compile(r"^\w+Error: |\s*\[Caused by the value.*", re.DOTALL)


class PageData(Protocol):
    """What the page reads of a corpus."""

    def findings(self) -> list[Finding]: ...
    def sound_specimen(self, finding: str) -> Specimen | None: ...
    def spares(self, finding: str) -> "list[Kept]": ...
    def aliases(self) -> dict[str, str]: ...
    def extent(self, finding: str) -> Extent | None: ...
    def versions(self, finding: str) -> Versions: ...
    def environments(self) -> dict[str, Versions]: ...
    def tallies(self, environment: str) -> Counter[tuple[Cell, Outcome]]: ...


def page(corpus: PageData, bugs: Sequence[Finding], repros: Mapping[str, Repro]) -> str:
    """Lists these bugs, the refusals and what is unconfirmed. Other bugs, and damaged ones, only mark the map."""
    environments, findings, chosen = corpus.environments(), corpus.findings(), {bug.id for bug in bugs}
    setups = page_map.setups([(versions, corpus.tallies(key)) for key, versions in environments.items()])
    marker, exporters = page_map.Marker(setups), page_words.names(finding.exporter for finding in findings)
    listed, entries, marks = [], [], []
    for finding in findings:
        if finding.verdict not in (Verdict.BUG, Verdict.GAP):
            continue
        specimen = corpus.sound_specimen(finding.id)
        extent, versions = corpus.extent(finding.id), corpus.versions(finding.id)
        further = [(spare.specimen, environments.get(spare.environment, {})) for spare in corpus.spares(finding.id)]
        if specimen and specimen.ordinary:
            further.append((specimen.ordinary, versions))
        marks.append(marker.mark(finding, specimen, extent, versions))
        marks += [marker.mark_further(finding, *case) for case in further]
        if specimen and (finding.id in chosen or finding.verdict == Verdict.GAP or finding.status == Status.PENDING):
            listed.append(finding)
            row = _row(finding, specimen, [case for case, _ in further])
            row["exporter"] = [one for one in exporters if page_map.may_show_with(one, finding, extent)]
            details = _details(finding, specimen, extent, versions)
            entries.append(row | details | _code(specimen, repros.get(finding.id)))
    data = {
        "findings": entries,
        "causes": [[one.id for one in cause.findings] for cause in by_cause(listed)],
        "leftOut": sum(map(_is_a_live_bug, findings)) - sum(map(_is_a_live_bug, listed)),
        "aliases": corpus.aliases(),
        "setups": [setup.to_json() for setup in setups],
        "marks": [mark for mark in marks if mark["setups"] and mark["ops"]],
        "dtypes": page_map.DTYPE_COLUMNS,
        "words": {
            "symptom": page_words.SYMPTOMS,
            "status": page_words.STATUSES,
            "blame": page_words.names(map(page_words.owner, listed)),
            "exporter": exporters,
        },
    }
    # With no "<" in it, nothing in the data can end its script element.
    text = json.dumps(texts_without_paths(data), separators=(",", ":")).replace("<", "\\u003c")
    return template("page.html").render(data=text)


def _is_a_live_bug(finding: Finding) -> bool:
    return finding.verdict == Verdict.BUG and finding.status.is_live


def _row(finding: Finding, specimen: Specimen, further: Sequence[Specimen]) -> dict[str, Any]:
    """What the list shows, searches and filters by."""
    programs = filter(None, (one.case.subject.program for one in (specimen, *further)))
    names = [name for one in programs for call in one.calls for name in (call.op, call.spelling.rpartition(".")[2])]
    keys = ("id", "cause", "title", "verdict", "impact", "symptom", "status", "dtypes", "found", "note", "url")
    row = {key: getattr(finding, key) for key in keys} | {
        "ops": list(dict.fromkeys([*finding.ops, *filter(str.isidentifier, names)])),
        "blame": page_words.owner(finding),
        "names": [finding.blame, finding.exporter, finding.tracker, titles.describe_place(specimen.blame)],
        "opsets": extent_words.ranges(finding.opsets),
        "live": finding.status.is_live,
    }
    if finding.verdict == Verdict.GAP:
        # Its title would cut the message short, and the advice comes at the end.
        subject = specimen.case.subject.name or " on ".join([*finding.ops[-1:], *finding.dtypes[:1]])
        row["title"] = f"{subject} is refused"
        row["advice"] = _AROUND_THE_ADVICE.sub("", specimen.failure.message)
    return row


def _details(finding: Finding, specimen: Specimen, extent: Extent | None, versions: Versions) -> dict[str, Any]:
    failure, blame = specimen.failure, specimen.blame
    site = titles.describe_place(blame)
    opsets = f"{'opsets' if len(finding.opsets) > 1 else 'opset'} {extent_words.ranges(finding.opsets)}"
    facts = {
        "In your code": failure.user_line,
        "Owner": page_words.name(page_words.owner(finding)) + (f", in {site}" if site else ""),
        "Goes wrong": page_words.stage(finding) if finding.verdict == Verdict.BUG else "",
        "Tracker": finding.tracker,
        "Made by": page_words.route(specimen.case),
        "Runtime": failure.depth and f"{page_words.name(failure.backend)}: {failure.depth.meaning}",
        "Seen with": ", ".join([*finding.dtypes, opsets]),
        "Affected": extent and extent_words.describe_extent(extent),
        "How often": finding.rate < 1 and f"In {finding.rate:.0%} of runs",
        "Plugins": ", ".join(finding.plugins),
        "Versions": ", ".join(f"{package} {version}" for package, version in versions.items()),
    }
    return {
        "reasons": finding.impact_reasons,
        "facts": [(label, text) for label, text in facts.items() if text],
        "evidence": [*blame.evidence, *(f"See {one}" for one in blame.functions)],
    }


def _code(specimen: Specimen, repro: Repro | None) -> dict[str, Any]:
    program = specimen.case.subject.program
    onnx_nodes = repro.nodes if repro else ()
    nodes = onnx_nodes or [(call.op, call.reads(), call.results) for call in (program.calls if program else ())]
    return {
        "case": _case(specimen),
        "ordinary": specimen.ordinary and _case(specimen.ordinary),
        "graph": "The ONNX graph" if onnx_nodes or specimen.case.is_a_graph else "The PyTorch graph",
        "nodes": nodes[:_NODES_DRAWN],
        "nodesLeftOut": max(len(nodes) - _NODES_DRAWN, 0),
        "script": _if_short(repro.script) if repro else "",
    }


def _case(specimen: Specimen) -> dict[str, str]:
    program = specimen.case.subject.program
    return {"message": specimen.failure.message, "source": _if_short(render(program)) if program else ""}


def _if_short(code: str) -> str:
    return code if len(code) <= _SCRIPT_LENGTH else "# Too long for this page: use `fuzz report`."
