"""Doubt that message passing leaves out of its variances."""

import numpy as np
import torch

from torchgamp._utils.numerics import abs2, mean_abs2, tiny
from torchgamp._utils.tensors import on_host
from torchgamp.layers import State
from torchgamp.solver.auto.checks import SETTLED_MEAN, Doubts, is_crowded
from torchgamp.solver.auto.matrix import MatrixFacts
from torchgamp.solver.auto.models import Model
from torchgamp.solver.auto.similarity import shared_between_twins, twins


def for_fitted_mean(state: State, model: Model) -> State:
    """A slab that has closed in on k entries knows its own mean only to r_var/k.

    If y is zero throughout, there is no mean at all.
    """
    problem = model.problem
    counts = state.support.sum(-1, keepdim=True)
    few = counts < SETTLED_MEAN
    if not (model.fits_a_mean and few.any()):
        return state
    r_var = torch.minimum(state.r_var, abs2(state.x).amax(-1, keepdim=True))
    x_var = torch.maximum(state.x_var, state.support * r_var * (few / counts.clamp_min(1)))
    return state._replace(x=state.x * (problem.energy > tiny(counts)), x_var=x_var)


def for_unrefined(state: State, A: MatrixFacts, doubted: np.ndarray, doubts: Doubts) -> State:
    """For the `doubted` signals, which were too large to refine or whose refinement failed."""
    m, n = A.operator.m, A.operator.n
    if (doubted & doubts.ambiguous).any():
        pairs = twins(state.support, A.sketch)
        state = shared_between_twins(state, pairs[:, doubted[pairs[0]]])
    crowded = doubted & is_crowded(on_host((state.x_var / state.r_var).sum(-1)), A.operator)
    if not crowded.any():
        return state
    least = mean_abs2(state.x) * (1 - m / n) * torch.from_numpy(crowded).to(state.x_var)[:, None]
    return state._replace(x_var=state.x_var.maximum(least))
