import random
from dataclasses import replace

from corpus.findings import Outcome
from fuzzer.search.aim import BROAD
from fuzzer.search.fresh_programs import FreshPrograms, Space
from fuzzer.search.other_exporter import FindingsOfOtherExporters
from fuzzer.search.pace import Pace
from fuzzer.search.sources import Given, Tried
from tests.support import specimen


def test_a_finding_is_proposed_once_and_to_the_other_exporter_only():
    own, other, found = FindingsOfOtherExporters("torchscript"), FindingsOfOtherExporters("dynamo"), specimen()
    for source in (own, other):
        source.observe(found)
        source.observe(Tried(Given(found.case.program), 17, Outcome.PASSED))
    assert own.propose(4, 18) == []
    assert other.propose(4, 18) == [Given(found.case.program)]
    assert other.propose(4, 18) == []


def test_fresh_programs_turn_away_from_an_op_that_is_always_refused():
    source = FreshPrograms(
        Space(("sin", "cos"), ("sin", "cos"), ("float32",), 1), random.Random(0), Pace(0.01), BROAD, True
    )
    for proposal in source.propose(40, 17):
        tried = Tried(proposal, 17, Outcome.PASSED)
        source.observe(replace(tried, outcome=Outcome.GAP, is_blocked=True) if proposal.lone_op[0] == "sin" else tried)
    ops = [proposal.lone_op[0] for proposal in source.propose(200, 17)]
    assert 0 < ops.count("sin") < ops.count("cos") / 5
