"""A custom op whose symbolic function has a bug."""

import torch

from fuzzer.api import Args, Draw, op


class SoftClip(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, limit):
        return limit * torch.tanh(x / limit)

    @staticmethod
    def symbolic(g, x, limit):
        scale = g.op("CastLike", g.op("Constant", value_t=torch.tensor(limit, dtype=torch.float64)), x)
        return g.op("Mul", g.op("Tanh", x), scale)  # the bug: x is not divided by the limit


def soft_clip(x, limit=1.0):
    return SoftClip.apply(x, limit)


@op(soft_clip)
def draw_soft_clip(draw: Draw) -> Args:
    return Args(draw.tensor(), limit=draw.optional([0.5, 2.0, 6.0]))
