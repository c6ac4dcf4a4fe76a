"""What triage asks about a program of ONNX nodes, and the way between that and an ONNX file. Runs in a worker."""

from dataclasses import replace

from generators.eager.execution import Rejected
from generators.onnx_ops.reading import read_program
from generators.program.program import Program, Tensor
from generators.program.values import from_array
from oracles.cases import Case, OnnxFile
from oracles.onnx_graphs import weights
from oracles.subjects.graph import LoadedGraph, tracer_for
from oracles.subjects.onnx_file import LoadedOnnxFile

_MOST_BYTES = 16 << 20  # of a piece's weights, which each candidate takes to the worker


def values_of(program: Program, opset: int) -> dict[str, Tensor]:
    """Every tensor by name, or none if nothing runs the program."""
    try:
        return tracer_for(opset).trace(program)
    except Rejected:
        return {}


def as_a_graph(piece: Case) -> Case | None:
    """None if no program can say what this piece of a user's model does."""
    assert isinstance(piece.subject, OnnxFile)
    loaded = LoadedOnnxFile(piece.subject)
    if weights.bytes_aside(loaded.model) > _MOST_BYTES:
        return None
    program = read_program(weights.embedded(loaded.model), piece.opset, loaded.feeds)
    return piece.with_program(program) if program and program.calls else None


def as_a_file(graph: Case, name: str) -> Case:
    loaded = LoadedGraph(graph.program, graph.opset, quick=True)
    feeds = tuple((key, from_array(array)) for key, array in loaded.feeds.items())
    return replace(graph, subject=OnnxFile(name, loaded.model.SerializeToString(), feeds, graph.subject.ops))
