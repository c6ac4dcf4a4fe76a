"""Regions of `torch.autocast`, in which PyTorch itself picks the dtype of each op."""

from generators.catalogue import pattern
from generators.grow.draw import Draw

_LOWERED = ("matmul", "linear", "linear", "conv1d", "conv2d", "bmm", "addmm", "prelu", "scaled_dot_product_attention")
_WIDENED = ("prod", "mse_loss", "cdist", "avg_pool3d", "grid_sample", "cat", "stack", "index_copy", "trace")
_PLAIN = ("add", "mul", "relu", "softmax", "layer_norm", "sum", "to", "where", "gelu", "einsum", "cumsum")


@pattern
def autocast(draw: Draw) -> None:
    x = draw.floats([2, 2, 3, 4], contents="ordinary")
    with draw.autocast(draw.choice(["float16", "bfloat16"])):
        y = draw.apply(draw.choice(_LOWERED), x)
        for _ in range(draw.choice([0, 1, 1, 2])):
            y = draw.apply(draw.choice(_LOWERED + _WIDENED + _PLAIN), y)
    if draw.chance(0.5):
        draw.apply(draw.choice(_PLAIN), y)
