"""The iteration: local variances from the estimate, then least squares under them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves, mean_abs2, row_mean
from torchgamp.layers.base import Layer
from torchgamp.layers.irls.regression import Regression, missed
from torchgamp.layers.irls.setting import Setting
from torchgamp.layers.state import Guess, Problem, State
from torchgamp.operators import Operator
from torchgamp.operators.krylov import back_projection
from torchgamp.priors import ImagePrior

STEPS = 4  # of conjugate gradients; more would be spent on variances that are about to change
HOLE_STEPS = 12  # at the start: the rim of a hole that is still empty would pass for an edge
FIRST_NOISE = 0.16  # over what A makes of a typical difference; it smooths the first estimate
FIRST_SCALE = 0.05  # one variance for all differences overstates that of most by far
# Of what A makes of the error. Less noise gains nothing, and slows conjugate gradients.
LEAST_NOISE = 0.002
# The share of the degrees of freedom that is left to the noise. Less would pass for texture.
LEAST_LEFT = 0.1
# Beyond this scale the error is taken to be that much larger. Otherwise, in loud noise, the
# variances and the error shrink each other until the image is flat.
MOST_SCALE = 8.0
ANNEALING = 1.5  # the factor by which the noise may fall in one iteration; a leap stalls the run
SHADING_CYCLES = 2.0  # across the image, up to which simulated shading has a flat spectrum


class Memory(NamedTuple):
    regression: Regression
    log_evidence: Tensor  # (batch, 1)
    scale: Tensor  # (batch, 1) as `Regression.scale` last found it


class IRLSLayer(Layer):
    """One iteration for an `ImagePrior`, with EM for the noise.

    It solves for simulated data too, which gives one draw of the error.
    """

    name = "irls"
    needs_gaussian_noise = reweights = True
    descent = 0.02  # reweighting takes many small steps in one direction
    variances = ("uniform",)
    prior: ImagePrior

    def check(self, operator: Operator) -> None:
        super().check(operator)
        for name in ("damping", "step", "inflation"):
            if getattr(self, name) is not None:
                raise ValueError(f"algorithm='irls' has no {name}; leave it out")

    def prepare(self, problem: Problem) -> Problem:
        return problem._replace(prepared=Setting.of(problem))

    def begin(self, state: State, problem: Problem, guess: Guess | None) -> State:
        if not len(state.x):  # FFT libraries refuse an empty batch
            return state
        setting, grid = problem.prepared, problem.prepared.grid
        mean, error, unseen, noise = self._smooth_start(problem)
        if guess is not None:
            share = (row_mean(guess.x_var) / floored(mean_abs2(error.flatten(1)))).clamp_max(1)
            share, given = share.where(guess.usable, 1), grid.planes(guess.x - setting.level)
            mean = setting.in_view(given).where(grid.spread(guess.usable), mean)
            error, noise = error * grid.spread(share.sqrt()), noise * share
            unseen = unseen * grid.spread(share)  # a good guess has no shading left to find
        noise = noise + torch.zeros_like(state.params.channel["noise_var"])
        found = Regression.at(torch.stack([mean, error + unseen]), noise, problem)
        ones = torch.ones_like(state.r_var)
        memory = Memory(_with_noise(found, noise, problem), -ones, ones)
        return state._replace(x=grid.flat(mean) + setting.level, memory=memory)

    def iterate(self, state: State, problem: Problem) -> State:
        setting, params, found = problem.prepared, state.params, state.memory.regression
        mean, error = found.planes.unbind(1)
        error = error * setting.grid.spread((state.memory.scale / MOST_SCALE).clamp_min(1).sqrt())
        model = self.prior.linearised(mean, error, setting.least, setting.blind, params.prior)
        found = found.improved([model.sharp, model.cautious], problem, STEPS)
        misfit, simulated = abs2(found.residuals(problem)).unbind(1)
        scale = found.scale(model.sharp, problem)
        if "noise_var" in problem.em.channel:
            noise = _estimated_noise(found, misfit, simulated, scale, problem)
            params = params.updated(channel={"noise_var": noise})

        grid, (mean, error) = setting.grid, found.planes.unbind(1)
        error = grid.planes(grid.flat(error), mix=False)
        x_var = self.prior.variance(error, scale, model, params.prior)
        # The prior leaves the level free, so it is only as certain as A makes it.
        of_level = 1 / (setting.level_gain / row_mean(found.noise) + 1 / problem.signal_energy)
        x_var = grid.flat(setting.in_view(x_var + grid.spread(of_level)), mix=False)
        x = grid.flat(mean) + setting.level
        score = _leave_one_out(found, misfit, simulated, problem)
        found = _with_noise(found, params.channel["noise_var"] / scale, problem)
        r_var = row_mean(found.noise) * problem.operator.n / problem.squared_norm
        return State(x, x_var, state.support, x, r_var, params, Memory(found, score, scale))

    def log_evidence(self, state: State, problem: Problem) -> Tensor:
        return state.memory.log_evidence

    def _smooth_start(self, problem: Problem) -> tuple[Tensor, ...]:
        """Under one variance for all differences: the mean, two parts of its error, the noise."""
        operator, setting, grid = problem.operator, problem.prepared, problem.prepared.grid
        back, gain = back_projection(operator, setting.y)
        gain = gain.maximum(problem.squared_norm / operator.n)
        guess = setting.in_view(grid.planes(back / gain))
        precision, variance = self.prior.stationary(guess, setting.least)
        planes, noise = torch.stack([guess, torch.zeros_like(guess)]), FIRST_NOISE * gain * variance
        steps = STEPS if setting.blind is None else HOLE_STEPS
        found = Regression.at(planes, noise, problem).improved([precision] * 2, problem, steps)
        scale = FIRST_SCALE * found.scale(precision, problem)
        mean, error = found.planes.unbind(1)
        # The prior hardly restores shading that A does not see, as when low frequencies are left
        # out. So the simulated image has shading too, and its error keeps what stays unseen.
        unseen = missed(_shading_like(mean, setting), precision, noise, problem, steps + 1)
        return mean, error * grid.spread(scale.sqrt()), unseen, noise * scale


def _shading_like(image: Tensor, setting: Setting) -> Tensor:
    """Planes with the energy of `image`, in waves of a few cycles with pseudo-random phases."""
    axes, cycles = setting.grid.axes, setting.least.new_zeros(())
    for size in setting.grid.pixels:
        index = torch.arange(size, dtype=cycles.dtype, device=cycles.device)
        cycles = cycles[..., None] + index.minimum(size - index).square()
    phases = torch.fft.fftn(setting.white_planes[:, 0], dim=axes).sgn()
    waves = torch.fft.ifftn(phases * (cycles > 0) / (cycles + SHADING_CYCLES**2), dim=axes)
    waves = setting.in_view(waves if image.is_complex() else waves.real)
    energies = [floored(mean_abs2(each.flatten(1))) for each in (image, waves)]
    return waves * setting.grid.spread((energies[0] / energies[1]).sqrt())


def _estimated_noise(
    found: Regression, misfit: Tensor, simulated: Tensor, scale: Tensor, problem: Problem
) -> Tensor:
    """The variance at which the squared residuals, real and simulated, would be as large."""
    setting = problem.prepared
    average = problem.em.channel.averager(setting.measured.expand_as(misfit))
    ratio = average("noise_var", misfit) / floored(average("noise_var", simulated))
    left = (simulated / found.noise).sum(-1, keepdim=True) / setting.rows
    return found.noise * ratio.maximum(scale * (LEAST_LEFT / floored(left)).clamp_max(ANNEALING))


def _with_noise(found: Regression, wanted: Tensor, problem: Problem) -> Regression:
    """With the noise for the next iteration, as near to the `wanted` one as is safe."""
    setting, noise = problem.prepared, wanted.maximum(found.noise / ANNEALING)
    error = LEAST_NOISE * mean_abs2(found.planes[:, 1].flatten(1)) + setting.least
    return Regression(found.planes, found.z, noise + error * problem.squared_norm / setting.rows)


def _leave_one_out(
    found: Regression, misfit: Tensor, simulated: Tensor, problem: Problem
) -> Tensor:
    """The log-density of each measurement given the others, as generalised cross-validation
    estimates it, summed.
    """
    setting, half = problem.prepared, halves(problem.y)
    real, left = ((t / found.noise).sum(-1, True) / setting.rows for t in (misfit, simulated))
    variance = floored(found.noise * real / floored(left).square())
    return -half * (setting.measured * (1 + (variance * math.pi / half).log())).sum(-1, True)
