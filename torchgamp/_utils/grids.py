"""Signals on a grid: which axes are pixels, and operations along them.

Pixel axes come last here, and are counted from the end.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchgamp._utils.tensors import constant, on_each_part

MAX_CHANNELS = 4  # as in RGBA; a longer axis holds pixels
CELL = 8  # pixels a side, over which `local_mean` first averages


def pixel_axes(shape: Sequence[int]) -> tuple[int, ...]:
    """The axes of `shape` that are not channels, counted from the end."""
    most = MAX_CHANNELS if max(shape) > MAX_CHANNELS else 1
    return tuple(axis for axis in range(-len(shape), 0) if shape[axis] > most) or (-1,)


class Grid:
    """Turns flat signals of `shape` into planes, (..., channels, *pixels), and back.

    The planes are a DCT across the channels. That is orthonormal, and for RGB it gives the
    brightness and two opponent colours, which are nearly uncorrelated.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape, self.given_axes = tuple(shape), pixel_axes(shape)
        self.pixels = tuple(shape[axis] for axis in self.given_axes)
        self.axes = tuple(range(-len(self.pixels), 0))
        self.channels = math.prod(shape) // math.prod(self.pixels)

    def planes(self, x: Tensor, mix: bool = True) -> Tensor:
        """From (..., n). Without `mix`, the planes are the channels as they are."""
        moved = x.unflatten(-1, self.shape).movedim(self.given_axes, self.axes)
        flat = moved.reshape(*x.shape[:-1], self.channels, math.prod(self.pixels))
        return (self._mixed(flat, False) if mix else flat).unflatten(-1, self.pixels)

    def flat(self, planes: Tensor, mix: bool = True) -> Tensor:
        """The inverse of `planes`."""
        flat = planes.flatten(self.axes[0])
        flat, batch = self._mixed(flat, True) if mix else flat, flat.shape[:-2]
        channels = [
            s for a, s in enumerate(self.shape, -len(self.shape)) if a not in self.given_axes
        ]
        moved = flat.reshape(*batch, *channels, *self.pixels).movedim(self.axes, self.given_axes)
        return moved.flatten(len(batch))

    def mean(self, planes: Tensor) -> Tensor:
        """Over the pixels of each plane."""
        return planes.mean(self.axes, keepdim=True)

    def spread(self, values: Tensor) -> Tensor:
        """One value for each signal, (batch, 1), in a shape that broadcasts with planes."""
        return values.reshape(*values.shape, *[1] * len(self.axes))

    def _mixed(self, flat: Tensor, inverse: bool) -> Tensor:
        if self.channels == 1:
            return flat
        basis = constant(_cosines, flat, self.channels)
        basis = basis.mT if inverse else basis
        if flat.is_cuda:  # where a product this thin is slow, and may drop to TF32
            return (basis[..., None] * flat[..., None, :, :]).sum(-2)
        return on_each_part(basis.matmul, flat) if flat.is_complex() else basis @ flat


def _cosines(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    index = torch.arange(size, dtype=dtype, device=device)
    rows = (index[:, None] * (index + 0.5) * (math.pi / size)).cos()
    return torch.nn.functional.normalize(rows, dim=1)


def neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Views of the first and the second entry of each adjacent pair."""
    length = x.shape[axis] - 1
    return x.narrow(axis, 0, length), x.narrow(axis, 1, length)


def pair_sums(x: Tensor, axis: int) -> Tensor:
    return torch.add(*neighbours(x, axis))


def pair_sums_adjoint(sums: Tensor, axis: int) -> Tensor:
    return pair_sums(torch.nn.functional.pad(sums, (0, 0) * (-1 - axis) + (1, 1)), axis)


def gradient(x: Tensor, axes: Sequence[int]) -> list[Tensor]:
    """The differences along each axis. None wraps around, so each is one entry shorter."""
    return [x.diff(dim=axis) for axis in axes]


def gradient_adjoint(differences: Sequence[Tensor], axes: Sequence[int]) -> Tensor:
    shape = list(differences[0].shape)
    shape[axes[0]] += 1
    total = differences[0].new_zeros(shape)
    for each, axis in zip(differences, axes, strict=True):
        length = each.shape[axis]
        total.narrow(axis, 0, length).sub_(each)
        total.narrow(axis, 1, length).add_(each)
    return total


def smoothed(x: Tensor, share: Tensor | float, axes: Sequence[int]) -> Tensor:
    """Along each axis, each entry passes `share` of its value to either neighbour."""
    for axis in axes:
        x = x - gradient_adjoint([share * x.diff(dim=axis)], [axis])
    return x


def local_mean(planes: Tensor) -> Tensor:
    """Of real planes (batch, channels, H, W), over a smooth window about 20 pixels wide."""
    height, width = planes.shape[-2:]
    cells = torch.nn.functional.avg_pool2d(planes, CELL, ceil_mode=True)
    cells = smoothed(cells, 0.25, (-2, -1))
    spread = torch.nn.functional.interpolate(cells, scale_factor=CELL, mode="bilinear")
    return spread[..., :height, :width]


def frequencies(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The DFT. Of a real x, only the half that determines the rest."""
    return (torch.fft.fftn if x.is_complex() else torch.fft.rfftn)(x, dim=axes)


def filtered(x: Tensor, response: Tensor, axes: Sequence[int]) -> Tensor:
    """x with its `frequencies` multiplied by `response`, of which a real x needs only half."""
    found = frequencies(x, axes)
    if x.is_complex():
        return torch.fft.ifftn(found.mul_(response), dim=axes)
    half = response.narrow(axes[-1], 0, found.shape[axes[-1]])
    return torch.fft.irfftn(found * half, [x.shape[axis] for axis in axes], axes)
