"""Inpainting with the shipped denoiser, and how far to prefer it."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored
from torchgamp._utils.random import uniform_like
from torchgamp.channels import AWGN
from torchgamp.operators import Mask
from torchgamp.priors import Denoiser
from torchgamp.solver import ConvergenceWarning, solve

_HIDDEN = 0.1  # of the measured pixels
_TRIAL_SIDE = 192  # of the part of the image on which the two fills are compared
_MAX_ITER = 20  # later ones gain hundredths of a decibel


def fill_learned(y: Tensor, measured: Tensor, progress: bool | float = False) -> Tensor:
    """Fill y (channels, height, width), whose channels are uncorrelated and of unit variance."""
    prior, A = Denoiser.pretrained().to(y.device), Mask(measured)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return solve(y, A, prior, AWGN(1e-6), max_iter=_MAX_ITER, progress=progress).x


def learned_share(y: Tensor, measured: Tensor, other: Callable[[Tensor, Tensor], Tensor]) -> float:
    """The weight of `fill_learned` beside the `other` fill that best predicts hidden pixels."""
    starts = [max(0, (size - _TRIAL_SIDE) // 2) for size in measured.shape]
    rows, columns = (slice(start, start + _TRIAL_SIDE) for start in starts)
    y, measured = y[-1:, rows, columns], measured[rows, columns]  # the strongest channel
    hidden = measured & (uniform_like(y[0], torch.Generator().manual_seed(0)) < _HIDDEN)
    shown = measured & ~hidden
    if not (hidden.any() and shown.any()):
        return 0.0
    learned, base = (fill(y * shown, shown)[:, hidden] for fill in (fill_learned, other))
    gain = learned - base
    return float(((gain * (y[:, hidden] - base)).sum() / floored(gain.square().sum())).clamp(0, 1))
