"""Cheap approximations to (AᴴA/σ² + P)⁻¹ for images."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchgamp._utils.grids import filtered, smoothed
from torchgamp.operators.diagonals import Diagonals
from torchgamp.priors.precision import Precision

Map = Callable[[Tensor], Tensor]

SHIFT = 0.2  # of the diagonal: no filter suits every part of an image, so none may amplify much


def preconditioner(
    data: Diagonals, priors: list[Precision], axes: tuple[int, ...], holes: bool
) -> Map:
    """For planes (priors, batch, channels, *pixels). `data` describes AᴴA/σ²."""
    steps = torch.stack([each.diagonal() for each in priors])
    curvature = torch.stack([each.curvature for each in priors])
    if holes:
        return _multilevel(data.pixels, steps, curvature, axes)
    return _filter(data, steps, curvature, axes)


def _filter(data: Diagonals, steps: Tensor, curvature: Tensor, axes: tuple[int, ...]) -> Map:
    """Scale to a unit diagonal, and invert the convolution that is then nearest."""
    inverse, laplacian = _inverse_diagonal(data.pixels, steps, curvature, axes), steps.new_zeros(())
    for axis in axes:
        index = torch.arange(data.frequencies.shape[axis], dtype=steps.dtype, device=steps.device)
        laplacian = laplacian[..., None] + 4 * (index * torch.pi / steps.shape[axis]).sin().square()
    data_share, step_share, curvature_share = (
        (part * inverse).mean(axes, True) for part in (data.pixels, steps, curvature)
    )
    of_prior = (step_share / (2 * len(axes)) + curvature_share * laplacian) * laplacian
    root, response = inverse.sqrt(), 1 / (data_share * data.frequencies + of_prior + SHIFT)
    return lambda x: root * filtered(root * x, response, axes)


def _multilevel(data: Tensor, steps: Tensor, curvature: Tensor, axes: tuple[int, ...]) -> Map:
    """The sum of the inverse diagonals on ever coarser grids, which reaches across holes."""
    inverse = _inverse_diagonal(data, steps, curvature, axes)
    if min(data.shape[axis] for axis in axes) < 4:
        return inverse.mul
    even: tuple = (..., *[slice(None, None, 2)] * len(axes))

    def coarse(x: Tensor) -> Tensor:
        return smoothed(x, 0.25, axes)[even]

    # Neighbouring grids overlap in what they correct, so each coarser one counts half.
    inner = _multilevel(2 * coarse(data), coarse(steps) / 4, curvature / 8, axes)

    def apply(x: Tensor) -> Tensor:
        fine = torch.zeros_like(x)
        fine[even] = inner(coarse(x)) * 2 ** len(axes)
        return torch.addcmul(smoothed(fine, 0.25, axes), inverse, x)

    return apply


def _inverse_diagonal(
    data: Tensor, steps: Tensor, curvature: Tensor, axes: tuple[int, ...]
) -> Tensor:
    neighbours = 2 * len(axes)
    return 1 / (data + steps + neighbours * (neighbours + 1) * curvature)
