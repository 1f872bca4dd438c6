"""VAMP's linear half: what y = Ax + N(0, noise) adds to a belief x ~ N(mean, var)."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgamp.numerics import abs2, floored, sum_abs2
from torchgamp.operators.krylov import solve_gram
from torchgamp.operators.spectrum import Spectrum
from torchgamp.tensors import match_precision, working_dtype

_TUNING_STEPS = 3


class Rotated(NamedTuple):
    """Measurements in the basis of `Spectrum.rows`."""

    y: Tensor  # (batch, k)
    outside_energy: Tensor  # (batch, 1) of the part of y that no x could explain
    outside_count: Tensor  # (batch, 1) the dimensions that it fills


class LinearStep(NamedTuple):
    r: Tensor  # (batch, n) what the measurements alone say of x
    r_var: Tensor  # (batch, 1 or n)
    noise: Tensor  # (batch, 1)
    whitened: Tensor  # (batch, k) the residual times the inverse of its covariance
    fitted: Tensor  # (batch, 1) the degrees of freedom of y that the estimate follows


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
    return Rotated(rotated if spectrum.tracks_gradient else inside, energy * telling, count * telling)


def uniform_step(
    spectrum: Spectrum, data: Rotated, mean: Tensor, var: Tensor, noise: Tensor, tune_noise: bool
) -> LinearStep:
    """With one `var` (batch, 1) for all entries, which is first fitted to the residual."""
    rows, gains, counts = spectrum.rows, spectrum.gains, spectrum.counts
    residual = data.y - rows.matvec(mean)
    for _ in range(1 if spectrum.cg_steps else _TUNING_STEPS):
        # MacKay's fixed-point steps towards the var and noise that make the residual likeliest.
        whitened = _whiten(spectrum, residual, var, noise) * (var + noise)
        shares = counts * (var + noise) / (var * gains + noise)
        if spectrum.cg_steps:
            energy, signal = sum_abs2(whitened), sum_abs2(rows.rmatvec(whitened))
        else:
            squares = abs2(whitened)
            energy, signal = _dot(squares, counts), _dot(squares, gains)
        part = noise / (var + noise)
        if tune_noise:
            noise = _tuned_noise(part * part * energy, part * shares.sum(-1, keepdim=True), data)
        var = floored((1 - part).clamp(min=1e-6) * signal / _dot(shares, gains))

    whitened = _whiten(spectrum, residual, var, noise)
    precision = counts / (var * gains + noise)
    gain = _dot(precision, gains)
    # n − var·gain, written so that it does not cancel when A has full column rank.
    unfitted = _dot(precision, noise) + (rows.n - counts.sum(-1, keepdim=True))
    r = torch.addcmul(mean, rows.rmatvec(whitened), rows.n / gain)
    return LinearStep(r, floored(unfitted / gain), noise, whitened, var * gain)


def entry_step(
    spectrum: Spectrum, data: Rotated, mean: Tensor, var: Tensor, noise: Tensor, tune_noise: bool
) -> LinearStep:
    """With a `var` (batch, n) for each entry: expectation propagation, O(k²n) for each signal."""
    like, dtype = mean, working_dtype(mean.dtype, torch.float64)
    rows = spectrum.rows.to_matrix(var.double()).to(dtype)
    residual = (data.y - spectrum.rows.matvec(mean)).to(dtype)
    var, counts = var.double(), spectrum.counts.double()
    covariance = (rows * var[:, None]) @ rows.mH
    # The floor keeps the Cholesky factorisation possible on noiseless data.
    shift = torch.maximum(noise.double(), 1e-13 * var.amax(-1, keepdim=True) * rows.shape[-1])
    identity = torch.eye(rows.shape[-2], dtype=dtype, device=rows.device)
    factor, _ = torch.linalg.cholesky_ex(covariance + shift[..., None] * identity)
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    whitened = (inverse.mH @ (inverse @ residual[..., None])).squeeze(-1)
    gain = floored(abs2(inverse @ rows).sum(-2))
    correction = (whitened[:, None] @ rows.conj()).squeeze(-2) / gain
    r_var = (1 - var * gain).clamp(min=1e-13) / gain
    if tune_noise:
        energy, trace = _dot(abs2(whitened), counts), _dot(abs2(inverse).sum(-2), counts)
        noise = _tuned_noise(shift * shift * energy, shift * trace, data)
    step = (mean + correction, r_var.clamp(1e-17, 1e17), noise, whitened, _dot(var, gain))
    return LinearStep(*[match_precision(value, like) for value in step])


def _whiten(spectrum: Spectrum, residual: Tensor, var: Tensor, noise: Tensor) -> Tensor:
    """(var·rows·rowsᴴ + noise·I)⁻¹ residual."""
    rows = spectrum.rows
    if spectrum.cg_steps:
        return solve_gram(rows, residual, var, noise, spectrum.cg_steps)
    total = var * spectrum.gains + noise
    whitened = residual / total
    if spectrum.tracks_gradient:
        # Zero in value. It carries the gradient of the off-diagonal of rows·rowsᴴ, and spares
        # differentiating eigenvectors, which fails when eigenvalues repeat.
        leak = rows.matvec(rows.rmatvec(whitened)) - spectrum.gains * whitened
        whitened = whitened - var * (leak - leak.detach()) / total
    return whitened


def _tuned_noise(energy: Tensor, freedom: Tensor, data: Rotated) -> Tensor:
    """The energy that the fit leaves, over the degrees of freedom that it leaves."""
    return floored((energy + data.outside_energy) / floored(freedom + data.outside_count))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)
