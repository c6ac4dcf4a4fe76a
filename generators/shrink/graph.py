"""Passes that take calls out of a program."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from generators.program.program import Arg, Call, Leaf, LeafKind, Program, Ref
from generators.program.values import to_array
from generators.shrink.problem import Problem

_SIZE_READS = ("size", "numel", "item")


def isolate_a_call(problem: Problem) -> Iterator[Program]:
    """Most failures need one op only, so this is tried first."""
    calls = problem.program.calls
    if len(calls) < 2:
        return
    for call in reversed(calls):
        others = [other for other in calls if other is not call]
        yield replace(_cut(problem, others, "input"), outputs=call.results)


def drop_outputs(problem: Problem) -> Iterator[Program]:
    program = problem.program
    for name in program.outputs:
        yield replace(program, outputs=(name,))
    for name in program.outputs:
        yield replace(program, outputs=tuple(other for other in program.outputs if other != name))


def end_earlier(problem: Problem) -> Iterator[Program]:
    yield from prefixes(problem.program)


def cut_the_graph(problem: Problem) -> Iterator[Program]:
    """A result becomes a leaf, and what led to it falls away."""
    for call in reversed(problem.program.calls):
        yield _cut(problem, [call], "input")
        yield _cut(problem, [call], "constant")


def inline_numbers(problem: Problem) -> Iterator[Program]:
    """A size, or any 0-d result, becomes a Python number, unless a method is called on it."""
    program = problem.program
    receivers = [call.args[0] for call in program.all_calls if call.spelling.startswith((".", "["))]
    for call in program.calls:
        value = problem.values(0).get(call.results[0]) if len(call.results) == 1 else None
        if (
            value
            and not value.shape
            and call.results[0] not in program.outputs
            and Ref(call.results[0]) not in receivers
        ):
            yield _rewired(program, call, {call.results[0]: to_array(value).item()})


def bypass_a_call(problem: Problem) -> Iterator[Program]:
    """Not a size: PyTorch takes any tensor of one element in its place, and nobody writes that."""
    for call in reversed(problem.program.calls):
        if call.op in _SIZE_READS:
            continue
        for operand in list(dict.fromkeys(call.reads()))[:2]:
            yield _rewired(problem.program, call, dict.fromkeys(call.results, Ref(operand)))


def write_out_of_place(problem: Problem) -> Iterator[Program]:
    program = problem.program
    for call in program.calls:
        if call.op.endswith("_") and isinstance(call.args[0], Ref) and (plain := problem.spellings.get(call.op[:-1])):
            position, target = program.calls.index(call), call.args[0].name
            # Whatever read the target afterwards reads the result instead.
            later = Program((), program.calls[position + 1 :], program.outputs)
            later = _rewired(later, call, {target: Ref(call.results[0])} if call.results else {})
            calls = (*program.calls[:position], replace(call, op=call.op[:-1], spelling=plain[0]), *later.calls)
            yield Program(program.leaves, calls, later.outputs)


def with_separate_leaves(program: Program) -> Program:
    """Each use of a leaf gets one of its own, so that each can shrink by itself."""
    leaves: list[Leaf] = []
    given = {leaf.name: leaf for leaf in program.leaves}

    def own(atom: Arg) -> Arg:
        if not isinstance(atom, Ref) or atom.name not in given:
            return atom
        leaves.append(replace(given[atom.name], name=f"leaf{len(leaves)}"))
        return Ref(leaves[-1].name)

    calls = tuple(call.map_atoms(own) for call in program.calls)
    return Program((*leaves, *program.leaves), calls, program.outputs).tidy()


def prefixes(program: Program) -> Iterator[Program]:
    """The program up to each of its calls, the shortest first."""
    for end, call in enumerate(program.calls, 1):
        written = call.reads()[:1] if call.mutates else []
        yield Program(program.leaves, program.calls[:end], call.results or tuple(written)).tidy()


def with_call(program: Program, old: Call, new: Call) -> Program:
    return replace(program, calls=tuple(new if call is old else call for call in program.calls))


def leaves_for(problem: Problem, values: Mapping[str, str], kind: LeafKind) -> list[Leaf] | None:
    """`values` has, for the name of each new leaf, that of the value which it is to hold. None if one is unknown."""
    runs = problem.program.run_count if kind == "input" else 1
    if not all(problem.values(run) and problem.values(run).keys() >= set(values.values()) for run in range(runs)):
        return None
    leaves = []
    for name, value in values.items():
        first, *more = (problem.values(run)[value] for run in range(runs))
        varying = [
            axis for axis, size in enumerate(first.shape) if any(v.shape[axis : axis + 1] != (size,) for v in more)
        ]
        leaves.append(Leaf(name, first, kind, tuple(varying), tuple(more)))
    return leaves


def _cut(problem: Problem, calls: Iterable[Call], kind: LeafKind) -> Program:
    program, gone = problem.program, list(calls)
    leaves = leaves_for(problem, {name: name for call in gone for name in call.results}, kind)
    if leaves is None:
        return program
    names = {leaf.name for leaf in leaves}
    return Program(
        (*program.leaves, *leaves),
        tuple(call for call in program.calls if not any(call is other for other in gone)),
        tuple(name for name in program.outputs if name not in names),
    )


def _rewired(program: Program, gone: Call, instead: dict[str, Arg]) -> Program:
    def swap(atom: Arg) -> Arg:
        return instead.get(atom.name, atom) if isinstance(atom, Ref) else atom

    calls = tuple(call.map_atoms(swap) for call in program.calls if call is not gone)
    leaves = {leaf.name for leaf in program.leaves}
    outputs = (swap(Ref(name)).name for name in program.outputs)
    return Program(program.leaves, calls, tuple(name for name in outputs if name not in leaves))


PASSES = (isolate_a_call, drop_outputs, end_earlier, cut_the_graph, inline_numbers, bypass_a_call, write_out_of_place)
