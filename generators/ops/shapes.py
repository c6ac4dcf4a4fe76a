"""Reshaping, joining, splitting and padding."""

import math

from generators.catalogue import OMIT, Args, op
from generators.draw import Draw
from generators.undefined import Arguments, fits, undefined

_WITH_AXES = (1, 2, 2, 3, 4, 5)
_MATRICES = (2, 2, 3, 4, 5)


@op("torch.clone", ".contiguous", "torch.detach", "torch.ravel", "torch.t")
@op("torch.atleast_1d", "torch.atleast_2d", "torch.atleast_3d")
def plain(draw: Draw) -> Args:
    return Args(draw.tensor())


@op("torch.reshape", ".view")
def reshape(draw: Draw) -> Args:
    x = draw.tensor()
    sizes = [1] * draw.integer(0 if math.prod(x.shape) == 1 else 1, 4)
    for size in x.shape if sizes else ():
        sizes[draw.integer(0, len(sizes) - 1)] *= size
    if sizes and draw.chance(0.4):
        sizes[draw.integer(0, len(sizes) - 1)] = -1
    return Args(x, tuple(sizes))


@op("torch.flatten")
def flatten(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, start_dim=draw.optional(lambda: draw.dim(x), 0.6), end_dim=draw.optional(lambda: draw.dim(x)))


@op("torch.unflatten")
def unflatten(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.dim(x)
    factor = draw.choice([n for n in range(1, 6) if x.size(dim) % n == 0])
    return Args(x, dim, tuple(draw.shuffled([factor, draw.choice([x.size(dim) // factor, -1])])))


@op("torch.squeeze")
def squeeze(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, dim=draw.optional(lambda: draw.dim_or_dims(x), 0.7))


@op("torch.unsqueeze")
def unsqueeze(draw: Draw) -> Args:
    x = draw.tensor(range(5))
    return Args(x, draw.dim(x, extra=1))


@op("torch.transpose", "torch.movedim")
def two_dims(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.dim(x), draw.dim(x))


@op("torch.permute")
def permute(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, tuple(draw.from_either_end(dim, x.rank) for dim in draw.shuffled(range(x.rank))))


@op("expand: .expand torch.broadcast_to")
def expand(draw: Draw) -> Args:
    x = draw.tensor(range(5))
    sizes = [draw.length() if size == 1 else draw.choice([size, size, -1]) for size in x.shape]
    return Args(x, (*draw.shape([0, 1]), *sizes))


@op(".repeat")
def repeat(draw: Draw) -> Args:
    x = draw.tensor(range(4))
    return Args(x, draw.integers(x.rank + draw.integer(0, 1), 0 if draw.chance(0.05) else 1, 3))


@op("torch.tile")
def tile(draw: Draw) -> Args:
    x = draw.tensor(range(4))
    return Args(x, draw.integers(draw.integer(1, x.rank + 1), 1, 3))


@op("torch.repeat_interleave")
def repeat_interleave(draw: Draw) -> Args:
    x = draw.tensor()
    dim = draw.optional(lambda: draw.dim(x), 0.7)
    length = math.prod(x.shape) if dim is OMIT else x.size(dim)
    return Args(
        x, draw.indices(4, draw.choice([(length,), (1,), ()])) if draw.chance(0.4) else draw.integer(1, 3), dim=dim
    )


@op("torch.flip")
def flip(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.dims(x))


@op("torch.roll")
def roll(draw: Draw) -> Args:
    x = draw.tensor()
    if draw.chance(0.6):
        return Args(x, draw.integer(-6, 6), dims=draw.optional(lambda: draw.dim(x), 0.8))
    dims = draw.dims(x)
    return Args(x, draw.integers(len(dims), -4, 4), dims=dims)


@op("torch.tril", "torch.triu")
def triangle(draw: Draw) -> Args:
    return Args(draw.tensor(_MATRICES), diagonal=draw.optional([1, -1, 0, 2, -3]))


@op("torch.diagonal")
def diagonal(draw: Draw) -> Args:
    x = draw.tensor(_MATRICES)
    dims = {"dim1": draw.optional(lambda: draw.dim(x)), "dim2": draw.optional(lambda: draw.dim(x))}
    return Args(x, offset=draw.optional([1, -1, 0, 3]), **dims)


@op(".unfold")
def unfold(draw: Draw) -> Args:
    x = draw.tensor(range(5))
    dim = draw.dim(x)
    return Args(x, dim, draw.integer(1, x.size(dim)), draw.integer(1, 3))


@op("torch.cat torch.concat")
def cat(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.optional(lambda: draw.dim(x), 0.8)
    axis = 0 if dim is OMIT else dim % x.rank
    shapes = [(*x.shape[:axis], draw.length(), *x.shape[axis + 1 :]) for _ in range(draw.choice([1, 1, 2, 0]))]
    if draw.chance(0.1):
        shapes.append((0,))  # PyTorch lets this one shape join any other
    return Args(draw.shuffled([x, *(draw.like(x, shape) for shape in shapes)]), dim=dim)


@op("torch.hstack", "torch.vstack")
def stack_plainly(draw: Draw) -> Args:
    x = draw.tensor(range(5))
    return Args([x, *(draw.like(x, x.shape) for _ in range(draw.choice([1, 1, 2, 0])))])


@op("torch.stack")
def stack(draw: Draw) -> Args:
    (tensors,) = stack_plainly(draw).args
    return Args(tensors, dim=draw.optional(lambda: draw.dim(tensors[0], extra=1), 0.7))


@op("torch.split")
def split(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.optional(lambda: draw.dim(x), 0.7)
    length = x.size(0 if dim is OMIT else dim)
    first = draw.integer(0, length)
    return Args(x, [first, length - first] if draw.chance(0.4) else max(first, 1, length // 4), dim=dim)


@op("torch.chunk", "torch.tensor_split")
def chunk(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    return Args(x, draw.integer(1, 4), dim=draw.optional(lambda: draw.dim(x), 0.7))


@op("torch.unbind")
def unbind(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.dim(x)
    draw.integer(x.size(dim), 6)  # rejects an axis that would give dozens of results
    return Args(x, dim=dim)


@op("F.pad")
def pad(draw: Draw) -> Args:
    mode = draw.choice([OMIT, "constant", "reflect", "replicate", "circular"])
    low = -1 if draw.chance(0.2) else 0
    if mode in (OMIT, "constant"):
        x = draw.tensor(_WITH_AXES)
        pads = draw.integers(2 * draw.integer(1, x.rank), low, 2)
        return Args(x, pads, mode=mode, value=draw.optional(lambda: draw.scalar(x)))
    spatial = draw.choice([1, 1, 2, 3])
    return Args(draw.image(spatial), draw.integers(2 * spatial, low, 2), mode=mode)


@undefined("a fill value does not fit the integer type", "constant_pad_nd", "masked_fill", "fill", "index_fill")
def fill_value_out_of_range(call: Arguments) -> bool:
    return not fits(call["value"], call["self"].dtype)


@op("F.pixel_shuffle")
def pixel_shuffle(draw: Draw) -> Args:
    return Args(draw.tensor([3, 4, 5], (*draw.shape([1, 1, 0, 2]), draw.choice([4, 8]), *draw.shape([2]))), 2)


@op("F.pixel_unshuffle")
def pixel_unshuffle(draw: Draw) -> Args:
    return Args(draw.tensor([3, 4, 5], (*draw.shape([2, 2, 1, 3]), draw.choice([2, 4]), draw.choice([2, 4]))), 2)
