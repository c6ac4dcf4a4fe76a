"""What an exporter is."""

import inspect
import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

import numpy as np
import onnx
import torch
from torch.utils import _pytree as pytree

from oracles import messages, refusals
from oracles.cases import PLUGIN_MODULE
from oracles.exporters.branches import noting_branches
from oracles.exporters.freezing import Comparisons, Freeze
from oracles.exporters.watching import WatchedExport, first_missing, has_all
from oracles.results.blame import Translation
from oracles.results.failures import CodeLocation, Failure, Symptom
from oracles.stages import Stage, StepFailed

Inputs = tuple[Any, ...]


@dataclass(frozen=True)
class ExportCall:
    """What one call of `torch.onnx.export` is asked to do."""

    exporter: str
    opset: int
    optimize: bool


@dataclass(frozen=True)
class Request:
    """What to export."""

    module: torch.nn.Module
    inputs: Inputs
    opset: int
    optimize: bool = True
    dynamic_axes: Mapping[int, Sequence[int]] = field(default_factory=dict)  # by position among the inputs' leaves
    options: Mapping[str, Any] = field(default_factory=dict)  # the user's own, for torch.onnx.export
    keywords: tuple[str, ...] = ()  # under which the last of the inputs are passed
    program: Any = None  # the `ExportedProgram` that the module comes from, if it does
    leaf_names: Mapping[int, str] = field(default_factory=dict)  # of a user's tensors, for messages

    def arguments(self, inputs: Inputs) -> tuple[Inputs, dict[str, Any]]:
        count = len(inputs) - len(self.keywords)
        return inputs[:count], dict(zip(self.keywords, inputs[count:], strict=True))

    def call(self, function: Callable[..., Any], inputs: Inputs) -> Any:
        args, kwargs = self.arguments(inputs)
        return function(*args, **kwargs)

    def export_arguments(self) -> tuple[Inputs, dict[str, Any]]:
        """The `args` of `torch.onnx.export`, and its `kwargs` as an option."""
        args, kwargs = self.arguments(self.inputs)
        if kwargs:
            return args, {"kwargs": kwargs}
        # torch takes a dict at the end for the keywords.
        return (*args, {}) if args and isinstance(args[-1], dict) else args, {}

    def leaves_by_signature(self) -> list["Feed"]:
        """As they reach a model whose every parameter is passed by position."""
        leaves, structure = pytree.tree_flatten(self.inputs)
        args, kwargs = self.arguments(pytree.tree_unflatten(range(len(leaves)), structure))
        feeds: list[Feed] = pytree.tree_leaves(args)
        if isinstance(self.module, torch.jit.ScriptModule):
            return feeds
        for parameter in list(inspect.signature(self.module.forward).parameters.values())[len(args) :]:
            if parameter.name in kwargs:
                feeds += pytree.tree_leaves(kwargs[parameter.name])
            elif parameter.default is not parameter.empty:
                feeds += map(Default, pytree.tree_leaves(parameter.default))
        return feeds


@dataclass(frozen=True)
class Default:
    """The value of a parameter that the inputs leave out."""

    value: Any


Feed = int | Default  # what an input of the graph takes: the leaf of the inputs at this position, or a default


@dataclass(frozen=True)
class Export:
    model: onnx.ModelProto
    feeds: Mapping[str, Feed]  # by the name of an input; unused ones may be missing from the model
    # Whether the export promises anything for other inputs, given what eager PyTorch makes of them.
    admits: Callable[[Inputs, Sequence[np.ndarray | None]], bool]
    # The same question, asked with more care and at more cost: why it does not, or None if it does.
    freeze: Callable[[Inputs, Sequence[np.ndarray]], Freeze | None] = lambda *_: None
    translations: Callable[[], list[Translation]] = list  # where they can be told without another export
    comparisons: Callable[[Inputs], Comparisons] = lambda _: Comparisons()  # that it has frozen, on these inputs
    warning: str = ""  # by which the exporter says that this opset cannot keep the sizes dynamic, and advises another


class Exporter(ABC):
    name: str
    cost: float  # rough milliseconds per small program
    can_skip_its_capture = False  # whether `export_traced` is a shorter way
    opsets: range
    converts_to = range(0)  # the further opsets to which it converts a model by itself
    default_opset: int
    is_torchs_default = False  # whether torch.onnx.export takes this way unless told otherwise
    optimizer = ""  # the transform that it applies by itself, unless told not to
    translator_files: re.Pattern[str]
    translating_function: str  # by its full name: the one that calls them
    refusing_files: re.Pattern[str]
    shared_functions: tuple[str, ...] = ()  # an error from inside these is theirs, whichever op is being translated
    refusal_types: tuple[str, ...] = ()  # beside NotImplementedError
    watched_names: tuple[str, ...] = ()  # the private ones that `watch` needs

    @abstractmethod
    def export(self, request: Request) -> Export:
        """Export through the plain public API, or raise `StepFailed`."""

    @abstractmethod
    def script(self, request: Request) -> str:
        """Source for a repro script that defines `export() -> onnx.ModelProto` from `model` and `inputs`."""

    @abstractmethod
    def translations(self, request: Request, export: Callable[[], Export]) -> list[Translation]:
        """Where each node came from: by watching another export, or from the one that `export` has at hand."""

    def node_stacks(self, request: Request) -> dict[str, str]:
        """The Python stack behind each node, by its name, if the nodes do not carry that themselves."""
        return {}

    @abstractmethod
    def watch(self, request: Request) -> WatchedExport | None:
        """Export once more, and keep what each stage makes. None if this version of torch cannot be watched."""

    @contextmanager
    def shortcuts(self) -> Iterator[None]:
        """While active, exports may take faster ways than the plain one."""
        yield

    def export_traced(self, request: Request) -> Export:
        """For a static program with no control flow, and only with the shortcuts. It may skip stages."""
        return self.export(request)

    @contextmanager
    def noting_reach(self, reached: set[str]) -> Iterator[None]:
        """What the exports inside it reach is added to the set."""
        if not has_all((self.translating_function,)):
            yield
            return
        with noting_branches(self.translating_function, self.translator_files, reached):
            yield

    def absence(self) -> str:
        """Why this version of torch does not have it at all, if it does not."""
        return ""

    def try_shortcuts(self) -> str:
        """Why this version of torch is exported the slow way, if it is. Those that fail are not taken again."""
        return ""

    def missing_insight(self) -> str:
        """What cannot be seen inside this version of torch."""
        if name := first_missing((self.translating_function,)):
            return f"this torch has no {name}, so the search gets no feedback, and blame names no function"
        name = first_missing(self.watched_names)
        return name and f"this torch has no {name}, so blame cannot watch the stages of an export"

    def nearest_opset(self, opset: int) -> int:
        return min(max(opset, self.opsets[0]), self.opsets[-1])

    @abstractmethod
    def graph_inputs(self, request: Request) -> list[Feed]:
        """What each input of the graph will take, in order."""

    def input_names(self, request: Request) -> list[str]:
        """The user's own, then keywords, then numbered ones."""
        given = list(request.options.get("input_names") or ())
        leaves, structure = pytree.tree_flatten(request.inputs)
        _, kwargs = request.arguments(pytree.tree_unflatten(range(len(leaves)), structure))
        keys = {leaf: key for key, leaf in kwargs.items() if isinstance(leaf, int) and key not in given}
        names = [
            keys.get(feed, f"x{i}") if isinstance(feed, int) else f"x{i}"
            for i, feed in enumerate(self.graph_inputs(request))
        ]
        return given + names[len(given) :]

    def refuses_the_sizes(self, request: Request, error: BaseException) -> bool:
        """Whether an error in capturing the module says that its axes cannot be dynamic."""
        return False

    def diagnose(self, error: StepFailed) -> Failure:
        """Tell a clear refusal from a bug, and find the translating function that raised."""
        is_refusal = refusals.is_deliberate(error, self.refusal_types, self.refusing_files)
        failure = refusals.step_failure(error, Symptom.EXPORT_ERROR, Stage.EXPORT, is_refusal)
        inside = [
            (frame.f_code, line)
            for frame, line in traceback.walk_tb(messages.root_cause(error).__traceback__)
            if self.translator_files.search(frame.f_code.co_filename)
            or frame.f_globals.get("__name__") == PLUGIN_MODULE
            or frame.f_code.co_name in self.shared_functions
        ]
        if inside and inside[-1][0].co_name not in self.shared_functions:
            return replace(failure, raised_in=location_of(*inside[-1]))
        return failure


def location_of(code: CodeType, line: int | None = None) -> CodeLocation:
    # A closure goes by the function that made it: many share a name such as `symbolic_fn`.
    function = code.co_qualname.partition(".<locals>")[0]
    length = len({number for _, _, number in code.co_lines()})
    return CodeLocation(function, messages.short_path(code.co_filename), line or code.co_firstlineno, length)


def keywords(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in options.items())
