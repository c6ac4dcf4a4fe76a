"""Loss functions."""

import numpy as np
import torch

from generators.catalogue import OMIT, Args, op, precondition
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import is_finite, undefined
from generators.grow.draw import Draw, Value
from generators.program import values


def _reduction(draw: Draw) -> str:
    return draw.optional(["none", "sum", "mean"], 0.7)


def _signs(draw: Draw, x: Value, shape: tuple[int, ...]) -> Value:
    signs = np.array([draw.choice([1, -1]) for _ in range(min(int(np.prod(shape)), 8))])
    return draw.given(values.convert(np.resize(signs, shape), x.dtype))


@op("F.mse_loss", "F.l1_loss", "F.soft_margin_loss", "F.multilabel_soft_margin_loss")
def of_a_pair(draw: Draw) -> Args:
    x = draw.floats()
    return Args(x, draw.like(x, None if draw.chance(0.2) else x.shape), reduction=_reduction(draw))


@op("F.smooth_l1_loss")
def smooth_l1_loss(draw: Draw) -> Args:
    pair = of_a_pair(draw)
    return Args(*pair.args, **pair.kwargs, beta=draw.optional([0.5, 2.0, 0.0]))


@op("F.huber_loss")
def huber_loss(draw: Draw) -> Args:
    pair = of_a_pair(draw)
    return Args(*pair.args, **pair.kwargs, delta=draw.optional([0.5, 2.0]))


@op("F.kl_div")
def kl_div(draw: Draw) -> Args:
    x, reduction = draw.floats(), draw.optional(["none", "sum", "batchmean", "mean"], 0.8)
    return Args(x, draw.like(x, x.shape, "fractions"), reduction=reduction, log_target=draw.flag())


@op("F.poisson_nll_loss")
def poisson_nll_loss(draw: Draw) -> Args:
    x = draw.floats(contents="positive")
    options = {"log_input": draw.optional([False, True]), "full": draw.flag(), "eps": draw.optional([0.5], 0.2)}
    return Args(x, draw.like(x, x.shape, "positive"), **options, reduction=_reduction(draw))


@op("F.binary_cross_entropy")
def binary_cross_entropy(draw: Draw) -> Args:
    x = draw.floats(contents="fractions")
    weight = draw.optional(lambda: draw.weight(x, draw.broadcastable(x.shape), "positive"))
    return Args(x, draw.like(x, x.shape, "fractions"), weight=weight, reduction=_reduction(draw))


@op("F.binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(draw: Draw) -> Args:
    x = draw.floats()
    weights = {key: draw.optional(lambda: draw.weight(x, x.shape[-1:], "positive")) for key in ("weight", "pos_weight")}
    return Args(x, draw.like(x, x.shape, "fractions"), **weights, reduction=_reduction(draw))


@undefined("a target is not a probability", "binary_cross_entropy_with_logits")
def target_is_not_finite(call: Arguments) -> bool:
    return not is_finite(call["target"])


@op("F.nll_loss")
def nll_loss(draw: Draw) -> Args:
    x = draw.floats([2, 2, 1, 3, 4, 5])
    classes = x.shape[min(x.rank - 1, 1)]
    target = draw.indices(classes, x.shape[:1] + x.shape[2:] if x.rank > 1 else ())
    weight = draw.optional(lambda: draw.weight(x, (classes,), "positive"))
    return Args(x, target, weight=weight, ignore_index=draw.optional([0, 1, -1]), reduction=_reduction(draw))


@op("F.cross_entropy")
def cross_entropy(draw: Draw) -> Args:
    drawn = nll_loss(draw)
    x, target = drawn.args
    if draw.chance(0.2):  # probabilities in place of classes
        target, drawn.kwargs["ignore_index"] = draw.like(x, x.shape, "fractions"), OMIT
    return Args(x, target, **drawn.kwargs, label_smoothing=draw.optional([0.25, 0.0, 1.0], 0.3))


@op("F.multi_margin_loss")
def multi_margin_loss(draw: Draw) -> Args:
    x = draw.floats([2, 2, 1])
    options = {"p": draw.optional([2, 1]), "margin": draw.optional([0.5]), "reduction": _reduction(draw)}
    return Args(x, draw.indices(x.shape[-1], x.shape[:-1]), **options)


@op("F.hinge_embedding_loss")
def hinge_embedding_loss(draw: Draw) -> Args:
    x = draw.floats()
    return Args(x, _signs(draw, x, x.shape), margin=draw.optional([0.5, 2.0]), reduction=_reduction(draw))


@op("F.margin_ranking_loss")
def margin_ranking_loss(draw: Draw) -> Args:
    drawn = hinge_embedding_loss(draw)
    x, signs = drawn.args
    return Args(x, draw.like(x, x.shape), signs, **drawn.kwargs)


@op("F.cosine_embedding_loss")
def cosine_embedding_loss(draw: Draw) -> Args:
    x = draw.floats([2, 2, 1])
    options = {"margin": draw.optional([0.5, -0.5]), "reduction": _reduction(draw)}
    return Args(x, draw.like(x, x.shape), _signs(draw, x, x.shape[:-1]), **options)


@op("F.triplet_margin_loss")
def triplet_margin_loss(draw: Draw) -> Args:
    x = draw.floats([2, 2, 1, 3])
    options = {"margin": draw.optional([0.5]), "p": draw.optional([1.0, 3.0]), "swap": draw.flag()}
    return Args(x, draw.like(x, x.shape), draw.like(x, x.shape), **options, reduction=_reduction(draw))


@precondition("kl_div")
def is_a_distribution(_: torch.Tensor, target: object) -> bool:
    return isinstance(target, torch.Tensor) and bool((target >= 0).all())
