"""Sparse Bayesian learning (Tipping; Wipf and Rao), with the variances learned under any prior."""

import math

import torch
from torch import Tensor

from torchgamp._utils.numerics import (
    abs2,
    blend,
    floored,
    halves,
    least_noise,
    log_normal,
    row_mean,
    sum_abs2,
)
from torchgamp.layers.evidence import log_occam, resolved_posterior
from torchgamp.layers.linear import Belief, Cholesky, LinearStep, Probing
from torchgamp.layers.lmmse import LMMSELayer, Memory
from torchgamp.layers.state import Problem, State
from torchgamp.operators.spectrum import can_factorise, decomposed, spectrum

_MAX_GAIN = 0.1  # nats for each entry


class SBLLayer(LMMSELayer):
    """One iteration: ridge regression with a variance for each entry, then EM for the variances.

    Each variance becomes the mean |x|² that the prior gives its entry, given what the others
    leave of y. The estimate is always a ridge regression, so it cannot blow up on any A.
    """

    name = "sbl"
    # The share of its distance from their mean that each log-variance keeps. At 1, the first of
    # several similar columns to gain a lead takes everything. At ½ the penalty is ℓ1's.
    sharpness = 0.8

    def linear_step(self, problem: Problem) -> LinearStep:
        operator, arguments = problem.operator, (problem.energy, problem.cache)
        if can_factorise(operator):
            return Cholesky(decomposed(operator, *arguments))
        return Probing(spectrum(operator, *arguments))

    def first_belief(self, mean: Tensor, var: Tensor, problem: Problem) -> Belief:
        var = floored(problem.across_vectors(abs2(mean) + var))
        return Belief(torch.zeros_like(mean), var, torch.ones_like(var[:, :1]))

    def iterate(self, state: State, problem: Problem) -> State:
        return self._iterate(state, problem, self.sharpness, state.params.layer.get("damping"))

    def _iterate(
        self, state: State, problem: Problem, sharpness: float, damping: Tensor | None
    ) -> State:
        columns = problem.prepared.columns
        r, r_var, params, memory = self.measure(state, problem)
        old = memory.belief
        gain = old.var / (old.var + columns.normalised(r, r_var)[1])
        x = (gain * r).clamp_min(0) if self.prior.non_negative else gain * r
        posterior, params = self.denoise(r, r_var, params, problem)

        logs = floored(problem.across_vectors(abs2(posterior.mean) + posterior.var)).log()
        _, var = columns.normalised(r, torch.lerp(row_mean(logs), logs, sharpness).exp())
        var = problem.across_vectors(blend(old.var, var, damping))
        belief = Belief(old.mean, floored(var), old.motion)
        memory = Memory(belief, memory.measurements, memory.linear, memory.begun)
        x_var = torch.maximum(gain * r_var, posterior.var)
        return State(x, x_var, posterior.support, r, r_var, params, memory)

    def log_evidence(self, state: State, problem: Problem) -> Tensor:
        """That of the Gaussian model, less what each entry's variance costs under the prior."""
        for _ in range(2):  # which gives each entry the variance that suits it best
            state = self._iterate(state, problem, 1.0, None)
        (linear, columns, _), (belief, measurements, memory, _) = problem.prepared, state.memory
        seen, params = measurements.observe(self.channel, state.params.channel, problem)
        found, half = linear.spectrum, halves(state.x)
        rounding = least_noise(seen.noise) * problem.energy
        message = linear.message(seen.data, belief, seen.noise.maximum(rounding), False, memory)
        x, noise = message.r * (belief.var / (belief.var + message.r_var)), message.noise
        left = sum_abs2(seen.data.y - found.rows.matvec(x)) + seen.data.outside_energy
        count = found.counts.sum(-1, keepdim=True) + seen.data.outside_count
        cost = left / noise + (abs2(x) / belief.var).sum(-1, keepdim=True)
        cost = (
            cost
            + count * (noise * (math.pi / half)).log()
            + linear.log_determinant(belief.var, noise)
        )

        r, r_var = columns.restored(message.r, message.r_var)
        assumed = log_normal(r, r_var + columns.visible(columns.restored(r, belief.var)[1]))
        posterior, r_var = resolved_posterior(self.prior, r, r_var, state.params.prior, problem)
        actual = self.prior.log_ratio(posterior, r, r_var, state.params.prior) + log_normal(
            r, r_var
        )
        # Similar columns would each claim the same gain, so none may claim much.
        correction = (actual - assumed).clamp_max(_MAX_GAIN).sum(-1, keepdim=True)
        correction = correction + measurements.correction(self.channel, seen, params, problem)
        return correction - half * cost + log_occam(self.prior, posterior, state, problem)


class HedgedSBLLayer(SBLLayer):
    """For an x that is only nearly sparse, where no choice among similar columns is safe."""

    sharpness = 0.5
