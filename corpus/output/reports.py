"""A finding as a bug report, in the form that the blamed project's tracker asks for."""

import platform
import re
from dataclasses import dataclass
from functools import cache

import jinja2

from corpus.findings import Extent, Finding, Specimen, Versions
from corpus.impact import DEPRECATED_EXPORTER, hides_the_harm
from corpus.output import titles
from corpus.output.extent_words import extent_clauses, only_at_opsets
from corpus.output.upstream_notes import upstream_notes
from corpus.owners import Tracker, tracker_of
from corpus.paths import without_paths
from oracles.results.blame import EXPORTER
from oracles.results.failures import TYPE_FLAWS, Flaw
from oracles.results.repro import Repro

# GitHub's limits, in characters.
LONGEST_TITLE, LONGEST_BODY = 256, 65_536
_LONGEST_EXCERPT = 6000  # of a graph or a traceback
_LONGEST_LINE = 1000


@dataclass(frozen=True)
class Report:
    finding: Finding
    specimen: Specimen
    repro: Repro
    extent: Extent | None
    versions: Versions
    alike: tuple[Finding, ...] = ()  # the rest of its group, to go out with it
    ordinary_script: str = ""  # for the specimen's ordinary case

    @property
    def tracker(self) -> Tracker | None:
        return tracker_of(self.specimen, self.finding.plugins)

    @property
    def title(self) -> str:
        is_one_group = {other.group for other in self.alike} == {self.finding.group}
        # One cause is best told by its leading case, unless it is a habit of many ops.
        is_one_cause = all(other.cause == self.finding.cause for other in self.alike)
        is_a_habit = self.specimen.failure.kind in (*TYPE_FLAWS, Flaw.FLOAT32_PRECISION)
        title = self.finding.pattern if is_one_group and (is_a_habit or not is_one_cause) else self.finding.title
        is_deprecated = self.finding.blame == EXPORTER and self.finding.exporter == DEPRECATED_EXPORTER
        limits = ["dynamo=False"] if is_deprecated else []
        if self.finding.regression:
            limits.insert(0, self.finding.regression.words)
        if self.extent and (opsets := only_at_opsets(self.extent)):
            limits.append(opsets)
        ending = f" ({', '.join(limits)})" if limits else ""
        prefix = self.tracker.prefix if self.tracker else ""
        return _cut(prefix + without_paths(title), LONGEST_TITLE - len(ending)) + ending

    @property
    def holds_its_script(self) -> bool:
        """Whether the script fits into the body."""
        return len(self.repro.script) <= LONGEST_BODY and len(self._render(with_script=True)) <= LONGEST_BODY

    def body(self) -> str:
        """What does not fit is left out: first the ordinary case's script, then the minimal one's."""
        if len(whole := self._render(with_script=True, ordinary_script=self.ordinary_script)) <= LONGEST_BODY:
            return whole
        return _cut(self._render(self.holds_its_script), LONGEST_BODY)

    def _render(self, with_script: bool, ordinary_script: str = "") -> str:
        ordinary = self.specimen.ordinary
        text = template(f"{self.tracker.template if self.tracker else 'plain'}.md").render(
            report=self,
            with_script=with_script,
            finding=self.finding,
            failure=self.specimen.failure,
            blame=self.specimen.blame,
            site=titles.describe_place(self.specimen.blame),
            case=self.specimen.case,
            extent=self.extent and list(extent_clauses(self.extent)),
            ordinary=ordinary and titles.describe_ordinary(ordinary),
            ordinary_script=ordinary_script,
            hides_the_harm=hides_the_harm(self.specimen),
            notes=upstream_notes(self.specimen),
            from_fuzzing=not self.specimen.case.subject.name and not self.specimen.failure.user_line,
            platform=platform,
        )
        return without_paths(text)

    def files(self) -> dict[str, bytes]:
        text = f"# {_escape(self.title)}\n\n{self.body()}"
        files = {"report.md": text.encode(), "repro.py": self.repro.script.encode(), "model.onnx": self.repro.model}
        return {name: content for name, content in files.items() if content}


def template(name: str) -> jinja2.Template:
    return _environment().get_template(f"{name}.jinja")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("corpus.output"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(text=_escape, fenced=_fenced, excerpt=_excerpt)
    return environment


def _escape(text: object) -> str:
    """One line in which Markdown finds no markup, no link and no mention."""
    line = _cut(" ".join(without_paths(str(text)).split()), _LONGEST_LINE)  # escaping would hide a path
    line = re.sub(r"[\\`*<>\[\]#|&~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", line)
    return line.replace("@", "@\N{ZERO WIDTH SPACE}")


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _excerpt(text: str) -> str:
    """Without the middle of a long line, such as a weight's, or of a long text."""

    def ends(whole: str, limit: int, gap: str) -> str:
        return whole if len(whole) <= limit else whole[: limit // 2] + gap + whole[-limit // 2 :]

    lines = (ends(line, _LONGEST_LINE, " … ") for line in without_paths(text).splitlines())
    return _fenced(ends("\n".join(lines), _LONGEST_EXCERPT, "\n…\n"))


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"
