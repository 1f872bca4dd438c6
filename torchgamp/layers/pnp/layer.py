"""The iteration: a step towards the measurements, the denoiser, and a running average."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.grids import Grid, pixel_axes
from torchgamp._utils.numerics import row_mean
from torchgamp.channels import Channel
from torchgamp.layers.base import Layer, corrected
from torchgamp.layers.pnp.admm import ADMM
from torchgamp.layers.pnp.local_vamp import LocalVAMP
from torchgamp.layers.pnp.probing import scatters_errors, smooths, spreads_errors
from torchgamp.layers.state import Guess, Problem, State
from torchgamp.operators import Operator
from torchgamp.priors import Denoiser, Prior
from torchgamp.priors.denoiser import require_images

# Iterate k has a weight of about k to this power in the average. The network errs differently on
# each mirror image, so averaging gains, and it lets a run settle.
RECENCY = 3
# The network was trained for eight iterations, and may drift after many more. Beyond these many,
# its estimates and its variances soon stop counting.
HORIZON, VARIANCE_HORIZON = 13, 7.5


class Memory(NamedTuple):
    scheme: Any
    average: Tensor  # (batch, channels, H, W)
    var: Tensor  # the same
    iterations: Tensor  # (1, 1) so far


class PnPLayer(Layer):
    """One iteration for a `Denoiser` on images, with EM for the noise.

    Where A scatters errors as a random matrix does, it is VAMP with a variance for each region.
    Elsewhere VAMP is unstable, and this is ADMM from the estimate under `ImagePrior`.
    """

    name = "pnp"
    needs_gaussian_noise = True
    descent = 0.15
    variances = ("uniform",)
    prior: Denoiser

    def check(self, operator: Operator) -> None:
        super().check(operator)
        if not isinstance(self.prior, Denoiser):
            raise ValueError("algorithm='pnp' needs a Denoiser as the prior; leave algorithm out")
        require_images(operator.in_shape)
        if self.step is not None:
            raise ValueError("algorithm='pnp' has no step; leave it out")

    def prepare(self, problem: Problem) -> Problem:
        local = self.prior.local and not problem.em.channel.is_pooled("noise_var")
        scheme = LocalVAMP if local and scatters_errors(problem) else ADMM
        return problem._replace(prepared=scheme.of(problem))

    def has_slow_modes(self, problem: Problem) -> bool:
        return isinstance(problem.prepared, ADMM)

    def is_recordable(self, problem: Problem) -> bool:
        return False  # cuDNN may still be choosing its kernels

    def begin(self, state: State, problem: Problem, guess: Guess | None) -> State:
        if not len(state.x):
            return state
        state, own = problem.prepared.begin(state, problem, guess)
        x, x_var = map(Grid(problem.shape).planes, (state.x, state.x_var))
        memory = Memory(own, x, torch.zeros_like(x_var), state.r_var.new_zeros(1, 1))
        return state._replace(memory=memory)

    def iterate(self, state: State, problem: Problem) -> State:
        scheme, grid = problem.prepared, Grid(problem.shape)
        own, average, earlier_var, count = state.memory
        r, r_var, params, own = scheme.measure(own, state.params, problem)
        if "inflation" in params.layer:
            r_var = r_var * grid.spread(row_mean(params.layer["inflation"]))
        mean, var = self._denoised(r, r_var, count, grid)
        pace = row_mean(corrected(torch.ones_like(count), "damping", params.layer))
        progress = pace * count  # a damped run needs that many more iterations
        own = scheme.after(own, r, r_var, mean, var, grid.spread(pace * scheme.damping(count)))
        share, trust = (1 / (1 + (progress / end) ** 12) for end in (HORIZON, VARIANCE_HORIZON))
        share = share * (RECENCY + 1) / (RECENCY + 1 + progress + scheme.head_start)
        average = average + grid.spread(share) * (mean - average)
        var = torch.lerp(earlier_var, var, grid.spread(trust))
        r, r_var = grid.flat(r), torch.lerp(state.r_var, row_mean(r_var.flatten(1)), trust)
        x, x_var = scheme.estimate(own, average, var, r_var, params, problem)
        memory = Memory(own, average, var, count + 1)
        return State(x, x_var, state.support, r, r_var, params, memory)

    def log_evidence(self, state: State, problem: Problem) -> Tensor:
        return state.memory.scheme.log_evidence

    def _denoised(self, r: Tensor, r_var: Tensor, count: Tensor, grid: Grid) -> tuple[Tensor, ...]:
        if not self.prior.local:  # only ADMM takes such a denoiser, and it needs no variance
            sigma = row_mean(r_var.flatten(1)).sqrt()
            return grid.planes(self.prior.estimate(grid.flat(r), sigma, grid.shape)), r_var

        def mirrored(planes: Tensor) -> Tensor:
            planes = torch.where(count % 2 == 1, planes.flip(-1), planes)
            return torch.where((count + 1) % 4 > 1, planes.flip(-2), planes)

        return tuple(map(mirrored, self.prior.of_planes(mirrored(r), mirrored(r_var))))


def denoises_images(prior: Prior, channel: Channel, problem: Problem) -> bool:
    """Whether the prior is a user's denoiser for pictures, which `PnPLayer` could take."""
    if not isinstance(prior, Denoiser) or prior.local or not (channel.gaussian and len(problem.y)):
        return False
    return len(pixel_axes(problem.shape)) == 2 and smooths(prior, problem)


def needs_admm(layer: Layer, problem: Problem) -> bool:
    """Whether `layer` has such a denoiser, and an A on which one variance would go wrong."""
    fits = layer.variance == "uniform" and denoises_images(layer.prior, layer.channel, problem)
    return fits and not (scatters_errors(problem) and spreads_errors(problem))
