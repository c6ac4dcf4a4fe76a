"""What a campaign has shown about a change, and that as Markdown for a pull request."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from corpus.findings import Finding
from corpus.output import titles
from corpus.output.reports import LONGEST_BODY, template
from corpus.paths import without_paths
from fuzzer.changes.coverage import Coverage
from fuzzer.regressions.baseline import There
from fuzzer.regressions.inquiry import Regression
from fuzzer.regressions.inquiry_queue import Tally
from fuzzer.search.events import Progress
from oracles.results.failures import Verdict


@dataclass(frozen=True)
class Broken:
    """A regression, with the finding that it falls under."""

    regression: Regression
    finding: Finding
    is_new: bool

    @property
    def title(self) -> str:
        return without_paths(titles.title(self.regression.specimen))

    @property
    def remark(self) -> str:
        parts = ["refused in the baseline" if self.regression.before == There.REFUSED else "passes in the baseline"]
        if self.regression.specimen.failure.verdict == Verdict.GAP:
            parts.append("refused here")
        elif not self.is_new:
            parts.append(f"under a finding that was {self.finding.status} already")
        return "; ".join(parts)

    def counts(self, is_known: bool) -> bool:
        """Nothing excuses what passes in the baseline. A bug in what it refuses is new ground, and may be accepted."""
        return self.regression.before == There.PASSES or (self.finding.status.is_live and not is_known)

    @property
    def place(self) -> str:
        return titles.describe_place(self.regression.specimen.blame)


@dataclass
class RunResult:
    broken: list[Broken] = field(default_factory=list)
    failing: list[Finding] = field(default_factory=list)  # with those of the regressions that count
    fixed: list[Finding] = field(default_factory=list)
    tally: Tally | None = None  # if there is a baseline
    coverage: Sequence[Coverage] = ()
    wholes: Sequence[str] = ()  # what has changed with no lines to watch
    is_unchanged: bool = False  # whether a change was looked for in vain

    @property
    def other_failing(self) -> list[Finding]:
        return [one for one in self.failing if all(one.id != broken.finding.id for broken in self.broken)]

    def markdown(self, progress: Progress, problem: str) -> str:
        """`problem` is why the run gives no verdict. Scripts are left out where they would not fit into a comment."""
        for with_scripts in (True, False):
            text = template("summary.md").render(
                result=self, progress=progress, problem=problem, with_scripts=with_scripts
            )
            if len(text) <= LONGEST_BODY:
                break
        return without_paths(text)
