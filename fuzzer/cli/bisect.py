"""`fuzz bisect`."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corpus.packages import PACKAGES, Package, package_named
from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit, count, say
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.process import WorkerSettings

if TYPE_CHECKING:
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
    from fuzzer.bisection.jobs import jobs_for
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
            settings = WorkerSettings(plugins=user_files.plugins, warm=flags.exporters_of(findings))
            with flags.pool_for(findings, workers, settings) as pool, terminal.progress("Writing the scripts…"):
                jobs, unanswered = jobs_for(corpus, pool, findings, chosen, user_files)
            for answer in chain(unanswered, _bisect(jobs, folder, user_files, yes)):
                if answer.bisection:
                    corpus.record_bisection(answer.finding.id, answer.bisection)
                answers[answer.finding.id] = answer
                _show(answer, write)
        except KeyboardInterrupt:
            status = Exit.INTERRUPTED
    if as_json:
        terminal.show_json([_as_json(answers[finding.id]) for finding in findings if finding.id in answers])
    return status


def _bisect(jobs: dict[Package, list["Job"]], cache: Path, user_files: UserFiles, yes: bool) -> Iterator["Answer"]:
    from fuzzer.bisection.bisecting import Answer, Bisector
    from fuzzer.bisection.releases import folder_of, releases_before
    from fuzzer.recheck.other_python import this_environment

    versions = this_environment().versions
    for package, its_jobs in jobs.items():
        builds = (package, *(other for other in PACKAGES if other.module == package.module))  # such as one for GPUs
        if (installed := next(filter(None, (versions.get(build.name) for build in builds)), None)) is None:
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
