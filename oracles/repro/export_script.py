"""The text of an `export.py`. Runs in a worker."""

import ast
import inspect
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import torch
from torch.utils import _pytree as pytree

from generators.eager.execution import torch_to_array
from oracles.cases import Case
from oracles.onnx_graphs import weights
from oracles.pipeline.loaded_case import load
from oracles.repro import user_source
from oracles.repro.building import with_steps
from oracles.workarounds import onnx_side, rewrites
from oracles.workarounds.cured_script import LoadedCuredScript
from oracles.workarounds.cures import CuredScript, contexts

_PRELUDE = """\
{summary}

{imports}

HERE = os.path.dirname(os.path.abspath(__file__))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
"""
# By the pattern that shows each to be needed.
_STANDARD_IMPORTS = {
    r"\bbase64\.": "import base64",
    r"\bio\.": "import io",
    r"\bos\.": "import os",
    r"\brunpy\.": "import runpy",
    r"\bsys\.": "import sys",
    r"\bzlib\.": "import zlib",
    r"\bCallable\[": "from collections.abc import Callable",
    r"\b(inf|nan)\b": "from math import inf, nan",
    r"\bAny\b": "from typing import Any",
    r"\bmock\.": "from unittest import mock",
}
_LIBRARY_IMPORTS = {
    r"\bnp\.": "import numpy as np",
    r"\bonnx\.": "import onnx",
    r"\bonnx\.version_converter\.": "import onnx.version_converter",
    r"\btorch\.": "import torch",
    r"\bNode\b": "from torch.fx import Node",
    r"(?<!\.)\btree_leaves\(": "from torch.utils._pytree import tree_leaves",
    r"(?<!\.)\btree_map_only\(": "from torch.utils._pytree import tree_map_only",
}
_PLUGIN = 'globals().update((name, value) for name, value in runpy.run_path({path}).items() if name[0] != "_")'


def export_script(case: Case, summary: str, model_path: str, folder: str, plugin_paths: Sequence[str]) -> str:
    """The paths are source. `folder` is the one in which the user's file is run."""
    loaded = load(case)
    subject = loaded.subject
    assert isinstance(subject, LoadedCuredScript) and isinstance(case.subject, CuredScript)
    ending = ["onnx_model = export()"]
    if managers := contexts(case.subject.cures):
        ending = [f"with {', '.join(managers)}:", f"    {ending[0]}"]
    ending += _ordering_lines(subject, loaded.model)
    external = "" if weights.fits_a_protobuf(loaded.model) else ', save_as_external_data=True, location="model.data"'
    ending.append(f'onnx.save(onnx_model, os.path.join(HERE, "model.onnx"){external})')
    start = [f"os.chdir({folder})", *(_PLUGIN.format(path=path) for path in plugin_paths)]
    export = with_steps(subject.exporter.script(subject.request), loaded.rewriters)
    parts = [
        "\n".join([*start, user_source.model_source(subject.script, subject.user, model_path)]),
        export,
        *_definitions_used_by("\n".join([export, *ending])),
        "\n".join(ending),
    ]
    body = "\n\n\n".join(part.strip() for part in parts) + "\n"
    groups = (_imports_for(body, table) for table in (_STANDARD_IMPORTS, _LIBRARY_IMPORTS))
    comment = textwrap.fill(summary, 118, initial_indent="# ", subsequent_indent="# ")
    return _PRELUDE.format(summary=comment, imports="\n\n".join(groups)) + body


def _ordering_lines(subject: LoadedCuredScript, model: onnx.ModelProto) -> list[str]:
    """Nothing, if the model has all of the script's tensors as its inputs, and in that order."""
    leaves, taken = pytree.tree_leaves(subject.inputs[0]), subject.graph_feeds(model)
    names = {feed: name for name, feed in taken.items() if isinstance(feed, int)}
    unused = {}
    for name, feed in subject.export.feeds.items():
        if isinstance(feed, int) and feed not in names and torch.is_tensor(leaves[feed]):
            array, dynamic = torch_to_array(leaves[feed]), subject.request.dynamic_axes.get(feed, ())
            shape = [None if axis in dynamic else size for axis, size in enumerate(array.shape)]
            names[feed], unused[name] = name, (onnx.helper.np_dtype_to_tensor_dtype(array.dtype), shape)
    in_order = [names[feed] for feed in sorted(names)]
    if in_order == list(taken)[: len(in_order)]:
        return []
    return [f"put_inputs_in_order(onnx_model, {in_order!r}, unused={unused!r})"]


@dataclass(frozen=True)
class _Definition:
    text: str
    uses: frozenset[str]


def _definitions_used_by(source: str) -> list[str]:
    """Those of the cures' functions that it needs, directly or through another."""
    definitions = {}
    for text in map(inspect.getsource, (rewrites, onnx_side)):
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef | ast.Assign):
                name = node.name if isinstance(node, ast.FunctionDef) else ast.unparse(node.targets[0])
                definitions[name] = _Definition(ast.get_source_segment(text, node) or "", _names_in(node))
    needed: frozenset[str] = frozenset()
    new = _names_in(ast.parse(source)).intersection(definitions)
    while new:
        needed |= new
        new = frozenset(name for one in new for name in definitions[one].uses if name in definitions) - needed
    return [definition.text for name, definition in definitions.items() if name in needed]


def _names_in(tree: ast.AST) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


def _imports_for(body: str, table: dict[str, str]) -> str:
    return "\n".join(line for pattern, line in table.items() if re.search(pattern, body) and f"{line}\n" not in body)
