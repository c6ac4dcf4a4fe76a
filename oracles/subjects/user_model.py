"""Reads a user's torch model from its file, with one line about what is wrong with a file that cannot be used."""

import difflib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from generators.eager.fast_path import without_fast_path
from generators.eager.undefined import Guarded
from oracles.cache import Recent
from oracles.cases import BadInput, Script
from oracles.exporters.base import Inputs
from oracles.exporters.dynamo_tables import forget_decompositions
from oracles.results.installed import ExportWishes
from oracles.stages import Stage, during
from oracles.subjects import declared_axes, model_driver
from oracles.subjects.declared_axes import DeclaredAxes
from oracles.subjects.model_driver import map_tensors, tensors_in
from oracles.subjects.saved_models import read_saved_model
from oracles.subjects.script_folder import ScriptFolder
from oracles.subjects.source_lines import users_code
from oracles.subjects.torch_model import TorchModel

SETTINGS = ("dynamic_axes", "dynamic_shapes", "more_inputs", "export_kwargs")
_NEARLY = 0.84  # `dynamic_axis` is, and `dynamic_size` is not

Surroundings = Callable[[], AbstractContextManager[None]]

live_models: dict[str, Mapping[str, Any]] = {}  # what a script would define, for a model that is in this process
_last_read: Recent["UserModel"] = Recent()


@dataclass(frozen=True)
class UserModel:
    model: TorchModel
    names: Sequence[str]  # of the tensors among its inputs, as the user would write them
    axes: DeclaredAxes
    wishes: ExportWishes
    is_flattened: bool  # whether it takes or gives objects, and has been wrapped
    is_plain: bool  # a module and a tuple of tensors, which a generated script can use as they are
    surroundings: Surroundings = nullcontext  # in which its code must run
    example_source: Inputs = ()  # the inputs, if they come from a file of their own

    @property
    def own_module(self) -> torch.nn.Module:
        return self.model.module.model if self.is_flattened else self.model.module


def export_wishes(script: Script) -> ExportWishes:
    return read_user_model(script).wishes


def read_user_model(script: Script) -> UserModel:
    """Once in a process: a script may take long, or register an op, which it cannot do twice."""
    return _last_read.fetch(script, lambda: _read(script))


def _read(script: Script) -> UserModel:
    forget_decompositions()
    path, suffix = script.script, Path(script.script).suffix.lower()
    with during(Stage.EAGER):
        if path in live_models:
            return user_model(live_models[path], path)
        torch.manual_seed(0)
        if suffix == ".py":
            folder = ScriptFolder(path)
            with users_code(path, "the script"):
                names = folder.run()
            with folder.active():
                return replace(user_model(_evaluating(names), path), surroundings=folder.active)
        names, example = read_saved_model(script)
        return replace(user_model(_evaluating(names), path), is_plain=False, example_source=example)


def user_model(names: Mapping[str, Any], path: str) -> UserModel:
    """From the top-level names of a script."""
    _require_the_right_types(names)
    model, args, kwargs, options = model_driver.export_call(names)
    args, kwargs = map_tensors(_own_copy, (args, kwargs))
    program = model if isinstance(model, torch.export.ExportedProgram) else None
    module = program.module() if program else model
    sets = [(args, kwargs), *_more_inputs(names, args, kwargs)]
    axes = declared_axes.from_program(program) if program else _declared(names, module, args, kwargs, options)
    tensor_names = [name for key, value in _by_parameter(module, args, kwargs) for name in _tensor_names(key, value)]
    for other in sets[1:]:
        _require_same_form(sets[0], other, axes, tensor_names)
    with users_code(path, "in eager PyTorch, the model"), plain_eager(), torch.no_grad():
        copies = map_tensors(_own_copy, sets[0])
        with Guarded():
            outputs = module(*copies[0], **copies[1])
    is_flattened = not program and _holds_objects((args, kwargs, outputs))
    if is_flattened:
        module, args, kwargs, options = model_driver.flattened(module, args, kwargs, options)
        sets = [((tensors_in(one),), {}) for one in sets]
    inputs = [(*some_args, *some_kwargs.values()) for some_args, some_kwargs in sets]
    are_tensors = isinstance(names["inputs"], tuple | list) and all(map(torch.is_tensor, args))
    is_plain = are_tensors and not (is_flattened or options or kwargs or program or inspect.isbuiltin(names["model"]))
    leaves = [index for index, leaf in enumerate(pytree.tree_leaves(inputs[0])) if torch.is_tensor(leaf)]
    axes_by_leaf = {leaves[position]: list(some) for position, some in axes.items() if some}
    leaf_names = dict(zip(leaves, tensor_names, strict=True))
    torch_model = TorchModel(module, inputs, axes_by_leaf, options, tuple(kwargs), program, leaf_names)
    return UserModel(torch_model, tensor_names, axes, _wishes(names), is_flattened, is_plain)


@contextmanager
def plain_eager() -> Iterator[None]:
    """Nothing is compiled, and attention takes no fast path."""
    with without_fast_path(), torch.compiler.set_stance("force_eager"):
        yield


def _evaluating(names: dict[str, Any]) -> dict[str, Any]:
    if isinstance(names.get("model"), torch.nn.Module):
        with suppress(NotImplementedError):  # the module of an exported program has one mode only
            names["model"].eval()
    return names


# Settings


def _require_the_right_types(names: Mapping[str, Any]) -> None:
    for name in ("model", "inputs"):
        if name not in names:
            close = difflib.get_close_matches(name, names, 1)
            raise BadInput(f"the script does not define `{name}`" + (f"; it has `{close[0]}`" if close else ""))
    model, options = names["model"], names.get("export_kwargs") or {}
    if not callable(model) or isinstance(model, type):
        raise BadInput(f"`model` must be a module or a function, not {'a class' if callable(model) else _kind(model)}")
    if not _is_a_set_of_inputs(names["inputs"]):
        raise BadInput(f"`inputs` must be a tuple, or a dict of keyword arguments, not {_kind(names['inputs'])}")
    if not isinstance(options, dict):
        raise BadInput(f"`export_kwargs` must be a dict, not {_kind(options)}")
    known = set(torch.onnx.export.__kwdefaults__ or ())
    for key in options.keys() - known:
        close = difflib.get_close_matches(str(key), known, 1)
        hint = f": did you mean {close[0]!r}?" if close else ""
        raise BadInput(f"`export_kwargs` has {key!r}, which is not an option of torch.onnx.export{hint}")
    if type(options.get("opset_version") or 0) is not int:
        raise BadInput(f"`opset_version` must be a whole number, not {options['opset_version']!r}")


def _is_a_set_of_inputs(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(key, str) for key in value)
    return isinstance(value, tuple | list | torch.Tensor)


def _wishes(names: Mapping[str, Any]) -> ExportWishes:
    options = names.get("export_kwargs") or {}
    dynamo = options.get("dynamo", False if isinstance(names["model"], torch.jit.ScriptModule) else None)
    exporter = None if dynamo is None else "dynamo" if dynamo else "torchscript"
    return ExportWishes(exporter, options.get("opset_version"), tuple(_misspelt_settings(names)))


def _misspelt_settings(names: Mapping[str, Any]) -> Iterator[str]:
    missing = [setting for setting in SETTINGS if setting not in names]
    used = [
        id(leaf) for setting in SETTINGS if isinstance(names.get(setting), dict) for leaf in names[setting].values()
    ]
    for name, value in names.items():
        if name in SETTINGS or not isinstance(value, dict | list | tuple) or id(value) in used:
            continue
        for setting in difflib.get_close_matches(name.lower(), missing, 1, _NEARLY):
            yield f"`{name}` is not used: did you mean `{setting}`?"


def _declared(names: Mapping[str, Any], module: Any, args: Any, kwargs: Any, options: Any) -> DeclaredAxes:
    if options.get("dynamic_shapes"):
        return declared_axes.from_dynamic_shapes(module, args, kwargs, options["dynamic_shapes"])
    given, tensors = options.get("dynamic_axes") or names.get("dynamic_axes") or {}, tensors_in((args, kwargs))
    values: dict[int | str, Any] = dict(enumerate([*args, *kwargs.values()]))
    values |= dict(_by_parameter(module, args, kwargs))
    values |= dict(zip(options.get("input_names") or (), tensors, strict=False))
    outputs = list(options.get("output_names") or ())
    if "dynamic_axes" in options and isinstance(
        given, dict
    ):  # torch's own takes the names of any of the graph's values
        values = {f"x{position}": tensor for position, tensor in enumerate(tensors)} | values
        outputs = list(given)
    return declared_axes.from_dynamic_axes(given, values, tensors, outputs)


# Inputs


def _more_inputs(names: Mapping[str, Any], args: Any, kwargs: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    more, (_, own_keywords) = names.get("more_inputs", []), model_driver.as_arguments(names["inputs"])
    form = f"dicts with the keys {list(own_keywords)}" if own_keywords else f"tuples of {len(args)}"
    wrong_form = BadInput(f"`more_inputs` must be a list of {form}, like `inputs`")
    if not isinstance(more, tuple | list) or not all(map(_is_a_set_of_inputs, more)):
        raise wrong_form
    for other_args, other_kwargs in map(model_driver.as_arguments, more):
        if len(other_args) != len(args) or other_kwargs.keys() != own_keywords.keys():
            raise wrong_form
        yield map_tensors(_own_copy, (other_args, kwargs | other_kwargs))


def _require_same_form(example: Any, other: Any, axes: DeclaredAxes, names: Sequence[str]) -> None:
    def form(position: int, tensor: torch.Tensor) -> str:
        sizes = ("any" if axis in axes.get(position, ()) else str(size) for axis, size in enumerate(tensor.shape))
        return f"{str(tensor.dtype).removeprefix('torch.')} [{', '.join(sizes)}]"

    def constants(inputs: Any) -> list[Any]:
        return [leaf for leaf in pytree.tree_leaves(inputs) if leaf is None or isinstance(leaf, int | float | str)]

    if len(tensors_in(example)) != len(tensors_in(other)) or (not axes and constants(example) != constants(other)):
        raise BadInput("an entry of `more_inputs` differs from `inputs` in more than its tensors' sizes and values")
    for position, (first, second) in enumerate(zip(tensors_in(example), tensors_in(other), strict=True)):
        if form(position, first) != form(position, second):
            both = f"{form(position, second)} against {form(position, first)}"
            raise BadInput(f"{names[position]} in `more_inputs` does not fit the export: {both}; see `dynamic_axes`")


def _by_parameter(module: Any, args: Any, kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
    if isinstance(module, torch.jit.ScriptModule):
        parameters = [argument.name for argument in module.forward.schema.arguments[1:]]
    else:
        signature = inspect.signature(module.forward).parameters.values()
        parameters = [one.name for one in signature if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    names = [parameters[i] if i < len(parameters) else f"inputs[{i}]" for i in range(len(args))]
    return [*zip(names, args, strict=True), *kwargs.items()]


def _tensor_names(name: str, value: Any) -> Iterator[str]:
    for path, leaf in pytree.tree_leaves_with_path(value):
        if torch.is_tensor(leaf):
            yield name + pytree.keystr(path)
        elif model_driver.is_an_object(leaf):
            for key, part in vars(leaf).items():
                yield from _tensor_names(f"{name}{pytree.keystr(path)}.{key}", part)


def _holds_objects(value: Any) -> bool:
    """Tensors in anything but the tuples, lists and dicts that both exporters take."""
    if isinstance(value, tuple | list | dict):
        return any(map(_holds_objects, value.values() if isinstance(value, dict) else value))
    return not torch.is_tensor(value) and (model_driver.is_an_object(value) or bool(tensors_in(value)))


def _own_copy(tensor: torch.Tensor) -> torch.Tensor:
    """One tensor may be given twice, and an exporter would take the two for one."""
    return tensor.detach().clone()


def _kind(value: object) -> str:
    return f"a {type(value).__name__}"
