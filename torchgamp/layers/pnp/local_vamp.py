"""VAMP with a variance for each region of an image.

Under block measurements, a textured block leaves a hundred times the noise of a flat one. With one
variance for both, the denoiser takes that noise for detail, and VAMP blows up.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from torchgamp._utils.grids import Grid, local_mean
from torchgamp._utils.numerics import (
    abs2,
    floored,
    halves,
    least_noise,
    row_mean,
    sum_abs2,
)
from torchgamp.layers.linear import Belief, Rotated, Spectral, rotate, uniform_step
from torchgamp.layers.state import Guess, Parameters, Problem, State
from torchgamp.operators import Blocks
from torchgamp.operators.spectrum import block_spectrum, spectrum

# A denoiser cannot keep more degrees of freedom than were measured. If it claims to, the Onsager
# correction amplifies the noise. The first limit is over m/n, and the second absolute.
MAX_SLOPE, _MAX_SLOPE_AT_ALL = 1.25, 0.8
DAMPING = 0.75  # once the first iterations have found the level of each region
# Below this slope the network only smooths, and a smoother's error is a fraction of slope·r_var,
# down to the second share. These and the next were fitted to the errors on 2000 crops.
SMOOTHING_SLOPE, _SMOOTHED_ERROR = 0.032, 0.25
# A random A turns fine texture into white noise, which EM then takes for that of y. So a noise
# of about the size of the error counts towards it with this share; a far larger one is real.
TEXTURE = 0.45
_AVERAGED = 0.9  # the error of the average of the iterates, over that which each predicts


class Memory(NamedTuple):
    mean: Tensor  # (batch, channels, H, W) what the denoiser alone says
    var: Tensor  # (batch, 1)
    log_evidence: Tensor  # (batch, 1)


class LocalVAMP(NamedTuple):
    linear: Spectral
    data: Rotated
    pixels: int  # that the rows span, with any padding
    ratio: Tensor  # (·, 1, 1 or H, 1 or W) measurements for each pixel of the image
    head_start: int = 0

    @classmethod
    def of(cls, problem: Problem) -> Self:
        A, like, pixels = problem.operator, problem.energy, problem.operator.n
        if isinstance(A, Blocks):
            found, pixels = block_spectrum(A, like), A.m // A.each.m * A.each.n
            sums = Blocks(like.new_ones(1, A.each.n), A.shape[-2:])
            filled = sums.adjoint(sums(like.new_ones(sums.shape))) / A.each.n
        else:
            found, filled = spectrum(A, like, problem.cache), like.new_ones(1, 1)
        ratio = found.counts.sum(-1).view(-1, 1, 1, 1) / (pixels * filled)
        return cls(uniform_step(found), rotate(problem.y, found), pixels, ratio)

    def begin(self, state: State, problem: Problem, guess: Guess | None) -> tuple[State, Memory]:
        """From the constant image that fits y best, so that an offset changes nothing."""
        z = problem.operator.matvec(problem.operator.for_each_map(torch.ones_like(state.x[:1]))[0])
        level = (z.conj() * problem.y).sum(-1, keepdim=True) / floored(sum_abs2(z))
        var = floored(sum_abs2(problem.y - level * z) / problem.squared_norm)
        x = level.expand_as(state.x) if guess is None else state.x.where(guess.usable, level)
        return state._replace(x=x), Memory(Grid(problem.shape).planes(x), var, -var)

    def measure(
        self, own: Memory, params: Parameters, problem: Problem
    ) -> tuple[Tensor, Tensor, Parameters, Memory]:
        """r and its variance as planes, and what that step changes."""
        grid, tune = Grid(problem.shape), "noise_var" in problem.em.channel
        mean, scale = grid.flat(own.mean), self._scale(own.var)
        belief = Belief(mean * scale, own.var * row_mean(scale**2), torch.zeros_like(own.var))
        message = self.linear.message(self.data, belief, self._noise(params, problem), tune, None)
        step = grid.planes(message.r / scale - mean) * (self.pixels / problem.operator.n)
        # The step holds the errors of both r and the belief, which are independent.
        share = grid.spread((1 - message.fitted / self.pixels).clamp_min(0.01))
        least = grid.spread(least_noise(own.var) * problem.signal_energy)
        r_var = local_mean(abs2(step)) * share + least
        params = params.updated(channel={"noise_var": message.noise} if tune else None)
        half, m = halves(mean), problem.operator.m
        missed = floored(sum_abs2(problem.y - problem.operator.matvec(mean)) / m)
        score = -half * m * (1 + (missed * math.pi / half).log())
        return own.mean + step, r_var, params, own._replace(log_evidence=score)

    def damping(self, count: Tensor) -> Tensor:
        return 1 - (1 - DAMPING) * (count > 2).to(count)

    def after(
        self, own: Memory, r: Tensor, r_var: Tensor, mean: Tensor, var: Tensor, damping: Tensor
    ) -> Memory:
        """The Onsager correction, region by region."""
        slope = local_mean(var / r_var).minimum(
            (MAX_SLOPE * self.ratio).clamp_max(_MAX_SLOPE_AT_ALL)
        )
        odds = slope / (1 - slope)
        change = mean + odds * (mean - r) - own.mean
        var = floored(row_mean((odds * r_var).flatten(1)))
        return Memory(own.mean + damping * change, var, own.log_evidence)

    def estimate(
        self,
        own: Memory,
        average: Tensor,
        var: Tensor,
        r_var: Tensor,
        params: Parameters,
        problem: Problem,
    ) -> tuple[Tensor, Tensor]:
        """x, brought back to the measurements, and its variance."""
        grid, rows, scale = Grid(problem.shape), self.linear.spectrum.rows, self._scale(own.var)
        noise = self._noise(params, problem)
        on_pixels = noise * problem.operator.m / problem.squared_norm
        var = var * grid.spread(_calibration(floored(row_mean(var.flatten(1))), r_var, on_pixels))
        x, x_var = grid.flat(average) * scale, grid.flat(var.mean(1, True).expand_as(var), False)
        doubt = floored(row_mean(x_var * scale**2))
        left = self.linear.whiten(self.data.y - rows.matvec(x), doubt, noise)
        return (x + doubt * rows.rmatvec(left)) / scale, x_var

    def _scale(self, like: Tensor) -> Tensor:
        scale = self.linear.spectrum.scale
        return like.new_ones(1, 1) if scale is None else scale

    def _noise(self, params: Parameters, problem: Problem) -> Tensor:
        noise = row_mean(params.channel["noise_var"])
        return noise.maximum(least_noise(noise) * problem.energy)


def _calibration(var: Tensor, r_var: Tensor, noise: Tensor) -> Tensor:
    """The error over the network's `var`, which is trained to serve the Onsager correction."""
    smoothed = torch.sigmoid(4 * (var / r_var / SMOOTHING_SLOPE).log()).clamp_min(_SMOOTHED_ERROR)
    alike = (floored(noise).log() - var.log()).clamp(-20, 20).cosh().reciprocal()
    return _AVERAGED * smoothed * (1 + TEXTURE * alike)
