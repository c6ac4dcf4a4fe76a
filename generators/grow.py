"""Grows a connected program, one accepted call at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from generators.catalogue import Args, catalogue
from generators.draw import Draw, Value
from generators.eager import Rejected, as_tensors, run_call, to_torch, trace
from generators.program import Call, Leaf, LeafKind, Program, Ref, Tensor
from generators.recipe import Recipe
from generators.render import OPERATORS

# The one source of every decision: given n, a number from 0 to n - 1.
Below = Callable[[int], int]

_FIRST_CALL_TRIES = 25
_LATER_CALL_TRIES = 3


def grow(below: Below, recipe: Recipe) -> Program | None:
    """A valid program of at most `recipe.nodes` ops, or None if PyTorch accepted none of the attempts."""
    free = max(recipe.nodes - len(recipe.required), 0)
    # Required ops may come late, to see other ops' results. If they then do not fit, they go first.
    for lead in dict.fromkeys([below(free + 1) if recipe.required else 0, 0]):
        builder = Builder(below, recipe)
        builder.fill(recipe.ops, lead)
        if all(builder.attempt(name, recipe.nodes) for name in recipe.required):
            builder.fill(recipe.ops, recipe.nodes)
            return builder.finish()
    return None


class Builder:
    def __init__(self, below: Below, recipe: Recipe) -> None:
        self.below = below
        self.recipe = recipe
        self._leaves: list[Leaf] = []
        self._calls: list[Call] = []
        self._values: dict[str, Value] = {}
        self._draw = Draw(self)

    def fill(self, ops: Sequence[str], nodes: int) -> None:
        for _ in range(3 * nodes):
            if len(self._calls) < nodes:
                self.attempt(self._draw.choice(ops), nodes)

    def attempt(self, name: str, nodes: int) -> bool:
        for _ in range(_LATER_CALL_TRIES if self._calls else _FIRST_CALL_TRIES):
            before = list(self._leaves), list(self._calls), dict(self._values)
            try:
                self.add_call(name, catalogue()[name].declaration(self._draw))
                # A lone op may bring helpers beyond the limit: an in-place op cannot do without its clone.
                if len(self._calls) <= nodes or not before[1]:
                    return True
            except Rejected:
                pass
            self._leaves, self._calls, self._values = before
        return False

    def finish(self) -> Program | None:
        results = [name for call in self._calls for name in call.results]
        written = [call.args[0].name for call in self._calls if call.mutates]
        unread = self._unread()
        outputs = [name for name in results if name in unread or name in written or self._draw.chance(0.1)]
        program = Program(tuple(self._leaves), tuple(self._calls), tuple(outputs)).tidy()
        if not program.outputs or not program.inputs:
            return None
        if written:  # a write that was rolled back has left its values behind, so run it all again
            try:
                trace(program)
            except Rejected:
                return None
        return program

    def values(self) -> list[Value]:
        return list(self._values.values())

    def earlier(self, fits: Callable[[Value], bool]) -> Value | None:
        """A result to go on from, or None at the start. Reusing one that was read already gives fan-out."""
        if not self._calls:
            return None
        results = [self._values[name] for call in self._calls[::-1] for name in call.results]
        options = [value for value in results if fits(value)]
        unread = self._unread()
        ends = [value for value in options if value.name in unread]
        return self._draw.choice(ends if ends and not self._draw.chance(0.2) else options)

    def shares_memory_with_leaf(self, value: Value) -> bool:
        memory = value.tensor.untyped_storage()
        return any(self._values[leaf.name].tensor.untyped_storage() is memory for leaf in self._leaves)

    def add_leaf(self, tensor: Tensor, kind: LeafKind) -> Value:
        name = f"x{len(self._values)}"
        self._leaves.append(Leaf(name, tensor, kind))
        self._values[name] = Value(name, to_torch(tensor))
        return self._values[name]

    def add_call(self, name: str, arguments: Args) -> list[Value]:
        call = Call(name, self._spelling(name, arguments), arguments.args, tuple(arguments.kwargs.items()))
        call = call.map_atoms(lambda atom: Ref(atom.name) if isinstance(atom, Value) else atom)
        if any((name, self._values[operand].dtype) in self.recipe.avoid for operand in call.reads()[:1]):
            raise Rejected("the recipe avoids the op at this dtype")
        result = run_call(call, {key: value.tensor for key, value in self._values.items()})
        made = [Value(f"v{len(self._values) + i}", tensor) for i, tensor in enumerate(as_tensors(result))]
        if not made and not call.mutates:
            raise Rejected("the call has no result")
        self._values.update((value.name, value) for value in made)
        results = tuple(value.name for value in made)
        self._calls.append(replace(call, results=results, unpacks=isinstance(result, tuple | list)))
        return made

    def _spelling(self, name: str, arguments: Args) -> str:
        on_tensor = bool(arguments.args) and isinstance(arguments.args[0], Value)

        def fits(spelling: str) -> bool:
            return not arguments.kwargs if spelling in OPERATORS else on_tensor or not spelling.startswith(".")

        return self._draw.choice([spelling for spelling in catalogue()[name].spellings if fits(spelling)])

    def _unread(self) -> set[str]:
        return {name for call in self._calls for name in call.results}.difference(
            name for call in self._calls for name in call.reads()
        )
