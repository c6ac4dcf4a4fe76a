"""Makes the runtimes wrong on a few nodes, whatever the model comes from."""

import os

from oracles.backends.reference import Reference
from oracles.backends.registry import BACKENDS, register_backend
from oracles.results.outputs import Output


class Third(Reference):
    """An opinion that is always installed, and right."""

    name, cost = "third", 0.1


class Voter:
    """Has nothing in common with a witness, as far as a vote can tell."""

    def __getattr__(self, name):
        return getattr(THIRD, name)


def spoil(backend, node_type, attribute, factor):
    run = backend.run

    def spoiled(model, feeds, optimize=False):
        result = run(model, feeds, optimize)
        nodes = (node for node in model.graph.node if node.op_type == node_type)
        if any(not attribute or attribute in {one.name for one in node.attribute} for node in nodes):
            result.outputs[0] = Output.of((result.outputs[0].values * factor).astype(result.outputs[0].dtype))
        return result

    backend.run = spoiled


def crash_on(backend, node_type):
    run = backend.run
    backend.run = lambda model, *rest: os.abort() if model.graph.node[-1].op_type == node_type else run(model, *rest)


THIRD = Third()
crash_on(BACKENDS["onnxruntime"], "Softsign")
register_backend(Voter())
spoil(BACKENDS["onnxruntime"], "LeakyRelu", "alpha", 2)
spoil(BACKENDS["onnxruntime"], "InstanceNormalization", "epsilon", 1.0003)
spoil(BACKENDS["onnxruntime"], "LayerNormalization", "epsilon", 2)
spoil(BACKENDS["reference"], "Elu", "alpha", 2)
