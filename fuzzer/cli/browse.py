"""`fuzz list` and `fuzz show`."""

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corpus import causes
from corpus.findings import Extent, Finding, Impact, Specimen, Status
from corpus.impact import hides_the_harm
from corpus.output import titles
from corpus.output.extent_words import describe_extent
from fuzzer.cli import flags, listing, terminal
from fuzzer.cli.selection import Selection
from fuzzer.cli.terminal import Exit, count, show
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from generators.program.dtypes import DTYPES
from generators.program.program import InvalidProgram
from oracles.cases import BadInput
from oracles.results.failures import Symptom, Verdict

if TYPE_CHECKING:
    from corpus.store.corpus import Corpus


def list_(
    everything: Annotated[
        bool, typer.Option("--all", help="Also gaps, unspecified results and pending failures.")
    ] = False,
    cause: Annotated[str | None, typer.Option(metavar="ID", help="Each finding of this cause.")] = None,
    group: Annotated[str | None, typer.Option(metavar="ID", help="Each finding of this group.")] = None,
    expand: Annotated[bool, typer.Option("--expand", help="A row for each finding.")] = False,
    impact: Annotated[Impact | None, typer.Option(metavar="LEVEL", help="Only high, medium or low impact.")] = None,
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
    """List the bugs in the corpus: one row for each cause, the worst first.

    Example: fuzz list --symptom value --blame onnxruntime
    """
    from corpus.store.corpus import Corpus

    if dtype and dtype not in DTYPES:
        raise BadInput(f"there is no dtype {dtype!r}: choose from {', '.join(DTYPES)}")
    with Corpus(corpus_path) as corpus:
        stored = corpus.findings()
    wanted = {"cause": cause and causes.named(cause, stored).id, "group": group, "impact": impact, "symptom": symptom}
    wanted |= {"status": status, "verdict": verdict, "blame": blame, "exporter": exporter, "backend": backend}
    wanted |= {"op": op, "dtype": dtype, "opset": None if opset is None else str(opset)}
    selection = Selection({flag: str(value) for flag, value in wanted.items() if value is not None}, everything)
    findings = selection.of(stored)
    if as_json:
        terminal.show_json([terminal.finding_json(finding) for finding in findings])
    elif expand or cause or group or op:
        listing.show_findings(findings)
    else:
        listing.show_causes(
            findings, is_short=not (selection.wanted or everything), flag=flags.corpus_flag(corpus_path)
        )
    for line in () if findings else selection.advice(stored):
        terminal.say(line)
    return Exit.DONE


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
        stored = corpus.findings()
        twins = [other for other in stored if other.cause == finding.cause and other.id != finding.id]
        related = [
            other
            for other in stored
            if other.id != finding.id and other.verdict == Verdict.BUG and other.status != Status.PENDING
            if other.exporter == finding.exporter and finding.ops and other.ops == finding.ops
        ]
        details = {
            "message": specimen.failure.message,
            "source": source,
            "site": titles.describe_site(specimen.blame.site),
            "evidence": specimen.blame.evidence,
            "translators": [
                {"function": one.function, "file": one.file, "line": one.line} for one in specimen.blame.translators
            ],
            "extent": reach and {key: part for key, part in asdict(reach).items() if part or key != "instead"},
            "ordinary": specimen.ordinary and _ordinary_json(specimen.ordinary),
            "related": [other.id for other in related],
            "twins": [other.id for other in twins],
            "more_sources": [_source(spare.specimen) for spare in corpus.spares(finding.id)],
            "script": specimen.case.subject.script or None,
            "versions": corpus.versions(finding.id),
            "history": corpus.history(finding.id),
        }
    if as_json:
        terminal.show_json(terminal.finding_json(finding) | details)
    else:
        _show_finding(finding, specimen, reach, [*twins, *(one for one in related if one not in twins)], details)
        if finding.verdict == Verdict.BUG and finding.status != Status.PENDING:
            name = finding.cause if twins else finding.id
            terminal.say(f"\nNext: fuzz report {name} --out reports{flags.corpus_flag(corpus_path)}")
    return Exit.DONE


def _source(specimen: Specimen) -> str:
    from generators.program.render import render

    program = specimen.case.subject.program
    return render(program) if program else ""


def _ordinary_json(ordinary: Specimen) -> dict[str, Any]:
    return {"opset": ordinary.case.opset, "message": ordinary.failure.message, "source": _source(ordinary)}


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
    _row("impact", finding.verdict == Verdict.BUG and f"{finding.impact}: {'; '.join(finding.impact_reasons)}")
    _row("note", " ".join(filter(None, [finding.note, finding.url])))
    _row("case", titles.describe_steps(case))
    _row("backend", failure.backend and failure.backend + (f": {failure.depth.meaning}" if failure.depth else ""))
    _row("failure", failure.message)
    _row("ordinary", specimen.ordinary and titles.describe_ordinary(specimen.ordinary))
    _row("script", details["script"])
    _row("line", failure.user_line)
    _row("rate", finding.rate < 1 and f"shows in {finding.rate:.0%} of runs")
    _row("extent", extent and describe_extent(extent))
    _row("blame", ", in ".join(filter(None, [blame.project, titles.describe_place(blame)])))
    for line in (*blame.evidence, *(f"See {source}" for source in blame.functions)):
        _row("", line)
    for bisection in finding.bisections:
        _row("since", bisection.words + (f"; {bisection.last_good} is good" if bisection.last_good else ""))
    _row("plugins", ", ".join(finding.plugins))
    _row("versions", ", ".join(f"{name} {version}" for name, version in details["versions"].items()))
    for entry in details["history"]:
        _row("replayed", f"{entry['time']}, torch {entry['versions'].get('torch')}: {entry['result']}")
    _row("cause", details["twins"] and f"{finding.cause}, with {count(len(details['twins']), 'twin')}")
    for other in related:
        _row("twin" if other.cause == finding.cause else "related", f"{other.id}  {other.title}")
    harm = f"# The ordinary case\n{details['ordinary']['source']}" if hides_the_harm(specimen) else ""
    for block in filter(None, (details["source"], harm, blame.backend_view)):
        show("\n", textwrap.indent(block.rstrip(), "    "))
    for source in details["more_sources"]:
        show("\nAnother case of it:\n\n", textwrap.indent(source.rstrip(), "    "))


def _row(name: str, text: object) -> None:
    if text:
        show((f"{name:10}", "dim"), str(text))
