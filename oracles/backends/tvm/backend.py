"""The backend."""

import importlib
import inspect
from types import ModuleType

import numpy as np
import onnx
import onnx.parser

from oracles import messages
from oracles.backends.base import Backend, Feeds, Output, Result, Unavailable
from oracles.backends.tvm import errors
from oracles.results.failures import Depth, Installation

_TRIAL = '<ir_version: 8, opset_import: ["": 17]> trial (float[2] x) => (float[2] y) { y = Neg(x) }'


class Tvm(Backend):
    name = "tvm"
    install = 'pip install ".[tvm]"'
    cost = 100.0

    @property
    def driver(self) -> ModuleType:
        try:
            return importlib.import_module(f"{__package__}.driver")
        except (ImportError, OSError, RuntimeError) as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name == "tvm"
            reason = "is not installed" if missing else f"does not load: {messages.summarize(error)}"
            raise Unavailable(f"{self.name} {reason}") from error

    def probe(self) -> Installation:
        driver = self.driver
        try:  # a release with another API would otherwise fail on every model
            driver.run(onnx.parser.parse_model(_TRIAL).SerializeToString(), {"x": np.ones(2, np.float32)})
        except Exception as error:
            raise Unavailable(f"{self.name} cannot run a trivial model: {messages.summarize(error)}") from error
        return Installation(driver.tvm.__version__, driver.tvm.__path__[0], Depth.CPU)

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        return inspect.getsource(self.driver).partition("\n\n")[2]  # without the docstring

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
