"""Builders for the programs, specimens and plugins that tests need."""

import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np

from corpus.findings import Specimen
from generators.program.program import ONNX_NODE, Body, Call, Leaf, Program, Ref
from generators.program.traits import trait_from_key
from generators.program.values import from_array
from oracles.cases import program_case
from oracles.results.blame import Blame
from oracles.results.failures import Failure, Flaw, Mismatch, Symptom, Verdict
from oracles.stages import Stage

X, Y, V0, V1 = Ref("x0"), Ref("x1"), Ref("v0"), Ref("v1")
A0, A1, T0, T1 = Ref("a0"), Ref("a1"), Ref("t0"), Ref("t1")
HOSTILE = '</script><img src=x onerror="document.title=1">\'\'\'"""\x00\x1b\\'


def call(spelling, *args, op=None, **kwargs):
    return Call(op or spelling.rpartition(".")[2], spelling, args, tuple(kwargs.items()))


def program(inputs, *calls, outputs=None):
    """Inputs are named x0, x1, … and results v0, v1, …; plain lists become float32."""
    arrays = [one if isinstance(one, np.ndarray) else np.array(one, np.float32) for one in inputs]
    leaves = tuple(Leaf(f"x{i}", from_array(array)) for i, array in enumerate(arrays))
    named = tuple(Call(one.op, one.spelling, one.args, one.kwargs, (f"v{i}",)) for i, one in enumerate(calls))
    return Program(leaves, named, outputs or (f"v{len(calls) - 1}",))


def body(parameters, *calls, returns=None):
    """So many parameters are named a0, a1, … and results t0, t1, …"""
    named = tuple(Call(one.op, one.spelling, one.args, one.kwargs, (f"t{i}",)) for i, one in enumerate(calls))
    return Body(tuple(Ref(f"a{i}") for i in range(parameters)), named, returns or Ref(f"t{len(calls) - 1}"))


def specimen(op="sin", dtype="float32", opset=17, traits=(), message="expected 1, got 2", size=1, **changes):
    subject = program([np.ones(size, dtype)], call(f"torch.{op}", X))
    fields = {
        "kind": Flaw.PLAIN,
        "stage": Stage.RUN,
        "backend": "onnxruntime",
        "mismatch": Mismatch(0, "1", "2"),
        "symptom": Symptom.VALUE,
    }
    blame = changes.pop("blame", Blame("exporter"))
    failure = Failure(Verdict.BUG, message=message, **fields | changes)
    return Specimen(
        program_case(subject, "torchscript", opset), failure, blame, {op: frozenset(map(trait_from_key, traits))}
    )


def plant(folder, op, body, name="plant.py", opset=17):
    """A plugin that replaces the TorchScript exporter's translation of `op`, at `opset`."""
    path = folder / name
    path.write_text(
        "import ctypes, time\nimport torch\n\n\ndef planted(g, x, *args):\n"
        + textwrap.indent(textwrap.dedent(body).strip(), "    ")
        + f"\n\n\ntorch.onnx.register_custom_op_symbolic('aten::{op}', planted, {opset})\n"
    )
    return str(path)


def plugin(name):
    """One of the plugins in tests/plugins, each of which plants faults in a library under test."""
    return str(Path(__file__).parent / "plugins" / f"{name}.py")


def run_script(path, *args):
    """In a fresh process that cannot import this project."""
    guard = "import runpy, sys; sys.modules.update(dict.fromkeys(['fuzzer', 'corpus', 'oracles', 'generators']))"
    code = f"{guard}; sys.argv = sys.argv[1:]; runpy.run_path(sys.argv[0], run_name='__main__')"
    return subprocess.run([sys.executable, "-c", code, path, *args], capture_output=True, text=True, check=False)


def node(op, *args, **kwargs):
    return Call(op, ONNX_NODE, args, tuple(kwargs.items()))


def graph(inputs, *nodes):
    """Of float32 inputs. Each node has one result, and the last one's is the output."""
    leaves = (Leaf(f"x{i}", from_array(np.array(values, np.float32))) for i, values in enumerate(inputs))
    calls = tuple(replace(one, results=(f"v{i}",)) for i, one in enumerate(nodes))
    return Program(tuple(leaves), calls, calls[-1].results)
