"""The backend."""

import importlib
import inspect
from types import ModuleType

import numpy as np
import onnx
import onnx.parser

from oracles import messages
from oracles.backends.base import Backend, Feeds, Output, Result, Unavailable
from oracles.backends.openvino import errors, narrowing
from oracles.results.failures import Depth, Installation

_TRIAL = '<ir_version: 8, opset_import: ["": 17]> trial (float[2] x) => (float[2] y) { y = Neg(x) }'


class OpenVino(Backend):
    name = "openvino"
    install = 'pip install ".[openvino]"'
    cost = 40.0

    @property
    def driver(self) -> ModuleType:
        try:
            return importlib.import_module(f"{__package__}.driver")
        except (ImportError, OSError) as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name == "openvino"
            reason = "is not installed" if missing else f"does not load: {messages.summarize(error)}"
            raise Unavailable(f"{self.name} {reason}") from error

    def probe(self) -> Installation:
        driver = self.driver
        try:  # a release with another API would otherwise fail on every model
            driver.run(onnx.parser.parse_model(_TRIAL).SerializeToString(), {"x": np.ones(2, np.float32)})
        except Exception as error:
            raise Unavailable(f"{self.name} cannot run a trivial model: {messages.summarize(error)}") from error
        return Installation(driver.ov.__version__.partition("-")[0], driver.ov.__path__[0], Depth.CPU)

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        return inspect.getsource(self.driver).partition("\n\n")[2]  # without the docstring

    def run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> Result:
        driver = self.driver
        unknown = [Output("", None)] * len(model.graph.output)
        try:
            arrays = driver.run(model.SerializeToString(), feeds)
        except driver.StageError as error:
            if error.stage == driver.RUN and (reason := narrowing.changes_integers(model, feeds)):
                return Result(unknown, Depth.BUILD, reason)  # it may have changed an index or a size
            raise errors.classify(driver, error) from error
        except NotImplementedError as error:
            return Result(unknown, Depth.BUILD, str(error))
        return narrowing.what_holds(model, feeds, arrays)

    def explain(self, model: onnx.ModelProto, feeds: Feeds) -> str:
        driver = self.driver
        try:
            nodes = driver.read(model.SerializeToString()).get_ordered_ops()
        except driver.StageError:
            return ""
        places = {node.get_name(): f"%{place}" for place, node in enumerate(nodes)}
        lines = []
        for node in nodes:
            inputs = ", ".join(places[value.get_node().get_name()] for value in node.input_values())
            types = ", ".join(f"{out.element_type.get_type_name()}{out.partial_shape}" for out in node.outputs())
            lines.append(f"{places[node.get_name()]} = {node.get_type_name()}({inputs}): {types}")
        return "\n".join(lines)
