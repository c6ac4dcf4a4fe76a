"""Backends that run a model through a stand-alone module, which is also their repro script."""

import importlib
import inspect
from abc import abstractmethod
from types import ModuleType

import numpy as np
import onnx
import onnx.parser

from oracles import messages
from oracles.backends.base import TRIVIAL_MODEL, Backend, Unavailable
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds


class StandaloneBackend(Backend):
    """Works through a *driver*: a module that imports only the library, and whose text is the repro script.

    So what runs is what the report shows. A driver defines `run(model: bytes, feeds)`.
    """

    driver_module: str
    library: str  # the name that the driver imports

    @abstractmethod
    def installation(self) -> Installation:
        """Asked once the driver has run a model."""

    @property
    def driver(self) -> ModuleType:
        try:
            return importlib.import_module(self.driver_module)
        except (ImportError, OSError, RuntimeError) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == self.library:
                raise Unavailable(f"{self.name} is not installed") from error
            raise Unavailable(f"{self.name} does not load: {messages.summarize(error)}") from error

    def probe(self) -> Installation:
        driver = self.driver
        try:  # a release with another API would otherwise fail on every model
            driver.run(onnx.parser.parse_model(TRIVIAL_MODEL).SerializeToString(), {"x": np.ones(2, np.float32)})
        except Exception as error:
            raise Unavailable(f"{self.name} cannot run a trivial model: {messages.summarize(error)}") from error
        return self.installation()

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        return inspect.getsource(self.driver).partition("\n\n")[2]  # without the docstring
