"""Reads what the first release wrote in another way than today's code does. None of this may ever change."""

import hashlib
import re

from generators.program.codec import Json
from generators.program.program import Arg, DType, Program, Ref, Tensor

_NAMED_CAUSES = (
    "the casts that the exporter adds after translating",
    "adding a {node} node",
    "shape inference for {node}",
)


def upgraded(specimen: Json) -> Json:
    """A stored specimen in today's form."""
    if "transforms" in specimen:
        return specimen
    failure, blame = specimen["failure"], specimen["blame"]
    is_over_a_limit = failure["kind"] in ("time limit", "memory limit")
    limit = re.findall(r"[\d.]+", failure["message"])[0] if is_over_a_limit else None
    site = _site(blame["site"], blame["project"], failure) if blame["site"] else None
    return specimen | {"transforms": [], "failure": failure | {"limit": limit}, "blame": blame | {"site": site}}


def is_loose_trigger(trigger: Json) -> bool:
    """Those named only some of a program's ops and no opset, and some were of another failure than their finding's."""
    return "facts" not in trigger


def _site(text: str, project: str, failure: Json) -> Json:
    """It was a bare string, whatever it named."""
    for cause in _NAMED_CAUSES:
        if found := re.fullmatch(cause.format(node=r"(?P<node>\w+)"), text):
            return {"type": "NamedCause", "machinery": cause, "node": found.groupdict().get("node", "")}
    if project in (failure["backend"], "undetermined"):
        return {"type": "Node", "name": text}
    return {"type": "Function" if project == "exporter" or failure["raised_in"] else "Pass", "name": text}


def digest(program: Program) -> str:
    """A hash of Python's `repr` of the types as they were then."""
    leaves = [
        f"Leaf(name={leaf.name!r}, value={_text(leaf.value)}, kind={leaf.kind!r},"
        f" dynamic_axes={leaf.dynamic_axes!r}, more_values={_text(leaf.more_values)})"
        for leaf in program.leaves
    ]
    calls = [
        f"Call(op={call.op!r}, spelling={call.spelling!r}, args={_text(call.args)}, kwargs={_text(call.kwargs)},"
        f" results={call.results!r}, unpacks={call.unpacks!r})"
        for call in program.calls
    ]
    return hashlib.sha256(_tuple([_tuple(leaves), _tuple(calls), repr(program.outputs)]).encode()).hexdigest()


def _text(value: Arg) -> str:
    match value:
        case Tensor():
            return f"Tensor({value.dtype}, {value.shape}, {value.digest})"
        case Ref(name):
            return f"Ref(name={name!r})"
        case DType(name):
            return f"DType(name={name!r})"
        case slice():
            return f"slice({_text(value.start)}, {_text(value.stop)}, {_text(value.step)})"
        case list():
            return f"[{', '.join(map(_text, value))}]"
        case tuple():
            return _tuple([_text(item) for item in value])
    return repr(value)


def _tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
