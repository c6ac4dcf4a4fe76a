"""ONNX Runtime's CUDA provider."""

import contextlib
import functools
import io
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

from oracles import messages
from oracles.backends.base import Failed, Refused, Result, Unavailable
from oracles.backends.onnxruntime_providers import OtherProvider
from oracles.backends.tensorrt.library import has_gpu
from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds, Output

CUDA = "CUDAExecutionProvider"

_TRIAL = '<ir_version: 8, opset_import: ["": 17]> trial (float[1, 1, 2, 2] x) => (float[1, 1, ?, ?] y) {{ y = {} }}'

# A provider that does not load costs only a warning, and the model then runs on the CPU.
_REQUIRE_CUDA = f"""

ort.preload_dlls()
trial = onnx.parser.parse_model({_TRIAL.format("Neg(x)")!r})
if {CUDA!r} not in ort.InferenceSession(trial.SerializeToString(), providers=[{CUDA!r}]).get_providers():
    raise NotImplementedError("ONNX Runtime's CUDA provider does not load on this machine")
"""


def _preload_libraries() -> str:
    """The provider does not find pip's CUDA libraries by itself. Returns the first complaint, if there is one."""
    with contextlib.redirect_stdout(io.StringIO()) as complaints:
        ort.preload_dlls()
    return messages.first_line(complaints.getvalue())


def _is_out_of_memory(message: str) -> bool:
    return any(words in message for words in ("out of memory", "Failed to allocate memory", "STATUS_ALLOC_FAILED"))


class OnnxRuntimeCuda(OtherProvider):
    name = "onnxruntime-cuda"
    provider, label = CUDA, "CUDA"
    # The two packages share their files, so removing one breaks the other.
    install = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"
    cost = 30.0
    depth = Depth.GPU
    providers = ((CUDA, {"use_tf32": "0"}),)

    def probe(self) -> Installation:
        return self._installation

    @functools.cached_property
    def _installation(self) -> Installation:
        if CUDA not in ort.get_available_providers():
            raise Unavailable("this build of onnxruntime has no CUDA provider")
        self._require_placement_info()
        if not has_gpu():
            raise Unavailable(f"{self.name} needs an NVIDIA GPU, and there is none")
        complaint = _preload_libraries()
        if problem := self._problem_with("Neg(x)"):
            raise Unavailable(f"its CUDA provider does not work here: {complaint or problem}")
        installation = super().probe()
        # cuDNN is loaded only when a node needs it, and without it each such node looks like a gap.
        if problem := self._problem_with("Conv(x, x)"):
            warnings = [installation.warning, f"the ops that need cuDNN do not run: {problem}"]
            return replace(installation, warning="; ".join(filter(None, warnings)))
        return installation

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        return super().script(model, feeds, optimize) + _REQUIRE_CUDA

    def _problem_with(self, call: str) -> str:
        model = onnx.parser.parse_model(_TRIAL.format(call))
        try:
            super()._run(model, {"x": np.ones((1, 1, 2, 2), np.float32)}, False, [])
        except (Refused, Failed, Unavailable) as error:
            return str(error)
        return ""

    def _run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool, disabled: list[str]) -> Result:
        self.probe()  # each process loads the libraries for itself
        try:
            return super()._run(model, feeds, optimize, disabled)
        except Failed as error:
            if not _is_out_of_memory(str(error)):
                raise
            # Others may be using the GPU too. A refusal of only the optimized model would count as a bug.
            if optimize:
                return Result([Output("", None) for _ in model.graph.output], self.depth, "the GPU is out of memory")
            raise Refused(f"out of memory: {error}", self.depth) from error
