"""`fuzz bisect`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corpus.findings import Finding
from corpus.packages import Package, blamed_package, package_named
from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit, count, say
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.process import WorkerSettings
from oracles.cases import BadInput

if TYPE_CHECKING:
    from corpus.store.corpus import Corpus
    from fuzzer.bisection.bisecting import Answer, Job


def bisect(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The ids of findings or causes.")],
    package: Annotated[
        str | None, typer.Option(metavar="NAME", help="The package whose releases to try.  [default: the blamed one]")
    ] = None,
    cache: Annotated[
        Path | None,
        typer.Option(
            envvar="FUZZ_CACHE", file_okay=False, help="The folder for the releases.  [default: your cache folder]"
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before large downloads, such as torch's.")] = False,
    workers: flags.Workers = None,
    plugin: flags.Plugins = None,
    script: flags.Scripts = None,
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
    as_json: flags.AsJson = False,
) -> Exit:
    """Find the release that brought a bug. It downloads earlier releases of the blamed package, with pip.

    Example: fuzz bisect 3fa2 --package onnxruntime
    """
    from corpus.store.corpus import Corpus
    from fuzzer.bisection.releases import default_cache

    chosen = package_named(package) if package else None
    user_files = UserFiles(all_plugins(plugin), flags.paths(script))
    folder = flags.writable_folder(cache or default_cache())
    assert folder is not None
    answers: dict[str, Answer] = {}
    status, write = Exit.DONE, say if as_json else terminal.show
    with Corpus(corpus_path) as corpus:
        findings = list({one.id: corpus.confirmed_bug(one.id) for name in ids for one in corpus.named(name)}.values())
        corpus.require_writable()
        try:
            jobs, unanswered = _jobs(corpus, findings, chosen, user_files, workers)
            for answer in (one for some in (unanswered, _bisect(jobs, folder, user_files, yes)) for one in some):
                if answer.bisection:
                    corpus.record_bisection(answer.finding.id, answer.bisection)
                answers[answer.finding.id] = answer
                _show(answer, write)
        except KeyboardInterrupt:
            status = Exit.INTERRUPTED
    if as_json:
        terminal.show_json([_as_json(answers[finding.id]) for finding in findings if finding.id in answers])
    return status


def _jobs(
    corpus: "Corpus", findings: Sequence[Finding], chosen: Package | None, user_files: UserFiles, workers: int | None
) -> tuple[dict[Package, list["Job"]], list["Answer"]]:
    """And the answers for those that cannot be bisected."""
    from fuzzer.bisection.bisecting import Answer, Job
    from fuzzer.recheck.report_building import reports

    jobs, unanswered = defaultdict(list), []
    settings = WorkerSettings(plugins=user_files.plugins, warm=flags.exporters_of(findings))
    whole_way = chosen is not None and chosen.is_of_the_export
    with flags.pool_for(findings, workers, settings) as pool, terminal.progress("Writing the scripts…"):
        for finding, report in reports(corpus, pool, findings, user_files, False, whole_way):
            package = chosen or blamed_package(finding)
            if isinstance(report, BaseException) and not isinstance(report, BadInput):
                raise report
            if package is None:
                unanswered.append(Answer(finding, None, reason="no package is blamed: name one with --package"))
            elif isinstance(report, BadInput):
                unanswered.append(Answer(finding, package.name, reason=str(report)))
            elif package.module not in report.repro.script and not (package.is_of_the_export and finding.exporter):
                unanswered.append(Answer(finding, package.name, reason=f"its script does not use {package.name}"))
            else:
                jobs[package].append(Job(finding, report.repro.script))
    return jobs, unanswered


def _bisect(jobs: dict[Package, list["Job"]], cache: Path, user_files: UserFiles, yes: bool) -> Iterator["Answer"]:
    from fuzzer.bisection.bisecting import Answer, Bisector
    from fuzzer.bisection.releases import folder_of, releases_before
    from fuzzer.recheck.other_python import this_environment

    versions = this_environment().versions
    for package, its_jobs in jobs.items():
        if (installed := versions.get(package.name)) is None:
            yield from (
                Answer(job.finding, package.name, reason=f"{package.name} is not installed") for job in its_jobs
            )
            continue
        earlier = releases_before(package, installed)
        missing = [release for release in earlier if not folder_of(package, release, cache).exists()]
        say(f"{package.name} {installed} has {count(len(earlier), 'earlier release')}.")
        if missing:
            say(f"Of {missing[0]} to {missing[-1]}, pip will download those that are needed into {cache}.")
        is_allowed = yes or not (missing and package.heft) or _agrees_to(package)
        with terminal.progress("") as update:
            bisector = Bisector(package, installed, cache, user_files.plugins, _announcer(package, is_allowed), update)
            yield from bisector.bisect(its_jobs, earlier)


def _agrees_to(package: Package) -> bool:
    agrees = terminal.agrees(f"Each release of {package.name} takes {package.heft}, and several may be needed. Go on?")
    if not agrees:
        say("Only those in the cache are tried. To download without being asked, add --yes.")
    return agrees


def _announcer(package: Package, is_allowed: bool) -> Callable[[str], bool]:
    def allows(release: str) -> bool:
        if is_allowed:
            say(f"Downloading {package.name} {release}…")
        return is_allowed

    return allows


def _show(answer: "Answer", write: Callable[..., None]) -> None:
    bisection = answer.bisection
    write((answer.finding.id, "cyan"), f"  {answer.finding.title}")
    if bisection is None:
        write(f"{'':12}", ("unknown: ", "yellow"), answer.reason)
    elif bisection.last_good:
        write(f"{'':12}", (bisection.words, "bold"), f"; the last good release is {bisection.last_good}")
    else:
        write(f"{'':12}{bisection.words}")
    if nearest := _nearest_skipped(answer):
        write((f"{'':12}{nearest} cannot run it: {answer.skipped[nearest]}", "dim"))


def _nearest_skipped(answer: "Answer") -> str | None:
    """The one that keeps the answer from being sharper."""
    from packaging.version import Version

    if answer.bisection and answer.bisection.last_good:
        return max(answer.bisection.skipped, key=Version, default=None)
    return max(answer.skipped, key=Version, default=None)


def _as_json(answer: "Answer") -> dict[str, Any]:
    return {
        "id": answer.finding.id,
        "package": answer.package,
        "last_good": answer.bisection and answer.bisection.last_good,
        "first_bad": answer.bisection and answer.bisection.first_bad,
        "skipped": answer.skipped,
        "reason": answer.reason or None,
    }
