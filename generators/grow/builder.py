"""Grows a connected program, one accepted call at a time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from generators.catalogue import OMIT, Args, Pattern, catalogue, forms, patterns
from generators.eager.execution import Rejected, as_tensors, run_call, to_torch, trace
from generators.eager.results import contents, is_packed, is_sequence, nesting_of
from generators.grow.complex_operands import to_real
from generators.grow.draw import Draw, Value, require
from generators.grow.dynamic_axes import with_dynamic_axes
from generators.grow.more_inputs import ODD_CLASSES, with_fresh_values, with_hard_values
from generators.grow.other_paths import with_other_paths
from generators.grow.pattern_index import patterns_that_name
from generators.grow.recipe import Recipe
from generators.grow.size_arithmetic import use_size
from generators.program import values
from generators.program.dtypes import FLOATS
from generators.program.program import AUTOCAST, Arg, Call, Leaf, LeafKind, Program, Ref, Tensor, map_atoms
from generators.program.render import AUGMENTED, OPERATORS

# The one source of every decision: given n, a number from 0 to n - 1.
Below = Callable[[int], int]
NewBuilder = Callable[[Below, Recipe], "Builder"]

_FIRST_CALL_TRIES = 25
_LATER_CALL_TRIES = 3
_PATTERN_TRIES = 12


def grow(below: Below, recipe: Recipe) -> Program | None:
    """A valid program, or None if PyTorch accepted none of the attempts.

    It has at most `recipe.nodes` ops, unless its first op alone needs more. A pattern counts as one.
    """
    builder = _filled_builder(below, recipe, Builder)
    return builder.finish() if builder else None


def grow_the_best(
    below: Below, recipe: Recipe, drafts: int, worth: Callable[[Program], float], new_builder: NewBuilder
) -> Program | None:
    """Of so many drafts, or fewer if they are long. Only the best gets its further inputs, which cost the most."""
    found: list[tuple[Builder, Program]] = []
    while sum(len(draft.calls) for _, draft in found) < drafts:
        builder = _filled_builder(below, recipe, new_builder)
        if builder is None or (draft := builder.draft()) is None:
            break
        found.append((builder, draft))
    if not found:
        return None
    builder, best = max(found, key=lambda one: worth(one[1])) if len(found) > 1 else found[0]
    return builder.complete(best)


def _filled_builder(below: Below, recipe: Recipe, new_builder: NewBuilder) -> "Builder | None":
    if recipe.in_a_pattern and (builder := _with_a_pattern(below, recipe)):
        return builder
    free = max(recipe.nodes - len(recipe.required), 0)
    # Required ops may come late, to see other ops' results. If they then do not fit, they go first.
    for lead in dict.fromkeys([below(free + 1) if recipe.required else 0, 0]):
        builder = new_builder(below, recipe)
        builder.fill(lead)
        if all(builder.attempt(name, recipe.nodes) for name in recipe.required):
            builder.fill(recipe.nodes)
            return builder
    return None


def _with_a_pattern(below: Below, recipe: Recipe) -> "Builder | None":
    names = patterns_that_name(recipe.required)
    for _ in range(_PATTERN_TRIES if names else 0):
        builder = Builder(below, recipe)
        if builder.attempt(names[below(len(names))], recipe.nodes) and builder.holds(recipe.required):
            return builder
    return None


class Builder:
    def __init__(self, below: Below, recipe: Recipe) -> None:
        self.below = below
        self.autocast = OMIT
        self.recipe = recipe
        self._leaves: list[Leaf] = []
        self._calls: list[Call] = []
        self._values: dict[str, Value] = {}
        self._value_classes: dict[str, str] = {}
        self._focus: Value | None = None
        self._uncounted = 0  # the calls of patterns, beyond one for each
        self._in_a_pattern = False
        self._draw = Draw(self)
        self._dynamic = self._draw.chance(recipe.dynamic)

    @property
    def _nodes(self) -> int:
        return len(self._calls) - self._uncounted

    def holds(self, ops: Sequence[str]) -> bool:
        return {call.op for call in self._calls}.issuperset(ops)

    def fill(self, nodes: int) -> None:
        for _ in range(3 * nodes if self.recipe.ops else 0):
            if self._nodes < nodes:
                reads_size = self.may_read_sizes() and "size" in self.recipe.ops and self._draw.chance(0.1)
                self.attempt("size" if reads_size else self._draw.choice(self.recipe.ops), nodes)

    def attempt(self, name: str, nodes: int) -> bool:
        for tries in range(_LATER_CALL_TRIES if self._calls else _FIRST_CALL_TRIES):
            before = list(self._leaves), list(self._calls), dict(self._values), self._uncounted
            with suppress(Rejected):
                self._add(name)
                if self.recipe.is_ordinary and tries < _FIRST_CALL_TRIES // 2:  # after that, the op may need one
                    require(not self._is_at_an_edge())
                # A lone op may bring helpers beyond the limit: an in-place op cannot do without its clone.
                if self._nodes <= nodes or not before[1]:
                    return True
            self._leaves, self._calls, self._values, self._uncounted = before
        return False

    def _add(self, name: str) -> None:
        if name in patterns():
            self._add_pattern(name)
        elif form := self._form_of(name):
            form(self._draw)
        else:
            self._add_op(name)

    def _form_of(self, name: str) -> Pattern | None:
        """None for the op's own declaration, which has the share that its forms leave."""
        rest = 1.0
        for share, form in forms().get(name, ()):
            if self._draw.chance(share / rest):
                return form
            rest -= share
        return None

    def _is_at_an_edge(self) -> bool:
        tensors = [leaf.value for leaf in self._leaves]
        return any(not tensor.size for tensor in tensors) or any(not tensor.shape for tensor in tensors[:1])

    def _add_op(self, name: str) -> None:
        earlier = self.earlier(lambda value: True)
        arguments = self.declare(name)
        if self._dynamic and not self._leaves:  # a factory has no operand, but may take its sizes from one
            arguments = self.declare(name, self._draw.tensor([1, 2, 3]))
        made = self.add_call(name, arguments)
        if made and made[0].number is not None:
            operands = (self._values[name] for call in reversed(self._calls) for name in call.reads())
            use_size(self._draw, next(one for one in operands if one.number is None), made[0])
        elif made and made[0].is_quantized:
            self._draw.call("dequantize", made[0])
        elif made and made[0].is_complex:
            if self.recipe.nodes > 1 or self._draw.chance(0.5):
                to_real(self._draw, made[0])
        elif earlier and not self._calls[-1].reads():  # a factory joins the rest of the program
            self._draw.call(self._draw.choice(["add", "mul"]), *self._draw.shuffled([earlier, made[0]]))

    def _add_pattern(self, name: str) -> None:
        start = len(self._calls)
        self._in_a_pattern = True
        try:
            patterns()[name](self._draw)
        finally:
            self._in_a_pattern = False
        # A fusion must not drop an intermediate that something else still reads.
        if (inner := self._tensors(self._calls[start:-1])) and self._draw.chance(0.12):
            self._draw.call("eq" if inner[0].dtype == "bool" else "mul", self._draw.choice(inner), 2)
        self._uncounted += max(len(self._calls) - start - 1, 0)

    def declare(self, name: str, main: Value | None = None) -> Args:
        self._focus = main
        try:
            return catalogue()[name].declaration(self._draw)
        finally:
            self._focus = None

    def adopt(self, program: Program) -> None:
        """Take a program's calls as the first ones. Raises `Rejected`."""
        own: dict[str, Value] = {}
        for leaf in program.leaves:
            is_data = leaf.kind == "input" and leaf.value.dtype in FLOATS
            own[leaf.name] = self.add_leaf(leaf.value, leaf.kind, "ordinary" if is_data else "")
        used = {*program.outputs, *(name for call in program.calls for name in call.reads())}

        def at_hand(argument: Arg) -> Arg:
            return map_atoms(argument, lambda atom: own[atom.name] if isinstance(atom, Ref) else atom)

        for call in program.calls:
            self.autocast = call.autocast or OMIT
            keywords = {key: at_hand(value) for key, value in call.kwargs if key != AUTOCAST}
            arguments = Args(*at_hand(call.args), **keywords, layer=call.layer or OMIT).spelled(call.spelling)
            made = self.add_call(call.op, arguments)
            require(len(made) == len(call.results))
            own.update(zip(call.results, made, strict=True))
            for name in call.results if len(made) > 1 else ():
                if name not in used:
                    self.ignore(own[name])
        self.autocast = OMIT

    def finish(self) -> Program | None:
        draft = self.draft()
        return self.complete(draft) if draft else None

    def draft(self) -> Program | None:
        """With its example alone, and no dynamic axes."""
        # An extra output stops a fusion, so most programs show nothing but their ends.
        exposure = self._draw.choice([0, 0, 0, 0.3])
        unread = self._unread()
        results = self._tensors(self._calls)
        outputs = [value.name for value in results if value.name in unread or self._draw.chance(exposure)]
        read = {name for call in self._calls for name in call.reads()}
        program = Program(tuple(leaf for leaf in self._leaves if leaf.name in read), tuple(self._calls), tuple(outputs))
        if not outputs:
            return None
        try:  # a write that was rolled back has left its values behind, so run it all again
            if any(value.tensor._version for value in self._values.values()):
                trace(program)
        except Rejected:
            return None
        return program

    def complete(self, program: Program) -> Program:
        return with_other_paths(self._draw, self._with_more_inputs(program), self._value_classes).tidy()

    def _with_more_inputs(self, program: Program) -> Program:
        has_sizes = any(value.number is not None for value in self._values.values())
        if self._dynamic or has_sizes:
            program = with_dynamic_axes(self._draw, program, self._value_classes) or program
        # A layer's many ops leave hard values open, which is slow to find out. Its function gets them.
        if self.recipe.hard_values and not program.layers:
            return with_hard_values(self._draw, program, self._value_classes)
        if not program.is_dynamic and self._draw.chance(self.recipe.fresh):
            return with_fresh_values(self._draw, program, self._value_classes)
        return program

    def may_read_sizes(self) -> bool:
        is_lone = self.recipe.nodes == 1
        return self._dynamic and (is_lone or self._in_a_pattern or self._nodes + 2 <= self.recipe.nodes)

    def values(self) -> list[Value]:
        return [value for value in self._values.values() if value.is_offered and not value.is_complex]

    def earlier(self, fits: Callable[[Value], bool]) -> Value | None:
        """A result to go on from, or None at the start. Reusing one that was read already gives fan-out."""
        if focus := self._focus:
            self._focus = None
            require(fits(focus))
            return focus
        if not self._calls:
            return None
        options = [value for value in self._tensors(self._calls[::-1]) if not value.is_complex and fits(value)]
        unread = self._unread()
        ends = [value for value in options if value.name in unread]
        return self._draw.choice(ends if ends and not self._draw.chance(0.2) else options)

    def shares_memory_with_leaf(self, value: Value) -> bool:
        return any(_share_memory(self._values[leaf.name], value) for leaf in self._leaves)

    def add_leaf(self, tensor: Tensor, kind: LeafKind, value_class: str = "") -> Value:
        name = f"x{len(self._values)}"
        if self.recipe.is_ordinary and value_class in ODD_CLASSES:  # they come later, as further inputs
            value_class = "ordinary"
            tensor = values.make(tensor.dtype, tensor.shape, value_class, self.below(2**32))
        self._leaves.append(Leaf(name, tensor, kind))
        self._values[name] = Value(name, to_torch(tensor))
        self._value_classes[name] = value_class
        return self._values[name]

    def add_call(self, name: str, arguments: Args) -> list[Value]:
        keywords = Args(**arguments.kwargs, **{AUTOCAST: self.autocast}).kwargs
        layer = keywords.pop("layer", None)  # which is called in place of the op
        call = Call(name, self._spelling(name, arguments), arguments.args, tuple(keywords.items()), layer=layer)
        call = call.map_atoms(lambda atom: Ref(atom.name) if isinstance(atom, Value) else atom)
        if any((name, self._values[operand].dtype) in self.recipe.avoid for operand in call.reads()[:1]):
            raise Rejected("the recipe avoids the op at this dtype")
        operands = (self._values[key] for key in call.reads())
        result = run_call(call, {one.name: one.operand for one in operands})
        made = [_value(f"v{len(self._values) + i}", item) for i, item in enumerate(as_tensors(result))]
        require(made or call.mutates)
        self._values.update((value.name, value) for value in made)
        results = tuple(value.name for value in made)
        self._calls.append(replace(call, results=results, unpacks=is_sequence(result), nesting=nesting_of(result)))
        return made

    def ignore(self, result: Value) -> None:
        self._values[result.name] = replace(result, is_ignored=True)

    def _spelling(self, name: str, arguments: Args) -> str:
        if arguments.spelling:
            return arguments.spelling
        tensors = [isinstance(arg, Value) and arg.number is None for arg in arguments.args]

        def fits(spelling: str) -> bool:
            if spelling in OPERATORS or spelling in AUGMENTED:
                return not arguments.kwargs
            return any(tensors[:1]) or not spelling.startswith(".")

        options = [spelling for spelling in catalogue()[name].spellings if fits(spelling)]
        operators = [spelling for spelling in options if spelling in OPERATORS]
        # Arithmetic on sizes stays among Python ints, and few functions take a number first.
        return self._draw.choice(operators if operators and not any(tensors[:1]) else options)

    def _tensors(self, calls: Sequence[Call]) -> list[Value]:
        return [self._values[name] for call in calls for name in call.results if self._values[name].is_offered]

    def _unread(self) -> set[str]:
        """The results whose present contents no call has read. A write renews every view of its target."""
        unread: set[str] = set()
        for i, call in enumerate(self._calls):
            unread = unread.difference(call.reads()).union(call.results)
            if call.mutates:
                target = self._values[call.args[0].name]
                views = [value for value in self._tensors(self._calls[:i]) if _share_memory(value, target)]
                unread |= {view.name for view in views if view.tensor is not target.tensor}
                unread |= set() if call.results else {target.name}
        return unread


def _value(name: str, result: Any) -> Value:
    number, packed = result if isinstance(result, int) else None, result if is_packed(result) else None
    return Value(name, result if torch.is_tensor(result) else torch.as_tensor(contents(result)), number, packed)


def _share_memory(one: Value, other: Value) -> bool:
    return one.tensor.untyped_storage() is other.tensor.untyped_storage()
