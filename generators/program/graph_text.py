"""A program of ONNX nodes as text. It is only read: what runs, and what a script holds, is its model."""

from collections.abc import Iterator, Sequence

from generators.program.program import Arg, Body, Call, DType, InvalidProgram, Ref

KINDS = {"constant": "initializer", "buffer": "Constant node", "parameter": "overridable initializer"}


def node_text(call: Call) -> str:
    """On one line."""
    arguments = [*map(_argument, call.args), *(f"{key}={_argument(value)}" for key, value in call.kwargs)]
    return f"{call.op}({', '.join(arguments)})"


def node_lines(calls: Sequence[Call]) -> Iterator[str]:
    return (f"{', '.join(call.results)} = {node_text(call)}" for call in calls)


def _argument(argument: Arg) -> str:
    match argument:
        case Ref(name) | DType(name):
            return name
        case Body(parameters, calls, returns):
            return f"{_argument(parameters)} => {{{'; '.join([*node_lines(calls), f'return {_argument(returns)}'])}}}"
        case tuple() | list():
            return f"[{', '.join(map(_argument, argument))}]"
        case bool() | int() | float() | str():
            return repr(argument)
    raise InvalidProgram(f"not an argument: {argument!r}")
