"""From a user's file to one call of `torch.onnx.export`. These functions are also the text of generated scripts."""

import copy
import enum
import inspect
import pickle
import zipfile
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree


def names_of_program(path: str) -> dict[str, Any]:
    program = torch.export.load(path)
    args, kwargs = program.example_inputs or (None, None)
    return {"model": program, "inputs": args, "export_kwargs": {"kwargs": kwargs}}


def names_of_torchscript(path: str) -> dict[str, Any]:
    class Example(pickle.Unpickler):  # a trace stores its example, and torch does not give it back
        def persistent_load(self, saved: Any) -> Any:
            data = torch.UntypedStorage.from_buffer(archive.read(f"{stem}/{saved[2]}"), dtype=torch.uint8)
            return torch.TypedStorage(wrap_storage=data, dtype=saved[1].dtype)

    # From torch 2.16 on, there is no torch.jit.load.
    model, example = torch.jit._serialization.load(path, map_location="cpu"), None
    with zipfile.ZipFile(path) as archive:
        stem = archive.namelist()[0].partition("/")[0] + "/traced_inputs"
        if f"{stem}.pkl" in archive.namelist():
            example = Example(archive.open(f"{stem}.pkl")).load().get("forward")
    return {"model": model, "inputs": example and tuple(example), "export_kwargs": {"dynamo": False}}


def as_arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return (inputs,) if torch.is_tensor(inputs) else tuple(inputs), {}


def export_call(names: Mapping[str, Any]) -> tuple[Any, tuple[Any, ...], dict[str, Any], dict[str, Any]]:
    """From a script's top-level names: the model, its arguments, its keywords, and the options of the export."""
    model = names["model"]
    if inspect.isbuiltin(model):  # which has no signature

        def model(*args: Any, **kwargs: Any) -> Any:
            return names["model"](*args, **kwargs)

    if not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        model = type("Model", (torch.nn.Module,), {"forward": staticmethod(model)})()
    options = {key: names[key] for key in ("input_names", "output_names") if isinstance(names.get(key), list | tuple)}
    if names.get("dynamic_shapes"):
        options["dynamic_shapes"] = names["dynamic_shapes"]
    options |= names.get("export_kwargs") or {}
    args, kwargs = as_arguments(names["inputs"])
    kwargs |= options.pop("kwargs", None) or {}
    if hasattr(options.get("dynamic_shapes"), "dynamic_shapes"):  # a ShapesCollection
        options["dynamic_shapes"] = options["dynamic_shapes"].dynamic_shapes(model, args, kwargs)
    if not options.pop("export_params", True):  # the same graph, with each weight as the default of its input
        options["keep_initializers_as_inputs"] = True
    options = {key: value for key, value in options.items() if key not in ("dynamo", "opset_version")}
    return model, args, kwargs, options


def is_an_object(value: Any) -> bool:
    """Such as a cache, which may hold tensors that the exporters cannot see."""
    return hasattr(value, "__dict__") and not callable(value) and not isinstance(value, torch.Tensor | enum.Enum)


def map_tensors(function: Any, value: Any) -> Any:
    def mapped(leaf: Any) -> Any:
        if not is_an_object(leaf):
            return function(leaf) if torch.is_tensor(leaf) else leaf
        other = copy.copy(leaf)
        vars(other).update(map_tensors(function, vars(leaf)))
        return other

    return pytree.tree_map(mapped, value)


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_tensors(found.append, value)
    return found


def specs_by_id(model: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> dict[int, Any]:
    """For each tensor, its part of `dynamic_shapes`. An object takes one part for all its tensors, or a list."""

    def is_for_a_tensor(spec: Any) -> bool:
        return spec is None or (isinstance(spec, dict) and all(isinstance(axis, int) for axis in spec))

    def pairs(spec: Any, value: Any) -> list[tuple[Any, Any]]:
        if torch.is_tensor(value) or is_for_a_tensor(spec) or not tensors_in(value):
            return [(tensor, spec) for tensor in tensors_in(value)]
        if isinstance(value, Mapping) and isinstance(spec, dict):
            return [pair for key in spec for pair in pairs(spec[key], value[key])]
        if isinstance(value, Mapping | list | tuple):
            items = value.values() if isinstance(value, Mapping) else value
            return [pair for both in zip(spec, items, strict=True) for pair in pairs(*both)]
        return list(zip(tensors_in(value), pytree.tree_leaves(spec, is_leaf=is_for_a_tensor), strict=True))

    arguments = inspect.signature(model.forward).bind(*args, **kwargs).arguments
    named = arguments | kwargs if isinstance(dynamic_shapes, dict) else arguments
    return {id(tensor): spec for tensor, spec in pairs(dynamic_shapes, named)}


class Flat(torch.nn.Module):
    """A model that takes or gives objects, as one that takes a list of tensors and gives a tuple of them."""

    def __init__(self, model: Any, example: Any) -> None:
        super().__init__()
        self.model, self.training = model, model.training
        self.rebuild = lambda tensors: map_tensors(lambda _: next(tensors), example)

    def forward(self, tensors: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        args, kwargs = self.rebuild(iter(tensors))
        return tuple(tensors_in(self.model(*args, **kwargs)))


def flattened(model: Any, args: Any, kwargs: Any, options: Any) -> tuple[Any, Any, Any, Any]:
    tensors = tensors_in((args, kwargs))
    if options.get("dynamic_shapes"):
        specs = specs_by_id(model, args, kwargs, options["dynamic_shapes"])
        options = options | {"dynamic_shapes": ([specs.get(id(tensor)) for tensor in tensors],)}
    return Flat(model, (args, kwargs)), (tensors,), {}, options
