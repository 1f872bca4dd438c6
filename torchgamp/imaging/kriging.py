"""Inpainting across lines and holes: the exact posterior mean under a power-law spectrum.

Such masks fold frequencies onto each other. That breaks VAMP, and leaves a variance for each
band undetermined, so only the spectrum's exponent and level are learned.
"""

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored, probes
from torchgamp._utils.progress import Tick
from torchgamp.operators import DCT, Mask
from torchgamp.operators.krylov import solve_gram

_LAGS = (1, 2, 4, 8)


def frequencies(image: Tensor) -> tuple[Tensor, Tensor]:
    """The radius and angle of each DCT coefficient, (height, width)."""
    shape = image.shape[-2:]
    down, across = ((torch.arange(n, device=image.device) + 0.5) * (max(shape) / n) for n in shape)
    return torch.hypot(down[:, None], across), torch.atan2(down[:, None], across)


def power_law(y: Tensor, measured: Tensor) -> Tensor:
    """The DCT spectra (channels, height, width) whose roughness matches the measured pixels'."""
    seen = _variogram(y, measured)
    # A spectrum that falls as f^−α gives squared differences that grow as lag^(α − 2).
    growth = (seen[:, 1:] / seen[:, :-1]).log2().nanmean(-1).nan_to_num(1.0)
    radius = frequencies(y)[0] * (256 / max(measured.shape)) + 2
    power = radius ** -(2.3 + growth).clamp(2.5, 3.5)[:, None, None]
    typical = DCT(measured.shape).adjoint(
        power.sqrt() * probes(1, measured.numel(), y).view_as(measured)
    )
    level = (seen / _variogram(typical, measured)).nanmean(-1).nan_to_num(1.0)
    return floored(level)[:, None, None] * power


def krige(y: Tensor, measured: Tensor, power: Tensor, tick: Tick) -> Tensor:
    """Fill y (..., channels, height, width) so as to minimise Σ coefficient²/power."""
    dct, precision = DCT(measured.shape), power.amin((-2, -1), keepdim=True) / power
    holes = Mask(~measured) @ dct.H @ Mask(precision.sqrt(), measured.shape)
    pull = holes(dct(y) * precision.sqrt()).flatten(-2)
    one = y.new_ones(1, 1)
    return y - solve_gram(holes, pull, one, 0 * one, _steps(measured), tick).view_as(y)


def _steps(measured: Tensor) -> int:
    """Conjugate gradients need more steps the further a pixel can be from a measured one."""
    reached, distance = measured[None].float(), 0
    while not reached.all() and distance < 32:
        reached, distance = torch.nn.functional.max_pool2d(reached, 3, 1, 1), distance + 1
    return 20 + round(6 * distance**1.5)


def _variogram(y: Tensor, measured: Tensor) -> Tensor:
    """The mean squared difference of measured pixels, (channels, lags); NaN without such pairs."""
    means = []
    for lag in _LAGS:
        views = (y, measured), (y.mT, measured.mT)
        squares = [((a[:, lag:] - a[:, :-lag])[:, m[lag:] & m[:-lag]]).square() for a, m in views]
        means.append(floored(torch.cat(squares, -1).mean(-1)))
    return torch.stack(means, -1)
