"""A transform that is given as source, so that a report shows the very call that was made."""

import base64
import contextlib
import inspect
import math
import tempfile
import zlib
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import onnx

from oracles.cases import BadInput
from oracles.results.blame import NODES
from oracles.stages import StepFailed, under_test
from oracles.transforms.base import Rewriter

# A repro script and an export.py import these wherever they are used.
_AT_HAND = {"onnx": onnx, "np": np, "base64": base64, "zlib": zlib, "inf": math.inf, "nan": math.nan}


class Tool(Rewriter):
    refusals: ClassVar[tuple[str, ...]] = ()  # words by which it declines a model, beside the usual ones

    def load(self) -> None:
        self._function("")

    def apply(self, model: onnx.ModelProto, skip: str) -> onnx.ModelProto:
        transform = self._function(skip)
        try:
            # Some leave files in the current folder.
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), under_test():
                result = transform(model)
        except StepFailed as error:
            error.is_refusal = any(words in str(error.__cause__) for words in self.refusals)
            raise
        if not isinstance(result, onnx.ModelProto):
            raise BadInput(f"the transform {self.name} returns a {type(result).__name__}, and not a model")
        return result

    def _function(self, skip: str) -> Callable[[onnx.ModelProto], object]:
        # By its file, a slip in the script is told from an error of the library that it calls.
        names: dict[str, Any] = {**_AT_HAND, "__file__": inspect.getfile(self.script)}
        try:
            exec(compile(self.script(skip), f"<{self.name}>", "exec"), names)
        except ImportError as error:
            raise BadInput(f"the transform {self.name} does not load: {error}") from error
        function: Callable[[onnx.ModelProto], object] = names["transform"]
        return function


def arguments(*given: str, **keywords: object) -> str:
    """Source for a call's arguments: these as they are, and then each keyword that has a value."""
    return ", ".join([*given, *(f"{name}={value!r}" for name, value in keywords.items() if value is not None)])


def op_type_passes(model: onnx.ModelProto) -> list[str]:
    """For a tool that can be told to leave a type of node alone."""
    return [f"{name}{NODES}" for name in dict.fromkeys(node.op_type for node in model.graph.node)]


def op_type_of(skipped_pass: str) -> str:
    return skipped_pass.removesuffix(NODES)
