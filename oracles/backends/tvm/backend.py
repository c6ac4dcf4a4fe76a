"""TVM's Relax front end, compiled for the CPU."""

import onnx
import onnx.parser

from oracles.backends.base import Result
from oracles.backends.standalone import StandaloneBackend
from oracles.backends.tvm import errors
from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds, Output


class Tvm(StandaloneBackend):
    name = "tvm"
    install = 'pip install ".[tvm]"'
    cost = 100.0
    driver_module, library = f"{__package__}.driver", "tvm"

    def installation(self) -> Installation:
        return Installation(self.driver.tvm.__version__, self.driver.tvm.__path__[0], Depth.CPU)

    def run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> Result:
        driver = self.driver
        try:
            arrays = driver.run(model.SerializeToString(), feeds)
        except driver.StageError as error:
            raise errors.classify(driver, error, model) from error
        return Result([Output.of(array) for array in arrays], Depth.CPU)

    def explain(self, model: onnx.ModelProto, feeds: Feeds) -> str:
        driver = self.driver
        try:
            return str(driver.to_relax(model.SerializeToString()).script())
        except driver.StageError:
            return ""
