"""Refining a result through the neighbours of its support."""

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, least_noise, log_normal, log_odds
from torchgamp._utils.tensors import in_double, match_precision
from torchgamp.layers import GAMPLayer, State
from torchgamp.layers.evidence import PARAMETER_COST
from torchgamp.solver.auto.models import Model
from torchgamp.solver.outcome import Outcome, gathered
from torchgamp.solver.sampling.neighbourhood import local_posterior
from torchgamp.solver.sampling.regression import RANK_TOLERANCE


def polished(model: Model, outcome: Outcome) -> tuple[Outcome, np.ndarray]:
    """`outcome`, with the posterior around the likeliest support near each signal's.

    Also which signals have such a support.
    """
    batch, pieces = len(outcome.status), []
    found = np.zeros(batch, dtype=bool)
    for signal, chosen in enumerate(np.arange(batch) == i for i in range(batch)):
        own = outcome.select(chosen)
        new = _polished(model.select(chosen), own.state, own.log_evidence)
        found[signal] = new is not None
        pieces.append((np.array([signal]), own[:2] if new is None else new))
    state, log_evidence = gathered(pieces)
    return Outcome.converged(state, log_evidence, 1, outcome.algorithm), found


def _polished(model: Model, state: State, log_evidence: Tensor) -> tuple[State, Tensor] | None:
    problem, active = model.problem, (state.support[0] > 0.5).nonzero()[:, 0]
    if not 0 < len(active) < problem.operator.m:
        return None
    y, precision = (in_double(t[0]) for t in _gaussian_measurements(model, state))
    A = problem.operator.to_matrix(problem.energy).reshape(problem.operator.m, -1).to(y.dtype)
    odds, mean, var = _gaussian_slab(model, state)
    root = precision.sqrt()
    local = local_posterior(A * root[:, None], y * root, active, odds, mean.to(y.dtype), var)
    if local is None:
        return None

    x, x_var, support = (match_precision(t[None], state.x_var) for t in local[:3])
    x = x.clamp_min(0) if model.prior.non_negative else x
    if model.channel.gaussian:
        scales = log_normal(torch.zeros_like(y), 1 / precision).sum()
        fitted = PARAMETER_COST * sum(len(em.pools) for em in problem.em)
        log_evidence = (local.log_evidence + scales - fitted).to(x_var).view(1, 1)
    return state._replace(x=x, x_var=x_var, support=support), log_evidence


def _gaussian_slab(model: Model, state: State) -> list[Tensor]:
    """The log-odds of each entry, and the mean and variance of its slab, each (n,)."""
    x = in_double(state.x)
    mixture = model.prior.as_mixture(state.params.prior, model.problem.em.prior, x.is_complex())
    share, means, variances = map(in_double, mixture.components)
    mean = (share * means).sum(0)
    var = (share * (variances + abs2(means - mean))).sum(0)
    if mixture.shapes:  # a slab of unknown scale reaches every entry within three deviations
        var = torch.maximum(var, abs2(x - mean) / 9)
    odds = log_odds(mixture.activity.double()).clamp(-1e30, 700)
    return [t.expand_as(x)[0] for t in (odds, mean, var)]


def _gaussian_measurements(model: Model, state: State) -> tuple[Tensor, Tensor]:
    """The y and the precisions, each (1, m), that say the same as the channel does near `state`."""
    problem, params = model.problem, state.params.channel
    # Under less noise, the tolerance for dependent columns would pass for a signal.
    rounding = max(least_noise(state.x_var), RANK_TOLERANCE) * problem.energy
    if model.channel.gaussian:
        return problem.y, params["noise_var"].maximum(rounding).reciprocal().expand(problem.y.shape)
    z, v, q = GAMPLayer(model.prior, model.channel).belief_about_z(state, problem)
    o, v = z - v * q, v + rounding
    q, u = model.channel(problem.y, o, v, params)
    u = u.expand(z.shape).clamp_min(1e-6 * u.amax())
    return o + q / u, u / (1 - u * v).clamp_min(1e-3)
