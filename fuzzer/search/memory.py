"""Carries a lane's sweeps and examples from one campaign to the next."""

from corpus.store.experience import Experience
from fuzzer.search.feedback import Feedback
from fuzzer.search.fresh_graphs import FreshGraphs
from fuzzer.search.fresh_programs import FreshPrograms
from fuzzer.search.sources import Given, Tried
from generators.program.program import Program


class Memory:
    def __init__(self, experience: Experience, fresh: FreshPrograms | FreshGraphs, feedback: Feedback) -> None:
        self._experience, self._fresh, self._feedback = experience, fresh, feedback
        self._swept: set[str] = set()  # since the last save
        self._given: list[Program] = []
        fresh.remember(experience.sweeps())
        feedback.remember(experience.examples(), experience.outdated_examples())

    def note(self, tried: Tried) -> None:
        if tried.proposal.lone_op and tried.program:
            self._swept.add(tried.proposal.lone_op[0])
        if isinstance(tried.proposal, Given):
            self._given.append(tried.proposal.program)

    def save(self) -> None:
        sweeps = {op: self._fresh.sweeps[op].counts for op in self._swept}
        self._experience.record(sweeps, self._feedback.unsaved, self._given)
        for unsaved in (self._swept, self._feedback.unsaved, self._given):
            unsaved.clear()
