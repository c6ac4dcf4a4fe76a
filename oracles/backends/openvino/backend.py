"""OpenVINO, on the CPU."""

import onnx
import onnx.parser

from oracles.backends.base import Result
from oracles.backends.openvino import errors, narrowing
from oracles.backends.standalone import StandaloneBackend
from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds, Output


class OpenVino(StandaloneBackend):
    name = "openvino"
    install = 'pip install ".[openvino]"'
    cost = 40.0
    driver_module, library = f"{__package__}.driver", "openvino"

    def installation(self) -> Installation:
        return Installation(self.driver.ov.__version__.partition("-")[0], self.driver.ov.__path__[0], Depth.CPU)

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
