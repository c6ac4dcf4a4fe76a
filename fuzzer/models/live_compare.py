"""`fuzz compare` for a test."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from fuzzer.models.compare import ComparisonReader, comparer, tolerance_of
from fuzzer.models.files import Reader
from fuzzer.models.in_process import as_a_script, as_a_worker, raise_on_a_bug, toolchain_here
from fuzzer.models.input_search import Budget
from fuzzer.models.rows import Row, rows_of
from oracles.cases import BadInput, Script


def assert_matches(
    expected: Any,
    actual: str | os.PathLike[str],
    inputs: Any = None,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    backends: Sequence[str] = ("onnxruntime",),
    dynamic_axes: Any = None,
    dynamic_shapes: Any = None,
    search: bool = True,
) -> list[Row]:
    """Hold an ONNX file against its original, and give the rows of `fuzz compare --json`. A bug raises `BugFound`.

    `expected` is a module or a function, with its example as `inputs`; or a path that the command takes, and `inputs`
    perhaps that of an .npz file. It all runs in this process, so a crash of the runtime ends that.
    """
    __tracebackhide__ = True
    with as_a_worker() as worker, ExitStack() as stack:
        original: str | Script
        if not _is_a_path(actual):
            raise BadInput(f"`actual` must be the path of an .onnx file, not a {type(actual).__name__}")
        if _is_a_path(expected):
            if dynamic_axes or dynamic_shapes or not (inputs is None or _is_a_path(inputs)):
                raise BadInput("a file brings its own axes, and takes as `inputs` only the path of an .npz file")
            original, npz = os.fspath(expected), inputs and os.path.abspath(inputs)
        elif inputs is None:
            raise BadInput("a model needs an example: give `inputs`, as a tuple or a dict of keyword arguments")
        else:
            names = {
                "model": expected,
                "inputs": inputs,
                "dynamic_axes": dynamic_axes,
                "dynamic_shapes": dynamic_shapes,
            }
            original, npz = stack.enter_context(as_a_script(names)), None
        toolchain = toolchain_here((backends,) if isinstance(backends, str) else tuple(backends))
        reader = ComparisonReader(original, Reader(toolchain.inventory, inputs=npz), tolerance_of(atol, rtol))
        checked = comparer(toolchain, Budget() if search else None).check(worker, os.fspath(actual), reader.read)
    raise_on_a_bug(checked)
    return rows_of(checked)


def _is_a_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
