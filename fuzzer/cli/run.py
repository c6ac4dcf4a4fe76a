"""`fuzz run`."""

import random
import time
from contextlib import ExitStack
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corpus.findings import Finding
from corpus.output.junit import junit
from fuzzer.cli import flags, run_output, terminal
from fuzzer.cli.deadline import OutOfTime, deadline, lift_deadline
from fuzzer.cli.known import known_ids
from fuzzer.cli.run_output import Narrator
from fuzzer.cli.settings import overrules
from fuzzer.cli.terminal import Exit, count, say
from fuzzer.search.events import Progress
from fuzzer.search.options import MAX_NODES, Options, ProgramSource
from fuzzer.workers.plugins import all_plugins, plugin_name
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.system import Warm, core_count
from oracles.cases import BadInput

if TYPE_CHECKING:
    from corpus.store.corpus import Corpus
    from fuzzer.cli.run_baseline import BaselineGate
    from fuzzer.search.campaign import Campaign
    from fuzzer.search.like import LikedModel

_DEFAULT_TIME = "60s"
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
    changed: Annotated[bool, typer.Option("--changed", help="Aim at the code that differs from --baseline.")] = False,
    diff: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Aim at the code that this applied patch touches.")
    ] = None,
    fail_on: Annotated[
        FailOn | None, typer.Option(help="Which bugs make the exit status 1.  [default: never; new with --changed]")
    ] = None,
    known: Annotated[Path | None, typer.Option(dir_okay=False, help="A list of ids that never fail the run.")] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="Fail on what passes with this Python, and on no bug that it has."
        ),
    ] = None,
    summary: Annotated[
        Path | None,
        typer.Option(dir_okay=False, callback=flags.writable_file, help="Also write Markdown for a pull request."),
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
    from fuzzer.changes.coverage import coverage_of
    from fuzzer.cli.run_baseline import BaselineGate
    from fuzzer.cli.run_change import aimed, read_change
    from fuzzer.recheck.other_python import environment_of
    from fuzzer.regressions.run_result import RunResult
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
    # A setting gives way to a flag that does not go with it.
    if overrules(context, "workers", "cluster"):
        cluster = None
    if overrules(context, "cluster", "workers"):
        workers = None
    if fail_on == FailOn.NEVER and overrules(context, "fail_on", "known", "baseline", "changed"):
        known, baseline, changed = None, None, False
    is_aimed = changed or diff is not None
    if changed and not baseline:
        raise BadInput("--changed needs --baseline, the Python of the environment that it has changed from")
    if fail_on is None:
        fail_on = FailOn.NEW if is_aimed and baseline else FailOn.NEVER
    if fail_on == FailOn.NEVER and (known or (baseline and not is_aimed)):
        raise BadInput("--known and --baseline need --fail-on new or --fail-on any")
    if like and ProgramSource.ONNX in options.sources:
        raise BadInput("--like searches near a torch model, and does not go with --source onnx")
    if like and is_aimed:
        raise BadInput("--like searches near a model, and does not go with --changed or --diff")
    excused, limit = known_ids(known), flags.duration(case_time, "--case-time")
    require_torch_models(like or ())
    result = RunResult()
    with ExitStack() as stack:
        stack.enter_context(deadline(options.seconds and started + options.seconds))
        there = environment_of(baseline) if baseline else None
        change = read_change(there, changed, diff) if is_aimed else None
        options = aimed(options, change, bool(source)) if change else options
        # A gate has no time for the bugs that were there before.
        options = replace(options, triages=not (is_aimed and baseline))
        warm = Warm(options.exporters, options.opsets, options.transforms, ProgramSource.TORCH in options.sources)
        settings = WorkerSettings(limit, case_memory, options.plugins, warm)
        corpus = stack.enter_context(Corpus(corpus_path, create=True))
        corpus.require_writable()
        excused = excused.resolved_in(corpus)
        gate = stack.enter_context(BaselineGate(baseline, corpus, settings, workers, result)) if baseline else None
        models = [_read_model(file, settings) for file in dict.fromkeys(like or ())]
        with _pool(cluster, workers, settings) as pool, terminal.progress("Loading PyTorch…") as update:
            narrator = Narrator(options, update)
            campaign = Campaign(options, corpus, pool, narrator, started, models, change)
            if gate:
                gate.follow(campaign)
            status = _conduct(campaign, narrator, options)
        progress = campaign.progress
        counted = {FailOn.NEVER: set(), FailOn.NEW: set(progress.new_ids), FailOn.ANY: progress.seen_ids}[fail_on]
        result.failing = [one for one in _seen(corpus, progress) if one.id in counted and one.id not in excused]
        if gate and status == Exit.DONE:
            status = _hear_the_baseline(gate, options.seconds, result.failing)
        if fail_on != FailOn.NEVER:
            regressed = (one.finding for one in result.broken if one.counts(is_known=one.finding.id in excused))
            result.failing = list({one.id: one for one in (*regressed, *result.failing)}.values())
        seen = _seen(corpus, progress)
    result.is_unchanged = is_aimed and not change
    if change:
        result.coverage, result.wholes = coverage_of(change, progress.lines_reached), change.wholes
    write, problem = say if as_json else terminal.show, _problem(progress, status)
    run_output.summarize(progress, seen, narrator, corpus_path, write)
    run_output.show_result(result, write)
    if as_json:
        more = run_output.result_as_json(result) | {"like": list(map(_model_as_json, models))}
        terminal.show_json(run_output.as_json(progress, seen) | more)
    if junit_path:
        terminal.write_file(junit_path, junit("fuzz run", run_output.junit_entries(progress, seen, result, problem)))
    if summary:
        problem = problem or ("it was interrupted" if status == Exit.INTERRUPTED else "")
        terminal.write_file(summary, result.markdown(progress, problem).encode())
    return max(status, Exit.INTERNAL_ERROR if progress.internal_errors else Exit(bool(result.failing)))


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


def _conduct(campaign: "Campaign", narrator: Narrator, options: Options) -> Exit:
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


def _problem(progress: Progress, status: Exit) -> str:
    """Why the run gives no verdict."""
    if progress.internal_errors:
        return count(progress.internal_errors, "internal error")
    if _did_nothing(progress):
        return _NOTHING_JUDGED
    return "it ended with an error" if status in (Exit.BAD_INPUT, Exit.INTERNAL_ERROR) else ""


def _seen(corpus: "Corpus", progress: Progress) -> list[Finding]:
    return [one for one in corpus.findings() if one.id in progress.seen_ids and one.status.is_live]


def _hear_the_baseline(gate: "BaselineGate", seconds: float | None, bugs: list[Finding]) -> Exit:
    try:
        with terminal.progress("Asking the baseline…") as update:
            gate.conclude(seconds, bugs, update)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except Exception as error:  # what has been found is still told
        return terminal.complain(error)
    return Exit.DONE


def _pool(cluster: str | None, workers: int | None, settings: WorkerSettings) -> Pool:
    if cluster is None:
        return Pool(workers or core_count(), settings)
    if workers:
        raise BadInput("--workers does not go with --cluster: each thread of the cluster's workers is one")
    from fuzzer.workers.cluster import ClusterPool

    return ClusterPool(cluster, settings, terminal.warn)
