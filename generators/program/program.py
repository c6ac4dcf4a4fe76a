"""A program: a torch or ONNX graph as plain data, with the concrete values that it runs on."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, Literal


class InvalidProgram(Exception):
    """A program is malformed, or calls something outside the catalogue."""


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    data: bytes

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def __repr__(self) -> str:
        """Short whatever the size."""
        return f"Tensor({self.dtype}, {self.shape}, {self.digest})"


@dataclass(frozen=True)
class Ref:
    """A leaf or an earlier result, by name."""

    name: str


@dataclass(frozen=True)
class DType:
    name: str


# None, bool, int, float, complex, str, Ellipsis, DType, Ref, Body, or a slice, tuple or list of arguments.
Arg = Any
LeafKind = Literal["input", "constant", "buffer", "parameter"]
LEAF_KINDS: tuple[LeafKind, ...] = ("input", "constant", "buffer", "parameter")

# A keyword that any call may carry. It is not passed on: the call runs under `torch.autocast` to its dtype.
AUTOCAST = "autocast"
ONNX_NODE = "onnx"  # the spelling of a call that is a node, in a program that is drawn directly in ONNX
PATTERN_PREFIX = "pattern:"  # by which the name of a pattern differs from an op's


@dataclass(frozen=True)
class Leaf:
    """A tensor that the program is given rather than computes."""

    name: str
    value: Tensor
    kind: LeafKind = "input"
    dynamic_axes: tuple[int, ...] = ()
    more_values: tuple[Tensor, ...] = ()  # for further runs of the same export; inputs only

    def value_in(self, run: int) -> Tensor:
        return self.more_values[run - 1] if run and self.more_values else self.value


@dataclass(frozen=True)
class Layer:
    """An `nn` module, with the floats of its `state_dict`. Equal layers in a program are one object."""

    name: str  # of its class, such as "LSTM"
    args: tuple[Arg, ...] = ()
    kwargs: tuple[tuple[str, Arg], ...] = ()
    state: tuple[tuple[str, Tensor], ...] = ()

    @cached_property
    def digest(self) -> str:
        return digest_of(self)

    def atoms(self) -> Iterator[Arg]:
        yield from atoms((*self.args, *(value for _, value in self.kwargs)))

    def map_atoms(self, change: Callable[[Arg], Arg]) -> "Layer":
        args = map_atoms(self.args, change)
        return replace(self, args=args, kwargs=tuple((key, map_atoms(value, change)) for key, value in self.kwargs))


@dataclass(frozen=True)
class Call:
    """One op. Required arguments are positional and optional ones are keywords, so any keyword may be dropped."""

    op: str
    spelling: str  # "torch.add", ".add" (a method), "+", "[]" or "[]="
    args: tuple[Arg, ...]
    kwargs: tuple[tuple[str, Arg], ...] = ()
    results: tuple[str, ...] = ()
    unpacks: bool = False  # whether it returns a sequence, even one of a single tensor
    layer: Layer | None = None  # called in place of the spelling; the op is the function that does its work
    # Only if it returns more than a flat sequence: the same tuples, with True for a result and False for a None.
    nesting: Arg = None

    @property
    def mutates(self) -> bool:
        return self.op.endswith("_") or self.spelling == "[]="

    @property
    def autocast(self) -> Arg:
        return dict(self.kwargs).get(AUTOCAST)

    @property
    def bodies(self) -> tuple["Body", ...]:
        return tuple(arg for arg in self.args if isinstance(arg, Body))

    def given_to(self, body: int, trip: int, parameter: str) -> str:
        """The name under which a trace holds a parameter of a body, on its first trip (0) or its last (-1)."""
        return f"{self.results[:1]}/{body}/{trip}/{parameter}"

    @property
    def options(self) -> tuple[tuple[str, Arg], ...]:
        """Its keywords, after those of its layer's constructor."""
        return (*self.layer.kwargs, *self.kwargs) if self.layer else self.kwargs

    def atoms(self) -> Iterator[Arg]:
        yield from atoms((*self.args, *(value for _, value in self.kwargs)))
        yield from self.layer.atoms() if self.layer else ()

    def reads(self) -> list[str]:
        return [atom.name for atom in self.atoms() if isinstance(atom, Ref)]

    def map_atoms(self, change: Callable[[Arg], Arg]) -> "Call":
        args = map_atoms(self.args, change)
        kwargs = tuple((key, map_atoms(value, change)) for key, value in self.kwargs)
        return replace(self, args=args, kwargs=kwargs, layer=self.layer and self.layer.map_atoms(change))


@dataclass(frozen=True)
class Body:
    """A function as a positional argument, such as a branch of `torch.cond`. It may read the values around it.

    As a part of an argument tree it has the atoms of its calls, less the names that it binds itself.
    """

    parameters: tuple[Arg, ...]  # each a Ref, or a tuple of them
    calls: tuple[Call, ...]
    returns: Arg  # a Ref, or tuples of them

    @property
    def own(self) -> list[Ref]:
        return [*atoms(self.parameters), *(Ref(name) for call in self.calls for name in call.results)]

    def atoms(self) -> Iterator[Arg]:
        own, inside = self.own, (atom for call in self.calls for atom in call.atoms())
        return (atom for atom in (*inside, *atoms(self.returns)) if atom not in own)

    def map_atoms(self, change: Callable[[Arg], Arg]) -> "Body":
        own = self.own

        def unless_own(atom: Arg) -> Arg:
            return atom if atom in own else change(atom)

        calls = tuple(call.map_atoms(unless_own) for call in self.calls)
        return Body(self.parameters, calls, map_atoms(self.returns, unless_own))

    def tidy(self, around: Mapping[str, str]) -> "Body":
        """Like a program's. `around` has the new names of the bodies around it, after whose numbers its own go on."""
        calls = Program((), self.calls, tuple(ref.name for ref in atoms(self.returns)))._live_calls()
        parameters, results = [ref.name for ref in atoms(self.parameters)], [n for call in calls for n in call.results]
        names = dict(around)
        for letter, own in (("a", parameters), ("t", results)):
            start = max((int(name[1:]) + 1 for name in around.values() if name[0] == letter), default=0)
            names |= {name: f"{letter}{i}" for i, name in enumerate(own, start)}

        def renamed(arg: Arg) -> Arg:
            if isinstance(arg, Body):
                return arg.tidy(names)
            return map_atoms(arg, lambda atom: Ref(names.get(atom.name, atom.name)) if isinstance(atom, Ref) else atom)

        def renamed_call(call: Call) -> Call:
            args, kwargs = tuple(map(renamed, call.args)), tuple((key, renamed(value)) for key, value in call.kwargs)
            return replace(call, args=args, kwargs=kwargs, results=tuple(names[name] for name in call.results))

        return Body(renamed(self.parameters), tuple(map(renamed_call, calls)), renamed(self.returns))


@dataclass(frozen=True, eq=False)
class Program:
    leaves: tuple[Leaf, ...]
    calls: tuple[Call, ...]
    outputs: tuple[str, ...]

    @property
    def inputs(self) -> tuple[Leaf, ...]:
        return tuple(leaf for leaf in self.leaves if leaf.kind == "input")

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(call.op for call in self.calls)

    @property
    def all_calls(self) -> list[Call]:
        """Those inside bodies too."""
        return list(_with_inner_calls(self.calls))

    @property
    def layers(self) -> tuple[Layer, ...]:
        return layers_of(self.calls)

    @property
    def layer_state(self) -> tuple[Tensor, ...]:
        return tuple(tensor for layer in self.layers for _, tensor in layer.state)

    @property
    def is_a_graph(self) -> bool:
        """Whether its calls are ONNX nodes.

        Then a constant is an initializer, a buffer is a Constant node, and a parameter is also an input.
        """
        return any(call.spelling == ONNX_NODE for call in self.calls[:1])

    @property
    def has_bodies(self) -> bool:
        return any(call.bodies for call in self.calls)

    @property
    def run_count(self) -> int:
        """On how many sets of inputs it is run."""
        return 1 + max((len(leaf.more_values) for leaf in self.inputs), default=0)

    def on_one_more_run(self, run: int) -> "Program":
        """On its example and on this set of inputs, which may be the example."""
        start = max(run - 1, 0)
        return replace(
            self, leaves=tuple(replace(leaf, more_values=leaf.more_values[start:run]) for leaf in self.leaves)
        )

    @property
    def is_dynamic(self) -> bool:
        return any(leaf.dynamic_axes for leaf in self.leaves)

    @property
    def is_traceable(self) -> bool:
        """Whether one flat trace of its ops says all that it does."""
        return not (self.is_dynamic or self.has_bodies or any(call.autocast for call in self.calls))

    @cached_property
    def digest(self) -> str:
        """The same on every machine. Unlike `==` on the parts, it tells 1 from 1.0 and True, and 0.0 from -0.0."""
        return digest_of(self)

    @cached_property
    def form(self) -> str:
        """A digest that leaves out the contents of the inputs."""
        inputs = [(leaf.name, leaf.value.dtype, leaf.value.shape, leaf.dynamic_axes) for leaf in self.inputs]
        fixed = [leaf for leaf in self.leaves if leaf.kind != "input"]
        return digest_of([inputs, fixed, self.calls, self.outputs])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """For Hypothesis. The assertion's message has the whole source."""
        printer.text(f"<program of {', '.join(self.ops)}>")

    def tidy(self) -> "Program":
        """Drop what no output depends on, and number the rest in order, so that equal programs look equal."""
        calls = replace(self, calls=tuple(map(_with_tidy_bodies, self.calls)))._live_calls()
        used = dict.fromkeys([name for call in calls for name in call.reads()] + list(self.outputs))
        by_name = {leaf.name: leaf for leaf in self.leaves}
        leaves = [by_name[name] for name in used if name in by_name]
        names = {name: f"v{i}" for i, name in enumerate(name for call in calls for name in call.results)}
        for kind, letter in zip(LEAF_KINDS, "xcbp", strict=True):
            names |= {leaf.name: f"{letter}{i}" for i, leaf in enumerate(one for one in leaves if one.kind == kind)}

        if all(names.get(name) == name for name in (*names, *used)):
            return Program(tuple(leaves), tuple(calls), tuple(dict.fromkeys(self.outputs)))

        def renamed(call: Call) -> Call:
            call = call.map_atoms(lambda atom: Ref(names[atom.name]) if isinstance(atom, Ref) else atom)
            return replace(call, results=tuple(names[name] for name in call.results))

        return Program(
            tuple(replace(leaf, name=names[leaf.name]) for leaf in leaves),
            tuple(map(renamed, calls)),
            tuple(names[name] for name in dict.fromkeys(self.outputs)),
        )

    def _live_calls(self) -> list[Call]:
        # A write may reach an output through any view, so every write stays.
        needed, live = set(self.outputs), []
        for call in reversed(self.calls):
            if call.mutates or needed.intersection(call.results):
                needed.update(call.reads())
                live.append(call)
        return live[::-1]


def _with_inner_calls(calls: tuple[Call, ...]) -> Iterator[Call]:
    for call in calls:
        yield from (inner for body in call.bodies for inner in _with_inner_calls(body.calls))
        yield call


def _with_tidy_bodies(call: Call) -> Call:
    if not call.bodies:
        return call
    return replace(call, args=tuple(arg.tidy({}) if isinstance(arg, Body) else arg for arg in call.args))


def map_calls(calls: tuple[Call, ...], change: Callable[[Call], Call]) -> tuple[Call, ...]:
    """Those inside bodies too."""

    def inside(arg: Arg) -> Arg:
        return replace(arg, calls=map_calls(arg.calls, change)) if isinstance(arg, Body) else arg

    return tuple(change(replace(call, args=tuple(map(inside, call.args))) if call.bodies else call) for call in calls)


def layers_of(calls: tuple[Call, ...]) -> tuple[Layer, ...]:
    """Each once, in the order of their first use."""
    return tuple({call.layer.digest: call.layer for call in _with_inner_calls(calls) if call.layer}.values())


def family(op: str) -> str:
    """Ops that exporters translate with one function: `avg_pool1d` and `avg_pool2d`, `add` and `add_`."""
    return re.sub(r"[123]d$|_$", "", op)


def atoms(arg: Arg) -> Iterator[Arg]:
    """The ends of an argument tree, left to right."""
    if isinstance(arg, slice):
        yield from atoms((arg.start, arg.stop, arg.step))
    elif isinstance(arg, tuple | list):
        for item in arg:
            yield from atoms(item)
    elif isinstance(arg, Body):
        yield from arg.atoms()
    else:
        yield arg


def map_atoms(arg: Arg, change: Callable[[Arg], Arg]) -> Arg:
    if isinstance(arg, slice):
        return slice(*map_atoms((arg.start, arg.stop, arg.step), change))
    if isinstance(arg, tuple | list):
        items = [map_atoms(item, change) for item in arg]
        return items if isinstance(arg, list) else tuple(items)
    return arg.map_atoms(change) if isinstance(arg, Body) else change(arg)


def with_atoms(call: Call, instead: Mapping[int, Arg]) -> Call:
    """With others at these positions among its atoms."""
    position = itertools.count()
    return call.map_atoms(lambda atom: instead.get(next(position), atom))


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(_canonical(value), sort_keys=True).encode()).hexdigest()


def _canonical(value: Any) -> Any:
    """As JSON. A field at its default is left out, so that adding a field changes no stored digest."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, tuple):
        return {"tuple": list(map(_canonical, value))}
    if isinstance(value, list):
        return list(map(_canonical, value))
    if isinstance(value, Tensor):
        return {"Tensor": [value.dtype, value.shape, value.digest]}
    if isinstance(value, slice):
        return {"slice": [_canonical(part) for part in (value.start, value.stop, value.step)]}
    if value is Ellipsis:
        return {"ellipsis": True}
    given, parts = vars(value), {}
    for name, default in _defaults(value.__class__):
        if given[name] != default:
            parts[name] = _canonical(given[name])
    return {type(value).__name__: parts}


@cache
def _defaults(kind: Any) -> list[tuple[str, object]]:
    return [(field.name, field.default) for field in fields(kind)]
