"""What VAMP and sparse Bayesian learning share: a linear MMSE step before the denoiser."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import (
    abs2,
    blend,
    floored,
    halves,
    least_noise,
    mean_abs2,
    row_mean,
)
from torchgamp.layers.base import Layer, corrected, damping_of_measurements
from torchgamp.layers.linear import Belief, Cholesky, LinearStep, Rotated, rotate, uniform_step
from torchgamp.layers.measurements import Direct, Equivalent
from torchgamp.layers.state import Guess, Parameters, Problem, State
from torchgamp.operators.spectrum import seen_columns

BLIND = 1e15  # the r_var of an entry that A does not see
_RIDGE = 1e-2  # of a typical eigenvalue
_UNSETTLED = 0.1  # the share of its variance by which a converged x may still be off


class Columns(NamedTuple):
    """Between the prior's units and those of normalised columns. Tensors are (·, n or 1)."""

    norms: Tensor | None  # None if they are all 1
    seen: Tensor | None  # 0 at empty columns; None if there are none

    def normalised(self, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
        if self.norms is not None:
            mean, var = mean * self.norms, var * self.norms.square()
        return mean, var

    def restored(self, r: Tensor, r_var: Tensor) -> tuple[Tensor, Tensor]:
        if self.norms is not None:
            r, r_var = r / self.norms, r_var / self.norms.square()
        if self.seen is not None:
            r, r_var = r * self.seen, r_var * self.seen + BLIND * (1 - self.seen)
        return r, r_var

    def visible(self, values: Tensor) -> Tensor:
        return values if self.seen is None else values * self.seen


class Prepared(NamedTuple):
    linear: LinearStep
    columns: Columns
    data: Rotated | None  # y in the linear step's basis, if the noise is Gaussian


class Memory(NamedTuple):
    belief: Belief
    measurements: Direct | Equivalent
    linear: Any  # the linear step's own
    begun: Tensor  # (1, 1) zero until there is an earlier iteration to damp towards


class LMMSELayer(Layer):
    """Subclasses choose the linear step, and turn each posterior into its next belief."""

    def linear_step(self, problem: Problem) -> LinearStep:
        raise NotImplementedError

    def first_belief(self, mean: Tensor, var: Tensor, problem: Problem) -> Belief:
        """From the moments of x, (batch, n), for normalised columns."""
        raise NotImplementedError

    def prepare(self, problem: Problem) -> Problem:
        linear = self.linear_step(problem)
        found = linear.spectrum
        # An entrywise prior can learn nothing about an entry that A does not see.
        seen = seen_columns(problem.operator, problem.energy) if self.prior.entrywise else None
        columns = Columns(found.scale, seen)
        if not self.channel.gaussian or problem.em.channel.is_pooled("noise_var"):
            return problem._replace(prepared=Prepared(linear, columns, None))
        data = rotate(problem.y, found)
        if found.basis is not None and found.scale is not None:
            signal_energy, energy = uniform_step(found).bulk_energies(data)
            problem = problem._replace(
                energy=energy, signal_energy=signal_energy / mean_abs2(found.scale)
            )
        return problem._replace(prepared=Prepared(linear, columns, data))

    def has_slow_modes(self, problem: Problem) -> bool:
        return problem.operator.row_gains(problem.energy) is None

    def is_recordable(self, problem: Problem) -> bool:
        return not isinstance(problem.prepared.linear, Cholesky)  # MAGMA may wait for the host

    def inverse(self, problem: Problem) -> Callable[[Tensor], Tensor]:
        found = problem.prepared.linear.spectrum
        step, ridge = uniform_step(found), _RIDGE * found.typical_gain

        def invert(z: Tensor) -> Tensor:
            x = found.rows.rmatvec(step.whiten(rotate(z, found).y, torch.ones_like(ridge), ridge))
            return x if found.scale is None else x / found.scale

        return invert

    def begin(self, state: State, problem: Problem, guess: Guess | None) -> State:
        linear, columns, data = problem.prepared
        mean, var = columns.normalised(state.x, state.x_var)
        belief, found = self.first_belief(mean, var, problem), linear.spectrum
        measurements: Direct | Equivalent = Direct()
        if data is None or state.params.channel["noise_var"].shape[-1] > 1:
            gain = (found.gains * found.counts).sum(-1, keepdim=True) / found.measurements
            measurements = Equivalent(
                problem.operator.matvec(state.x), floored(row_mean(var)) * gain
            )
        if belief.var.shape[-1] > 1 or columns.norms is not None or columns.seen is not None:
            state = state._replace(r_var=state.x_var.clone())
        memory = Memory(belief, measurements, linear.start(belief), var.new_zeros(1, 1))
        return state._replace(memory=memory)

    def measure(self, state: State, problem: Problem) -> tuple[Tensor, Tensor, Parameters, Memory]:
        """What y alone says of x, as r and r_var, with the parameters and memory after that."""
        memory, params, own = state.memory, state.params, state.params.layer
        seen, of_channel = memory.measurements.observe(self.channel, params.channel, problem)
        tune = memory.measurements.tunes_noise(problem)
        # Below the rounding error of y, the residual would show noise that is not there.
        noise = torch.maximum(seen.noise, least_noise(seen.noise) * problem.energy)
        message = problem.prepared.linear.message(
            seen.data, memory.belief, noise, tune, memory.linear
        )
        if tune:
            of_channel = of_channel | {"noise_var": message.noise}
        measurements = memory.measurements.after(
            seen, message, problem, damping_of_measurements(own)
        )
        r = blend(memory.belief.mean, message.r, own.get("step"))
        r, r_var = problem.prepared.columns.restored(r, corrected(message.r_var, "inflation", own))
        memory = Memory(memory.belief, measurements, message.memory, memory.begun)
        return r, r_var, params.updated(channel=of_channel), memory

    def expected_fit(self, state: State, problem: Problem) -> Tensor:
        """That of expectation-consistent inference, with the residual that x really leaves."""
        (linear, columns, _), (belief, measurements, *_) = problem.prepared, state.memory
        found, half = linear.spectrum, halves(state.x)
        seen, params = measurements.observe(self.channel, state.params.channel, problem)
        x, x_var = columns.normalised(state.x, columns.visible(state.x_var))
        noise = seen.noise.maximum(least_noise(seen.noise) * problem.energy)
        count = found.counts.sum(-1, keepdim=True) + seen.data.outside_count
        # Where the doubt about z is far above the noise, a fixed point leaves next to no residual.
        # The noise alone would magnify whatever of it the run has not yet removed.
        gains = (
            (found.gains * found.counts).sum(-1, keepdim=True) / count
            if found.cg_steps
            else found.gains
        )
        squares = abs2(seen.data.y - found.rows.matvec(x)) / (
            noise + _UNSETTLED * row_mean(x_var) * gains
        )
        left = squares.sum(-1, keepdim=True) + seen.data.outside_energy / noise

        left_over = floored(row_mean(x_var) if belief.var.shape[-1] == 1 else x_var)
        kept = floored(left_over / belief.var)
        gained = columns.visible((kept - 1 - kept.log()).expand_as(x_var)).sum(-1, keepdim=True)
        cost = left + count * (noise * (math.pi / half)).log()
        cost = cost + linear.log_determinant(belief.var, noise) - gained
        return measurements.correction(self.channel, seen, params, problem) - half * cost
