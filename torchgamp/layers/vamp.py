"""Vector AMP (Rangan, Schniter and Fletcher), and its generalisation to any channel."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp.channels import AWGN
from torchgamp.layers.base import Guess, Layer, Problem, State, corrected
from torchgamp.layers.linear import (
    Belief,
    LinearStep,
    Rotated,
    bulk_energies,
    entry_step,
    rotate,
    uniform_step,
)
from torchgamp.numerics import blend, floored, mean_abs2, row_mean
from torchgamp.operators.spectrum import Spectrum, can_decompose, decomposed, seen_columns, spectrum
from torchgamp.parameters import Params
from torchgamp.priors import SpikeSlab

# A denoiser can return more variance than it was given; a message cannot say so.
_MAX_SLOPE = 0.999
_BLIND = 1e15  # the r_var of an entry that A does not see


class VAMPMemory(NamedTuple):
    belief: Belief
    begun: Tensor  # (1, 1) zero until there is an earlier r to damp towards
    o: Tensor | None = None  # (batch, m) the linear step's estimate of z; AWGN needs none
    v: Tensor | None = None  # (batch, 1) its variance


class Factors(NamedTuple):
    spectrum: Spectrum
    seen: Tensor | None  # (·, n) 0 at empty columns, if there are any
    data: Rotated | None  # None if the channel makes new pseudo-measurements each iteration


class VAMPLayer(Layer):
    """One iteration of VAMP: a linear MMSE step, then the prior's denoiser, with EM.

    variance="entry" gives each entry its own variance. That is exact about correlated columns
    and costs a Cholesky factorisation for each signal in each iteration.
    """

    name = "vamp"

    def prepare(self, problem: Problem, owner: Any = None) -> Problem:
        operator = problem.operator
        if self.variance == "entry" and not can_decompose(operator):
            raise ValueError(
                f"variance='entry' makes VAMP factorise A, and {operator.m}×{operator.n} is too "
                "large for that; use variance='uniform'"
            )
        find = decomposed if self.variance == "entry" else spectrum
        found = find(operator, problem.energy, owner)
        # A separable prior can learn nothing about an entry that A does not see.
        separable = isinstance(self.prior, SpikeSlab)
        seen = seen_columns(operator, problem.energy) if separable else None
        if not isinstance(self.channel, AWGN) or problem.em.is_pooled("noise_var"):
            return problem._replace(prepared=Factors(found, seen, None))
        data = rotate(problem.y, found)
        if found.basis is not None and found.scale is not None:
            signal_energy, energy = bulk_energies(found, data)
            problem = problem._replace(
                energy=energy, signal_energy=signal_energy / mean_abs2(found.scale)
            )
        return problem._replace(prepared=Factors(found, seen, data))

    def _begin(self, state: State, problem: Problem, guess: Guess | None) -> State:
        found, seen, data = problem.prepared
        mean, var = state.x, state.x_var
        if found.scale is not None:
            mean, var = mean * found.scale, var * found.scale.square()
        if found.scale is not None or seen is not None:
            state = state._replace(r_var=state.x_var.clone())
        uniform = floored(row_mean(var))
        var = uniform if self.variance == "uniform" else floored(var)
        memory = VAMPMemory(Belief(mean, var, torch.ones_like(uniform)), var.new_zeros(1, 1))
        if data is None or state.params["noise_var"].shape[-1] > 1:
            gain = (found.gains * found.counts).sum(-1, keepdim=True) / _measurements(found)
            memory = memory._replace(o=problem.operator.matvec(state.x), v=uniform * gain)
        return state._replace(memory=memory)

    def _iterate(self, state: State, problem: Problem) -> State:
        memory, params = state.memory, state.params
        scale, seen = problem.prepared.spectrum.scale, problem.prepared.seen
        if memory.o is None:
            tune = "noise_var" in problem.em
            linear = self._linear(memory, problem, problem.prepared.data, params["noise_var"], tune)
            params = params | {"noise_var": linear.noise} if tune else params
        else:
            linear, memory, params = self._through_channel(memory, params, problem)

        r, r_var = linear.r, corrected(linear.r_var, "inflation", params)
        if "step" in params:
            r = blend(memory.belief.mean, r, params["step"])
        if scale is not None:
            r, r_var = r / scale, r_var / scale.square()
        if seen is not None:
            r, r_var = r * seen, r_var * seen + _BLIND * (1 - seen)
        if "damping" in params:
            share = 1 - memory.begun * (1 - params["damping"])
            r, r_var = blend(state.r, r, share), share * r_var + (1 - share) * state.r_var
        posterior, params = self._denoise(r, r_var, params, problem)

        # Take out of the posterior what the linear step put in: the Onsager correction.
        slope = posterior.var / r_var
        slope = (row_mean(slope) if self.variance == "uniform" else slope).clamp(max=_MAX_SLOPE)
        odds = slope / (1 - slope)
        mean, var = torch.addcmul(posterior.mean, posterior.mean - r, odds), r_var
        if scale is not None:
            mean, var = mean * scale, var * scale.square()
        if seen is not None:
            mean, var = mean * seen, var * seen / row_mean(seen)
        var = floored(odds * (row_mean(var) if self.variance == "uniform" else var))
        motion = memory.belief.motion
        if not problem.em.shapes:  # pooled estimates keep drifting, and need the fit throughout
            motion = (4 * mean_abs2(mean - memory.belief.mean) / row_mean(var)).clamp_max(1)
        memory = memory._replace(
            belief=Belief(mean, var, motion), begun=torch.ones_like(memory.begun)
        )
        x = posterior.mean
        if seen is not None and "mean" in problem.em:  # an estimated mean is mostly sampling error
            x = x * seen
        return State(x, posterior.var, posterior.support, r, r_var, params, memory)

    def _linear(
        self, memory: VAMPMemory, problem: Problem, data: Rotated, noise: Tensor, tune: bool
    ) -> LinearStep:
        step = uniform_step if self.variance == "uniform" else entry_step
        # Below the rounding error of y, the residual would show noise that is not there.
        noise = torch.maximum(noise, torch.finfo(noise.dtype).eps ** 2 * problem.energy)
        return step(problem.prepared.spectrum, data, memory.belief, noise, tune)

    def _through_channel(
        self, memory: Any, params: Params, problem: Problem
    ) -> tuple[LinearStep, VAMPMemory, Params]:
        """Replace y by the AWGN measurements that would say the same about z, and use those."""
        found = problem.prepared.spectrum
        o, v, count = memory.o, memory.v, _measurements(found)
        params = params | self.channel.update(problem.y, o, v, params, problem.em)
        q, u = self.channel(problem.y, o, v, params)
        learned = ((u * found.measured).sum(-1, keepdim=True) * v / count).clamp(1e-4, 1 - 1e-6)
        y, noise = (o + q * (v / learned)) * found.measured, v * (1 - learned) / learned
        data = rotate(y, found)
        linear = self._linear(memory, problem, data, noise, tune=False)

        left = linear.noise * linear.whitened  # y less the estimate of z
        if found.basis is not None:
            left = y + found.basis.rmatvec(left - data.y)
        unfitted = (1 - linear.fitted / count).clamp(min=1e-5)
        damping = params.get("damping")
        o = blend(o, y - left / unfitted, damping)
        v = blend(v, floored(linear.noise * linear.fitted / (count * unfitted)), damping)
        return linear, memory._replace(o=o, v=v), params


def _measurements(found: Spectrum) -> Tensor:
    return found.measured.sum(-1, keepdim=True)
