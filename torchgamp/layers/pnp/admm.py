"""Plug-and-play ADMM, which is stable for any A.

It cannot tell its own error, or the noise. Both come from `ImagePrior`, as does the start.
"""

import functools
from typing import NamedTuple, Self

import torch
from torch import Tensor

from torchgamp._utils.grids import local_mean
from torchgamp._utils.numerics import floored, mean_abs2, row_mean
from torchgamp._utils.tensors import can_inspect, map_tensors
from torchgamp.layers.irls import IRLSLayer
from torchgamp.layers.irls.regression import weighted_gram
from torchgamp.layers.irls.setting import Setting
from torchgamp.layers.state import Guess, Parameters, Problem, State
from torchgamp.operators.krylov import conjugate_gradients
from torchgamp.priors import ImagePrior
from torchgamp.priors.image import DEFAULTS

FIRST_ITERATIONS, MOST_ITERATIONS = 10, 100  # under `ImagePrior`
# Between them a signal stops as in `solve`: once its squared step, and the change of its error,
# are these shares of that error.
_SMALL_STEP, _STEADY = 0.0016, 0.08
STEPS = 6  # of conjugate gradients, which go on from the last iteration's
LEVEL = 3.0  # the variance at which the denoiser works, over the error of the start
LOCALITY = 0.7  # the power with which it follows that error from region to region
KEPT = 0.25  # the share of the start in x: the two priors err differently
SLACK = 1.0  # the squared change that counts in full, over the error of the start


class Memory(NamedTuple):
    """Planes, unless noted."""

    start: Tensor
    mean: Tensor
    removed: Tensor  # by the denoiser: the scaled dual variable
    step: Tensor  # towards the measurements
    r_var: Tensor
    x_var: Tensor  # (batch, n)
    log_evidence: Tensor  # (batch, 1)


class ADMM(NamedTuple):
    setting: Setting
    head_start: int = 2  # iterations that the start counts for in the average

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls(Setting.of(problem))

    def begin(self, state: State, problem: Problem, guess: Guess | None) -> tuple[State, Memory]:
        layer, grid, given = _first_layer(), self.setting.grid, state.params
        constants = {name: state.r_var.new_full((1, 1), value) for name, value in DEFAULTS.items()}
        problem = problem._replace(prepared=self.setting)
        state = layer.begin(state._replace(params=given.updated(constants)), problem, guess)
        state = _settled(layer, state, problem)
        mean = grid.planes(state.x)
        var = local_mean(grid.planes(state.x_var, mix=False).mean(1, keepdim=True))
        var = var + grid.spread(self.setting.least) + 1e-3 * grid.mean(var)
        r_var = LEVEL * var**LOCALITY * grid.mean(var) ** (1 - LOCALITY)
        zeros = torch.zeros_like(mean)
        own = Memory(mean, mean, zeros, zeros, r_var, state.x_var, state.memory.log_evidence)
        return state._replace(params=given.updated(channel=state.params.channel)), own

    def measure(
        self, own: Memory, params: Parameters, problem: Problem
    ) -> tuple[Tensor, Tensor, Parameters, Memory]:
        """r and its variance as planes, and what that step changes."""
        A, grid, typical = problem.operator, self.setting.grid, row_mean(own.r_var.flatten(1))
        least = 1e-4 * typical * problem.squared_norm / A.m  # which keeps the system in range
        weights = typical / (params.channel["noise_var"] + least)
        ridge = grid.flat((grid.spread(typical) / own.r_var).expand(own.mean.shape), mix=False)
        target, step = grid.flat(own.mean - own.removed), grid.flat(own.step)

        def system(x: Tensor) -> Tensor:
            return weighted_gram(A, x, weights) + ridge * x

        residual = A.rmatvec((problem.y - A.matvec(target + step)) * weights) - ridge * step
        gains = self.setting.diagonals.pixels.expand(-1, grid.channels, -1, -1)
        inverse = 1 / floored(grid.flat(gains, mix=False) * row_mean(weights) + ridge)
        step = grid.planes(step + conjugate_gradients(system, residual, inverse.mul, STEPS))
        return own.mean + step, own.r_var, params, own._replace(step=step)

    def damping(self, count: Tensor) -> Tensor:
        return torch.ones_like(count)

    def after(
        self, own: Memory, r: Tensor, r_var: Tensor, mean: Tensor, var: Tensor, damping: Tensor
    ) -> Memory:
        mean = self.setting.in_view(mean)
        return own._replace(
            mean=own.mean + damping * (mean - own.mean),
            removed=own.removed + damping * (r - mean - own.removed),
        )

    def estimate(
        self,
        own: Memory,
        average: Tensor,
        var: Tensor,
        r_var: Tensor,
        params: Parameters,
        problem: Problem,
    ) -> tuple[Tensor, Tensor]:
        """A change that exceeds the error of the start is mostly the denoiser's own error."""
        grid = self.setting.grid
        change = grid.flat(self.setting.in_view(average - own.start))
        share = SLACK * row_mean(own.x_var) / floored(mean_abs2(change))
        return grid.flat(own.start) + share.clamp_max(1 - KEPT) * change, own.x_var


def _settled(layer: IRLSLayer, state: State, problem: Problem) -> State:
    """ADMM only polishes its start, so one that is still on its way would stay wrong."""
    moving = torch.ones_like(state.r_var, dtype=torch.bool)

    def advanced(old: Tensor, new: Tensor) -> Tensor:
        return old if old is new else new.where(moving.view(-1, *[1] * (new.ndim - 1)), old)

    for iteration in range(1, 1 + (MOST_ITERATIONS if can_inspect(moving) else FIRST_ITERATIONS)):
        before, state = state, layer.iterate(state, problem)
        if iteration > FIRST_ITERATIONS:
            state = map_tensors(advanced, before, state)
        if iteration >= FIRST_ITERATIONS:
            error = row_mean(state.x_var)
            moving = mean_abs2(state.x - before.x) > _SMALL_STEP * error
            moving |= (row_mean(before.x_var) - error).abs() > _STEADY * error
            if can_inspect(moving) and not moving.any():
                break
    return state


@functools.cache
def _first_layer() -> IRLSLayer:
    with torch.inference_mode(False):
        return IRLSLayer(ImagePrior())
