"""What people do to an exported file before they ship it, with ONNX Runtime's own tools."""

import copy
import tempfile
from functools import partial
from pathlib import Path

import onnx
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


def through_files(tool, model):
    with tempfile.TemporaryDirectory() as folder:
        source, target = str(Path(folder, "in.onnx")), str(Path(folder, "out.onnx"))
        onnx.save(model, source)
        tool(source, target)
        return onnx.load(target)


def fused(model, samples):
    def optimize(source, target):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath, options.log_severity_level = target, 4
        ort.InferenceSession(source, options)

    return through_files(optimize, model)


def float16(model, samples):
    converted = OnnxModel(copy.deepcopy(model))
    converted.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    return converted.model


def dynamic(model, samples):
    return through_files(partial(quantization.quantize_dynamic, weight_type=quantization.QuantType.QUInt8), model)


def static(model, samples, **options):
    # Additive masks leave no range for anything else, so those who ship transformers quantize the products alone.
    has_masks = any(node.op_type == "Softmax" for node in model.graph.node)
    ops = ["MatMul", "Gemm", "Conv"] if has_masks else None
    reader = Samples(samples)
    tool = partial(quantization.quantize_static, calibration_data_reader=reader, op_types_to_quantize=ops, **options)
    return through_files(tool, model)


def four_bits(model, samples):
    quantizer = MatMulNBitsQuantizer(copy.deepcopy(model), block_size=16)
    quantizer.process()
    return quantizer.model.model


CONVERSIONS = {
    "float32": fused,
    "float16": float16,
    "dynamic": dynamic,
    "static": partial(static, per_channel=True),
    "operators": partial(
        static, quant_format=quantization.QuantFormat.QOperator, activation_type=quantization.QuantType.QUInt8
    ),
    "4-bit": four_bits,
}
