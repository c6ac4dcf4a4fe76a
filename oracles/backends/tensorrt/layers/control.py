"""Layers that choose which tensors are needed: shapes, conditionals, loops and attention."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from oracles.backends.tensorrt.evaluator import Evaluator, NoVerdict, Values, unspecified
from oracles.backends.tensorrt.layers.common import check_partial_results, magnitude
from oracles.backends.tensorrt.layers.reductions import normalized_exponents
from oracles.backends.tensorrt.network import Layer

MOST_ITERATIONS = 2000


def lazy(rule: Callable[[Layer, Evaluator], Any]) -> Callable[[Layer, Evaluator], Any]:
    vars(rule)["lazy"] = True
    return rule


@lazy
def shape_layer(layer: Layer, evaluator: Evaluator) -> Any:
    (tensor,) = layer.inputs
    shape = tensor.shape if tensor else None
    return np.array(evaluator.value(tensor).shape if shape is None or None in shape else shape, np.int64)


def in_scope(evaluator: Evaluator, kind: str, scope: str, number: int) -> list[Layer]:
    return [layer for layer in evaluator.network.layers if layer.kind == kind and layer[scope] == number]


@lazy
def conditional_output(layer: Layer, evaluator: Evaluator) -> Any:
    (condition,) = in_scope(evaluator, "CONDITION", "conditional", layer["conditional"])
    return evaluator.value(layer.inputs[0 if evaluator.value(condition.inputs[0]).item() else 1])


@lazy
def loop_output(layer: Layer, evaluator: Evaluator) -> Any:
    limits = {each["kind"]: each.inputs[0] for each in in_scope(evaluator, "TRIP_LIMIT", "loop", layer["loop"])}
    recurrences = in_scope(evaluator, "RECURRENCE", "loop", layer["loop"])
    iterators = in_scope(evaluator, "ITERATOR", "loop", layer["loop"])
    count = evaluator.value(limits["COUNT"]).item() if "COUNT" in limits else None
    sequences = [np.moveaxis(evaluator.value(each.inputs[0]), each["axis"], 0) for each in iterators]
    state = {each.outputs[0]: Values.of(evaluator.value(each.inputs[0])) for each in recurrences}
    collected = []
    for step in itertools.count():
        body = copy.copy(evaluator)
        body.known = evaluator.known.new_child(dict(state))
        for iterator, sequence in zip(iterators, sequences, strict=True):
            unspecified(iterator["reverse"] and count is None, "a reverse iterator with no trip count")
            index = (count or 0) - 1 - step if iterator["reverse"] else step
            beyond = NoVerdict("TensorRT does not specify an iterator beyond its tensor")
            body.known[iterator.outputs[0]] = Values.of(sequence[index, ...]) if 0 <= index < len(sequence) else beyond
        if (count is not None and step >= count) or ("WHILE" in limits and not body.value(limits["WHILE"]).item()):
            break
        if step == MOST_ITERATIONS:
            raise NoVerdict(f"loops of more than {MOST_ITERATIONS} iterations are not evaluated on the CPU")
        if layer["kind"] != "LAST_VALUE":
            collected.append(body.value(layer.inputs[0]))
        state = {each.outputs[0]: Values.of(body.value(each.inputs[1])) for each in recurrences}
    if layer["kind"] == "LAST_VALUE":
        return body.value(layer.inputs[0])
    unspecified(not step or evaluator.value(layer.inputs[1]).item() != step, "a loop output of another length")
    return np.stack(collected[:: -1 if layer["kind"] == "REVERSE" else 1], layer["axis"])


@lazy
def attention_output(layer: Layer, evaluator: Evaluator) -> Any:
    (attention,) = (maker for tensor, maker in evaluator.makers.items() if tensor is layer.inputs[0])
    query, key, value, mask = map(evaluator.value, attention.inputs)
    extras = attention["normalization_quantize_scale"], attention["key_value_lengths"], attention["query_lengths"]
    if any(extra is not None for extra in extras):
        raise NoVerdict("quantized or ragged attention is not evaluated on the CPU")
    unspecified(key.shape[1] not in (1, query.shape[1]), "which query heads share a key head")
    check_partial_results(layer, magnitude(query) @ magnitude(key).swapaxes(-1, -2))
    scores = query @ key.swapaxes(-1, -2)
    causal = attention["causal_kind"] or ("UPPER_LEFT" if attention["causal"] else "NONE")
    if causal != "NONE":
        rows, columns = scores.shape[-2:]
        scores = np.where(np.tri(rows, columns, columns - rows if causal == "LOWER_RIGHT" else 0), scores, -np.inf)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    unspecified(not all(np.isfinite(x).all() for x in (query, key, value)), "attention to values that are not finite")
    return (normalized_exponents(scores, -1) if attention["norm_op"] == "SOFTMAX" else scores) @ value
