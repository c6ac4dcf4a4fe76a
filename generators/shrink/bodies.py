"""Passes for control flow: a body takes the place of its construct, or becomes simpler inside it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from generators.program.program import Arg, Body, Call, LeafKind, Program, Ref, atoms, map_atoms
from generators.shrink import arguments, graph
from generators.shrink.order import COPY, COPYING_NODE
from generators.shrink.problem import Problem


def hoist_a_body(problem: Problem) -> Iterator[Program]:
    """What fails outside too is no bug of control flow. The parameters become leaves, with the values of one trip."""
    kinds: tuple[LeafKind, ...] = ("input", "constant")
    for kind in kinds:
        for call in reversed(problem.program.calls):
            for index in reversed(range(len(call.bodies))):
                for trip in (0, -1):
                    yield from _hoisted(problem, call, index, trip, kind)


def _hoisted(problem: Problem, call: Call, index: int, trip: int, kind: LeafKind) -> Iterator[Program]:
    program, body = problem.program, _renamed_apart(call.bodies[index])
    pairs = zip(atoms(body.parameters), atoms(call.bodies[index].parameters), strict=True)
    parameters = {new.name: call.given_to(index, trip, old.name) for new, old in pairs}
    if (leaves := graph.leaves_for(problem, parameters, kind)) is None:
        return
    calls = (*program.calls[: program.calls.index(call)], *body.calls)
    yield Program((*program.leaves, *leaves), calls, tuple(ref.name for ref in atoms(body.returns)))


def simplify_bodies(problem: Problem) -> Iterator[Program]:
    for call in problem.program.calls:
        for simpler in _simpler_constructs(problem, call, _read_by(problem.program.calls)):
            # An output may have gone with a result.
            kept = (name for name in problem.program.outputs if name in simpler.results or name not in call.results)
            yield replace(graph.with_call(problem.program, call, simpler), outputs=tuple(kept))


def _read_by(calls: Sequence[Call]) -> set[str]:
    return {name for call in calls for name in call.reads()}


def _simpler_constructs(problem: Problem, call: Call, needed: set[str]) -> Iterator[Call]:
    if not call.bodies:
        return
    yield from _narrower(call, needed)
    for position, body in enumerate(call.args):
        for simpler in _simpler_bodies(problem, body) if isinstance(body, Body) else ():
            yield replace(call, args=(*call.args[:position], simpler, *call.args[position + 1 :]))


def _narrower(call: Call, needed: set[str]) -> Iterator[Call]:
    """With a result less, an operand less, or both, as what a loop carries is both."""
    for index in reversed(range(len(call.results))):
        if len(call.results) > 1 and call.results[index] not in needed:
            fewer = _without_result(call, index)
            yield from (_without_operand(fewer, index), fewer)
    for index in range(len(list(atoms(call.bodies[0].parameters)))):
        yield _without_operand(call, index)


def _without_result(call: Call, index: int) -> Call:
    def narrowed(arg: Arg) -> Arg:
        gives_them = isinstance(arg, Body) and len(list(atoms(arg.returns))) == len(call.results)
        return replace(arg, returns=_ungrouped(_without(arg.returns, index))) if gives_them else arg

    results = (*call.results[:index], *call.results[index + 1 :])
    nesting = _ungrouped(_without(call.nesting, index))
    is_nested = nesting and any(isinstance(part, tuple) for part in nesting)
    return replace(call, args=tuple(map(narrowed, call.args)), results=results, nesting=nesting if is_nested else None)


def _without_operand(call: Call, index: int) -> Call:
    """The operands follow the bodies. Where the parameter is still read, the operand itself is."""
    end = call.args.index(call.bodies[0]) + len(call.bodies)
    operands = list(atoms(call.args[end:]))

    def narrowed(arg: Arg) -> Arg:
        if not isinstance(arg, Body) or index >= min(len(operands), len(gone := list(atoms(arg.parameters)))):
            return arg
        fewer = replace(arg, parameters=_ungrouped(_without(arg.parameters, index)))
        return fewer.map_atoms(lambda atom: operands[index] if atom == gone[index] else atom)

    rest = _without(call.args[end:], index)
    are_grouped = any(isinstance(parameter, tuple) for parameter in call.bodies[0].parameters)
    return replace(call, args=(*map(narrowed, call.args[:end]), *(_ungrouped(rest) if are_grouped else rest)))


def _ungrouped(tree: Arg) -> Arg:
    """An inner tuple of one gives way to its item."""
    if not isinstance(tree, tuple):
        return tree
    return tuple(part[0] if isinstance(part, tuple) and len(part) == 1 else part for part in tree)


def _without(tree: Arg, index: int) -> Arg:
    positions, gone = count(), object()

    def pruned(part: Arg) -> Arg:
        return tuple(pruned(item) for item in part if item is not gone) if isinstance(part, tuple) else part

    return pruned(map_atoms(tree, lambda atom: gone if next(positions) == index and atom is not tree else atom))


def _simpler_bodies(problem: Problem, body: Body) -> Iterator[Body]:
    parameters = list(atoms(body.parameters))
    needed = _read_by(body.calls) | {ref.name for ref in atoms(body.returns)}
    for call in reversed(body.calls):
        operands = [Ref(name) for name in dict.fromkeys(call.reads())][:2]
        rest = replace(body, calls=tuple(other for other in body.calls if other is not call))
        if not call.results:
            yield rest
        # A result must not be a parameter itself, so a copy may have to stay.
        for source in dict.fromkeys([*parameters, *operands]) if len(call.results) == 1 else ():
            op = COPYING_NODE if problem.program.is_a_graph else COPY
            copy = Call(op, problem.spellings[op][0], (source,), results=call.results)
            yield _with_call(body, call, copy)
        for source in operands if call.results else ():
            yield _reading(rest, dict.fromkeys(call.results, source))
        for index, name in enumerate(call.results if len(call.results) > 1 else ()):
            yield from (_reading(body, {name: source}) for source in parameters[index : index + 1])
        yield from (_with_call(body, call, simpler) for simpler in _simpler_constructs(problem, call, needed))
        yield from _unnested(body, call)
    inside = Problem(Program((), body.calls, ()), problem.spellings, lambda run: {}, None)
    for simplify in (arguments.drop_keywords, arguments.spell_plainly, arguments.simplify_arguments):
        yield from (replace(body, calls=simpler.calls) for simpler in simplify(inside))


def _unnested(body: Body, call: Call) -> Iterator[Body]:
    """An inner construct gives way to one run of its body on its operands."""
    for inner in map(_renamed_apart, call.bodies):
        operands = list(atoms(call.args[call.args.index(call.bodies[0]) + len(call.bodies) :]))
        parameters, returns = list(atoms(inner.parameters)), list(atoms(inner.returns))
        if (len(parameters), len(returns)) == (len(operands), len(call.results)):
            at = body.calls.index(call)
            flat = replace(body, calls=(*body.calls[:at], *inner.calls, *body.calls[at + 1 :]))
            given = {ref.name: operand for ref, operand in zip(parameters, operands, strict=True)}
            made = dict(zip(call.results, returns, strict=True))
            yield _reading(flat, given | made)


def _renamed_apart(body: Body) -> Body:
    """Under names that no other body binds, so that its calls can stand anywhere."""
    names = {ref.name: Ref(f"h{ref.name}") for ref in body.own}
    body = _reading(body, names)
    calls = tuple(replace(call, results=tuple(names[name].name for name in call.results)) for call in body.calls)
    return Body(map_atoms(body.parameters, lambda ref: names[ref.name]), calls, body.returns)


def _reading(body: Body, instead: dict[str, Arg]) -> Body:
    def swap(atom: Arg) -> Arg:
        return instead.get(atom.name, atom) if isinstance(atom, Ref) else atom

    return Body(body.parameters, tuple(call.map_atoms(swap) for call in body.calls), map_atoms(body.returns, swap))


def _with_call(body: Body, old: Call, new: Call) -> Body:
    return replace(body, calls=tuple(new if call is old else call for call in body.calls))
