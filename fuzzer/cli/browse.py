"""`fuzz list` and `fuzz show`."""

import difflib
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corpus.findings import Extent, Finding, Specimen, Status
from corpus.output import titles
from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit, count, show
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from generators.program.dtypes import DTYPES
from generators.program.program import InvalidProgram, family
from oracles.cases import BadInput
from oracles.results.failures import Symptom, Verdict

if TYPE_CHECKING:
    from corpus.store.corpus import Corpus

_FOLD_FROM = 3  # findings with one pattern
_OPS_SHOWN = 6


def list_(
    everything: Annotated[
        bool, typer.Option("--all", help="Also gaps, unspecified results and pending failures.")
    ] = False,
    group: Annotated[str | None, typer.Option(metavar="ID", help="Open this group.")] = None,
    expand: Annotated[bool, typer.Option("--expand", help="Open every group.")] = False,
    symptom: Annotated[Symptom | None, typer.Option(metavar="NAME", help="Only this symptom.")] = None,
    status: Annotated[Status | None, typer.Option(metavar="NAME", help="Only this status.")] = None,
    verdict: Annotated[Verdict | None, typer.Option(metavar="NAME", help="Only this verdict.")] = None,
    blame: Annotated[str | None, typer.Option(metavar="NAME", help="Only what this project is blamed for.")] = None,
    exporter: Annotated[str | None, typer.Option(metavar="NAME", help="Only from this exporter.")] = None,
    backend: Annotated[str | None, typer.Option(metavar="NAME", help="Only what was seen in this backend.")] = None,
    op: Annotated[str | None, typer.Option(metavar="NAME", help="Only with this op.")] = None,
    dtype: Annotated[str | None, typer.Option(metavar="NAME", help="Only what was seen with this dtype.")] = None,
    opset: Annotated[int | None, typer.Option(metavar="N", help="Only what was seen at this opset.")] = None,
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
    as_json: flags.AsJson = False,
) -> Exit:
    """List the bugs in the corpus, crashes and silent wrong results first.

    Example: fuzz list --symptom value --blame onnxruntime
    """
    from corpus.store.corpus import Corpus

    if dtype and dtype not in DTYPES:
        raise BadInput(f"there is no dtype {dtype!r}: choose from {', '.join(DTYPES)}")
    with Corpus(corpus_path) as corpus:
        stored = corpus.findings()
    wanted = {"symptom": symptom, "status": status, "blame": blame, "exporter": exporter, "backend": backend}
    wanted |= {"group": group, "verdict": verdict or (None if everything else Verdict.BUG)}
    findings = [
        finding
        for finding in stored
        if all(value is None or getattr(finding, key) == value for key, value in wanted.items())
        and (everything or status or finding.status != Status.PENDING)
        and (op is None or family(op.removeprefix("aten::")) in map(family, finding.ops))
        and (dtype is None or dtype in finding.dtypes)
        and (opset is None or opset in finding.opsets)
    ]
    if as_json:
        terminal.show_json([terminal.finding_json(finding) for finding in findings])
    else:
        _show_list(findings, fold=not (expand or group or op), flag=flags.corpus_flag(corpus_path))
    if not findings:
        for key in ("blame", "exporter", "backend"):
            present = sorted({getattr(finding, key) or "" for finding in stored} - {""})
            if wanted[key] and wanted[key] not in present:
                terminal.say(
                    f"No finding has the {key} {wanted[key]!r}. This corpus has: {', '.join(present) or 'none'}."
                )
        if op:
            _suggest_an_op(op, stored)
    return Exit.DONE


def _suggest_an_op(op: str, stored: Sequence[Finding]) -> None:
    name, present = op.removeprefix("aten::"), sorted({one for finding in stored for one in finding.ops})
    if family(name) not in map(family, present):
        close = difflib.get_close_matches(name, present, 5) or difflib.get_close_matches(name.lower(), present, 5)
        terminal.say(f"No finding has the op {op!r}" + (f": did you mean {', '.join(close)}?" if close else "."))


def _show_list(findings: Sequence[Finding], fold: bool, flag: str) -> None:
    groups: dict[tuple[str, Status], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.group if fold else finding.id, finding.status), []).append(finding)
    folded = [members for members in groups.values() if len(members) >= _FOLD_FROM]
    for members in groups.values():
        first = members[0]
        if len(members) < _FOLD_FROM:
            for finding in members:
                show(*terminal.finding_line(finding))
            continue
        ops = list(dict.fromkeys(finding.ops[-1] for finding in members if finding.ops))
        some = ", ".join(ops if len(ops) <= _OPS_SHOWN else [*ops[:_OPS_SHOWN], "…"])
        state = "" if first.status == Status.OPEN else f", {first.status}"
        kind = first.symptom if first.verdict == Verdict.BUG else first.verdict
        size = f" {count(len(members), 'finding'):13} "
        show((f"{first.group:10}", "magenta"), "  ", (f"{kind:15}", "yellow"), size, f"{first.pattern} ({some}{state})")
    states = ", ".join(f"{number} {status}" for status, number in Counter(one.status for one in findings).items())
    terminal.say(count(len(findings), "finding") + (f": {states}." if states else "."))
    if folded:
        terminal.say(f"Open a group with: fuzz list --group {folded[0][0].group}{flag}")


def show_(
    finding_id: flags.FindingId,
    extent: Annotated[bool, typer.Option(help="Try it at other opsets and dtypes, unless that is known.")] = True,
    plugin: flags.Plugins = None,
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
    as_json: flags.AsJson = False,
) -> Exit:
    """Show one finding: its program, what goes wrong, who is to blame and how far it reaches.

    Example: fuzz show 3fa2
    """
    from corpus.store.corpus import Corpus

    with Corpus(corpus_path) as corpus:
        finding = corpus.finding(finding_id)
        specimen = corpus.specimen(finding.id)
        source, reach = _source(specimen), corpus.extent(finding.id)
        if extent and not reach and source and finding.verdict == Verdict.BUG and finding.status.is_live:
            reach = _find_extent(corpus, finding, UserFiles(all_plugins(plugin)))
            finding = corpus.finding(finding.id)
        related = [
            other
            for other in corpus.findings()
            if other.id != finding.id and other.verdict == Verdict.BUG and other.status != Status.PENDING
            if other.exporter == finding.exporter and finding.ops and other.ops == finding.ops
        ]
        details = {
            "message": specimen.failure.message,
            "source": source,
            "site": titles.describe_site(specimen.blame.site),
            "evidence": specimen.blame.evidence,
            "translators": [asdict(one) for one in specimen.blame.translators],
            "extent": reach and asdict(reach),
            "related": [other.id for other in related],
            "script": specimen.case.subject.script or None,
            "versions": corpus.versions(finding.id),
            "history": corpus.history(finding.id),
        }
    if as_json:
        terminal.show_json(terminal.finding_json(finding) | details)
    else:
        _show_finding(finding, specimen, reach, related, details)
        if finding.verdict == Verdict.BUG and finding.status != Status.PENDING:
            terminal.say(f"\nNext: fuzz report {finding.id} --out reports{flags.corpus_flag(corpus_path)}")
    return Exit.DONE


def _source(specimen: Specimen) -> str:
    from generators.program.render import render

    program = specimen.case.subject.program
    return render(program) if program else ""


def _find_extent(corpus: "Corpus", finding: Finding, user_files: UserFiles) -> Extent | None:
    from fuzzer.recheck.report_building import find_extent

    with (
        Pool(1, WorkerSettings(plugins=user_files.plugins)) as pool,
        terminal.progress("Trying other opsets and dtypes…"),
    ):
        try:
            return find_extent(corpus, pool, finding, user_files)
        except InvalidProgram as error:
            raise BadInput(f"finding {finding.id} is damaged: {error}") from error
        except BadInput as error:
            terminal.say(f"Its extent cannot be worked out here: {error}")
            return None


def _show_finding(
    finding: Finding, specimen: Specimen, extent: Extent | None, related: list[Finding], details: dict[str, Any]
) -> None:
    case, failure, blame = specimen.case, specimen.failure, specimen.blame
    show((finding.id, "cyan"), "  ", (finding.title, "bold"), "\n")
    _row("verdict", f"{finding.verdict}, {finding.symptom}; {finding.status}; {count(finding.hits, 'hit')}")
    _row("note", " ".join(filter(None, [finding.note, finding.url])))
    _row("case", titles.describe_steps(case))
    _row("backend", failure.backend and failure.backend + (f": {failure.depth.meaning}" if failure.depth else ""))
    _row("failure", failure.message)
    _row("script", details["script"])
    _row("line", failure.user_line)
    _row("rate", finding.rate < 1 and f"shows in {finding.rate:.0%} of runs")
    _row("extent", extent and titles.describe_extent(extent))
    _row("blame", blame.project + (f", in {titles.describe_site(blame.site)}" if blame.site else ""))
    for line in (*blame.evidence, *(f"See {source}" for source in blame.translators)):
        _row("", line)
    _row("plugins", ", ".join(finding.plugins))
    _row("versions", ", ".join(f"{name} {version}" for name, version in details["versions"].items()))
    for entry in details["history"]:
        _row("replayed", f"{entry['time']}, torch {entry['versions'].get('torch')}: {entry['result']}")
    for other in related:
        _row("related", f"{other.id}  {other.title}")
    for block in filter(None, (details["source"], blame.backend_view)):
        show("\n", textwrap.indent(block.rstrip(), "    "))


def _row(name: str, text: object) -> None:
    if text:
        show((f"{name:10}", "dim"), str(text))
