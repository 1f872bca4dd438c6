"""Losses for a network that predicts its own error."""

import torch
from torch import Tensor, nn

from torchgamp._utils.numerics import abs2
from torchgamp.training.data import Batch

# Of the noise variance. Smaller errors count less, or flat crops would take over the training.
_NEGLIGIBLE = 0.05
_INVISIBLE = 1e-4  # the same for whole reconstructions, as a squared error
_CALIBRATION = 0.5  # the weight of the variance, beside decibels of the error


def denoising_loss(network: nn.Module, batch: Batch) -> Tensor:
    """For y = x + N(0, sigma²), each (batch, H, W): the mean error in dB, plus `calibration`."""
    y, x, sigma = (batch[key][:, None] for key in ("y", "x", "sigma"))
    mean, var = network(y, sigma)
    errors = ((mean - x) / sigma).square()
    decibels = 10 * torch.log10(errors.mean((1, 2, 3)) + _NEGLIGIBLE)
    return decibels.mean() + calibration(errors, var / sigma**2)


def image_loss(estimate: Tensor, x_var: Tensor, x: Tensor) -> Tensor:
    """For images (batch, H, W) with values up to 1: the mean error in dB, plus `calibration`."""
    errors = abs2(estimate - x)
    each = errors.mean((1, 2), keepdim=True) + _INVISIBLE
    return 10 * each.log10().mean() + calibration(errors / each.detach(), x_var / each.detach())


def calibration(errors: Tensor, var: Tensor) -> Tensor:
    """Least where `var` is the expectation of the squared `errors`, both over a typical one."""
    ratio = (errors.detach() + _NEGLIGIBLE) / (var + _NEGLIGIBLE)
    return _CALIBRATION * (ratio - ratio.log() - 1).mean()
