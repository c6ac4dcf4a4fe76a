"""Source for a generated script that gets a user's model ready for `torch.onnx.export`."""

import inspect
import re
import tokenize
from pathlib import Path
from typing import Any

import torch

from generators.eager.execution import torch_to_array
from oracles.cases import Script
from oracles.onnx_graphs import literals
from oracles.subjects import model_driver
from oracles.subjects.script_folder import MODULE_NAME
from oracles.subjects.user_model import UserModel

_INLINE = f"""\
__name__ = "{MODULE_NAME}"  # keeps the script's own `__main__` block out
sys.argv[1:] = []
sys.path.insert(0, "")  # for the modules beside it, run this in its folder
torch.manual_seed(0)

{{text}}
"""
_BY_PATH = f"""\
sys.argv = [os.path.abspath({{path}})]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
torch.manual_seed(0)
names = runpy.run_path(sys.argv[0], run_name="{MODULE_NAME}")
"""
_PLAIN = """\
if not isinstance(model, torch.nn.Module):
    model = type("Model", (torch.nn.Module,), dict(forward=staticmethod(model)))()
model.eval()
inputs = tuple(inputs)
"""
_DRIVER_IMPORTS = {
    "copy": "import copy",
    "enum": "import enum",
    "inspect": "import inspect",
    "pickle": "import pickle",
    "zipfile": "import zipfile",
    "Mapping": "from collections.abc import Mapping",
    "Any": "from typing import Any",
    "pytree": "from torch.utils import _pytree as pytree",
}
_FOR_OBJECTS = ("is_an_object", "map_tensors", "tensors_in", "specs_by_id", "Flat", "flattened")


def model_source(script: Script, user: UserModel, path: str = "") -> str:
    """It defines `model`, `inputs` and, where there are any options or keywords, `export_kwargs`.

    `path` is source for where the user's file will be. Without it, a Python file's text is taken in, and any other
    file is looked for in the current folder. It needs `os`, `runpy`, `sys`, `np` and `torch`, where it names them.
    """
    suffix = Path(script.script).suffix.lower()
    functions: list[str] = []
    if suffix != ".py":
        functions.append("names_of_program" if suffix == ".pt2" else "names_of_torchscript")
        lines, names = [f"names = {functions[0]}({path or repr(script.name)})"], "names"
        if user.example_source:
            tensors = "".join(f"{value_source(tensor)}, " for tensor in user.example_source)
            lines.append(f'names |= {{"inputs": ({tensors}), "export_kwargs": {{}}}}')
    elif path:
        lines, names = [_BY_PATH.format(path=path).strip()], "names"
    else:
        lines, names = [_INLINE.format(text=_text_of(script.script))], "globals()"
    if user.is_plain:
        unpacking = ['model, inputs = names["model"], names["inputs"]'] if path else []
        return "\n".join([*lines, *unpacking, _PLAIN])
    functions += ["as_arguments", "export_call", *(_FOR_OBJECTS if user.is_flattened else ())]
    return "\n".join([_driver_source(functions), *lines, *_general_lines(user, names), ""])


def value_source(value: Any) -> str:
    if not torch.is_tensor(value):
        return repr(value)
    if value.dtype == torch.bfloat16:
        return f"{value_source(value.float())}.bfloat16()"
    return f"torch.from_numpy({literals.array_source(torch_to_array(value))})"


def _general_lines(user: UserModel, names: str) -> list[str]:
    lines = [f"model, inputs, kwargs, export_kwargs = export_call({names})"]
    if user.model.program is None:
        lines.append("model.eval()")
    if user.is_flattened:
        lines.append("inputs, kwargs = map_tensors(torch.clone, (inputs, kwargs))")
        lines.append("model, inputs, kwargs, export_kwargs = flattened(model, inputs, kwargs, export_kwargs)")
    if user.model.keywords:
        lines.append('export_kwargs["kwargs"] = kwargs')
    elif isinstance(user.model.inputs[0][-1] if user.model.inputs[0] else None, dict):
        lines.append("inputs += ({},)  # or torch would take the last input for keywords")
    return lines


def _driver_source(names: list[str]) -> str:
    text = "\n\n".join(inspect.getsource(getattr(model_driver, name)) for name in names)
    imports = (line for name, line in _DRIVER_IMPORTS.items() if re.search(rf"\b{name}[.,\])\[: ]", text))
    return "\n".join(imports) + f"\n\n\n{text}\n"


def _text_of(path: str) -> str:
    with tokenize.open(path) as file:
        return re.sub(r"^from __future__ import .*$", "", file.read(), flags=re.MULTILINE).strip()
