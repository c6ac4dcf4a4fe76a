"""The backend."""

import contextlib
import importlib
import importlib.metadata
import inspect
from pathlib import Path
from types import ModuleType

import numpy as np
import onnx
import onnx.parser

from oracles import messages
from oracles.backends.base import Backend, Feeds, Output, Result, Unavailable
from oracles.backends.torch_mlir import errors
from oracles.results.failures import Depth, Installation

_TRIAL = '<ir_version: 8, opset_import: ["": 17]> trial (float[2] x) => (float[2] y) { y = Neg(x) }'


class TorchMlir(Backend):
    name = "torch-mlir"
    install = 'pip install ".[torch-mlir]"'
    cost = 150.0

    @property
    def driver(self) -> ModuleType:
        try:
            return importlib.import_module(f"{__package__}.driver")
        except (ImportError, OSError) as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name == "torch_mlir"
            reason = "is not installed" if missing else f"does not load: {messages.summarize(error)}"
            raise Unavailable(f"{self.name} {reason}") from error

    def probe(self) -> Installation:
        driver = self.driver
        try:  # a release with another API would otherwise fail on every model
            driver.run(onnx.parser.parse_model(_TRIAL).SerializeToString(), {"x": np.ones(2, np.float32)})
        except Exception as error:
            raise Unavailable(f"{self.name} cannot run a trivial model: {messages.summarize(error)}") from error
        return Installation(_version(), str(Path(driver.ir.__file__).parent), Depth.CPU)

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        return inspect.getsource(self.driver).partition("\n\n")[2]  # without the docstring

    def run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> Result:
        driver, data = self.driver, model.SerializeToString()
        try:
            module, dtypes = driver.to_linalg(data)
            arrays = driver.execute(module, dtypes, driver.inputs_of(data, feeds))
        except driver.StageError as error:
            raise errors.classify(driver, error, model, feeds) from error
        except NotImplementedError as reason:
            return Result([Output("", None)] * len(model.graph.output), Depth.BUILD, messages.first_line(str(reason)))
        return Result([Output.of(array) for array in arrays], Depth.CPU)

    def explain(self, model: onnx.ModelProto, feeds: Feeds) -> str:
        driver = self.driver
        for stage in (driver.to_torch, driver.import_model):
            with contextlib.suppress(driver.StageError):
                return str(
                    stage(model.SerializeToString()).operation.get_asm(
                        large_elements_limit=32, large_resource_limit=256
                    )
                )
        return ""


def _version() -> str:
    try:
        return importlib.metadata.version("torch-mlir")
    except importlib.metadata.PackageNotFoundError:  # a build tree on PYTHONPATH
        return "unknown"
