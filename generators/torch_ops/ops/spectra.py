"""Fourier transforms, whole and short-time."""

import math
from typing import Any

from generators.catalogue import OMIT, Args, op
from generators.grow.complex_operands import complex_tensor, real_signal
from generators.grow.draw import Draw, Shape, Value, require
from generators.program.dtypes import PARTS_OF

_LENGTHS = (4, 8, 6, 5, 7, 16, 3, 2, 9, 12, 1)  # runtimes have one algorithm for powers of two, and one for the rest
_FRAMES = (8, 16, 4, 8, 6, 5, 10, 7, 12)
_NORMS = ("ortho", "forward", "backward")
_WINDOWS = ("hann_window", "hann_window", "hamming_window", "blackman_window", "bartlett_window")


def _signal(draw: Draw, axes: int, is_complex: bool) -> Value:
    shape = (*draw.shape([0, 1, 1, 2]), *(draw.choice(_LENGTHS) for _ in range(axes)))[-4:]
    return (complex_tensor if is_complex else real_signal)(draw, range(axes, 6), shape)


def _length(draw: Draw, x: Value, dim: int, is_half: bool) -> Any:
    """What to pad or trim an axis to. One that holds half of a spectrum stands for an even or an odd length."""
    if not is_half and draw.chance(0.25):
        return draw.extent(x, dim)
    whole = 2 * (x.size(dim) - 1) if is_half else x.size(dim)
    return max(draw.choice([whole + 1, whole, whole + 1, whole - 1, whole // 2, 2 * whole, whole + 3]), 1)


def _along_one_axis(draw: Draw, is_complex: bool, is_half: bool = False) -> Args:
    x = _signal(draw, 1, is_complex)
    dim = draw.optional(lambda: draw.dim(x))
    n = draw.optional(lambda: _length(draw, x, -1 if dim is OMIT else dim, is_half))
    return Args(x, n=n, dim=dim, norm=draw.optional(_NORMS))


def _along_axes(draw: Draw, count: int | None, is_complex: bool, is_half: bool = False) -> Args:
    """Without a `count`, any number of axes."""
    x = _signal(draw, count or draw.choice([2, 2, 1, 3]), is_complex)
    count = count or draw.integer(1, x.rank)
    last = tuple(range(-count, 0))
    others = tuple(draw.from_either_end(dim, x.rank) for dim in draw.shuffled(range(x.rank))[:count])
    dim = draw.optional([last, others], 0.55)
    axes = last if dim is OMIT else dim

    def lengths() -> Shape:
        return tuple(-1 if draw.chance(0.08) else _length(draw, x, one, is_half and one == axes[-1]) for one in axes)

    return Args(x, s=draw.optional(lengths), dim=dim, norm=draw.optional(_NORMS))


@op("torch.fft.fft", "torch.fft.ifft")
def fft(draw: Draw) -> Args:
    return _along_one_axis(draw, is_complex=draw.chance(0.6))


@op("torch.fft.rfft", "torch.fft.ihfft")
def rfft(draw: Draw) -> Args:
    return _along_one_axis(draw, is_complex=False)


@op("torch.fft.irfft", "torch.fft.hfft")
def irfft(draw: Draw) -> Args:
    return _along_one_axis(draw, is_complex=not draw.chance(0.1), is_half=True)


@op("torch.fft.fft2", "torch.fft.ifft2")
def fft2(draw: Draw) -> Args:
    return _along_axes(draw, 2, is_complex=draw.chance(0.6))


@op("torch.fft.rfft2", "torch.fft.ihfft2")
def rfft2(draw: Draw) -> Args:
    return _along_axes(draw, 2, is_complex=False)


@op("torch.fft.irfft2", "torch.fft.hfft2")
def irfft2(draw: Draw) -> Args:
    return _along_axes(draw, 2, is_complex=True, is_half=True)


@op("torch.fft.fftn", "torch.fft.ifftn")
def fftn(draw: Draw) -> Args:
    return _along_axes(draw, None, is_complex=draw.chance(0.6))


@op("torch.fft.rfftn", "torch.fft.ihfftn")
def rfftn(draw: Draw) -> Args:
    return _along_axes(draw, None, is_complex=False)


@op("torch.fft.irfftn", "torch.fft.hfftn")
def irfftn(draw: Draw) -> Args:
    return _along_axes(draw, None, is_complex=True, is_half=True)


@op("torch.fft.fftshift", "torch.fft.ifftshift")
def fftshift(draw: Draw) -> Args:
    x = complex_tensor(draw, [1, 2, 3, 4]) if draw.chance(0.6) else draw.tensor([1, 2, 3, 4])
    return Args(x, dim=draw.optional(lambda: draw.dim_or_dims(x), 0.6))


@op("torch.fft.fftfreq", "torch.fft.rfftfreq")
def fftfreq(draw: Draw) -> Args:
    x = draw.at_hand()
    length = draw.extent(x, -1) if x and x.rank else draw.choice(_LENGTHS)
    return Args(length, d=draw.optional([0.5, 1 / 16000, 2.0]), dtype=draw.optional(draw.dtype, 0.15))


def _window(draw: Draw, dtype: str, width: int) -> Value:
    if dtype == "float32" and draw.chance(0.4):
        return draw.call(draw.choice(_WINDOWS), width, periodic=draw.optional([False], 0.2))
    return draw.new((width,), dtype, "fractions", draw.choice(["buffer", "input"]))


def _framing(draw: Draw, dtype: str, n_fft: int) -> dict[str, Any]:
    """The options that a transform shares with its inverse."""
    width = draw.near(n_fft, n_fft - 1, n_fft - 2, math.ceil(n_fft / 2), probability=0.3)
    return {
        "hop_length": draw.optional([2, 1, max(n_fft // 2, 1), 3], 0.7),
        "win_length": draw.optional([width], 0.2) if width == n_fft else width,
        "window": draw.optional(lambda: _window(draw, dtype, width), 0.75),
        "center": draw.optional([False, False, True]),
        "normalized": draw.optional([True, True, False], 0.35),
    }


@op("torch.stft")
def stft(draw: Draw) -> Args:
    """Without `return_complex`, the real and imaginary parts lie along a last axis."""
    n_fft = draw.choice(_FRAMES)
    shape = (*draw.shape([1, 1, 0]), n_fft + draw.integer(0, 12))
    x = (complex_tensor if draw.chance(0.08) else real_signal)(draw, [1, 2], shape)
    n_fft = min(n_fft, x.size(-1))
    return Args(
        x,
        n_fft,
        **_framing(draw, PARTS_OF.get(x.dtype, x.dtype), n_fft),
        pad_mode=draw.optional(["constant", "replicate", "circular", "reflect"], 0.25),
        onesided=draw.optional([False, True], 0.3),
        return_complex=draw.chance(0.6),
    )


@op("torch.istft")
def istft(draw: Draw) -> Args:
    n_fft, is_whole = draw.choice(_FRAMES), draw.chance(0.2)
    bins = n_fft if is_whole else n_fft // 2 + 1
    z = complex_tensor(draw, [2, 3], (*draw.shape([1, 1, 0]), bins, draw.integer(2, 6)))
    if z.size(-2) != bins:  # an earlier result
        n_fft = z.size(-2) if is_whole else 2 * z.size(-2) - draw.choice([2, 2, 1])
    require(n_fft > 1)
    return Args(
        z,
        n_fft,
        **_framing(draw, PARTS_OF[z.dtype], n_fft),
        onesided=draw.optional([not is_whole], 0.3),
        length=draw.optional(lambda: draw.integer(2, n_fft * z.size(-1) // 2 + 2)),
        return_complex=draw.optional([is_whole], 0.3),
    )
