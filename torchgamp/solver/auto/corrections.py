"""Doubt that message passing leaves out of its variances."""

import numpy as np
import torch

from torchgamp._utils.numerics import abs2, floored, mean_abs2, sum_abs2, tiny
from torchgamp._utils.tensors import on_host
from torchgamp.layers import Layer, State
from torchgamp.solver.auto.checks import Doubts, is_crowded
from torchgamp.solver.auto.matrix import MatrixFacts
from torchgamp.solver.auto.models import Model
from torchgamp.solver.auto.similarity import shared_between_twins, twins
from torchgamp.solver.outcome import Outcome
from torchgamp.solver.result import Status

UNSEEN = 0.05  # of the noise variance: what an entry may add to ‖Ax‖² without y telling


def for_short_columns(state: State, model: Model, uneven: np.ndarray) -> State:
    """An entry that is probably zero, and that y cannot see, is zero.

    Its posterior mean would only repeat the mean of a slab that was fitted to other entries.
    """
    problem, noise = model.problem, state.params.channel.get("noise_var")
    gains = problem.operator.column_gains(problem.energy)
    if not (model.channel.gaussian and problem.em.prior.pools) or gains is None or noise is None:
        return state
    noise = noise.amin(-1, keepdim=True) * torch.from_numpy(uneven).to(noise)[:, None]
    unseen = state.x * ((state.support < 0.5) & (abs2(state.x) * gains < UNSEEN * noise))
    # On similar columns, many such entries add up to something that y does see.
    share = floored(noise / floored(sum_abs2(problem.operator.matvec(unseen)))).clamp_max(1)
    return state._replace(x=state.x - unseen * share.sqrt().detach())


def for_fitted_mean(state: State, model: Model) -> State:
    """A slab that has closed in on k entries knows its mean only to r_var/k, and its variance to
    r_var/√(2k). If y is zero throughout, there is no mean at all.
    """
    if not model.fits_a_mean:
        return state
    counts, energy = state.support.sum(-1, True).clamp_min(1), model.problem.energy
    share = torch.minimum(counts, (2 * counts).sqrt()).reciprocal()
    narrow = state.x_var.sum(-1, True) < 2 * share * counts * state.r_var.amax(-1, True)
    if not (narrow | (energy <= tiny(energy))).any():
        return state
    r_var = torch.minimum(state.r_var, abs2(state.x).amax(-1, keepdim=True))
    x_var = torch.maximum(state.x_var, state.support * r_var * (share * narrow))
    return state._replace(x=state.x * (energy > tiny(energy)), x_var=x_var)


def for_inflation(state: State, layer: Layer, model: Model) -> State:
    """The posterior at the variance that r really has."""
    r_var = state.r_var / state.params.layer["inflation"]
    posterior, _ = layer.denoise(state.r, r_var, state.params, model.problem)
    return layer.finished(State(*posterior[:3], state.r, r_var, state.params))


def for_unrefined(best: Outcome, A: MatrixFacts, doubted: np.ndarray, doubts: Doubts) -> State:
    """For the `doubted` signals, which could not be refined or whose refinement failed."""
    state, converged = best.state, best.status == Status.CONVERGED
    m, n, vectors = A.operator.m, A.operator.n, state.x.shape[-1] // A.operator.n
    if vectors == 1 and (doubted & doubts.ambiguous).any():
        pairs = twins(state.support, A.sketch)
        state = shared_between_twins(state, pairs[:, doubted[pairs[0]]])
    # Several vectors can pin down more entries than there are measurements.
    crowded = doubted & is_crowded(on_host((state.x_var / state.r_var).sum(-1)), A.operator)
    crowded &= vectors == 1
    unknown = np.where(doubted & doubts.failed & converged, 1, crowded * (1 - m / n))  # a lucky fit
    if not unknown.any():
        return state
    least = mean_abs2(state.x) * torch.from_numpy(unknown).to(state.x_var)[:, None]
    return state._replace(x_var=state.x_var.maximum(least))
