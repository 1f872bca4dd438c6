"""K-best search for the likeliest vectors of points from a constellation."""

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves


@torch.no_grad()
def k_best(A: Tensor, y: Tensor, points: Tensor, log_shares: Tensor, width: int) -> Tensor:
    """Up to `width` vectors for y = Ax + N(0, 1), as indices (batch, width, n) into `points`.

    A is (batch, m, n), and `points` and `log_shares` are (batch, count). Entries are decided one at
    a time, surest first, while the undecided ones count as Gaussian.
    """
    (batch, _, n), count, half = A.shape, points.shape[-1], halves(y)
    shares, each = log_shares.exp(), torch.arange(batch, device=y.device)
    centre = (shares * points).sum(-1, True)
    var = floored((shares * abs2(points - centre)).sum(-1, True))
    precision = A.mH @ A + var.reciprocal().expand(-1, n).diag_embed()
    covariance = torch.linalg.inv_ex(precision).inverse.contiguous()
    means = (covariance @ (A.mH @ y[..., None] + (centre / var)[..., None])).mT
    # What a point costs, beyond the Gaussian prior that it replaces.
    surcharge = (-log_shares / half - abs2(points - centre) / var)[:, None]
    costs, decided, steps = torch.zeros_like(var), torch.zeros_like(var).repeat(1, n), []
    for _ in range(n):
        spread, entry = (covariance.diagonal(0, 1, 2).real + decided).min(-1)
        spread, column = floored(spread)[:, None, None], covariance[each, :, entry]
        offsets = points[:, None] - means[each, :, entry, None]
        extended = torch.addcdiv(costs[..., None] + surcharge, abs2(offsets), spread).flatten(1)
        costs, kept = extended.topk(min(width, extended.shape[1]), largest=False, sorted=False)
        slope, parents = column[:, None] / spread, kept // count
        means = means[each[:, None], parents].addcmul_(
            offsets.flatten(1).gather(1, kept)[..., None], slope
        )
        covariance.addcmul_(slope.mT, column.conj()[:, None], value=-1)
        decided[each, entry] = torch.inf
        steps.append((entry, parents, kept % count))

    found = each.new_empty(batch, costs.shape[1], n)
    paths = torch.arange(costs.shape[1], device=y.device).expand(batch, -1)
    for entry, parents, choices in reversed(steps):
        found[each, :, entry], paths = choices.gather(1, paths), parents.gather(1, paths)
    return found
