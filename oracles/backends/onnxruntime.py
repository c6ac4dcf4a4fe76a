"""ONNX Runtime, on the CPU and on CUDA."""

import ctypes
import importlib.metadata
import inspect
import re
from collections.abc import Sequence

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

from oracles import messages
from oracles.backends.base import Backend, Failed, Refused, Result, Unavailable
from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds, Output

# ONNX Runtime cannot list its passes, and ignores a name that it does not have. Fusions come before the passes that
# may merely prepare the ground for them, and rules before the transformers that hold them.
_PASSES = """
    DivMulFusion FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion
    Pad_Fusion MatMul_BatchNormalization_Fusion GemmActivationFusion ConvActivationFusion ConvAddActivationFusion
    AttentionFusion EmbedLayerNormFusion SkipLayerNormFusion BiasGeluFusion BiasSoftmaxFusion BiasDropoutFusion
    FastGeluFusion QuickGeluFusion GeluFusionL1 GeluFusionL2 LayerNormFusionL1 LayerNormFusionL2
    SimplifiedLayerNormFusion GatherSliceToSplitFusion GatherToSliceFusion MatMulActivationFusion MatMulScaleFusion
    MatmulTransposeFusion MatMulAddFusion ReshapeFusion FuseFp16InitializerToFp32NodeTransformer NchwcTransformer
    NhwcTransformer TransposeOptimizer TransposeOptimizer_CPUExecutionProvider NoopElimination EliminateSlice
    ExpandElimination UnsqueezeElimination PreShapeNodeElimination CastChainElimination CastElimination
    EliminateDropout EliminateIdentity CommonSubexpressionElimination ConstantSharing ConstantFolding
    Level1_RuleBasedTransformer Level2_RuleBasedTransformer
""".split()  # noqa: SIM905

_TRIAL = '<ir_version: 8, opset_import: ["": 17]> trial (float[2] x) => (float[2] y) { y = Neg(x) }'
_SOURCE_LOCATION = re.compile(r"\S+\.(cc|cpp|h):\d+ ([^(]*\S\(.*?\) ?(const)? ?(\[with .*?\] )?(?=[\w!(])|[\w:<>]+ )")


def run_session(session, feeds):  # type: ignore[no-untyped-def]
    # NumPy has no bfloat16 of its own, so tensors cross as raw bytes.
    values = {
        name: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.int16), onnx.TensorProto.BFLOAT16)
        if array.dtype.name == "bfloat16"
        else ort.OrtValue.ortvalue_from_numpy(array)
        for name, array in feeds.items()
    }
    outputs = []
    for value in session.run_with_ort_values(None, values):
        if value.element_type() == onnx.TensorProto.BFLOAT16:
            data = ctypes.string_at(value.data_ptr(), 2 * int(np.prod(value.shape())))
            outputs.append(np.frombuffer(data, "bfloat16").reshape(value.shape()))
        else:
            outputs.append(value.numpy().copy())
    return outputs


class OnnxRuntime(Backend):
    name = "onnxruntime"
    install = "pip install onnxruntime"
    cost = 2.0
    by_default = True
    has_optimizer = True
    depth = Depth.CPU
    providers: tuple[object, ...] = ("CPUExecutionProvider",)
    settings: tuple[tuple[str, str], ...] = ()
    _last: tuple[object, ort.InferenceSession] | None = None

    def probe(self) -> Installation:
        builds = sorted(set(importlib.metadata.packages_distributions().get("onnxruntime", ())))
        return Installation(ort.__version__, ort.__path__[0], self.depth, overwriting_warning(builds))

    def run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> Result:
        return self._run(model, feeds, optimize, [])

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        return _PASSES

    def run_without(self, model: onnx.ModelProto, feeds: Feeds, skipped_pass: str) -> Result:
        return self._run(model, feeds, True, [skipped_pass])

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        values = [*model.graph.input, *model.graph.output]
        raw = any(value.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 for value in values)
        helper = inspect.getsource(run_session).replace("  # type: ignore[no-untyped-def]", "")
        lines = [
            "import onnxruntime as ort\n\n",
            *(["import ctypes\n\n", helper + "\n"] if raw else []),
            "def run(model, feeds):",
            "    options = ort.SessionOptions()",
            f"    options.graph_optimization_level = ort.GraphOptimizationLevel.{_level(optimize)}",
            *(f"    options.add_session_config_entry{setting!r}" for setting in self.settings),
            "    try:",
            f"        session = ort.InferenceSession(model, options, providers={list(self.providers)!r})",
            f"        return {'run_session(session, feeds)' if raw else 'session.run(None, feeds)'}",
            "    except Exception as error:",
            "        raise RuntimeError(error) from error",
        ]
        return "\n".join(lines) + "\n"

    def _run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool, disabled: list[str]) -> Result:
        try:
            arrays = run_session(self._session(model.SerializeToString(), optimize, disabled), feeds)
        except Exception as error:
            if not _raised_by_runtime(error):
                raise
            message = tidy_message(str(error))
            raise (Refused if is_gap(str(error)) else Failed)(message, self.depth) from error
        return Result([Output.of(array) for array in arrays], self.depth)

    def _session(self, model: bytes, optimize: bool, disabled: list[str]) -> ort.InferenceSession:
        """The last one is kept, for further sets of inputs."""
        if self._last is None or self._last[0] != (model, optimize, disabled):
            options = ort.SessionOptions()
            options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _level(optimize))
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            options.log_severity_level = 4
            for key, value in self.settings:
                options.add_session_config_entry(key, value)
            providers = list(self.providers)
            session = ort.InferenceSession(model, options, providers, disabled_optimizers=disabled, enable_fallback=0)
            self._require_provider(session)
            self._last = (model, optimize, disabled), session
        return self._last[1]

    def _require_provider(self, session: ort.InferenceSession) -> None:
        """The CPU provider is always there."""


class OnnxRuntimeCuda(OnnxRuntime):
    name = "onnxruntime-cuda"
    install = "pip uninstall onnxruntime && pip install onnxruntime-gpu"
    cost = 30.0
    by_default = False
    depth = Depth.GPU
    providers = (("CUDAExecutionProvider", {"use_tf32": "0"}),)
    settings = (("session.disable_cpu_ep_fallback", "1"),)

    def probe(self) -> Installation:
        if "CUDAExecutionProvider" not in ort.get_available_providers():
            raise Unavailable("this build of onnxruntime has no CUDA provider")
        # Without a GPU or its libraries, every model would look like one that the provider refuses.
        try:
            self.run(onnx.parser.parse_model(_TRIAL), {"x": np.ones(2, np.float32)})
        except (Refused, Failed) as error:
            raise Unavailable(f"its CUDA provider does not work here: {error}") from error
        return super().probe()

    def _require_provider(self, session: ort.InferenceSession) -> None:
        # A provider that fails to load costs only a warning.
        if session.get_providers()[0] != "CUDAExecutionProvider":
            raise Unavailable("ONNX Runtime could not load its CUDA provider and fell back to the CPU")


def overwriting_warning(builds: Sequence[str]) -> str:
    if len(builds) < 2:
        return ""
    return f"{' and '.join(builds)} overwrite each other's files: uninstall all of them, then install one"


def is_gap(message: str) -> bool:
    named_limits = (
        "fallback to CPU EP has been explicitly disabled",
        "official released onnx opset",
        "is not a registered function/op",
    )
    return messages.is_refusal(message) or any(limit in message for limit in named_limits)


def tidy_message(message: str) -> str:
    """Without the status code, the node's name and the C++ signature, which differ from build to build."""
    message = re.sub(r"^.*\[ONNXRuntimeError\] : \d+ : \w+ : ", "", message)
    message = re.sub(
        r"Non-zero status code returned while running (\w+) node\. Name:'.*?' Status Message:", r"\1:", message
    )
    return messages.first_line(_SOURCE_LOCATION.sub("", " ".join(message.split())))


def _raised_by_runtime(error: Exception) -> bool:
    return type(error).__module__.startswith("onnxruntime") or type(error) is RuntimeError


def _level(optimize: bool) -> str:
    return "ORT_ENABLE_ALL" if optimize else "ORT_DISABLE_ALL"
