"""A shipped file and its original on one set of inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from generators.program.values import is_float
from oracles import messages
from oracles.backends.base import Failed
from oracles.checks.tolerance import Spread
from oracles.comparing.explaining import relative_error
from oracles.comparing.noise import Noise, Source
from oracles.comparing.original import Example
from oracles.comparing.overflow import Overflow
from oracles.comparing.stepper import Stepper
from oracles.results.outputs import Feeds
from oracles.subjects import onnx_rounding

_HEAVY_CLIPPING = 0.1  # of an output


@dataclass(frozen=True)
class Trial:
    stepper: Callable[[], Stepper]
    precisions: Sequence[str]  # the low ones that the file uses
    feeds: Feeds
    example: Example
    names: Sequence[str]  # of the file's outputs
    positions: Sequence[int]  # of each among the example's
    is_made_up: bool  # whether the inputs are ours, and not the user's

    @cached_property
    def expected(self) -> list[np.ndarray]:
        """In the file's order. They may be wider than its outputs."""
        return [self.example.outputs[position] for position in self.positions]

    @property
    def has_low_precision(self) -> bool:
        return bool(self.precisions or self.example.noise)

    @cached_property
    def spread(self) -> Spread:
        """Of rounding at full precision."""
        if self.example.spread:
            return self.example.spread().reordered(self.positions)
        return (
            Spread()
            if self.has_low_precision
            else onnx_rounding.spread(self.stepper().model, self.feeds, self.expected)
        )

    @property
    def noise(self) -> Noise | None:
        """The file's own, if it has low precision and can be rerun."""
        return self._noises[0]

    @property
    def trouble(self) -> str:
        """Why the noise of one side cannot be measured."""
        return self._noises[2]

    def sources(self, output: int) -> list[Source]:
        own, originals, _ = self._noises
        both = ((own, output), (originals, self.positions[output]))
        return [Source(noise, position) for noise, position in both if noise]

    def overflow_before(self, output: int) -> Overflow | None:
        """The first float16 overflow on which this output depends."""
        return self.noise.overflow_before(output) if self.noise else None

    @cached_property
    def heavy_clipping(self) -> Overflow | None:
        """Where these inputs are far from what the file was calibrated for."""
        if self.noise is None:
            return None
        clipping, mirrored = self.noise.clipping
        pairs = zip(self.noise.plain, mirrored, strict=True)
        moved = (relative_error(one, other) for one, other in pairs if is_float(one) and one.shape == other.shape)
        return clipping.first_heavy or (clipping.first if max(moved, default=0) > _HEAVY_CLIPPING else None)

    @cached_property
    def _noises(self) -> tuple[Noise | None, Noise | None, str]:
        try:
            own = Noise(self.stepper(), self.feeds) if self.precisions else None
            return own, self.example.noise() if self.example.noise else None, ""
        except Failed as error:
            return None, None, messages.first_line(str(error))
