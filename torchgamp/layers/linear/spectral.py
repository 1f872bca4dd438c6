"""The linear step with one variance for all entries, from the spectrum of AAᴴ."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, sum_abs2
from torchgamp.layers.linear.base import Belief, LinearStep, Message, Rotated, dot, tuned_noise
from torchgamp.operators.krylov import solve_gram
from torchgamp.operators.spectrum import Spectrum


class Spectral(LinearStep):
    """For orthogonal rows, whose covariance is diagonal."""

    tuning_steps = 3

    def message(
        self, data: Rotated, belief: Belief, noise: Tensor, tune: bool, memory: Any
    ) -> Message:
        rows, gains, counts = self.spectrum.rows, self.spectrum.gains, self.spectrum.counts
        residual = data.y - rows.matvec(belief.mean)
        var, noise = self._tuned(data, residual, belief, noise, tune)
        whitened = self.whiten(residual, var, noise)
        precision = counts / (var * gains + noise)
        gain = dot(precision, gains)
        # n − var·gain, written so that it does not cancel when A has full column rank.
        unfitted = dot(precision, noise) + (rows.n - counts.sum(-1, keepdim=True))
        r = torch.addcmul(belief.mean, rows.rmatvec(whitened), rows.n / gain)
        return Message(r, floored(unfitted / gain), noise, whitened, var * gain)

    def log_determinant(self, var: Tensor, noise: Tensor) -> Tensor:
        return dot(torch.log1p(var / noise * self.spectrum.gains), self.spectrum.counts)

    def whiten(self, residual: Tensor, var: Tensor, noise: Tensor) -> Tensor:
        """(var·rows·rowsᴴ + noise·I)⁻¹ residual."""
        return residual / (var * self.spectrum.gains + noise)

    def bulk_energies(self, data: Rotated) -> tuple[Tensor, Tensor]:
        """The mean |x|² and |z|² that y suggests, with large singular values given no extra say."""
        gains, bulk = self.spectrum.gains, self.spectrum.typical_gain
        whitened = self.whiten(data.y, torch.ones_like(bulk), bulk)
        weighted = dot(data.y.conj(), whitened).real + data.outside_energy / bulk
        energy = floored(weighted / (gains / (gains + bulk)).sum(-1, keepdim=True))
        return energy, floored(energy * bulk)

    def _tuned(
        self, data: Rotated, residual: Tensor, belief: Belief, noise: Tensor, tune: bool
    ) -> tuple[Tensor, Tensor]:
        """MacKay's fixed-point steps towards the var and noise that make the residual likeliest.

        The fit of var speeds up the approach. It fades as the run settles, where the prior's own
        variance is the better one, so the fixed point is VAMP's.
        """
        gains, counts = self.spectrum.gains, self.spectrum.counts
        var, kept, squares = belief.var, (1 - belief.motion) * belief.var, abs2(residual)
        for _ in range(self.tuning_steps):
            total = var + noise
            of_var, of_noise = var / total, noise / total  # working with shares keeps sums near 1
            precision = floored(torch.addcmul(of_noise, of_var, gains)).reciprocal()
            energy, signal = self._energies(residual, squares, precision, of_var, of_noise)
            if tune:
                freedom = of_noise * dot(precision, counts)
                noise = tuned_noise(of_noise * of_noise * energy, freedom, data)
            fitted = of_var * signal / dot(precision, gains * counts)
            var = floored(torch.addcmul(kept, belief.motion, fitted))
        return var, noise

    def _energies(
        self, residual: Tensor, squares: Tensor, precision: Tensor, var: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Of the whitened residual, and of its image under rowsᴴ."""
        whitened = squares * precision * precision
        return whitened.sum(-1, keepdim=True), dot(whitened, self.spectrum.gains)


class Tracked(Spectral):
    """For rows that were rotated by a constant, while gradients must reach A."""

    def whiten(self, residual: Tensor, var: Tensor, noise: Tensor) -> Tensor:
        rows, gains = self.spectrum.rows, self.spectrum.gains
        total = var * gains + noise
        whitened = residual / total
        # Zero in value. It carries the gradient of the off-diagonal of rows·rowsᴴ, and spares
        # differentiating eigenvectors, which fails when eigenvalues repeat.
        leak = rows.matvec(rows.rmatvec(whitened)) - gains * whitened
        return whitened - var * (leak - leak.detach()) / total

    def _energies(
        self, residual: Tensor, squares: Tensor, precision: Tensor, var: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        whitened = self.whiten(residual, var, noise)
        return sum_abs2(whitened), sum_abs2(self.spectrum.rows.rmatvec(whitened))


class Krylov(Tracked):
    """For any rows, by conjugate gradients."""

    tuning_steps = 1

    def whiten(self, residual: Tensor, var: Tensor, noise: Tensor) -> Tensor:
        return solve_gram(self.spectrum.rows, residual, var, noise, self.spectrum.cg_steps)


def uniform_step(spectrum: Spectrum) -> Spectral:
    """The step that suits `spectrum`."""
    if spectrum.cg_steps:
        return Krylov(spectrum)
    return Tracked(spectrum) if spectrum.tracks_gradient else Spectral(spectrum)
