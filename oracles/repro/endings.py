"""The end of a repro script: it prints what was expected and what happened, and sets the exit status."""

import re
import textwrap

from oracles.results.failures import (
    DEATHS,
    INTERFACE_FLAWS,
    STEP_ERRORS,
    Failure,
    Flaw,
    Kind,
    Limit,
    OverLimit,
    Symptom,
    Wording,
)
from oracles.stages import Stage

_TELLING_WORDS = 3
_STEP_ERROR = """\
try:
    export()
except Exception:
    if {fragment!r} not in traceback.format_exc():
        raise  # not the error that this script is about
    traceback.print_exc()
    print("expected: the {step} succeeds\\nactual:   it raises the error above")
    sys.exit(1)
print("expected: the {step} succeeds\\nactual:   it does")
"""
_INVALID = """\
try:
    onnx.checker.check_model(onnx_model, full_check=True)
except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
    print(f"expected: a valid model\\nactual:   {error}")
    sys.exit(1)
print("expected: a valid model\\nactual:   a valid model")
"""
_UNTRANSLATED = """\
left = [f"{{node.domain}}::{{node.op_type}}" for node in onnx_model.graph.node if node.op_type == {node!r}]
print(f"expected: no node is left untranslated\\nactual:   {{left or 'none is'}}")
sys.exit(1 if left else 0)
"""
_INFER = """\
del onnx_model.graph.value_info[:]  # declared types are only claims: infer them afresh
for output in onnx_model.graph.output:
    output.ClearField("type")
onnx_model = onnx.shape_inference.infer_shapes(onnx_model)
"""
_TYPE_NOT_ALLOWED = """\
graph, opset = onnx_model.graph, next(entry.version for entry in onnx_model.opset_import if not entry.domain)
codes = {{value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}}
codes.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
types = {{name: f"tensor({{onnx.TensorProto.DataType.Name(code).lower()}})" for name, code in codes.items() if code}}
wrong = []
for node in (node for node in graph.node if node.op_type == {node!r}):
    schema = onnx.defs.get_schema(node.op_type, opset)
    pairs = [*zip(schema.inputs, node.input), *zip(schema.outputs, node.output)]
    known = [(formal, types[name]) for formal, name in pairs if name in types]
    wrong += [f"{{formal.name}} is {{actual}}" for formal, actual in known if actual not in formal.types]
print(f"expected: only types that {{{node!r}}} allows\\nactual:   {{wrong or 'only those'}}")
sys.exit(1 if wrong else 0)
"""
_CLAIMED_DTYPE = """\
actual = onnx.helper.tensor_dtype_to_np_dtype(onnx_model.graph.output[{output}].type.tensor_type.elem_type)
print(f"expected: {{expected.dtype}}\\nactual:   {{actual}}")
sys.exit(0 if actual == expected.dtype else 1)
"""
_CLAIMED_SHAPE = """\
dims = onnx_model.graph.output[{output}].type.tensor_type.shape.dim
actual = [dim.dim_value if dim.HasField("dim_value") else None for dim in dims]
print(f"expected: shape {{list(expected.shape)}}\\nactual:   shape {{actual}}")
sys.exit(0 if len(actual) == expected.ndim and all(a in (e, None) for a, e in zip(actual, expected.shape)) else 1)
"""
_INTERFACE = """\
def interface(graph):
    weights = {{tensor.name for tensor in graph.initializer}}
    inputs = [value for value in graph.input if value.name not in weights]
    return {}

expected, actual = interface(original().graph), interface(onnx_model.graph)
print(f"expected: {{expected}}\\nactual:   {{actual}}")
sys.exit(0 if actual == expected else 1)
"""
_PARTS_OF_THE_INTERFACE: dict[Kind, str] = {
    Flaw.INPUT_NAMES: "[value.name for value in inputs]",
    Flaw.OUTPUT_NAMES: "[value.name for value in graph.output]",
    Flaw.INPUT_TYPES: (
        '[(one.elem_type, [dim.dim_value if dim.HasField("dim_value") else "?" for dim in one.shape.dim])\n'
        "            for one in (value.type.tensor_type for value in inputs)]"
    ),
}
_COUNT = """\
actual = len({outputs})
print(f"expected: {count} outputs\\nactual:   {{actual}} outputs")
sys.exit(0 if actual == {count} else 1)
"""
_RUN = "run(onnx_model.SerializeToString(), feeds)"
_RUNTIME_ERROR = """\
try:
    {run}
except NotImplementedError:
    raise
except RuntimeError as error:
{guard}    print(f"expected: the model runs\\nactual:   {{error}}")
    sys.exit(1)
print("expected: the model runs\\nactual:   it does")
"""
_GUARD = "raise  # not the error that this script is about"
_ONLY_ITS_OWN_ERROR = "    if not all(word in str(error) for word in {!r}):\n        " + _GUARD + "\n"
_UNLESS_REFUSED = """\
try:
    actual = {run}[{output}]
except NotImplementedError:
    raise
except RuntimeError as error:
    print(f"expected: the invalid model is refused, or computes what was meant\\nactual:   refused: {{error}}")
    sys.exit(0)
"""
_FORM = """\
print(f"expected: {{expected.{part}}}\\nactual:   {{actual.{part}}}")
sys.exit(0 if actual.{part} == expected.{part} else 1)
"""
_VALUE = """\
print(f"expected: {{expected!r}}\\nactual:   {{actual!r}}")
want, got = expected.flat[{element}], actual.flat[{element}]
print(f"At element {element}, that is {{want}} against {{got}}.")
sys.exit(0 if {is_right} else 1)
"""
_SURVIVES = """\
print("expected: a result or an error\\nactual:  ", end=" ", flush=True)
{watchdog}
try:
{action}
    print("a result")
except (ImportError, NotImplementedError):
    raise
except Exception as error:
    print(f"an error: {{error}}")
"""
_MEMORY = """\
if sys.platform == "win32":
    import psutil
    megabytes = psutil.Process().memory_info().peak_wset >> 20
else:
    import resource
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
print(f"It took {{megabytes}} MB of memory.")
sys.exit(1 if megabytes > {limit} else 0)
"""


def ending_for(failure: Failure, backend_source: str, is_quoted: bool = False) -> str:
    """Given `export` for a failure of the export; or else `onnx_model`, and `expected`, `feeds` and `run` if needed."""
    if failure.symptom in DEATHS:
        return _survival(failure)
    if failure.symptom in STEP_ERRORS:
        return _STEP_ERROR.format(step=failure.stage, fragment=_fragment(failure))
    if failure.kind in INTERFACE_FLAWS:
        return _INTERFACE.format(_PARTS_OF_THE_INTERFACE[failure.kind])
    if failure.symptom == Symptom.INVALID_MODEL:
        return _UNTRANSLATED.format(node=failure.node) if failure.kind == Flaw.UNTRANSLATED else _INVALID
    if failure.mismatch is None:
        words = _telling_words(failure) if is_quoted else []
        return _RUNTIME_ERROR.format(run=_RUN, guard=_ONLY_ITS_OWN_ERROR.format(words) if words else "")
    if failure.kind == Flaw.OUTPUT_COUNT:
        count = int(failure.mismatch.expected.split()[0])
        return _COUNT.format(outputs=_RUN if failure.backend else "onnx_model.graph.output", count=count)
    if not failure.backend:
        claim = _CLAIMED_DTYPE if failure.symptom == Symptom.DTYPE else _CLAIMED_SHAPE
        text = claim.format(output=failure.mismatch.output)
        return _INFER + text if failure.kind == Flaw.INFERRED else text
    return _difference(failure, backend_source)


def ending_for_a_type(failure: Failure) -> str:
    """For a type that a node does not allow, in a model in which ONNX's checker stops at something else."""
    return _INFER + _TYPE_NOT_ALLOWED.format(node=failure.node)


def _difference(failure: Failure, backend_source: str) -> str:
    mismatch = failure.mismatch
    assert mismatch is not None
    accepts = failure.symptom == Symptom.ACCEPTS_INVALID
    symptom = failure.difference
    text = (_UNLESS_REFUSED if accepts else "actual = {run}[{output}]\n").format(run=_RUN, output=mismatch.output)
    known = f"{symptom.upper()}S_KNOWN"  # set by a backend that does not always get as far as values
    if known in backend_source:
        text += f'if not {known}:\n    raise NotImplementedError("the {symptom}s cannot be worked out here")\n'
    if symptom != Symptom.VALUE:
        return text + _FORM.format(part=str(symptom))
    if "UNKNOWN" in backend_source:  # the elements that such a backend could not work out, by output
        text += f"if UNKNOWN and UNKNOWN[{mismatch.output}].flat[{mismatch.element}]:\n"
        text += '    raise NotImplementedError("this element cannot be worked out here")\n'
    is_right = "got == want"
    if mismatch.expected == "nan":
        is_right = "got != got"
    elif mismatch.tolerance:
        is_right += f" or abs(float(got) - float(want)) <= {mismatch.tolerance:.3g}"
    return text + _VALUE.format(element=mismatch.element, is_right=is_right)


def _survival(failure: Failure) -> str:
    action = _RUN if failure.has_model else "export()"
    if failure.stage == Stage.CHECK:
        action = "onnx.shape_inference.infer_shapes(onnx_model)\nonnx.checker.check_model(onnx_model, full_check=True)"
    watchdog, ending = "faulthandler.enable()", ""
    match failure.kind:
        case OverLimit(Limit.TIME, seconds):
            watchdog = f"faulthandler.dump_traceback_later({seconds:g}, exit=True)"
        case OverLimit(Limit.MEMORY, megabytes):
            ending = _MEMORY.format(limit=megabytes)
    return _SURVIVES.format(watchdog=watchdog, action=textwrap.indent(action, "    ")) + ending


def has_met_an_error(output: str) -> bool:
    """Given what a script has written that exits 0: for a crash or an invalid model, a clear error is a fix too."""
    return re.search(r"^actual: +(an error|refused): |^an error: ", output, re.MULTILINE) is not None


def knows_its_error(script: str) -> bool:
    """Whether it exits 1 on that error only."""
    return _GUARD in script


def _telling_words(failure: Failure) -> list[str]:
    """The longest in its wording. A backend's message is tidied, so no longer stretch need be in the error."""
    if not isinstance(failure.kind, Wording):  # the words are ours
        return []
    words = dict.fromkeys(re.findall(r"[A-Za-z]{4,}", str(failure.kind)))
    return sorted((word for word in words if word in failure.message), key=len, reverse=True)[:_TELLING_WORDS]


def _fragment(failure: Failure) -> str:
    """The longest stretch of the error's wording that does not vary."""
    pieces = (piece.strip() for piece in re.split(r"\b[NT_]\b|\[\]", str(failure.kind)))
    return (
        max((piece for piece in pieces if piece in failure.message), key=len, default="")
        or failure.message.partition(":")[0]
    )
