"""What every way to do the linear step takes and gives."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored, sum_abs2
from torchgamp.operators.spectrum import Spectrum


class Rotated(NamedTuple):
    """Measurements in the basis of `Spectrum.rows`."""

    y: Tensor  # (batch, k)
    outside_energy: Tensor  # (batch, 1) of the part of y that no x could explain
    outside_count: Tensor  # (batch, 1) the dimensions that it fills


class Belief(NamedTuple):
    """What the prior alone says of x, in the units of normalised columns."""

    mean: Tensor  # (batch, n)
    var: Tensor  # (batch, 1 or n)
    motion: Tensor  # (batch, 1) from 1 while the mean still moves to 0 at a fixed point


class Message(NamedTuple):
    r: Tensor  # (batch, n) what the measurements alone say of x
    r_var: Tensor  # (batch, 1 or n)
    noise: Tensor  # (batch, 1)
    whitened: Tensor  # (batch, k) the residual times the inverse of its covariance
    fitted: Tensor  # (batch, 1) the degrees of freedom of y that the estimate follows
    memory: Any = None  # what the step would like back in the next iteration


class LinearStep(NamedTuple):
    """Belief and y in, message out. Subclasses are tuples too, so they travel in a `Problem`."""

    spectrum: Spectrum

    def start(self, belief: Belief) -> Any:
        """The first `memory`."""

    def message(
        self, data: Rotated, belief: Belief, noise: Tensor, tune: bool, memory: Any
    ) -> Message:
        """With `tune`, the message also holds a better estimate of `noise`, (batch, 1)."""
        raise NotImplementedError

    def log_determinant(self, var: Tensor, noise: Tensor) -> Tensor:
        """Of I + rows·diag(var)·rowsᴴ/noise, (batch, 1)."""
        raise NotImplementedError


def rotate(y: Tensor, spectrum: Spectrum) -> Rotated:
    """Split y (batch, m) into what A can and cannot produce."""
    y = y * spectrum.measured
    if spectrum.basis is None:
        nothing = torch.zeros_like(y.real[:, :1])
        return Rotated(y, nothing, nothing)
    rotated = spectrum.basis.matvec(y)
    inside = rotated * spectrum.counts
    energy = sum_abs2(y - spectrum.basis.rmatvec(inside))
    rank = spectrum.counts.sum(-1, keepdim=True)
    # Rows copied along with their noise agree exactly, which says nothing about that noise.
    rounding = (30 * torch.finfo(y.dtype).eps) ** 2 * sum_abs2(y)
    telling = (energy > rounding) | (rank == spectrum.rows.n)
    count = spectrum.measured.sum(-1, keepdim=True) - rank
    if spectrum.tracks_gradient:  # the outside part stays in y, where a change of A can reach it
        return Rotated(rotated, torch.zeros_like(energy), count * telling)
    return Rotated(inside, energy * telling, count * telling)


def tuned_noise(energy: Tensor, freedom: Tensor, data: Rotated) -> Tensor:
    """The energy that the fit leaves, over the degrees of freedom that it leaves."""
    return floored((energy + data.outside_energy) / floored(freedom + data.outside_count))


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)
