"""ONNX GraphSurgeon's constant folding, which Polygraphy's `surgeon sanitize` calls too."""

from collections.abc import Sequence

import onnx

from oracles.transforms.base import register_transform
from oracles.transforms.tool import Tool

_SCRIPT = """\
import onnx_graphsurgeon


def transform(model):
    graph = onnx_graphsurgeon.import_onnx(model)
    return onnx_graphsurgeon.export_onnx(graph.fold_constants({}).cleanup().toposort())
"""


@register_transform
class Graphsurgeon(Tool):
    name = "graphsurgeon"
    package = "onnx-graphsurgeon"

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        return ("fold_shapes", "flatten_subgraphs", "recurse_subgraphs")

    def script(self, skip: str) -> str:
        return _SCRIPT.format(f"{skip}=False" if skip else "")
