"""The diagonal of AᴴA among pixels and among frequencies, for any operator."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.grids import Grid, frequencies
from torchgamp._utils.numerics import abs2, floored, probes
from torchgamp.operators.base import Operator

_PROBES = 4


class Diagonals(NamedTuple):
    """Means over the channels. A mask has only the first, and a blur only the second."""

    pixels: Tensor  # (batch or 1, 1, *pixels)
    frequencies: Tensor  # in the layout of `grids.frequencies`, with a mean of about 1


def diagonals(operator: Operator, grid: Grid, like: Tensor, squared_norm: Tensor) -> Diagonals:
    """For signals of the type of `like`, from a few products."""
    signs = operator.for_each_map(probes(_PROBES, operator.n, like.real)).to(like.dtype)
    before, after = (grid.planes(t, mix=False) for t in (signs, operator.gram(signs)))
    gain, known = grid.spread(squared_norm / operator.n), operator.column_gains(like.real)
    if known is None:
        pixels = _fitted(before, after / gain, grid) * gain
    else:
        pixels = grid.planes(known, mix=False).mean(1, keepdim=True)
    before, after = (frequencies(t, grid.axes) for t in (before, after / gain))
    return Diagonals(pixels, _fitted(before, after, grid))


def _fitted(before: Tensor, after: Tensor, grid: Grid) -> Tensor:
    """The factor from each entry of `before` to that of `after`, (probes, batch, channels, ...).

    Its variation counts only as far as it exceeds what the other entries cause by chance.
    """

    def total(values: Tensor) -> Tensor:
        return values.sum(0).sum(1, keepdim=True)

    energy = floored(total(abs2(before)))
    factor = total((before.conj() * after).real) / energy
    chance = total(abs2(after - factor * before)) / (energy * (_PROBES * grid.channels - 1))
    real = (1 - grid.mean(chance) / floored(grid.mean((factor - 1).square()))).clamp_min(0)
    # In a preconditioner, too small a gain does far more harm than too large a one.
    return torch.lerp(torch.ones_like(factor), factor.maximum(floored(chance).sqrt()), real)
