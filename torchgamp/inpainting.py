"""Filling in the missing pixels of an image."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp.channels import AWGN
from torchgamp.numerics import normal_like
from torchgamp.operators import DCT, Mask, Operator
from torchgamp.parameters import EM
from torchgamp.pooling import Groups
from torchgamp.priors import BernoulliGauss, GaussianMixture, Prior, SpikeSlab
from torchgamp.solver import solve
from torchgamp.tensors import as_tensor, require_finite, working_dtype

_BANDS_PER_OCTAVE, _ORIENTATIONS = 3, 4
_COMPONENTS = ((0.5, 0.3), (0.45, 1.0), (0.05, 8.0))  # share and relative variance at the start
_ITERATIONS = 20
_DAMPING = 0.8
_POWER = 2.6
_UNCERTAINTY_DRAWS = 24


class Inpainted(NamedTuple):
    image: Tensor  # in the shape and scale of the input
    deviation: Tensor | None  # the expected error of each pixel, if asked for


def inpaint(image: Any, mask: Any, uncertainty: bool = False) -> Inpainted:
    """Estimate `image`, (height, width) or (height, width, channels), where `mask` is zero.

    The DCT coefficients get a Gaussian-mixture prior for each band of frequency and direction,
    learned from the measured pixels. Those are returned as they are, and the rest are never read.
    """
    given = as_tensor(image, "image")
    pixels, measured = _checked(given, as_tensor(mask, "mask").to(given.device))
    dtype = working_dtype(given.dtype)
    pixels = torch.where(measured, pixels, 0).to(dtype)  # (channels, height, width)
    require_finite(pixels, "image, at the measured pixels,")

    # Colours are strongly correlated, so solve for their principal components.
    known = pixels[:, measured].double()
    mean = known.mean(1, keepdim=True)
    energies, axes = torch.linalg.eigh((known - mean) @ (known - mean).T / known.shape[1])
    mixing = axes * energies.clamp_min(0).sqrt()
    unmixing = torch.linalg.pinv(mixing, rtol=1e-6)
    y = ((unmixing @ (pixels.flatten(1) - mean)).view_as(pixels) * measured).float()

    synthesis = DCT(measured.shape).H
    A = Mask(measured) @ synthesis
    result = _run(y, A, _banded_prior(measured.shape, y.device))

    def coloured(components: Tensor) -> Tensor:
        return (mixing @ components.flatten(-2).double()).unflatten(-1, measured.shape)

    def shaped(channels: Tensor) -> Tensor:
        return channels.movedim(0, -1).reshape(given.shape).to(dtype)

    filled = coloured(synthesis(result.x)) + mean[..., None]
    restored = shaped(torch.where(measured, pixels, filled))
    if not uncertainty:
        return Inpainted(restored, None)
    errors = coloured(_simulated_errors(result.x.square() + result.x_var, A, synthesis))
    return Inpainted(restored, shaped(errors.square().mean(0).sqrt() * ~measured))


def _checked(image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if image.ndim not in (2, 3) or image.is_complex() or not image.numel():
        raise ValueError(
            f"image has shape {tuple(image.shape)}, but must be real and (height, width) or "
            "(height, width, channels)"
        )
    if mask.ndim not in (2, 3) or mask.shape[:2] != image.shape[:2]:
        raise ValueError(
            f"mask has shape {tuple(mask.shape)}, but must match the image's height and width, "
            f"{tuple(image.shape[:2])}"
        )
    require_finite(mask, "mask")
    planes = torch.atleast_3d(mask != 0)
    # A mask saved as a picture may be coloured, and have an alpha plane that is opaque throughout.
    if planes.shape[-1] in (2, 4) and planes[..., -1].all():
        planes = planes[..., :-1]
    elif planes.shape[-1] in (2, 4):
        planes = planes[..., -1:] & (planes[..., :-1] | ~planes[..., :-1].any())
    if not planes.any():
        raise ValueError("mask is zero everywhere; it must be non-zero at the measured pixels")
    return torch.atleast_3d(image.to(working_dtype(image.dtype))).movedim(-1, 0), planes.any(-1)


def _run(y: Tensor, A: Operator, prior: Prior) -> Any:
    return solve(
        y, A, prior, AWGN(1e-6), algorithm="vamp", damping=_DAMPING, max_iter=_ITERATIONS, tol=0
    )


def _banded_prior(shape: tuple[int, ...], device: torch.device) -> Prior:
    """For an image of unit variance, starting from the power law of natural images."""
    down, across = ((torch.arange(size, device=device) + 0.5) * (max(shape) / size) for size in shape)
    radius, angle = torch.hypot(down[:, None], across), torch.atan2(down[:, None], across)
    ring = (_BANDS_PER_OCTAVE * radius.clamp_min(4).log2()).long()
    bands = Groups(ring * _ORIENTATIONS + (angle * (2 / math.pi * _ORIENTATIONS)).long())
    power = (radius + 1) ** -_POWER
    slab = GaussianMixture(
        len(_COMPONENTS),
        share=[EM(share, bands) for share, _ in _COMPONENTS],
        mean=0.0,
        var=[EM(size * power / power.mean(), bands) for _, size in _COMPONENTS],
    )
    return SpikeSlab(slab, tau=1.0)


def _simulated_errors(power: Tensor, A: Operator, synthesis: Operator) -> Tensor:
    """What inpainting gets wrong on random images with this spectrum: (draws, *power.shape)."""
    power = power.clamp_min(1e-12)
    generator, prior = torch.Generator().manual_seed(0), BernoulliGauss(1.0, 0.0, power)
    draws = (power.sqrt() * normal_like(power, generator) for _ in range(_UNCERTAINTY_DRAWS))
    return torch.stack([synthesis(_run(A(x), A, prior).x - x) for x in draws])
