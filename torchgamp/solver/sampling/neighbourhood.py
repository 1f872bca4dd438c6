"""The likeliest support near a given one, and the posterior over its neighbours.

A neighbour differs by one birth, death or swap. Their exact Bayes factors cost as much as one
regression, so this serves where there are too many active entries to sample.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, halves
from torchgamp.solver.sampling.regression import RANK_TOLERANCE, TIE

_PASSES = 12
_WORTH_A_MOVE = 0.2  # nats; a closer neighbour is averaged in instead
_COMPETING = 0.1  # the squared correlation from which one move changes the worth of another


class Local(NamedTuple):
    """Tensors are (n,), but for the last."""

    mean: Tensor
    var: Tensor
    support: Tensor
    log_evidence: Tensor


class Factors(NamedTuple):
    """A regression on k active entries, and the log-odds of its neighbours."""

    mean: Tensor  # (k,)
    covariance: Tensor  # (k, k)
    weights: Tensor  # (k, n) each column regressed on the active ones
    births: Tensor  # (n,)
    deaths: Tensor  # (k,)
    swaps: Tensor  # (k, n)
    born: tuple[Tensor, Tensor]  # (n,) the mean and variance of an entry after its birth
    swapped: tuple[Tensor, Tensor]  # (k, n) the same after a swap
    log_joint: Tensor
    unresolved: Tensor  # (k,) the variance that the tolerance for dependent columns took away


def local_posterior(
    A: Tensor, y: Tensor, active: Tensor, log_odds: Tensor, mean: Tensor, var: Tensor
) -> Local | None:
    """For y = Ax + N(0, 1), where entry j is N(mean, var) with `log_odds`, each (n,).

    `active` (k,) holds the entries to start from. None means that no peak is near.
    """
    gains, rows = abs2(A).sum(0), A[:, active].mH @ A
    for done in range(_PASSES):
        factors = _factors(A, y, gains, rows, active, log_odds, mean, var)
        kept, new = _best_moves(factors, A, _WORTH_A_MOVE * 1.3**done)  # which ends any cycle
        if kept.all() and not len(new):
            return _averaged(factors, active)
        active, rows = torch.cat([active[kept], new]), torch.cat([rows[kept], A[:, new].mH @ A])
    return None


def _factors(
    A: Tensor,
    y: Tensor,
    gains: Tensor,
    rows: Tensor,
    active: Tensor,
    log_odds: Tensor,
    mean: Tensor,
    var: Tensor,
) -> Factors:
    half, columns, own_mean, own_var = halves(y), A[:, active], mean[active], var[active]
    ridge = 1 / own_var + RANK_TOLERANCE * gains[active]
    factor = torch.linalg.cholesky_ex(rows[:, active] + ridge.diag()).L
    covariance = torch.cholesky_inverse(factor)
    offset = torch.zeros_like(own_mean)
    for _ in range(2):  # the second solve recovers the digits that AᴴA loses
        residual = y - columns @ (own_mean + offset)
        offset = offset + covariance @ (columns.mH @ residual - offset / own_var)
    x = own_mean + offset
    residual, weights = y - columns @ x, covariance @ rows
    sparsity = (gains - torch.linalg.vecdot(rows, weights, dim=0).real).maximum(
        RANK_TOLERANCE * gains
    )
    quality, spread = A.mH @ residual, covariance.diagonal().real

    def added(sparsity: Tensor, quality: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
        precision = sparsity + 1 / var
        value = (quality + mean / var) / precision
        exponent = abs2(value) * precision - abs2(mean) / var
        return exponent, (precision * var).log(), (value, 1 / precision)

    barred = log_odds.index_fill(0, active, -torch.inf)
    gain, narrowing, born = added(sparsity, quality)
    births = barred + half * (gain - narrowing)
    loss, widening = abs2(x) / spread - abs2(own_mean) / own_var, (own_var / spread).log()
    deaths = half * (widening - loss) - log_odds[active]
    scaled = weights.conj() / spread[:, None]
    gain, narrowing, swapped = added(
        sparsity + (scaled * weights).real, quality + scaled * x[:, None]
    )
    # Rounding must not choose between columns that explain noiseless data equally well.
    change = (gain - loss[:, None]) / (1 + TIE * loss.clamp_min(0)[:, None])
    swaps = half * (change - narrowing + widening[:, None]) + barred - log_odds[active, None]

    cost = (
        abs2(residual).sum()
        + (abs2(offset) / own_var + (abs2(factor.diagonal()) * own_var).log()).sum()
    )
    log_prior = log_odds[active].sum() - torch.nn.functional.softplus(log_odds).sum()
    log_joint = log_prior - half * cost
    unresolved = own_var * (RANK_TOLERANCE * gains[active] * spread).square()
    return Factors(
        x, covariance, weights, births, deaths, swaps, born, swapped, log_joint, unresolved
    )


def _best_moves(factors: Factors, A: Tensor, least: float) -> tuple[Tensor, Tensor]:
    """Which active entries to keep, and which to add. Moves that compete wait their turn."""
    k = len(factors.deaths)
    swaps, targets = factors.swaps.max(1)
    births, born = factors.births.topk(min(A.shape[1], 1 + k // 8))
    gains = torch.cat([factors.deaths, swaps, births]).numpy(force=True)
    slots = np.concatenate([np.arange(k), np.arange(k), np.full(len(born), -1)])
    entries = np.concatenate([np.full(k, -1), torch.cat([targets, born]).numpy(force=True)])
    spread = factors.covariance.diagonal().real
    emptied: list[int] = []
    added: list[int] = []
    for move in np.argsort(-gains)[: np.count_nonzero(gains > least)]:
        slot, entry = int(slots[move]), int(entries[move])
        if slot >= 0 and emptied:
            overlaps = abs2(factors.covariance[slot, emptied]) / (spread[slot] * spread[emptied])
            if overlaps.max() > _COMPETING:
                continue
        if entry >= 0 and added:
            columns = torch.nn.functional.normalize(A[:, [entry, *added]], dim=0)
            if abs2(columns[:, 0].conj() @ columns[:, 1:]).max() > _COMPETING:
                continue
        emptied, added = emptied + [slot] * (slot >= 0), added + [entry] * (entry >= 0)
    kept = torch.ones_like(spread, dtype=torch.bool)
    kept[emptied] = False
    return kept, born.new_tensor(added)


def _averaged(factors: Factors, active: Tensor) -> Local:
    """Each active entry stays, dies or moves, and each other one may be born, independently."""
    x, covariance, weights = factors.mean, factors.covariance, factors.weights
    spread = covariance.diagonal().real
    # A death and a birth that have nothing to do with each other are counted on their own.
    apart = factors.deaths[:, None] + factors.births
    swaps = factors.swaps + torch.log1p(
        -(apart - factors.swaps).nan_to_num(0).exp().clamp_max(1 - 1e-9)
    )
    # An entry arrives by a swap or by a birth, never by both.
    swaps = swaps - torch.nn.functional.softplus(factors.births)
    options = torch.cat([torch.zeros_like(spread)[:, None], factors.deaths[:, None], swaps], 1)
    chances = options.softmax(1)
    stays, moves = chances[:, 0], chances[:, 2:]
    births = factors.births.sigmoid() * (1 - moves.sum(0)).clamp_min(0)

    (born, born_var), (swapped, swapped_var) = factors.born, factors.swapped
    arrived = births * born + (moves * swapped).sum(0)
    left = ((moves * swapped * weights).sum(1) - (1 - stays) * x) / spread
    inside = x + covariance @ left - weights @ arrived
    mean = arrived.index_add(0, active, inside)

    second = births * (born_var + abs2(born)) + (moves * (swapped_var + abs2(swapped))).sum(0)
    doubt = (second - abs2(arrived)).clamp_min(0)
    shared = abs2(weights) @ (births * (born_var + (1 - births) * abs2(born)))
    dies = chances[:, 1]
    shared = shared + abs2(covariance / spread) @ (dies * (1 - dies) * abs2(x))
    doubt = doubt.index_add(
        0, active, (stays * (1 - stays) - dies * (1 - dies)) * abs2(x) + shared
    ).clamp_min(0)
    var = doubt.index_add(0, active, stays * (spread + factors.unresolved))
    support = (births + moves.sum(0)).index_add(0, active, stays).clamp_max(1)
    log_evidence = (
        factors.log_joint
        + options.logsumexp(1).sum()
        + torch.nn.functional.softplus(factors.births).sum()
    )
    return Local(mean, var, support, log_evidence)
