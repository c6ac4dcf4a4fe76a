"""Whether a transform has kept a model's inputs and outputs, by which its callers address it."""

from collections.abc import Iterable

import onnx

from oracles.onnx_graphs import graphs
from oracles.results.failures import Failure, Flaw, Symptom, Verdict
from oracles.stages import Stage


def changed_interface(before: onnx.ModelProto, after: onnx.ModelProto) -> Failure | None:
    """The outputs' dtypes and shapes are left to a run, since a better inference may rightly declare more."""
    taken, now_taken = graphs.real_inputs(before), graphs.real_inputs(after)
    if _loses_a_name(_names(before.graph.output), _names(after.graph.output)):
        return _renamed(Flaw.OUTPUT_NAMES, "outputs", before.graph.output, after.graph.output)
    if _names(taken) != _names(now_taken):
        return _renamed(Flaw.INPUT_NAMES, "inputs", taken, now_taken)
    for old, new in zip(taken, now_taken, strict=True):
        if _declared(old) != _declared(new):
            symptom = Symptom.SHAPE if graphs.dtype_of(old) == graphs.dtype_of(new) else Symptom.DTYPE
            message = f"the input {old.name!r} was {_declared(old)}, and is {_declared(new)}"
            return Failure(Verdict.BUG, symptom, Flaw.INPUT_TYPES, message, Stage.CHECK)
    return None


def still_takes_the_feeds(before: onnx.ModelProto, after: onnx.ModelProto) -> bool:
    """Whether its values can be compared, whatever else has changed."""
    taken = {value.name: _declared(value) for value in graphs.real_inputs(before)}
    is_fed = all(taken.get(value.name) == _declared(value) for value in graphs.real_inputs(after))
    old, new = _names(before.graph.output), _names(after.graph.output)
    return is_fed and len(old) == len(new) and (old == new or sorted(old) != sorted(new))


def _loses_a_name(old: list[str], new: list[str]) -> bool:
    """A name that is there twice may be made unique."""
    return len(old) != len(new) or any(new[old.index(name)] != name for name in old)


def _renamed(flaw: Flaw, what: str, old: Iterable[onnx.ValueInfoProto], new: Iterable[onnx.ValueInfoProto]) -> Failure:
    return Failure(
        Verdict.BUG, Symptom.SHAPE, flaw, f"the {what} were {_names(old)}, and are {_names(new)}", Stage.CHECK
    )


def _names(values: Iterable[onnx.ValueInfoProto]) -> list[str]:
    return [value.name for value in values]


def _declared(value: onnx.ValueInfoProto) -> str:
    shape = graphs.shape_of(value)
    axes = "..." if shape is None else ", ".join("?" if size is None else str(size) for size in shape)
    return f"{graphs.dtype_of(value)}[{axes}]"
