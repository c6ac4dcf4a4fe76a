"""`fuzz run`."""

import random
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corpus.causes import by_cause
from corpus.findings import Finding, Impact
from corpus.output.junit import Entry, junit
from fuzzer.cli import flags, terminal
from fuzzer.cli.deadline import OutOfTime, deadline, lift_deadline
from fuzzer.cli.known import known_ids
from fuzzer.cli.settings import overrules
from fuzzer.cli.terminal import Exit, count, say
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.search.events import Event, Found, InternalErrorSeen, Progress, Started
from fuzzer.search.options import MAX_NODES, Options, ProgramSource
from fuzzer.workers.plugins import all_plugins, plugin_name
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.system import Warm, core_count
from oracles.cases import BadInput

if TYPE_CHECKING:
    from corpus.store.corpus import Corpus
    from fuzzer.recheck.other_python import OtherPython
    from fuzzer.search.campaign import Campaign
    from fuzzer.search.like import LikedModel

_DEFAULT_TIME = "60s"
_TRACEBACKS_SHOWN = 3
_CAUSES_SHOWN = 10
_NOTHING_JUDGED = "no program was judged"


class FailOn(StrEnum):
    NEVER = "never"
    NEW = "new"
    ANY = "any"


def run(
    context: typer.Context,
    opset: Annotated[list[int] | None, typer.Option(metavar="N", help="An opset to export to. Repeatable.")] = None,
    exporter: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="torchscript or dynamo. Repeatable.")
    ] = None,
    backend: Annotated[list[str] | None, typer.Option(metavar="NAME", help="See `fuzz doctor`. Repeatable.")] = None,
    transform: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|all", help="Search for this tool's bugs: see `fuzz doctor`. Repeatable."),
    ] = None,
    source: Annotated[
        list[ProgramSource] | None,
        typer.Option(help="Draw torch programs, or graphs directly in ONNX. Repeatable.  [default: torch]"),
    ] = None,
    op: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Put this op in every program; of several, at least one.")
    ] = None,
    like: Annotated[
        list[str] | None,
        typer.Option(metavar="MODEL", help="Search near this torch model: a .py, .pt2 or .pt file. Repeatable."),
    ] = None,
    dtype: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A dtype for the inputs. Repeatable.")] = None,
    time_limit: Annotated[
        str | None, typer.Option("--time", metavar="TIME", help="Like 90s, 10m or 2h.  [default: 60s, without --cases]")
    ] = None,
    cases: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop searching after N programs.")] = None,
    max_nodes: Annotated[int, typer.Option(min=1, max=MAX_NODES, metavar="N", help="Ops in a program, at most.")] = 8,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**63 - 1, metavar="N", help="With --cases and --workers 1, repeats a run.")
    ] = None,
    workers: flags.Workers = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")] = None,
    fail_on: Annotated[FailOn, typer.Option(help="Which bugs make the exit status 1.")] = FailOn.NEVER,
    known: Annotated[Path | None, typer.Option(dir_okay=False, help="A list of ids that never fail the run.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Bugs that this Python has too never fail the run.")
    ] = None,
    junit_path: flags.Junit = None,
    case_time: flags.CaseTime = "30s",
    case_memory: flags.CaseMemory = WorkerSettings.megabytes,
    plugin: flags.Plugins = None,
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
    as_json: flags.AsJson = False,
) -> Exit:
    """Run a campaign: find, minimize and store bugs.

    Example: fuzz run --opset 10 --op clamp --time 2m
    """
    started = time.monotonic()
    from corpus.store.corpus import Corpus
    from fuzzer.recheck.other_python import OtherPython
    from fuzzer.search.campaign import Campaign
    from fuzzer.search.like import require_torch_models

    options = Options(
        seed=random.randrange(2**31) if seed is None else seed,
        opsets=tuple(opset or ()),
        exporters=tuple(exporter or ()),
        backends=tuple(backend or ()),
        ops=tuple(op or ()),
        dtypes=tuple(dtype or ()),
        seconds=flags.duration(_DEFAULT_TIME if time_limit is None else time_limit, "--time")
        if time_limit is not None or not cases
        else None,
        cases=cases,
        max_nodes=max_nodes,
        plugins=all_plugins(plugin),
        transforms=tuple(transform or ()),
        sources=tuple(dict.fromkeys(source or [ProgramSource.TORCH])),
    )
    warm = Warm(options.exporters, options.opsets, options.transforms, ProgramSource.TORCH in options.sources)
    settings = WorkerSettings(flags.duration(case_time, "--case-time"), case_memory, options.plugins, warm)
    # A setting gives way to a flag that does not go with it.
    if overrules(context, "workers", "cluster"):
        cluster = None
    if overrules(context, "cluster", "workers"):
        workers = None
    if fail_on == FailOn.NEVER and overrules(context, "fail_on", "known", "baseline"):
        known = baseline = None
    if fail_on == FailOn.NEVER and (known or baseline):
        raise BadInput("--known and --baseline need --fail-on new or --fail-on any")
    if like and ProgramSource.ONNX in options.sources:
        raise BadInput("--like searches near a torch model, and does not go with --source onnx")
    excused = known_ids(known)
    require_torch_models(like or ())
    with ExitStack() as stack:
        stack.enter_context(deadline(options.seconds and started + options.seconds))
        corpus = stack.enter_context(Corpus(corpus_path, create=True))
        corpus.require_writable()
        excused = excused.resolved_in(corpus)
        base = stack.enter_context(OtherPython(baseline, options.plugins)) if baseline else None
        models = [_read_model(file, settings) for file in dict.fromkeys(like or ())]
        with _pool(cluster, workers, settings) as pool, terminal.progress("Loading PyTorch…") as update:
            narrator = _Narrator(options, update)
            campaign = Campaign(options, corpus, pool, narrator, started, models)
            status = _conduct(campaign, narrator, options)
        progress = campaign.progress
        seen = [one for one in corpus.findings() if one.id in progress.seen_ids and one.status.is_live]
        counted = {FailOn.NEVER: set(), FailOn.NEW: set(progress.new_ids), FailOn.ANY: progress.seen_ids}[fail_on]
        failing = [finding for finding in seen if finding.id in counted and finding.id not in excused]
        if base and failing and status == Exit.DONE:
            try:
                failing = _not_in_baseline(corpus, failing, base, workers, settings)
            except KeyboardInterrupt:
                status = Exit.INTERRUPTED
    write = say if as_json else terminal.show
    _summarize(progress, seen, narrator.started, corpus_path, write)
    for finding in failing:
        write(("Fails the run: ", "red"), *terminal.finding_line(finding))
    if as_json:
        more = {"failing_ids": [finding.id for finding in failing], "like": list(map(_model_as_json, models))}
        terminal.show_json(_as_json(progress, seen) | more)
    if junit_path:
        terminal.write_file(junit_path, junit("fuzz run", _entries(progress, seen, failing, status)))
    return max(status, Exit.INTERNAL_ERROR if progress.internal_errors else Exit(bool(failing)))


def _read_model(file: str, settings: WorkerSettings) -> "LikedModel":
    from fuzzer.search.like import read_model

    with terminal.progress(f"Running {file}…"):
        model = read_model(file, settings)
    for warning in model.wishes.warnings:
        terminal.warn(f"{file}: {warning}")
    harvest = model.harvest
    seeds, ops = count(len(harvest.seeds), "seed"), count(len(harvest.ops), "op")
    say(f"{file}: {seeds} with {ops}, from {count(harvest.calls, 'call')}.")
    if harvest.outside:
        say(("    Outside the catalogue, at least with these arguments: ", "yellow"), ", ".join(harvest.outside))
    if harvest.unusable:
        say(
            ("    Gave no small and valid program: ", "yellow"),
            ", ".join(harvest.unusable),
        )
    return model


def _model_as_json(model: "LikedModel") -> dict[str, Any]:
    harvest = model.harvest
    counts = {"file": model.file, "seeds": len(harvest.seeds), "calls": harvest.calls}
    return counts | {"ops": harvest.ops, "outside": harvest.outside, "unusable": harvest.unusable}


def _conduct(campaign: "Campaign", narrator: "_Narrator", options: Options) -> Exit:
    try:
        try:
            campaign.run()
        finally:
            lift_deadline()
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except OutOfTime:
        loading = " and ".join(["the libraries", *(f"the plugin {plugin_name(one)}" for one in options.plugins)])
        return terminal.complain(BadInput(f"{_NOTHING_JUDGED}: --time ran out while {loading} were loading"))
    except Exception as error:
        if narrator.started is None:
            raise
        return terminal.complain(error)
    if _did_nothing(campaign.progress):
        return terminal.complain(BadInput(f"{_NOTHING_JUDGED} before --time ran out: give it more"))
    return Exit.DONE


def _did_nothing(progress: Progress) -> bool:
    return not (progress.cases or progress.seen_ids or progress.internal_errors)


def _not_in_baseline(
    corpus: "Corpus", findings: list[Finding], base: "OtherPython", workers: int | None, settings: WorkerSettings
) -> list[Finding]:
    """A bug is excused only if it is seen to be there: not if its script could not run."""
    from fuzzer.recheck.other_python import compare
    from fuzzer.recheck.replay import ReplayResult

    with flags.pool_for(findings, workers, settings) as pool, terminal.progress(f"Trying them with {base.python}…"):
        results = dict(compare(corpus, pool, findings, UserFiles(settings.plugins), [base]))
    return [finding for finding in findings if results[finding] != [ReplayResult.STILL_FAILING]]


def _entries(progress: Progress, seen: list[Finding], failing: list[Finding], status: Exit) -> list[Entry]:
    problem = ""
    if progress.internal_errors:
        problem = count(progress.internal_errors, "internal error")
    elif _did_nothing(progress):
        problem = _NOTHING_JUDGED
    elif status in (Exit.BAD_INPUT, Exit.INTERNAL_ERROR):
        problem = "it ended with an error"
    return [
        Entry("campaign", f"seed {progress.seed}", "error" if problem else None, problem),
        *(
            Entry(one.blame, f"{one.id} {one.title}", "failure" if one in failing else "skipped", one.symptom)
            for one in seen
        ),
    ]


def _pool(cluster: str | None, workers: int | None, settings: WorkerSettings) -> Pool:
    if cluster is None:
        return Pool(workers or core_count(), settings)
    if workers:
        raise BadInput("--workers does not go with --cluster: each thread of the cluster's workers is one")
    from fuzzer.workers.cluster import ClusterPool

    return ClusterPool(cluster, settings, terminal.warn)


class _Narrator:
    def __init__(self, options: Options, update: Callable[[str], None]) -> None:
        self.started: Started | None = None
        self._options, self._update = options, update
        self._errors_shown: set[str] = set()

    def __call__(self, event: Event) -> None:
        match event:
            case Started(toolchain, exporters):
                lift_deadline()  # from here on, the campaign watches the clock
                self.started = event
                installed = [(one.name, one.installation) for one in toolchain.backends if one.installation]
                backends = ", ".join(f"{name} {it.version} ({it.depth.meaning})" for name, it in installed)
                say(f"Seed {self._options.seed}. {_origins(exporters, toolchain.inventory.versions)}, {backends}.")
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
                limit = f" of {self._options.seconds:g}" if self._options.seconds else ""
                counts = f"{count(event.cases, 'program')}, {count(len(event.new_ids), 'new bug')}"
                self._update(f"{event.seconds:.0f}{limit} s: {counts}, {event.pending} waiting")


def _origins(names: Sequence[str], versions: Mapping[str, str]) -> str:
    exporters = [name for name in names if name != ProgramSource.ONNX]
    origins = [f"torch {versions['torch']} ({', '.join(exporters)})"] if exporters else []
    return ", ".join([*origins, f"graphs from onnx {versions['onnx']}"] if ProgramSource.ONNX in names else origins)


def _summarize(
    progress: Progress, seen: list[Finding], started: Started | None, corpus: Path, write: Callable[..., None]
) -> None:
    new, flag = set(progress.new_ids), flags.corpus_flag(corpus)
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
    else:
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


def _as_json(progress: Progress, seen: list[Finding]) -> dict[str, Any]:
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
