"""Compiles and runs an ONNX model with torch-mlir. This file is also the text of the repro script."""

import ctypes
import re
from collections.abc import Mapping
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np
import onnx
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.execution_engine import ExecutionEngine
from torch_mlir.extras import onnx_importer
from torch_mlir.passmanager import PassManager

IMPORT, TO_TORCH, LOWERING, RUN = "import", "ONNX to torch", "lowering", "run"

# torch-mlir's work ends at linalg. The wheel ships these passes, but no pipeline that leads on to machine code.
TO_LLVM = """
    func.func(linalg-generalize-named-ops), convert-shape-to-std,
    func.func(refback-generalize-tensor-pad, refback-generalize-tensor-concat, tm-tensor-bufferize),
    one-shot-bufferize{copy-before-write bufferize-function-boundaries
                       function-boundary-type-conversion=identity-layout-map},
    refback-mlprogram-bufferize, buffer-deallocation-pipeline, convert-bufferization-to-memref,
    func.func(tm-tensor-to-loops, refback-munge-memref-copy, convert-linalg-to-loops),
    expand-strided-metadata, lower-affine, generate-runtime-verification{verbose-level=0}, convert-scf-to-cf,
    convert-math-to-funcs, convert-math-to-llvm, convert-math-to-libm, func.func(arith-expand{include-bf16=true}),
    expand-strided-metadata, lower-affine, convert-scf-to-cf, finalize-memref-to-llvm, convert-arith-to-llvm,
    convert-index-to-llvm, convert-func-to-llvm, convert-cf-to-llvm, convert-complex-to-llvm, convert-ub-to-llvm,
    reconcile-unrealized-casts
"""
DTYPES = {"i1": "bool", "bf16": "bfloat16"} | {
    f"{short}{bits}": f"{name}{bits}"
    for short, name in (("f", "float"), ("si", "int"), ("ui", "uint"))
    for bits in (8, 16, 32, 64)
    if (short, bits) != ("f", 8)
}


class StageError(RuntimeError):
    def __init__(self, stage: str, reason: object, module: Any = None) -> None:
        super().__init__(f"{stage}: {reason}")
        self.stage, self.reason, self.module = stage, str(reason), module


def import_model(model: bytes) -> Any:
    proto = onnx.shape_inference.infer_shapes(onnx.load_from_string(model), data_prop=True)  # as its own tool does
    graph = proto.graph
    graph.name = "main"
    outputs = {value.name for value in graph.output}
    for value in [value for value in graph.value_info if value.name in outputs]:
        graph.value_info.remove(value)  # a second, vaguer type for an output would not verify
    for node in graph.node:
        node.name = node.op_type  # a diagnostic points at the name
    context = ir.Context()
    context.enable_multithreading(False)
    torch_dialect.register_dialect(context)
    try:
        info = onnx_importer.ModelInfo(proto)
        module = info.create_module(context)
        onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
        module.operation.verify()
    except MemoryError:
        raise
    except Exception as error:
        raise StageError(IMPORT, error) from error
    return module


def apply(module: Any, stage: str, pipeline: str) -> None:
    passes = PassManager.parse(f"builtin.module({' '.join(pipeline.split())})", module.context)
    try:
        passes.run(module.operation)
    except ir.MLIRError as error:
        raise StageError(stage, error, module) from error


def to_torch(model: bytes) -> Any:
    module = import_model(model)
    apply(module, TO_TORCH, "torch-onnx-to-torch-backend-pipeline")
    return module


def to_linalg(model: bytes) -> tuple[Any, list[str]]:
    """The module, and its outputs' dtypes: linalg's integers have no sign."""
    module = to_torch(model)
    elements = [re.sub(r".*,|>", "", str(result)) for result in main_of(module).type.results]
    apply(module, LOWERING, "torch-backend-to-linalg-on-tensors-backend-pipeline")
    return module, [DTYPES.get(element, "") for element in elements]


def main_of(module: Any) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def memref(rank: int) -> Any:
    pointers = [("allocated", ctypes.c_void_p), ("data", ctypes.c_void_p), ("offset", ctypes.c_int64)]
    layout = [("shape", ctypes.c_int64 * rank), ("strides", ctypes.c_int64 * rank)]
    return type("MemRef", (ctypes.Structure,), {"_fields_": pointers + layout})


def return_instead_of_aborting(module: Any) -> None:
    """A failed assertion prints its message and aborts. Keep the message and the process."""
    function = main_of(module)
    signature = str(function.attributes["function_type"])
    result = ir.Type.parse(signature.replace("func<", "", 1).rpartition(" (")[0], module.context)
    for block in function.regions[0].blocks:
        *body, last = block.operations
        if last.operation.name == "llvm.unreachable":
            with ir.InsertionPoint(last), last.location:
                ir.Operation.create("llvm.return", operands=ir.Operation.create("llvm.mlir.zero", [result]).results)
            last.erase()
            body[-1].erase()


@ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)
def to_bfloat16(number: float) -> float:
    """LLVM calls this on some processors, and the wheel lacks it. The result goes in a float's low bits."""
    return float(np.array([number, 0], "bfloat16").view(np.float32)[0])


def execute(module: Any, dtypes: list[str], inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Raises NotImplementedError where the way on from linalg fails, which is not torch-mlir's to answer for."""
    if not all(dtypes):
        raise NotImplementedError("an output is not a tensor of real numbers")
    function = main_of(module)
    function.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get(module.context)
    fields = [(f"output{i}", memref(result.rank)) for i, result in enumerate(function.type.results)]
    try:
        apply(module, RUN, TO_LLVM)
    except StageError as error:
        raise NotImplementedError(f"no way from linalg to machine code: {error.reason}") from error
    return_instead_of_aborting(module)
    complaints: list[bytes] = []
    puts = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(complaints.append)
    try:
        engine = ExecutionEngine(module, opt_level=0)
        engine.raw_register_runtime("puts", ctypes.cast(puts, ctypes.c_void_p))
        engine.raw_register_runtime("__truncsfbf2", ctypes.cast(to_bfloat16, ctypes.c_void_p))
        engine.lookup("main")
    except RuntimeError as error:
        raise NotImplementedError(f"the compiled code does not load: {error}") from error

    arrays = [np.array(array, order="C") for array in inputs]
    arguments = [
        memref(x.ndim)(x.ctypes.data, x.ctypes.data, 0, x.shape, tuple(step // x.itemsize for step in x.strides))
        for x in arrays
    ]
    results = type("Results", (ctypes.Structure,), {"_fields_": fields})()
    engine.invoke("main", *(ctypes.pointer(ctypes.pointer(each)) for each in [results, *arguments]))
    if complaints:
        raise StageError(RUN, complaints[0].decode())
    buffers = [getattr(results, name) for name, _ in fields]
    outputs = [to_array(buffer, dtype) for buffer, dtype in zip(buffers, dtypes, strict=True)]
    for address in {buffer.allocated for buffer in buffers}:  # they are the caller's, and outputs may share one
        ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return outputs


def to_array(result: Any, dtype: str) -> np.ndarray:
    if min(result.shape, default=0) < 0:
        raise StageError(RUN, "an output has a negative size")
    array = np.empty(tuple(result.shape), dtype)
    ctypes.memmove(array.ctypes.data, result.data, array.nbytes)
    return np.asarray(array.view(np.uint8) & 1, bool) if dtype == "bool" else array  # only one bit is defined


def inputs_of(model: bytes, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    graph = onnx.load_from_string(model).graph
    weights = {tensor.name for tensor in graph.initializer}
    return [feeds[value.name] for value in graph.input if value.name not in weights]


def run(model: bytes, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    module, dtypes = to_linalg(model)
    return execute(module, dtypes, inputs_of(model, feeds))
