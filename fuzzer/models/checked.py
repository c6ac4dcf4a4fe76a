"""What comes of checking one file. Plain data that imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from corpus.findings import Specimen
from corpus.identity import short_id, signature
from fuzzer.models.fix_results import Workarounds
from fuzzer.models.input_search import Search
from generators.program.program import Tensor
from oracles.cases import Case, OnnxFile
from oracles.comparing.subject import Comparison, Measurement
from oracles.results.failures import Depth, Verdict

NOT_SEARCHED = "no other inputs were searched, since it fails on its own"


class Excused(StrEnum):
    """Why a problem does not fail the command."""

    KNOWN = "known"
    IGNORED = "ignored"
    BASELINE = "baseline"


@dataclass(frozen=True)
class Problem:
    specimen: Specimen  # cut down, where a piece fails by itself
    whole: Specimen  # as the user's model has it, on the input that breaks it
    stored_as: str = ""  # its id in the corpus, if it went into one
    is_new: bool = True  # to that corpus
    excused: Excused | None = None

    @property
    def verdict(self) -> Verdict:
        return self.specimen.failure.verdict

    @property
    def id(self) -> str:
        return self.stored_as or short_id(signature(self.specimen))


@dataclass(frozen=True)
class Checked:
    """Without problems, an error or anything unchecked, the file has passed."""

    file: str
    case: Case | None = None  # None if there is an error
    problems: tuple[Problem, ...] = ()
    depths: Mapping[str, Depth] = field(default_factory=dict)
    error: BaseException | None = None
    unchecked: tuple[str, ...] = ()  # all that was not compared
    caveats: tuple[str, ...] = ()  # those of these that no problem tells of
    warnings: tuple[str, ...] = ()
    own_inputs_judged: int = 0
    search: Search | None = None  # None if no other inputs were tried
    measurement: Measurement | None = None  # of a comparison
    workarounds: Workarounds | None = None  # None if none were sought

    @property
    def inputs_judged(self) -> int:
        return self.own_inputs_judged + (self.search.judged if self.search else 0)

    @property
    def made_up(self) -> dict[str, Tensor]:
        """Its inputs, if the file came without any."""
        subject = self.case and self.case.subject
        if isinstance(subject, Comparison) and isinstance(subject.original, Case):
            subject = subject.original.subject
        return dict(subject.feeds) if isinstance(subject, OnnxFile) and subject.is_made_up else {}

    def breaking_tensors(self, problem: Problem) -> dict[str, Tensor]:
        """Nothing, unless the search has found it."""
        inputs = problem.whole.case.inputs
        return dict(zip(self.search.input_names, inputs, strict=True)) if self.search and inputs else {}
