import random
from collections import defaultdict

import pytest

from generators.catalogue import catalogue, find_op, pattern_names
from generators.grow import builder as growing
from generators.grow.recipe import Recipe
from generators.program.program import Program

_DRAWS = 40
_ENOUGH = 4


@pytest.fixture
def single_tries(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(growing, "_FIRST_CALL_TRIES", 1)


def _accepted(name: str, draws: int, enough: int) -> list[Program]:
    below, found = random.Random(name).randrange, []
    for _ in range(draws):
        program = growing.grow(below, Recipe(1, (), (name,), dynamic=0, fresh=0))
        found += [program] if program else []
        if len(found) == enough:
            break
    return found


@pytest.mark.usefixtures("single_tries")
def test_every_declaration_often_yields_a_call_that_pytorch_accepts() -> None:
    names = (*catalogue(), *pattern_names())
    assert [name for name in names if len(_accepted(name, _DRAWS, _ENOUGH)) < _ENOUGH] == []


def test_every_spelling_is_one_that_pytorch_accepts() -> None:
    unused = set()
    for name, entry in catalogue().items():
        waiting, below = set(entry.spellings), random.Random(name).randrange
        for _ in range(200):
            if waiting and (program := growing.grow(below, Recipe(1, (), (name,), dynamic=0, fresh=0))):
                waiting -= {call.spelling for call in program.calls if call.op == name}
        unused |= {(name, spelling) for spelling in waiting}
    assert unused == set()


@pytest.mark.parametrize("name", ["avg_pool2d", "interpolate", "cross_entropy", "scaled_dot_product_attention"])
def test_optional_arguments_are_both_given_and_left_out(name: str) -> None:
    programs, counts = _accepted(name, 60, 60), defaultdict[str, int](int)
    for program in programs:
        for key, _ in program.calls[-1].kwargs:
            counts[key] += 1
    assert len(counts) >= 4
    assert max(counts.values()) < len(programs)


@pytest.mark.parametrize(
    ("asked", "name"),
    [("aten::cumsum", "cumsum"), ("clip", "clamp"), ("max", "max"), ("linalg_det", "det"), ("no_such_op", None)],
)
def test_ops_are_found_by_their_other_names(asked: str, name: str | None) -> None:
    assert find_op(asked) == name
