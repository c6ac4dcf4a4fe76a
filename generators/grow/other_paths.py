"""Further inputs for a program with control flow, on which it takes the other branch or another number of trips."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from generators.eager.execution import Rejected, build_module, input_sets, trace
from generators.eager.recorder import AtenRecorder
from generators.grow.draw import Draw
from generators.program import values
from generators.program.dtypes import FLOATS
from generators.program.program import Leaf, Program, Tensor

_TRIES = 6
_MOST_PATHS = 3
_COUNTS = (0, 1, 2, 3, 5)


def with_other_paths(draw: Draw, program: Program, classes: Mapping[str, str]) -> Program:
    """`classes` has the value class of each leaf, if it has one."""
    if not program.inputs or not program.has_bodies:
        return program
    module = build_module(program)
    paths = {_path(module, inputs) for inputs in input_sets(program)}
    for _ in range(_TRIES):
        if len(paths) >= _MOST_PATHS:
            break
        leaves = (
            replace(leaf, more_values=(*leaf.more_values, _other(draw, leaf, classes[leaf.name])))
            if leaf.kind == "input"
            else leaf
            for leaf in program.leaves
        )
        longer = replace(program, leaves=tuple(leaves))
        try:
            trace(longer, program.run_count)
        except Rejected:
            continue
        if (path := _path(module, input_sets(longer)[-1])) not in paths:
            paths.add(path)
            program = longer
    return program


def _path(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[object, ...]:
    with AtenRecorder() as recorder:
        module(*inputs)
    return tuple(step.function for step in recorder.calls)


def _other(draw: Draw, leaf: Leaf, value_class: str) -> Tensor:
    first, seed = leaf.value, draw.integer(0, 2**32 - 1)
    if first.dtype == "bool" and draw.chance(0.6):
        return values.from_array(np.asarray(~values.to_array(first)))
    if value_class:
        if first.dtype in FLOATS and draw.chance(0.5):
            return values.from_array(np.asarray(-values.to_array(first)))
        return values.make(first.dtype, first.shape, value_class, seed)
    if first.size == 1 and first.dtype not in FLOATS:  # perhaps a number of trips
        return values.from_array(values.convert(np.full(first.shape, draw.choice(_COUNTS)), first.dtype))
    return values.resample(first, first.shape, seed)
