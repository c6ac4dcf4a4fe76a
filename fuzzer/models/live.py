"""The public functions for a model in a test."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from hypothesis import strategies as st

from fuzzer.models.check import Checker
from fuzzer.models.files import Reader
from fuzzer.models.in_process import as_a_script, as_a_worker, raise_on_a_bug, toolchain_here
from fuzzer.models.input_search import Budget
from generators.eager.execution import Rejected
from generators.inputs.strategies import variants
from generators.inputs.variants import Variant, arrays_of
from oracles.exporters.base import ExportCall
from oracles.subjects.script import LoadedScript
from oracles.subjects.torch_inputs import like

_BESIDE_THE_MODEL = ("verbose", "report", "verify", "profile", "dump_exported_program", "artifacts_dir")


def export(model: Any, args: Any = (), f: Any = None, **options: Any) -> Any:
    """`torch.onnx.export`, after a check with the input search. A bug raises `AssertionError` before any writing.

    It all runs in this process, so a crash of the exporter or the runtime ends that.
    """
    __tracebackhide__ = True
    given = inspect.signature(torch.onnx.export).bind(model, args, f, **options)
    given.apply_defaults()
    uses_dynamo = given.arguments["dynamo"]
    is_evaluated = not uses_dynamo and given.arguments.get("training") in (None, torch.onnx.TrainingMode.EVAL)
    names = _as_a_scripts_names(model, args, options | {"dynamo": uses_dynamo})
    with as_a_worker() as worker, as_a_script(names, is_evaluated) as script:
        toolchain = toolchain_here()
        opened = Reader(toolchain.inventory).torch_model(worker, script)
        checked = Checker(toolchain, Budget()).check(worker, script.name, lambda *_: opened)
    raise_on_a_bug(checked)
    return torch.onnx.export(model, args, f, **options)


vars(export)["__signature__"] = inspect.signature(torch.onnx.export)


def model_inputs(
    model: Any, inputs: Any, *, dynamic_axes: Any = None, dynamic_shapes: Any = None
) -> st.SearchStrategy[Any]:
    """Inputs in the form of the example that the model takes. They shrink towards the example."""
    names = {"model": model, "inputs": inputs, "dynamic_axes": dynamic_axes, "dynamic_shapes": dynamic_shapes}
    with as_a_worker(), as_a_script(names) as script:
        loaded = LoadedScript(script, ExportCall("dynamo", 0, optimize=False))  # never exported
        space = loaded.space_without_export()

    def is_taken(variant: Variant) -> bool:
        with as_a_worker(), as_a_script(names):
            try:
                loaded.on(arrays_of(variant, space))
            except Rejected:
                return False
        return True

    return variants(space).filter(is_taken).map(lambda variant: like(inputs, arrays_of(variant, space)))


def _as_a_scripts_names(model: Any, args: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    args, kwargs = (args,) if not isinstance(args, tuple) else args, options.get("kwargs")
    if isinstance(model, torch.export.ExportedProgram) and model.example_inputs and not (args or kwargs):
        args, kwargs = model.example_inputs
    elif not kwargs and args and isinstance(args[-1], dict):  # as torch reads it
        args, kwargs = args[:-1], args[-1]
    kept = {key: value for key, value in options.items() if key not in _BESIDE_THE_MODEL and value is not None}
    return {"model": model, "inputs": args, "export_kwargs": kept | {"kwargs": kwargs}}
