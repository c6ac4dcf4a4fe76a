"""ONNX Runtime on the CPU."""

import ctypes
import importlib.metadata
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

import numpy as np
import onnx
import onnxruntime as ort

from generators.origins import raise_if_ours
from oracles import messages
from oracles.backends.base import Backend, Failed, Refused, Result
from oracles.backends.onnxruntime_passes import passes_for, passes_that_fire
from oracles.cache import Recent
from oracles.onnx_graphs import weights
from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds, Output

T = TypeVar("T")

_SOURCE_LOCATION = re.compile(r"\S+\.(cc|cpp|h):\d+ ([^(]*\S\(.*?\) ?(const)? ?(\[with .*?\] )?(?=[\w!(])|[\w:<>]+ )")

_KEPT_SESSIONS = 3  # with the optimizer off, with it on, and one that shows the values inside the model
_KEPT_BYTES = 4 << 30  # of weights, most of which a session copies into a layout of its own

# By backend, and apart for large models: the many small pieces that are cut from one must not push it out.
_sessions: dict[tuple[Backend, bool], Recent[ort.InferenceSession | Exception]] = defaultdict(
    lambda: Recent(_KEPT_SESSIONS)
)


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
    quotes_its_errors = True
    takes_weights_aside = hasattr(ort.SessionOptions, "add_external_initializers_from_files_in_memory")
    depth = Depth.CPU
    providers: tuple[object, ...] = ("CPUExecutionProvider",)
    settings: tuple[tuple[str, str], ...] = ()

    def probe(self) -> Installation:
        builds = sorted(set(importlib.metadata.packages_distributions().get("onnxruntime", ())))
        return Installation(ort.__version__, ort.__path__[0], self.depth, overwriting_warning(builds))

    def run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> Result:
        return self._run(model, feeds, optimize, [])

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        return passes_for(self.providers)

    def passes_that_fire(self, model: onnx.ModelProto) -> Collection[str]:
        is_cheap = len(model.graph.node) > 1 and not weights.bytes_aside(model)
        return passes_that_fire(model.SerializeToString(), self.providers) if is_cheap else ()

    def run_without(self, model: onnx.ModelProto, feeds: Feeds, skipped_pass: str) -> Result:
        return self._run(model, feeds, True, [skipped_pass])

    def option_without(self, skipped_pass: str) -> str:
        if skipped_pass:
            return f"onnxruntime.InferenceSession(..., disabled_optimizers=[{skipped_pass!r}])"
        return f"session_options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{_level(False)}"

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        values = [*model.graph.input, *model.graph.output]
        raw = any(value.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 for value in values)
        helper = inspect.getsource(run_session).replace("  # type: ignore[no-untyped-def]", "")
        choosing, keywords = self._choice_of_providers()
        lines = [
            "import onnxruntime as ort\n\n",
            *(["import ctypes\n\n", helper + "\n"] if raw else []),
            "def run(model, feeds):",
            "    options = ort.SessionOptions()",
            f"    options.graph_optimization_level = ort.GraphOptimizationLevel.{_level(optimize)}",
            *(f"    options.add_session_config_entry{setting!r}" for setting in self.settings),
            *choosing,
            "    try:",
            f"        session = ort.InferenceSession(model, options, {keywords})",
            f"        return {'run_session(session, feeds)' if raw else 'session.run(None, feeds)'}",
            "    except Exception as error:",
            "        raise RuntimeError(error) from error",
        ]
        return "\n".join(lines) + "\n"

    def _run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool, disabled: list[str]) -> Result:
        arrays = self._guarded(lambda: run_session(self._session(model, optimize, disabled), feeds))
        return Result([Output.of(array) for array in arrays], self.depth)

    def _guarded(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except Exception as error:
            if not _raised_by_runtime(error):
                raise
            raise_if_ours(error)
            message = tidy_message(str(error))
            raise (Refused if is_gap(str(error)) else Failed)(message, self.depth) from error

    def _session(self, model: onnx.ModelProto, optimize: bool, disabled: list[str]) -> ort.InferenceSession:
        """The last few are kept for further sets of inputs, and so is an error in the place of one."""
        data, size = model.SerializeToString(), weights.bytes_aside(model)
        kept = _sessions[self, size >= weights.LARGE_MODEL_BYTES]

        def attempt() -> "ort.InferenceSession | Exception":
            kept.drop_all_but(max(min(_KEPT_SESSIONS, _KEPT_BYTES // max(size, 1)) - 1, 0))
            try:
                return self._new_session(data, weights.files_of(model), optimize, disabled)
            except Exception as error:
                return error

        session = kept.fetch((data, optimize, tuple(disabled)), attempt)
        if isinstance(session, Exception):
            raise session
        return session

    def _new_session(
        self, model: bytes, files: Mapping[str, memoryview], optimize: bool, disabled: list[str]
    ) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _level(optimize))
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        for key, value in self.settings:
            options.add_session_config_entry(key, value)
        if files:
            options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
            contents = list(files.values())
            options.add_external_initializers_from_files_in_memory(list(files), contents, list(map(len, contents)))
        providers = self._choose_providers(options)
        session = ort.InferenceSession(model, options, providers, disabled_optimizers=disabled, enable_fallback=0)
        self._check_placement(session, model, optimize)
        return session

    def _choose_providers(self, options: ort.SessionOptions) -> list[object] | None:
        """None for one that is chosen through the options."""
        return list(self.providers)

    def _choice_of_providers(self) -> tuple[list[str], str]:
        """The same for a script: lines that come before the session, and its keywords."""
        # Or a failure of another provider would be tried again on the CPU.
        fallback = "" if self.depth is Depth.CPU else ", enable_fallback=0"
        return [], f"providers={list(self.providers)!r}{fallback}"

    def _check_placement(self, session: ort.InferenceSession, model: bytes, optimize: bool) -> None:
        """The CPU provider is always there, and has all the nodes."""


def forget_sessions() -> None:
    """The next run builds its session anew: what is wrong in one session need not be in the next."""
    _sessions.clear()


def overwriting_warning(builds: Sequence[str]) -> str:
    if len(builds) < 2:
        return ""
    return f"{' and '.join(builds)} overwrite each other's files: uninstall all of them, then install one"


def is_gap(message: str) -> bool:
    named_limits = (
        "official released onnx opset",
        "is not a registered function/op",
        "is not defined for",
        "should be smaller than",
        "!node_provider_type.empty()",  # no provider has a kernel for it
    )
    return messages.is_refusal(message) or any(limit in message for limit in named_limits)


def tidy_message(message: str) -> str:
    """Without the status code, the node's name, the C++ signature and the machine, which differ for one bug."""
    message = re.sub(r" ?; (GPU|hostname|file|line)=[^;]*?(?= ?;|$)", "", message)
    message = re.sub(r"^.*\[ONNXRuntimeError\] : \d+ : \w+ : ", "", message)
    message = re.sub(
        r"Non-zero status code returned while running (\w+) node\. Name:'.*?' Status Message:", r"\1:", message
    )
    return messages.first_line(_SOURCE_LOCATION.sub("", " ".join(message.split())))


def _raised_by_runtime(error: Exception) -> bool:
    return type(error).__module__.startswith("onnxruntime") or type(error) is RuntimeError


def _level(optimize: bool) -> str:
    return "ORT_ENABLE_ALL" if optimize else "ORT_DISABLE_ALL"
