"""How far a plant moves the outputs, by a float64 run that uses none of the fuzzer's checks or backends."""

import copy
import ctypes
import os
import threading
from contextlib import suppress

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from benchmarks.missed_parts.plants import graphs_in

THRESHOLD = 0.01
SMALLEST_SCALE = 1e-3  # or noise around an output of zeros would count
RUN_SECONDS = 5  # a plant can make a loop endless
NARROW = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def is_float(array):
    return array.dtype.kind == "f" or array.dtype == ml_dtypes.bfloat16


def widen(model):
    model = copy.deepcopy(model)
    for graph in graphs_in(model.graph):
        del graph.value_info[:]
        for value in (*graph.input, *graph.output):
            for holder in (value.type, value.type.sequence_type.elem_type):
                if holder.tensor_type.elem_type in NARROW:
                    holder.tensor_type.elem_type = TensorProto.DOUBLE
        for tensor in graph.initializer:
            _widen_tensor(tensor)
        for node in graph.node:
            if node.op_type == "ConstantOfShape" and not node.attribute:
                node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(np.zeros(1))))
            for attribute in node.attribute:
                if attribute.type == AttributeProto.TENSOR:
                    _widen_tensor(attribute.t)
                elif attribute.name in ("to", "dtype") and attribute.i in NARROW:
                    attribute.i = TensorProto.DOUBLE
                elif attribute.name in ("value_float", "value_floats"):
                    values = np.array(helper.get_attribute_value(attribute), np.float64)
                    attribute.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(values)))
    return model


def _widen_tensor(tensor):
    if tensor.data_type in NARROW:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name))


def in_onnxruntime(model, feed_sets):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    results, run = [], ort.RunOptions()
    timer = threading.Timer(RUN_SECONDS, setattr, (run, "terminate", True))
    timer.start()
    try:
        for feeds in feed_sets:
            values = {name: _to_value(array) for name, array in feeds.items()}
            results.append([_to_array(value) for value in session.run_with_ort_values(None, values, run)])
    finally:
        timer.cancel()
    return results


def _to_value(array):
    if array.dtype == ml_dtypes.bfloat16:
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.int16), TensorProto.BFLOAT16)
    return ort.OrtValue.ortvalue_from_numpy(array)


def _to_array(value):
    if value.element_type() == TensorProto.BFLOAT16:
        data = ctypes.string_at(value.data_ptr(), 2 * int(np.prod(value.shape())))
        return np.frombuffer(data, ml_dtypes.bfloat16).reshape(value.shape())
    return value.numpy().copy()


def in_reference(model, feed_sets):
    evaluator = ReferenceEvaluator(model)
    return [[np.asarray(output) for output in evaluator.run(None, feeds)] for feeds in feed_sets]


def errors(right, other):
    """Of each element, as a share of the largest finite magnitude in `right`. Infinite for a wrong integer or bool."""
    if not is_float(right):
        return np.where(right == other, 0.0, np.inf)
    right, other = right.astype(np.float64), other.astype(np.float64)
    scale = np.abs(right[np.isfinite(right)]).max(initial=SMALLEST_SCALE)
    with np.errstate(all="ignore"):
        distance = np.abs(right - other) / scale
    return np.where(right == other, 0.0, np.where(np.isnan(distance), np.inf, distance))


def _form(results):
    return [[(output.shape, output.dtype) for output in outputs] for outputs in results]


class Yardstick:
    """Measures plants against one unplanted model. Raises if ONNX Runtime cannot run that one."""

    def __init__(self, model, feed_sets, eager):
        self._feeds, self._eager, self._wide = feed_sets, eager, widen(model)
        self._wide_feeds = [
            {name: array.astype(np.float64) if is_float(array) else array for name, array in feeds.items()}
            for feeds in feed_sets
        ]
        self._narrow = in_onnxruntime(model, feed_sets)
        self._right = {}

    def measure(self, planted):
        """The largest error and where it is, or None for a plant that is too small or too easy."""
        try:
            onnx.checker.check_model(planted, full_check=True)
            narrow = in_onnxruntime(planted, self._feeds)
        except Exception:
            return None
        if _form(narrow) != _form(self._narrow):
            return None
        # What leaves no trace at the model's own dtypes, no check could see.
        traces = [
            [errors(old, new) > 0 for old, new in zip(*pair, strict=True)]
            for pair in zip(self._narrow, narrow, strict=True)
        ]
        if not any(trace.any() for outputs in traces for trace in outputs):
            return None
        # ONNX Runtime is the faster, but lacks many float64 kernels.
        for runner in (in_onnxruntime, in_reference):
            if right := self._unplanted(runner):
                with suppress(Exception):
                    return self._largest(right, runner(widen(planted), self._wide_feeds), traces)
        return None

    def _unplanted(self, runner):
        if runner not in self._right:
            self._right[runner] = None
            with suppress(Exception):
                self._right[runner] = runner(self._wide, self._wide_feeds)
        return self._right[runner]

    def _largest(self, right, wrong, traces):
        largest, where = THRESHOLD, None
        for run, outputs in enumerate(right):
            for position, output in enumerate(outputs):
                eager, planted = self._eager[run][position], wrong[run][position]
                if not output.shape == eager.shape == planted.shape == traces[run][position].shape:
                    continue
                # Where the unplanted model and PyTorch disagree, or give NaN, there is no right value to be off from.
                counts = traces[run][position] & (errors(output, eager) <= THRESHOLD)
                off = np.where(counts, errors(output, planted), 0.0)
                if off.max(initial=0.0) > largest:
                    largest, element = off.max(), off.argmax()
                    size = f"{largest:.1%}" if largest < 100 else "far"
                    where = (
                        f"{size} off, {output.flat[element]:.6g} -> {planted.flat[element]:.6g} in {eager.dtype} "
                        f"(input set {run}, output {position}, element {element}; "
                        f"{(off > THRESHOLD).sum()} of {off.size} off)"
                    )
        return where
