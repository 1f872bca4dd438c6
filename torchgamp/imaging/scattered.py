"""Inpainting from scattered pixels: VAMP, with a prior for each band of the DCT."""

import math
import warnings

import torch
from torch import Tensor

from torchgamp.channels import AWGN
from torchgamp.imaging.kriging import frequencies
from torchgamp.operators import DCT, Mask
from torchgamp.parameters import EM, Groups
from torchgamp.priors import GaussianMixture, Prior, SpikeSlab
from torchgamp.solver import solve
from torchgamp.solver.result import ConvergenceWarning

_BANDS_PER_OCTAVE, _ORIENTATIONS = 4, 4
_COMPONENTS = ((0.9, 0.7), (0.1, 4.0))  # share and relative variance at the start
_EXPONENT = 2.6  # with which the starting variances fall with frequency
# A fixed count: the error settles long before the lowest frequencies stop ringing.
_ITERATIONS, _DAMPING = 40, 0.6


def is_scattered(measured: Tensor) -> bool:
    """Whether the mask's spectrum is as flat as a random one's. Lines and holes make peaks."""
    mask = measured.float()
    power = torch.fft.rfft2(mask - mask.mean()).abs().square()
    return bool(min(mask.shape) >= 8 and power.square().mean() < 3 * power.mean().square())


def fill_scattered(y: Tensor, measured: Tensor, progress: bool | float) -> tuple[Tensor, Tensor]:
    """The images behind y (channels, height, width) of unit variance, and their DCT spectra."""
    synthesis = DCT(measured.shape).H
    # The caller checks the fit, and has another method to turn to.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = solve(
            y,
            Mask(measured) @ synthesis,
            _banded_prior(measured),
            AWGN(1e-6),
            algorithm="vamp",
            damping=_DAMPING,
            max_iter=_ITERATIONS,
            tol=0,
            progress=progress,
        )
    return synthesis(result.x), result.x.square() + result.x_var


def _banded_prior(measured: Tensor) -> Prior:
    radius, angle = frequencies(measured)
    ring = (_BANDS_PER_OCTAVE * radius.clamp_min(4).log2()).long()
    bands = Groups(ring * _ORIENTATIONS + (angle * (2 / math.pi * _ORIENTATIONS)).long())
    power = (radius + 1) ** -_EXPONENT
    slab = GaussianMixture(
        len(_COMPONENTS),
        share=[EM(share, bands) for share, _ in _COMPONENTS],
        mean=0.0,
        var=[EM(size * power / power.mean(), bands) for _, size in _COMPONENTS],
    )
    return SpikeSlab(slab, tau=1.0)
