"""What `fuzz run` prints and writes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corpus.causes import by_cause
from corpus.findings import Finding, Impact
from corpus.output.junit import Entry
from fuzzer.cli import flags, terminal
from fuzzer.cli.deadline import lift_deadline
from fuzzer.cli.terminal import count, say
from fuzzer.search.events import Event, Found, InternalErrorSeen, Progress, Started
from fuzzer.search.options import Options, ProgramSource

if TYPE_CHECKING:
    from fuzzer.regressions.run_result import RunResult

_TRACEBACKS_SHOWN = 3
_CAUSES_SHOWN = 10
_CHANGES_SHOWN = 20
_DOUBTS_SHOWN = 3


class Narrator:
    def __init__(self, options: Options, update: Callable[[str], None]) -> None:
        self.started: Started | None = None
        self.options, self._update = options, update
        self._errors_shown: set[str] = set()

    def __call__(self, event: Event) -> None:
        match event:
            case Started(toolchain, exporters):
                lift_deadline()  # from here on, the campaign watches the clock
                self.started = event
                installed = [(one.name, one.installation) for one in toolchain.backends if one.installation]
                backends = ", ".join(f"{name} {it.version} ({it.depth.meaning})" for name, it in installed)
                say(f"Seed {self.options.seed}. {_origins(exporters, toolchain.inventory.versions)}, {backends}.")
                if toolchain.transforms:
                    say(f"Transforms: {', '.join(one.name for one in toolchain.transforms)}.")
                for missing in toolchain.transforms_left_out:
                    terminal.warn(f"{missing.name} is left out: {missing.problem}. Try: {missing.install}")
                for name, installation in installed:
                    if installation.warning:
                        terminal.warn(f"{name}: {installation.warning}")
            case Found(finding):
                say(*terminal.finding_line(finding))
            case InternalErrorSeen(error):
                last_line = str(error).strip().rpartition("\n")[2]
                if last_line not in self._errors_shown and len(self._errors_shown) < _TRACEBACKS_SHOWN:
                    self._errors_shown.add(last_line)
                    terminal.complain(error)
            case Progress():
                limit = f" of {self.options.seconds:g}" if self.options.seconds else ""
                counts = f"{count(event.cases, 'program')}, {count(len(event.new_ids), 'new bug')}"
                self._update(f"{event.seconds:.0f}{limit} s: {counts}, {event.pending} waiting")


def _origins(names: Sequence[str], versions: Mapping[str, str]) -> str:
    exporters = [name for name in names if name != ProgramSource.ONNX]
    origins = [f"torch {versions['torch']} ({', '.join(exporters)})"] if exporters else []
    return ", ".join([*origins, f"graphs from onnx {versions['onnx']}"] if ProgramSource.ONNX in names else origins)


def summarize(
    progress: Progress, seen: list[Finding], narrator: Narrator, corpus: Path, write: Callable[..., None]
) -> None:
    new, flag, started = set(progress.new_ids), flags.corpus_flag(corpus), narrator.started
    known = sum(finding.id not in new for finding in seen)
    write(
        f"\n{count(progress.cases, 'program')} in {progress.seconds:.0f} s: ",
        (count(len(new), "new bug"), "bold"),
        f", {known} known, {count(progress.gaps, 'refusal')}, {count(progress.internal_errors, 'internal error')}.",
    )
    _show_the_worst([finding for finding in seen if finding.id in new], write)
    if progress.hidden is not None:
        sampled = count(progress.known_sampled, "known failure")
        write(f"Of {sampled} triaged again, {progress.known_different} proved different ({progress.hidden:.0%}).")
    if progress.passes_overturned:
        audited = count(progress.passes_audited, "program")
        write(f"Of {audited} that passed without their capture, {progress.passes_overturned} failed with it.")
    if progress.cases and progress.gaps + progress.unchecked_cases == progress.cases:
        write(("No program was compared in full: each was refused, or has no promised result.", "yellow"))
    if started and not progress.is_saved:
        write(("The corpus could not be written: what was seen last is not in it.", "red"))
    if progress.pending:
        write(f"Not yet minimized: {count(progress.pending, 'failure')}. The next campaign takes them up.")
    toolchain = started.toolchain if started else None
    if toolchain and toolchain.left_out and not any(name.startswith("tensorrt") for name in toolchain.names):
        easiest = toolchain.left_out[-1]
        write(f"TensorRT was not tested ({easiest.problem}). To add it, with no need for a GPU: {easiest.install}")
    if seen:
        example = next((finding for finding in seen if finding.id in new), seen[0])
        write(f"Next: fuzz list{flag}\n      fuzz show {example.id}{flag}\n      fuzz report --out reports{flag}")
    elif narrator.options.triages:
        write(f"Next: run for longer with --time 10m, or see what was refused with: fuzz list --all{flag}")


def _show_the_worst(new: list[Finding], write: Callable[..., None]) -> None:
    """One line for each cause of high impact. The rest are counted."""
    leaders = [cause.leading for cause in by_cause(new)]
    if not leaders:
        return
    counts = Counter(finding.impact for finding in leaders)
    shares = ", ".join(f"{counts[level]} {level}" for level in Impact)
    write(f"{count(len(leaders), 'cause')}, by impact: {shares}.")
    high = [finding for finding in leaders if finding.impact == Impact.HIGH]
    for finding in high[:_CAUSES_SHOWN]:
        write("  ", *terminal.finding_line(finding))
    if len(high) > _CAUSES_SHOWN:
        write(f"  and {len(high) - _CAUSES_SHOWN} more of high impact")


def as_json(progress: Progress, seen: list[Finding]) -> dict[str, Any]:
    counts = (
        "seed",
        "cases",
        "nodes",
        "gaps",
        "known_failures",
        "unconfirmed",
        "pending",
        "internal_errors",
        "side_deaths",
        "unchecked_cases",
        "hidden",
        "known_sampled",
        "known_different",
        "passes_audited",
        "passes_overturned",
    )
    return {name: getattr(progress, name) for name in counts} | {
        "seconds": round(progress.seconds, 1),
        "new_bugs": len(progress.new_ids),
        "known_bugs": sum(finding.id not in progress.new_ids for finding in seen),
        "new_ids": progress.new_ids,
        "depths": progress.depths,
        "by_exporter": {
            name: {"cases": effort.cases, "nodes": effort.nodes, "seconds": round(effort.seconds, 1)}
            for name, effort in progress.by_exporter.items()
        },
    }


def show_result(result: "RunResult", write: Callable[..., None]) -> None:
    for row in result.coverage[:_CHANGES_SHOWN]:
        write(f"{row.file}, {row.name}: ", (row.words, "yellow" if row.missed else ""))
    if more := result.coverage[_CHANGES_SHOWN:]:
        write(f"{count(len(more), 'further change')}, {sum(bool(row.missed) for row in more)} not wholly reached.")
    if result.tally:
        write(f"Failing cases put to the baseline: {result.tally.words}.")
        for doubt in result.tally.doubts[:_DOUBTS_SHOWN]:
            write((f"  No answer for {doubt}", "dim"))
    for finding in result.fixed:
        write(("Fixed here: ", "green"), *terminal.finding_line(finding))
    failing = {finding.id for finding in result.failing}
    for one in result.broken:
        label = ("Fails the run: ", "red") if one.finding.id in failing else ("Only here: ", "yellow")
        write(label, (one.finding.id, "cyan"), f"  {one.title}", (f"  ({one.remark})", "dim"))
    for finding in result.other_failing:
        write(("Fails the run: ", "red"), *terminal.finding_line(finding))


def result_as_json(result: "RunResult") -> dict[str, Any]:
    tally = result.tally
    return {
        "failing_ids": [finding.id for finding in result.failing],
        "fixed_ids": [finding.id for finding in result.fixed],
        "regressions": [
            {
                "id": one.finding.id,
                "title": one.title,
                "baseline": one.regression.before,
                "script": one.regression.script,
            }
            for one in result.broken
        ],
        "baseline": tally and asdict(tally) | {"unasked": tally.unasked},
        "changes": list(map(asdict, result.coverage)),
        "changed_wholes": result.wholes,
    }


def junit_entries(progress: Progress, seen: list[Finding], result: "RunResult", problem: str) -> list[Entry]:
    """A regression goes by its own case, and not by that of the finding that it falls under."""
    titles = {one.finding.id: one.title for one in result.broken}
    failing = {finding.id for finding in result.failing}
    findings = {finding.id: finding for finding in (*seen, *result.failing)}
    return [
        Entry("campaign", f"seed {progress.seed}", "error" if problem else None, problem),
        *(
            Entry(
                one.blame, f"{id} {titles.get(id, one.title)}", "failure" if id in failing else "skipped", one.symptom
            )
            for id, one in findings.items()
        ),
    ]
