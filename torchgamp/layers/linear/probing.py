"""The linear step with a variance for each entry, through products with A alone.

Conjugate gradients solve for the posterior mean and for the errors that the same estimator
makes on a few simulated problems. Those errors show the variances.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, probes, row_mean, sum_abs2
from torchgamp.layers.linear.base import Belief, LinearStep, Message, Rotated, dot, tuned_noise
from torchgamp.operators import Mask
from torchgamp.operators.krylov import conjugate_gradients, gram_quadrature

PROBES = 8
STEPS = 12  # of conjugate gradients in an iteration; they go on from the last one's solutions
_LANCZOS_STEPS = 200
# As a share of what typical entries add to y. Less changes no estimate, and stalls the solver.
_LEAST_NOISE = 0.03


class Solutions(NamedTuple):
    values: Tensor  # (batch, 1 + probes, n) the mean less the belief's, and the simulated errors
    var: Tensor  # (batch, n) the belief's variance that they were found for


class Probing(LinearStep):
    """For any rows and any size."""

    def start(self, belief: Belief) -> Solutions:
        zeros = belief.mean.new_zeros(len(belief.mean), 1 + PROBES, belief.mean.shape[-1])
        return Solutions(zeros, belief.var)

    def message(
        self, data: Rotated, belief: Belief, noise: Tensor, tune: bool, memory: Any
    ) -> Message:
        rows, var, live = self.spectrum.rows, belief.var, self._live()
        signs = probes(PROBES, rows.m + rows.n, var)[:, None]
        row_gain = dot(self.spectrum.gains, self.spectrum.counts) / live.sum(-1, keepdim=True)
        noise = torch.maximum(noise, _LEAST_NOISE * row_mean(var.log()).exp() * row_gain)
        simulated_noise = signs[..., : rows.m] * live * noise.sqrt()
        residual = data.y - rows.matvec(belief.mean)
        targets = torch.cat([residual[None], simulated_noise.to(residual.dtype)])
        back = rows.rmatvec(targets)
        gains = self._column_gains(back[1:], noise)
        ridge = noise / var
        pulls = torch.cat([torch.zeros_like(var)[None], signs[..., rows.m :] * var.sqrt() * ridge])

        # An entry whose variance has shrunk would start far outside it.
        leverage = [v / (v * gains + noise) for v in (var, memory.var)]
        ratio = (leverage[0] / leverage[1]).clamp_max(1)
        start = memory.values.transpose(0, 1) * torch.cat(
            [ratio[None], ratio.sqrt().expand(PROBES, -1, -1)]
        )

        def system(x: Tensor) -> Tensor:
            return torch.addcmul(rows.gram(x), ridge, x)

        residual, inverse = back + pulls - system(start), 1 / (gains + ridge)
        solved = start + conjugate_gradients(system, residual, inverse.mul, STEPS)
        left = targets - rows.matvec(solved)
        # The share of each belief that the data leave, and the share that they replace.
        kept = abs2(solved[1:]).mean(0) / var
        replaced = abs2(rows.rmatvec(left[1:]) / noise).mean(0) * var
        r_var = _shrunk(floored(var * kept / floored(replaced)))
        r = belief.mean + solved[0] * (1 + r_var / var)

        whitened, fitted = left[0] / noise, (var / (var + r_var)).sum(-1, keepdim=True)
        if tune:
            noise = tuned_noise(sum_abs2(left[0]), sum_abs2(left[1:]).mean(0) / noise, data)
        memory = Solutions(solved.transpose(0, 1), var)
        return Message(r, r_var.clamp_max(1e17), noise, whitened, fitted, memory)

    def log_determinant(self, var: Tensor, noise: Tensor) -> Tensor:
        rows, size = self.spectrum.rows, var.amax(-1, keepdim=True)
        weighted = rows @ Mask((var / size).sqrt(), rows.n)
        live = self._live().expand(len(var), -1)
        nodes, counts = gram_quadrature(weighted, live, _LANCZOS_STEPS)
        return dot(torch.log1p(nodes * (size / noise)), counts)

    def _live(self) -> Tensor:
        """1 at the rows that are not empty."""
        return self.spectrum.measured if self.spectrum.basis is None else self.spectrum.counts

    def _column_gains(self, back: Tensor, noise: Tensor) -> Tensor:
        if self.spectrum.scale is not None:
            return torch.ones_like(noise)
        return _shrunk(floored(abs2(back).mean(0) / noise))


def _shrunk(estimates: Tensor) -> Tensor:
    """Means of `PROBES` squares, pulled together by as much as chance has spread them."""
    logs = estimates.log()
    centre = row_mean(logs)
    spread = row_mean((logs - centre).square())
    return torch.lerp(logs, centre, (2 / PROBES / floored(spread)).clamp_max(1)).exp()
