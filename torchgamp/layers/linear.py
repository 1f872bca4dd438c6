"""VAMP's linear half: what y = Ax + N(0, noise) adds to a belief x ~ N(mean, var)."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgamp.numerics import abs2, floored, sum_abs2
from torchgamp.operators.krylov import solve_gram
from torchgamp.operators.spectrum import Spectrum
from torchgamp.tensors import match_precision, working_dtype

_TUNING_STEPS = 3
_ENTRIES_AT_ONCE = 2**20  # of the weighted copies of A, one for each signal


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
    if spectrum.tracks_gradient:  # the outside part stays in y, where a change of A can reach it
        return Rotated(rotated, torch.zeros_like(energy), count * telling)
    return Rotated(inside, energy * telling, count * telling)


def bulk_energies(spectrum: Spectrum, data: Rotated) -> tuple[Tensor, Tensor]:
    """The mean |x|² and |z|² that y suggests, with large singular values given no extra say."""
    gains, bulk = spectrum.gains, spectrum.typical_gain
    whitened = _whiten(spectrum, data.y, torch.ones_like(bulk), bulk)
    weighted = _dot(data.y.conj(), whitened).real + data.outside_energy / bulk
    energy = floored(weighted / (gains / (gains + bulk)).sum(-1, keepdim=True))
    return energy, floored(energy * bulk)


def uniform_step(
    spectrum: Spectrum, data: Rotated, belief: Belief, noise: Tensor, tune_noise: bool
) -> LinearStep:
    """With one variance (batch, 1) for all entries, which is first fitted to the residual."""
    rows, gains, counts, mean = spectrum.rows, spectrum.gains, spectrum.counts, belief.mean
    residual = data.y - rows.matvec(mean)
    var, noise = _tuned(spectrum, data, residual, belief, noise, tune_noise)
    whitened = _whiten(spectrum, residual, var, noise)
    precision = counts / (var * gains + noise)
    gain = _dot(precision, gains)
    # n − var·gain, written so that it does not cancel when A has full column rank.
    unfitted = _dot(precision, noise) + (rows.n - counts.sum(-1, keepdim=True))
    r = torch.addcmul(mean, rows.rmatvec(whitened), rows.n / gain)
    return LinearStep(r, floored(unfitted / gain), noise, whitened, var * gain)


def entry_step(
    spectrum: Spectrum, data: Rotated, belief: Belief, noise: Tensor, tune_noise: bool
) -> LinearStep:
    """With a variance for each entry: expectation propagation, O(k²n) for each signal."""
    mean, var, _ = belief
    dtype = working_dtype(mean.dtype, torch.float64)
    rows = spectrum.rows.to_matrix(var.double()).to(dtype)
    residual = (data.y - spectrum.rows.matvec(mean)).to(dtype)
    var, counts = var.double(), spectrum.counts.double()
    # The floor keeps the Cholesky factorisation possible on noiseless data.
    shift = torch.maximum(noise.double(), 1e-13 * var.amax(-1, keepdim=True) * rows.shape[-1])
    chunk = max(1, _ENTRIES_AT_ONCE // (rows.shape[-2] * rows.shape[-1]))
    chunks = zip(
        *[t.split(chunk) for t in (rows.expand(var.shape[0], -1, -1), var, shift, residual)],
        strict=True,
    )
    parts = zip(*[_inverted(*arguments) for arguments in chunks], strict=True)
    whitened, back, gain, diagonal = (torch.cat(part) for part in parts)
    correction = back / gain
    r_var = (1 - var * gain).clamp(min=1e-13) / gain
    if tune_noise:
        energy, trace = sum_abs2(whitened), _dot(diagonal, counts)
        noise = _tuned_noise(shift * shift * energy, shift * trace, data)
    step = (mean + correction, r_var.clamp(1e-17, 1e17), noise, whitened, _dot(var, gain))
    return LinearStep(*[match_precision(value, mean) for value in step])


def _inverted(rows: Tensor, var: Tensor, shift: Tensor, residual: Tensor) -> tuple[Tensor, ...]:
    """With C = B·diag(var)·Bᴴ + shift·I: C⁻¹r, BᴴC⁻¹r, and the diagonals of BᴴC⁻¹B and C⁻¹."""
    identity = torch.eye(rows.shape[-2], dtype=rows.dtype, device=rows.device)
    factor, _ = torch.linalg.cholesky_ex(
        (rows * var[:, None]) @ rows.mH + shift[..., None] * identity
    )
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    half_rows, half_residual = inverse @ rows, inverse @ residual[..., None]
    whitened, back = ((half.mH @ half_residual)[..., 0] for half in (inverse, half_rows))
    return whitened, back, abs2(half_rows).sum(-2).clamp_min(1e-10), abs2(inverse).sum(-2)


def _tuned(
    spectrum: Spectrum,
    data: Rotated,
    residual: Tensor,
    belief: Belief,
    noise: Tensor,
    tune_noise: bool,
) -> tuple[Tensor, Tensor]:
    """MacKay's fixed-point steps towards the var and noise that make the residual likeliest.

    The fit of var speeds up the approach. It fades as the run settles, where the prior's own
    variance is the better one, so the fixed point is VAMP's.
    """
    var, kept = belief.var, (1 - belief.motion) * belief.var
    gains, diagonal = spectrum.gains, not (spectrum.cg_steps or spectrum.tracks_gradient)
    squares = abs2(residual)
    for _ in range(1 if spectrum.cg_steps else _TUNING_STEPS):
        total = var + noise
        of_var, of_noise = var / total, noise / total  # working with shares keeps sums near 1
        precision = floored(torch.addcmul(of_noise, of_var, gains)).reciprocal()
        if diagonal:
            whitened = squares * precision * precision
            energy, signal = whitened.sum(-1, keepdim=True), _dot(whitened, gains)
        else:
            whitened = _whiten(spectrum, residual, of_var, of_noise)
            energy, signal = sum_abs2(whitened), sum_abs2(spectrum.rows.rmatvec(whitened))
        if tune_noise:
            freedom = of_noise * _dot(precision, spectrum.counts)
            noise = _tuned_noise(of_noise * of_noise * energy, freedom, data)
        fitted = of_var * signal / _dot(precision, gains * spectrum.counts)
        var = floored(torch.addcmul(kept, belief.motion, fitted))
    return var, noise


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
