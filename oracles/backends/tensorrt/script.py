"""Write the TensorRT half of a repro script out of this package's own source, so that there is no second copy."""

import ast
import functools
import inspect
import subprocess
import sys
from collections.abc import Iterable

from oracles.backends.base import ShapeRanges
from oracles.backends.tensorrt import evaluator, gpu, library, network
from oracles.backends.tensorrt.layers import RULES, common, control, movement, pointwise, reductions, windows

# Each comes after those it imports.
MODULES = (library, network, gpu, evaluator, common, pointwise, movement, reductions, windows, control)

# A fix will bring layers that the faulty network does not have, and the script should still see it.
_LIKELY_KINDS = frozenset({"CAST", "CONSTANT", "ELEMENTWISE", "IDENTITY", "SELECT", "SHUFFLE", "UNARY"})

_START = """
def run(model: bytes, feeds: dict) -> list[np.ndarray]:
    global VALUES_KNOWN, SHAPES_KNOWN
    try:
        shared_builder(trt)
    except TensorRTError as error:
        raise NotImplementedError(f"TensorRT does not start on this machine: {{error}}") from None
    parsed = Parsed(trt, model, feeds)
    try:
        plan = parsed.build(has_gpu(){ranges})
    finally:
        network = read_network(parsed)
        print(f"TensorRT {{trt.__version__}} parsed the model as:\\n{{describe(network)}}\\n")
    if has_gpu():
        try:
            outputs = run_engine(parsed, plan)
        except (ImportError, OSError) as error:
            print(f"Polygraphy cannot run the engine: {{error}}")
        except TensorRTError as error:
            if {on_gpu}:
                raise
            print(f"The engine does not run on this GPU: {{error}}")
        else:
            print("The engine ran on the GPU.")
            VALUES_KNOWN, SHAPES_KNOWN = {gpu_values}, True
            return outputs
"""
_NEEDS_GPU = """\
    raise NotImplementedError("this was seen on a GPU, and needs one")
"""
_EVALUATE = """\
    print("These layers are evaluated on the CPU by TensorRT's documented semantics; nothing ran on a GPU.")
    try:
        evaluated = Evaluator(network, {rules}).outputs()
    except NoVerdict as reason:
        raise NotImplementedError(str(reason)) from None
    if all(isinstance(values, NoVerdict) for values in evaluated):
        raise NotImplementedError(str(evaluated[0]))
    outputs = []
    for index, (out, values) in enumerate(zip(network.outputs, evaluated)):
        if isinstance(values, NoVerdict):
            SHAPES_KNOWN &= out.shape is not None and None not in out.shape
            zeros = np.zeros([n or 0 for n in out.shape or ()], numpy_dtype(out.dtype))
            values = Values(zeros, np.ones(zeros.shape, bool), str(values))
        if values.unknown.any():
            print(f"In output {{index}}, {{values.unknown.sum()}} elements are shown as 0: {{values.reason}}.")
        UNKNOWN[index] = values.unknown
        outputs.append(values.array)
    return outputs
"""
_TYPES_ONLY = """\
    print("Nothing ran: these zeros only carry the dtypes and shapes of the network's outputs.")
    SHAPES_KNOWN = all(out.shape is not None and None not in out.shape for out in network.outputs)
    return [np.zeros([n or 0 for n in out.shape or ()], numpy_dtype(out.dtype)) for out in network.outputs]
"""

_PARSE = """\
import sys, {module} as trt
log = trt.Logger()
builder = trt.Builder(log)
typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
network = builder.create_network(0 if typed is None else 1 << int(typed))
print("ready", flush=True)
trt.OnnxParser(network, log).parse(sys.stdin.buffer.read())
"""


def parser_survives(module: str, model: bytes, seconds: float = 10) -> bool:
    """Try it in another process, since a model that kills the parser needs its script too."""
    command = [sys.executable, "-P", "-c", _PARSE.format(module=module)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout is not None
        child.stdout.readline()  # starting CUDA and a builder takes seconds, which are not the parser's
        try:
            child.communicate(model, seconds)
        except subprocess.TimeoutExpired:
            child.kill()
            return False
    return child.returncode == 0


@functools.cache
def definitions() -> list[tuple[str, str]]:
    """Each top-level name in `MODULES` with the source that binds it, the imports first."""
    imports: dict[str, str] = {}
    bodies = []
    for module in MODULES:
        source = inspect.getsource(module)
        lines = source.splitlines()
        for node in ast.parse(source).body:
            if isinstance(node, ast.Import):
                imports |= {alias.asname or alias.name: ast.unparse(node) for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not str(node.module).startswith("oracles"):
                imports |= {alias.name: f"from {node.module} import {alias.name}" for alias in node.names}
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                first = min(each.lineno for each in [node, *node.decorator_list])
                bodies.append((node.name, "\n".join(lines[first - 1 : node.end_lineno])))
            elif isinstance(node, ast.Assign):
                bodies.append((ast.unparse(node.targets[0]), ast.unparse(node)))
    return [*sorted(imports.items(), key=lambda item: (item[1].startswith("from"), item[1])), *bodies]


def _names(source: str) -> set[str]:
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)]
    return {node.id for node in nodes if isinstance(node.ctx, ast.Load)}


def _needed_by(source: str) -> list[str]:
    sources = dict(definitions())
    needed: set[str] = set()
    waiting = _names(source)
    while waiting := (waiting & sources.keys()) - needed:
        needed |= waiting
        waiting = {name for each in waiting for name in _names(sources[each])}
    return [text for name, text in sources.items() if name in needed]


def write_script(
    module: str,
    kinds: Iterable[str] | None,
    *,
    on_gpu: bool = False,
    gpu_values: bool = True,
    ranges: ShapeRanges | None = None,
) -> str:
    """A script that evaluates these kinds of layer or, given None, reports only dtypes and shapes.

    `on_gpu` is for a result from a GPU, which the CPU can neither confirm nor clear.
    """
    if on_gpu:
        ending = _NEEDS_GPU
    elif kinds is None:
        ending = _TYPES_ONLY
    else:
        wanted = sorted(_LIKELY_KINDS.union(kinds) & RULES.keys())
        rules = ", ".join(f'"{kind}": {RULES[kind].__name__}' for kind in wanted)
        ending = _EVALUATE.format(rules=f"{{{rules}}}")
    profile = f", ranges={ {name: tuple(ends) for name, ends in ranges.items()} }" if ranges else ""
    run = _START.format(on_gpu=on_gpu, gpu_values=gpu_values, ranges=profile) + ending
    parts = _needed_by(run)
    imports = [part for part in parts if part.startswith(("import ", "from "))]
    head = "\n".join([*imports, "", f"import {module} as trt", "", f"VALUES_KNOWN = {kinds is not None}"])
    head += "\nSHAPES_KNOWN = True"
    if "UNKNOWN" in ending:
        head += "\nUNKNOWN = {}  # by output, the elements that TensorRT's documentation leaves open"
    return "\n\n\n".join([head, *parts[len(imports) :], run.lstrip("\n")])
