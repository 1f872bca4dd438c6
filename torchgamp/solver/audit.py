"""Second thoughts about a run that converged, so that it is never confidently wrong."""

import numpy as np
import torch
from torch import Tensor

from torchgamp.channels import AWGN
from torchgamp.layers import Layer, Problem
from torchgamp.numerics import abs2, floored, sum_abs2, tiny
from torchgamp.priors import SpikeSlab
from torchgamp.priors.spike_slab import activity
from torchgamp.result import Estimate, Status
from torchgamp.solver.iterate import Outcome

_CONFIDENT = 10**-1.5  # an expected NMSE that needs to be earned
_LOUD_NOISE = 0.04  # as a share of y's energy
_MARGIN = 1.2  # a search finds flukes a little rarer than one in all supports


def audit(outcome: Outcome, layer: Layer, problem: Problem, m: int) -> None:
    """Raise `x_var`, and withdraw "converged", where the posterior claims more than it knows.

    `m` counts the rows of A that carry information.
    """
    estimate = outcome.estimate
    if not isinstance(layer.channel, AWGN) or estimate.params["noise_var"].shape[-1] > 1:
        return
    n = problem.operator.n
    noise = estimate.params["noise_var"] / problem.energy
    share = _host(noise)
    doubt = np.zeros(len(estimate.x))  # the least error to admit, as a share of x's energy

    if "noise_var" not in problem.em:
        # A noise level that was given too low gets fitted with entries that are not there.
        residual = sum_abs2(problem.y - problem.operator.matvec(estimate.x))
        left = _host(residual / (problem.operator.m * problem.energy))
        doubt = np.where(left > 4 * (share + outcome.nmse), left, doubt)
    elif m < n and "tau" in problem.em:
        # Loud noise cannot be told from many small entries of x.
        doubt = np.where(share > _LOUD_NOISE, 0.3 * share, doubt)

    if isinstance(layer.prior, SpikeSlab) and not problem.em.shapes:
        lucky = (outcome.nmse < _CONFIDENT) & _could_be_chance(estimate, share, m)
        doubt[lucky] = max(1 - m / n, 0.1)
        outcome.status[lucky] = Status.DIVERGED

    silent = problem.energy <= tiny(problem.energy)
    if "noise_var" in problem.em and silent.any():  # exactly zero, whatever the slab
        outcome.estimate = estimate = estimate._replace(x=estimate.x * ~silent)
        doubt[_host(silent) > 0], outcome.status[_host(silent) > 0] = 0, Status.CONVERGED

    if doubt.any():
        least = torch.from_numpy(doubt).to(noise)[:, None] * problem.signal_energy
        shortfall = torch.relu(least - estimate.x_var.mean(-1, keepdim=True))
        outcome.estimate = estimate._replace(x_var=estimate.x_var + shortfall)
        outcome.nmse = np.maximum(outcome.nmse, doubt)


def useful_rows(prepared: Problem) -> int:
    """m, less the empty and repeated rows that VAMP has found."""
    found = getattr(prepared.prepared, "spectrum", None)
    if found is None:
        return prepared.operator.m
    rank = (found.counts * (found.gains > 1e-9 * found.typical_gain)).sum(-1).min().item()
    return round(rank if rank < prepared.operator.n else found.measured.sum(-1).min().item())


def admit_disagreement(outcome: Outcome, other: Outcome, doubted: np.ndarray) -> None:
    """Where two runs from different starts disagree, neither knows x."""
    x = outcome.estimate.x
    gap = abs2(x - other.estimate.x) * torch.from_numpy(doubted).to(x.device)[:, None]
    outcome.estimate = outcome.estimate._replace(x_var=outcome.estimate.x_var + gap)
    outcome.nmse = outcome.nmse + _host(gap.sum(-1) / floored(sum_abs2(x)[:, 0]))
    outcome.iterations = outcome.iterations + other.iterations


def _could_be_chance(estimate: Estimate, noise_share: np.ndarray, m: int) -> np.ndarray:
    """Whether, among all supports of this size, some would fit any y this closely.

    k random columns leave a Beta-distributed share of y. The fit counts as real when that tail's
    improbability exceeds the information that it took to choose the support.
    """
    support, n = estimate.support.detach(), estimate.support.shape[-1]
    k = _host(support.sum(-1))
    used = np.clip(k / m, 1e-9, 1 - 1e-9)
    left = np.clip((1 - used) * noise_share, 1e-300, 1 - used)
    surprise = m * _divergence(1 - used, left) * (1 if estimate.x.is_complex() else 0.5)
    # The entropy of an unweighted choice is nearly free to find, and settles most cases.
    density = np.clip(k / n, 1e-9, 1 - 1e-9)
    entropy = n * (np.log(2) - _divergence(density, 0.5))
    suspect = (k > 0.5) & (k < m) & (surprise < _MARGIN * entropy + 3)
    if not suspect.any():
        return suspect
    p = activity(estimate.params).detach()
    information = sum(
        torch.xlogy(after, floored(after) / floored(before)).sum(-1)
        for after, before in ((support, p), (1 - support, 1 - p))
    )
    nats = _host(torch.as_tensor(information))
    return suspect & (surprise < _MARGIN * nats + np.minimum(nats, 3))


def _divergence(a: np.ndarray, b: np.ndarray | float) -> np.ndarray:
    """Kullback-Leibler, between two coins."""
    return a * np.log(a / b) + (1 - a) * np.log((1 - a) / (1 - b))


def _host(x: Tensor) -> np.ndarray:
    return x.flatten().numpy(force=True).astype(np.float64)
