"""Vector AMP (Rangan, Schniter and Fletcher), and its generalisation to any channel."""

import torch
from torch import Tensor

from torchgamp._utils.numerics import blend, floored, mean_abs2, row_mean
from torchgamp.layers.linear import Belief, Cholesky, LinearStep, uniform_step
from torchgamp.layers.lmmse import LMMSELayer, Memory
from torchgamp.layers.state import Problem, State
from torchgamp.operators import Operator
from torchgamp.operators.spectrum import can_decompose, decomposed, spectrum
from torchgamp.priors import Posterior

# A denoiser can return more variance than it was given; a message cannot say so.
_MAX_SLOPE = 0.999
_MAX_NETWORK_SLOPE = 0.95  # nearer to 1, the error of its estimated slope would be all that is left
_WIDEST = 10.0  # times the mean |x|² that y suggests


class VAMPLayer(LMMSELayer):
    """One iteration of VAMP: a linear MMSE step, then the prior's denoiser, with EM.

    variance="entry" gives each entry its own variance. That is exact about correlated columns
    and costs a Cholesky factorisation for each signal in each iteration.
    """

    name = "vamp"

    def check(self, operator: Operator) -> None:
        super().check(operator)
        if self.variance == "entry" and not can_decompose(operator):
            raise ValueError(
                f"variance='entry' makes VAMP factorise A, and {operator.m}×{operator.n} is too "
                "large for that; use variance='uniform'"
            )

    def linear_step(self, problem: Problem) -> LinearStep:
        if self.variance == "entry":
            return Cholesky(decomposed(problem.operator, problem.energy, problem.cache))
        return uniform_step(spectrum(problem.operator, problem.energy, problem.cache))

    def first_belief(self, mean: Tensor, var: Tensor, problem: Problem) -> Belief:
        return Belief(mean, floored(self._pooled(var, problem)), torch.ones_like(var[:, :1]))

    def iterate(self, state: State, problem: Problem) -> State:
        r, r_var, params, memory = self.measure(state, problem)
        if "damping" in params.layer:
            share = 1 - memory.begun * (1 - params.layer["damping"])
            r = blend(state.r, r, share)
            share = share if r_var.shape[-1] > 1 else row_mean(share)
            r_var = share * r_var + (1 - share) * state.r_var
        posterior, params = self.denoise(r, r_var, params, problem)
        belief = self._extrinsic(posterior, r, r_var, memory.belief, problem)
        memory = Memory(belief, memory.measurements, memory.linear, torch.ones_like(memory.begun))
        x = posterior.mean
        if problem.em.prior.pools:  # an estimated mean says nothing of an entry that A does not see
            x = problem.prepared.columns.visible(x)
        return State(x, posterior.var, posterior.support, r, r_var, params, memory)

    def _extrinsic(
        self, posterior: Posterior, r: Tensor, r_var: Tensor, old: Belief, problem: Problem
    ) -> Belief:
        """The posterior without what the linear step put in: the Onsager correction."""
        columns = problem.prepared.columns
        slope = self._pooled(posterior.var / r_var, problem)
        clamped = slope.clamp(max=_MAX_SLOPE if self.prior.entrywise else _MAX_NETWORK_SLOPE)
        odds = clamped / (1 - clamped)
        mean = torch.addcmul(posterior.mean, posterior.mean - r, odds)
        if not self.prior.entrywise:
            # What a denoiser only passes through is no news, and no belief is wider than none.
            mean = mean - r * ((slope - clamped) / (1 - clamped))
            r_var = torch.minimum(r_var, _WIDEST * problem.signal_energy / floored(odds))
        mean, var = columns.normalised(mean, r_var)
        if columns.seen is not None:
            mean, var = mean * columns.seen, var * columns.seen / row_mean(columns.seen)
        var, motion = floored(odds * self._pooled(var, problem)), old.motion
        if (
            not problem.em.is_pooled()
        ):  # pooled estimates keep drifting, and need the fit throughout
            motion = (4 * mean_abs2(mean - old.mean) / row_mean(var)).clamp_max(1)
        return Belief(mean, var, motion)

    def _pooled(self, values: Tensor, problem: Problem) -> Tensor:
        return row_mean(values) if self.variance == "uniform" else problem.across_vectors(values)
