"""Hypothesis strategies for programs."""

from collections.abc import Sequence

from hypothesis import assume
from hypothesis import strategies as st

from generators.catalogue import catalogue, find_op, pattern_names
from generators.grow.builder import grow
from generators.grow.recipe import Recipe
from generators.program.dtypes import DTYPES
from generators.program.program import Program


def programs(
    *, ops: Sequence[str] | None = None, dtypes: Sequence[str] = DTYPES, max_nodes: int = 8
) -> st.SearchStrategy[Program]:
    """Connected programs of 1 to `max_nodes` of these ops, which PyTorch accepts and whose results it defines."""
    if max_nodes < 1:
        raise ValueError(f"max_nodes must be at least 1, not {max_nodes}")
    if unknown := [name for name in ops or () if find_op(name) is None]:
        raise ValueError(f"not in the catalogue: {', '.join(unknown)}")
    if not dtypes or set(dtypes) - set(DTYPES):
        raise ValueError(f"dtypes must be among {', '.join(DTYPES)}")
    names = tuple(filter(None, map(find_op, ops))) if ops else (*catalogue(), *pattern_names())

    @st.composite
    def strategy(draw: st.DrawFn) -> Program:
        recipe = Recipe(draw(st.integers(1, max_nodes)), names, dtypes=tuple(dtypes))
        program = grow(lambda count: draw(st.integers(0, count - 1)), recipe)
        assume(program is not None and len(program.calls) <= max_nodes)
        assert program is not None
        return program

    return strategy()
