"""Runs in a worker."""

from oracles.pipeline.loaded_case import load


def nodes_each_way(case):
    ways = ({"traced": True}, {"quick": True}, {"quick": False})
    return [sorted(node.op_type for node in load(case, **way).model.graph.node) for way in ways]
