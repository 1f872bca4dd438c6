"""The prior's share of the evidence, which is the same for every algorithm."""

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, halves
from torchgamp.layers.state import Problem, State
from torchgamp.parameters import Params
from torchgamp.priors import Posterior, Prior

# Nats for each value that EM fits: its posterior is some seven times narrower than its prior.
PARAMETER_COST = 2.0


def resolved_posterior(
    prior: Prior, r: Tensor, r_var: Tensor, params: Params, problem: Problem
) -> tuple[Posterior, Tensor]:
    """The posterior at an r_var for which the log-normaliser does not round away, and that r_var.

    Far above the noise it is a difference of huge terms, but no longer depends on the noise.
    """
    if prior.entrywise:
        r_var = torch.maximum(r_var, torch.finfo(r_var.dtype).eps ** 0.6 * abs2(r))
    return prior(r, r_var, params, problem.shape), r_var


def prior_share(prior: Prior, state: State, problem: Problem) -> Tensor:
    """`log_occam` less KL(posterior ‖ prior), (batch, 1)."""
    r, params = state.r, state.params.prior
    posterior, r_var = resolved_posterior(prior, r, state.r_var, params, problem)
    # E[log N(r; x, r_var) − log N(r; 0, r_var)], and what the wider r_var has left out.
    fit = (r + r).sub_(posterior.mean).mul_(posterior.mean.conj()).real
    fit = torch.addcmul(fit, posterior.var, (r_var / state.r_var).log() - 1)
    ratio = prior.log_ratio(posterior, r, r_var, params)
    divergence = torch.addcdiv(-ratio, fit, r_var, value=halves(r))
    return log_occam(prior, posterior, state, problem) - divergence.sum(-1, keepdim=True)


def log_occam(prior: Prior, posterior: Posterior, state: State, problem: Problem) -> Tensor | float:
    """What the evidence pays for the parameters that EM has fitted."""
    fitted = sum(1 if p is None else p.freedom() for em in problem.em for p in em.pools.values())
    return (
        prior.log_occam(posterior, state.params.prior, problem.em.prior) - PARAMETER_COST * fitted
    )
