"""torch-mlir's ONNX importer, lowered and run on the CPU."""

import contextlib
import importlib
import importlib.metadata
from pathlib import Path

import onnx
import onnx.parser

from oracles import messages
from oracles.backends.base import Result
from oracles.backends.standalone import StandaloneBackend
from oracles.backends.torch_mlir import errors
from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds, Output


class TorchMlir(StandaloneBackend):
    name = "torch-mlir"
    install = 'pip install ".[torch-mlir]"'
    cost = 150.0
    driver_module, library = f"{__package__}.driver", "torch_mlir"

    def installation(self) -> Installation:
        return Installation(_version(), str(Path(self.driver.ir.__file__).parent), Depth.CPU)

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
