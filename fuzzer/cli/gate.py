"""What `check` and `compare` share: their flags, and the way from checked files to the output and the exit status."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from corpus.findings import Hit
from corpus.output.junit import Entry, junit
from fuzzer.cli import flags, terminal
from fuzzer.cli.known import KnownIds
from fuzzer.cli.terminal import Exit
from oracles.cases import BadInput
from oracles.results.failures import Verdict

if TYPE_CHECKING:
    from corpus.store.corpus import Corpus, Origin
    from fuzzer.models.checked import Checked, Problem
    from fuzzer.models.input_search import Budget

_STYLES = {Verdict.PASS: "green", Verdict.BUG: "red", Verdict.GAP: "yellow", Verdict.UNSPECIFIED: "yellow"}


class FailOn(StrEnum):
    BUG = "bug"
    GAP = "gap"
    UNSPECIFIED = "unspecified"

    @property
    def verdicts(self) -> set[Verdict]:
        """Each level takes in those before it."""
        levels = list(FailOn)
        return {Verdict(level) for level in levels[: levels.index(self) + 1]}


Backends = Annotated[
    list[str] | None, typer.Option("--backend", metavar="NAME", help="Repeatable.  [default: onnxruntime]")
]
FailOnLevel = Annotated[
    FailOn,
    typer.Option("--fail-on", help="Also exit 1 on a refusal (gap), or on all that was not compared (unspecified)."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=1x3x224x224", help="The shape of a made-up input of an .onnx model. Repeatable."
    ),
]
Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=N", help="The size of a named axis of those inputs. Repeatable."),
]
Searches = Annotated[bool, typer.Option("--search/--no-search", help="Look for other inputs that break the model.")]
SearchTime = Annotated[
    str | None,
    typer.Option("--time", metavar="TIME", help="Search each file for this long.  [default: 40 inputs or so]"),
]
Known = Annotated[
    Path | None,
    typer.Option(
        "--known", dir_okay=False, callback=flags.with_home, help="A list of ids that never fail the command."
    ),
]


def budget_of(searches: bool, time: str | None) -> "Budget | None":
    from fuzzer.models.input_search import Budget

    if time is not None and not searches:
        raise BadInput("--time is for the search, and does not go with --no-search")
    return Budget(None if time is None else flags.duration(time, "--time")) if searches else None


@dataclass
class Gate:
    command: str
    fail_on: FailOn = FailOn.BUG
    as_json: bool = False
    junit_path: Path | None = None
    known: KnownIds = field(default_factory=KnownIds)
    plugins: tuple[str, ...] = ()  # their file names
    store: "tuple[Corpus, Origin] | None" = None
    rows: list[dict[str, Any]] = field(default_factory=list)
    status: Exit = Exit.DONE

    def take(self, files: Iterable["Checked"]) -> None:
        """Each is shown as it comes."""
        from fuzzer.models.rows import rows_of

        try:
            for checked in files:
                checked = replace(checked, problems=tuple(map(self._settled, checked.problems)))
                self.rows += rows_of(checked, self.plugins)
                for warning in checked.warnings:
                    terminal.warn(f"{checked.file}: {warning}")
                if checked.error:
                    self.status = max(self.status, terminal.complain(checked.error, checked.file))
                else:
                    self._show(checked)
        except KeyboardInterrupt:
            self.status = Exit.INTERRUPTED

    def close(self) -> Exit:
        if self.junit_path:
            terminal.write_file(self.junit_path, junit(self.command, list(map(self._entry, self.rows))))
        if self.as_json:
            terminal.show_json(self.rows)
        return max(self.status, Exit(any(map(self._fails, self.rows))))

    def write(self, *parts: terminal.Part) -> None:
        (terminal.say if self.as_json else terminal.show)(*parts)

    def _settled(self, problem: "Problem") -> "Problem":
        """Stored, and excused if the user has said so."""
        from fuzzer.models.checked import Excused

        is_known = problem.id in self.known
        if self.store:
            corpus, origin = self.store
            with corpus.writing():
                finding, is_new = corpus.add(problem.specimen, origin)
                corpus.record_hits(origin, {Hit(finding, problem.specimen.case.opset, ""): 1})
            problem = replace(problem, stored_as=finding, is_new=is_new)
            if not corpus.finding(finding).status.is_live:
                return replace(problem, excused=Excused.IGNORED)
        return replace(problem, excused=Excused.KNOWN) if is_known or problem.id in self.known else problem

    def _fails(self, row: dict[str, Any]) -> bool:
        return row["verdict"] in self.fail_on.verdicts and not row["excused"]

    def _entry(self, row: dict[str, Any]) -> Entry:
        if row["error"]:
            return Entry(row["file"], "check", "error", row["error"])
        name = " ".join(filter(None, [row["symptom"] or "check", row["line"]]))
        if row["verdict"] == Verdict.PASS:
            return Entry(row["file"], name)
        return Entry(row["file"], name, "failure" if self._fails(row) else "skipped", row["message"])

    def _show(self, checked: "Checked") -> None:
        from fuzzer.models import words

        def verdict(verdict: Verdict, remark: terminal.Part, lines: Iterable[str] = ()) -> None:
            self.write(f"{checked.file}: ", (verdict, _STYLES[verdict]), " ", remark)
            for line in lines:
                self.write(f"    {line}")

        for problem in checked.problems:
            verdict(problem.verdict, words.heading(problem), words.details(checked, problem))
        if checked.caveats:
            verdict(Verdict.UNSPECIFIED, "(not all was compared)", checked.caveats)
        elif not checked.problems:
            depths = "; ".join(f"{name}: {depth.meaning}" for name, depth in checked.depths.items())
            verdict(Verdict.PASS, (f"({depths})", "dim"))
        for line in words.output_errors(checked):
            self.write(f"    {line}")
        for line in words.coverage(checked):
            self.write((f"    {line}", "dim"))
        for line in checked.workarounds.lines() if checked.workarounds else ():
            self.write(f"    {line}")
