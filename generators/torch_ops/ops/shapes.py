"""Reshaping, joining, splitting and padding."""

import itertools
import math
from typing import Any

import numpy as np

from generators.catalogue import OMIT, Args, op, precondition
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import fits, of_another_length, otherwise, undefined
from generators.grow.draw import Draw, require
from generators.program.dtypes import INTEGERS
from generators.torch_ops.ops.complex_numbers import maybe_complex

_WITH_AXES = (1, 2, 2, 3, 4, 5)
_MATRICES = (2, 2, 3, 4, 5)


@op("torch.clone", ".contiguous", "torch.detach", "torch.ravel")
@op("torch.conj", "torch.conj_physical", "torch.resolve_conj", "torch.resolve_neg", "torch.alias_copy", ".T")
@op("torch.numel", "shape_as_tensor: torch._shape_as_tensor")
def plain(draw: Draw) -> Args:
    return Args(draw.tensor())


@op("torch.t")
def t(draw: Draw) -> Args:
    return Args(maybe_complex(draw, [2, 1, 0]) or draw.tensor([2, 2, 1, 0]))


@op(".mT", ".mH", "torch.fliplr", "torch.flipud")
def of_matrices(draw: Draw) -> Args:
    return Args(draw.tensor(_MATRICES))


@op(".size")
def size(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    return Args(x, draw.dim(x))


@op("sym_min: min", "sym_max: max")
def bound_on_a_size(draw: Draw) -> Args:
    """Python's own functions, which `torch.export` follows and the tracer takes for a branch."""
    return Args(*draw.shuffled([draw.call("size", *size(draw).args), draw.integer(1, 5)]))


@precondition("sym_min", "sym_max")
def are_sizes(one: Any, other: Any) -> bool:
    return type(one) is int and type(other) is int


@op(".item")
def item(draw: Draw) -> Args:
    """A size that depends on data."""
    x = draw.tensor(contents="ties")
    return Args(x if x.shape == () and x.dtype in INTEGERS else draw.call("count_nonzero", x))


@op("torch.atleast_1d", "torch.atleast_2d", "torch.atleast_3d")
def at_least(draw: Draw) -> Args:
    x = draw.tensor()
    return Args([x, draw.like(x, draw.shape())] if draw.chance(0.25) else x)


@op("torch.reshape", ".view", "torch.view_copy")
def reshape(draw: Draw) -> Args:
    x = draw.tensor()
    if x.rank and draw.chance(0.25):
        return Args(x, tuple(draw.shuffled([draw.extent(x, draw.dim(x)), -1])))
    sizes = [1] * draw.integer(0 if math.prod(x.shape) == 1 else 1, 4)
    for size in x.shape if sizes else ():
        sizes[draw.integer(0, len(sizes) - 1)] *= size
    if sizes and draw.chance(0.4):
        sizes[draw.integer(0, len(sizes) - 1)] = -1
    return Args(x, tuple(sizes))


@op(".reshape_as", ".view_as")
def reshape_as(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.like(x, draw.choice([tuple(draw.shuffled(x.shape)), (math.prod(x.shape),), (1, *x.shape)])))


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
    shape = tuple(draw.choice([size, 1]) for size in draw.shape())
    x = maybe_complex(draw, shape=shape) or draw.tensor(shape=shape)
    return Args(x, dim=draw.optional(lambda: draw.dim_or_dims(x), 0.7))


@op("torch.unsqueeze")
def unsqueeze(draw: Draw) -> Args:
    x = draw.tensor(range(5))
    return Args(x, draw.dim(x, extra=1))


@op("torch.transpose torch.swapaxes")
def transpose(draw: Draw) -> Args:
    x = maybe_complex(draw) or draw.tensor()
    return Args(x, draw.dim(x), draw.dim(x))


@op("torch.movedim torch.moveaxis")
def movedim(draw: Draw) -> Args:
    x = draw.tensor()
    if draw.chance(0.6):
        return Args(x, draw.dim(x), draw.dim(x))
    return Args(x, *zip(*zip(draw.dims(x), draw.dims(x), strict=False), strict=True))


@op("torch.permute")
def permute(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, tuple(draw.from_either_end(dim, x.rank) for dim in draw.shuffled(range(x.rank))))


@op("expand: .expand torch.broadcast_to")
def expand(draw: Draw) -> Args:
    x = draw.tensor(range(5))
    sizes: list[Any] = [draw.length() if size == 1 else draw.choice([size, size, -1]) for size in x.shape]
    if sizes and x.shape[0] != 1:
        sizes[0] = draw.choice([sizes[0], -1]) if draw.chance(0.5) else draw.extent(x, 0)
    return Args(x, (*draw.shape([0, 1]), *sizes))


@op(".expand_as")
def expand_as(draw: Draw) -> Args:
    x = draw.tensor(range(5))
    return Args(x, draw.like(x, (*draw.shape([0, 1]), *(draw.length() if size == 1 else size for size in x.shape))))


@op("torch.broadcast_tensors")
def broadcast_tensors(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(*draw.shuffled([x, *(draw.like(x) for _ in range(draw.integer(1, 2)))]))


@op("torch.meshgrid")
def meshgrid(draw: Draw) -> Args:
    return Args(*cartesian_prod(draw).args, indexing=draw.optional(["ij", "xy"], 0.8))


@op("torch.cartesian_prod")
def cartesian_prod(draw: Draw) -> Args:
    x = draw.tensor([1, 1, 1, 0])
    return Args(x, *(draw.like(x, (draw.length(),)) for _ in range(draw.choice([1, 1, 2, 0]))))


@op("torch.block_diag")
def block_diag(draw: Draw) -> Args:
    x = draw.tensor([2, 1, 0])
    return Args(x, draw.like(x, draw.shape([2, 1, 0])))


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
    if x.rank and draw.chance(0.2):
        return Args(x, draw.extent(x, draw.dim(x)), dim=dim)
    length = math.prod(x.shape) if dim is OMIT else x.size(dim)
    return Args(
        x, draw.indices(4, draw.choice([(length,), (1,), ()])) if draw.chance(0.4) else draw.integer(1, 3), dim=dim
    )


@op("torch.flip")
def flip(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, () if draw.chance(0.1) else draw.dims(x))


@op("torch.roll")
def roll(draw: Draw) -> Args:
    x = maybe_complex(draw) or draw.tensor()
    if draw.chance(0.6):
        return Args(x, draw.integer(-6, 6), dims=draw.optional(lambda: draw.dim(x), 0.8))
    dims = draw.dims(x)
    return Args(x, draw.integers(len(dims), -4, 4), dims=dims)


@op("torch.tril", "torch.triu")
def triangle(draw: Draw) -> Args:
    return Args(draw.tensor(_MATRICES), diagonal=draw.optional([1, -1, 0, 2, -3]))


@op("torch.diag", "torch.diag_embed", "torch.diagflat")
def diag(draw: Draw) -> Args:
    x = draw.tensor([1, 2, 3])
    require(x.tensor.numel() < 128)
    return Args(x, draw.choice([0, 0, 1, -1, 2]))


@op("torch.rot90")
def rot90(draw: Draw) -> Args:
    x = draw.tensor(_MATRICES)
    return Args(x, k=draw.optional([1, 2, 3, -1, 0], 0.7), dims=draw.optional(lambda: draw.dims(x)[:2]))


@op("torch.as_strided")
def as_strided(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    shape = draw.integers(draw.integer(1, 3), 1, 3)
    return Args(x, shape, draw.integers(len(shape), 0, 3), storage_offset=draw.optional([1, 0, 2]))


@undefined("as_strided sees memory outside its operand, which an ONNX tensor does not have", "as_strided")
def strides_of_a_view(call: Arguments) -> bool:
    x = call["self"]
    if list(call["size"]) == list(x.shape) and all(
        size == 1 or new == old for size, new, old in zip(x.shape, call["stride"], x.stride(), strict=True)
    ):  # PyTorch's own way to set a memory format
        return call["storage_offset"] not in (None, x.storage_offset())
    return bool(x.untyped_storage().nbytes() != x.nbytes)


@op("torch.diagonal torch.diagonal_copy")
def diagonal(draw: Draw) -> Args:
    x = draw.tensor(_MATRICES)
    dims = {"dim1": draw.optional(lambda: draw.dim(x)), "dim2": draw.optional(lambda: draw.dim(x))}
    return Args(x, offset=draw.optional([1, -1, 0, 3]), **dims)


@op(".unfold")
def unfold(draw: Draw) -> Args:
    x = draw.tensor(range(5))
    dim = draw.dim(x)
    return Args(x, dim, draw.integer(1, x.size(dim)), draw.integer(1, 3))


@op("torch.cat torch.concat torch.concatenate")
def cat(draw: Draw) -> Args:
    x = maybe_complex(draw, _WITH_AXES) or draw.tensor(_WITH_AXES)
    dim = draw.optional(lambda: draw.dim(x), 0.8)
    axis = 0 if dim is OMIT else dim % x.rank
    shapes = [(*x.shape[:axis], draw.length(), *x.shape[axis + 1 :]) for _ in range(draw.choice([1, 1, 2, 0]))]
    if draw.chance(0.1):
        shapes.append((0,))  # PyTorch lets this one shape join any other
    return Args(draw.shuffled([x, *(draw.like(x, shape) for shape in shapes)]), dim=dim)


@op("torch.hstack", "torch.vstack", "torch.dstack", "torch.column_stack")
def stack_plainly(draw: Draw) -> Args:
    x = maybe_complex(draw, range(5)) or draw.tensor(range(5))
    return Args([x, *(draw.like(x, x.shape) for _ in range(draw.choice([1, 1, 2, 0])))])


@op("torch.stack")
def stack(draw: Draw) -> Args:
    (tensors,) = stack_plainly(draw).args
    return Args(tensors, dim=draw.optional(lambda: draw.dim(tensors[0], extra=1), 0.7))


@op("torch.split", "torch.unsafe_split")
def split(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.optional(lambda: draw.dim(x), 0.7)
    length = x.size(0 if dim is OMIT else dim)
    first = draw.integer(0, length)
    return Args(x, [first, length - first] if draw.chance(0.4) else max(first, 1, length // 4), dim=dim)


@op("torch.split_with_sizes", "torch.unsafe_split_with_sizes")
def split_with_sizes(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.dim(x)
    cuts = [0, *sorted(draw.integers(draw.integer(0, 2), 0, x.size(dim))), x.size(dim)]
    return Args(x, [end - start for start, end in itertools.pairwise(cuts)], dim=draw.optional([dim], 0.8))


@op("torch.tensor_split")
def tensor_split(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.dim(x)
    cuts: Any = sorted(draw.integers(draw.integer(1, 3), draw.near(0, -2), x.size(dim) + 1))
    cuts = draw.integer(1, 4) if draw.chance(0.5) else cuts
    return Args(x, draw.given(np.array(cuts)) if draw.chance(0.25) else cuts, dim=draw.optional([dim], 0.7))


@op("torch.hsplit", "torch.vsplit", "torch.dsplit")
def split_plainly(draw: Draw) -> Args:
    return Args(draw.tensor([3, 2, 4]), draw.choice([1, 2, [1], [1, 3]]))


@op("torch.chunk", "torch.unsafe_chunk")
def chunk(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    return Args(x, draw.integer(1, 4), dim=draw.optional(lambda: draw.dim(x), 0.7))


@op("torch.unbind")
def unbind(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.dim(x)
    require(x.size(dim) <= 6 and x.size(0) <= 6)  # not dozens of results
    return Args(x, dim=draw.optional([dim], 0.8))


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


@op("torch.constant_pad_nd")
def constant_pad_nd(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    return Args(x, draw.integers(2 * draw.integer(1, x.rank), -1, 2), value=draw.optional(lambda: draw.scalar(x)))


@undefined("a fill value does not fit the integer type", "constant_pad_nd", "masked_fill", "fill", "index_fill")
def fill_value_out_of_range(call: Arguments) -> bool:
    return not fits(call["value"], call["self"].dtype)


@op("F.pixel_shuffle")
def pixel_shuffle(draw: Draw) -> Args:
    factor = draw.choice([2, 2, 2, 3, 1])
    shape = (*draw.shape([1, 1, 0, 2]), draw.integer(1, 2) * factor**2, *draw.integers(2, 1, 3))
    return Args(draw.tensor([3, 4, 5], shape), factor)


@op("F.channel_shuffle")
def channel_shuffle(draw: Draw) -> Args:
    return Args(draw.tensor([3, 4], (draw.length(), 6, *draw.shape([1, 2]))), draw.integer(1, 3))


@op("F.pixel_unshuffle")
def pixel_unshuffle(draw: Draw) -> Args:
    return Args(draw.tensor([3, 4, 5], (*draw.shape([2, 2, 1, 3]), draw.choice([2, 4]), draw.choice([2, 4]))), 2)


@undefined("an empty tensor is passed through, whatever the documented shape", "pixel_unshuffle")
def unshuffles_nothing(call: Arguments) -> bool:
    return bool(call["self"].numel() == 0)


otherwise("pixel_unshuffle")(of_another_length)
