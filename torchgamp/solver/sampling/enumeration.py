"""The exact posterior of a few entries, by going through every support.

Entries are integrated out one at a time, so supports share the work of their common beginning.
Each step multiplies the number of cases and shrinks the matrix, which leaves O(cases) work.
"""

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves


def enumerate_supports(
    gram: Tensor, back: Tensor, activity: Tensor, share: Tensor, mean: Tensor, var: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The mean, variance and support of x, (batch, n), and log p(y) − log p(y | x = 0), (batch,).

    `gram` is AᴴWA (batch, n, n) and `back` is AᴴWy (batch, n), for the noise's precision W.
    `activity` is (batch, n), and the slab's components are (components, batch, n).
    """
    # The spike is a first component without variance.
    share = torch.cat([1 - activity[None], activity * share])
    mean, var = (torch.cat([torch.zeros_like(t[:1]), t]) for t in (mean, var))
    log_share = torch.where(share > 0, floored(share).log(), -1e300)
    priors = [t.permute(2, 1, 0)[:, :, None] for t in (log_share, mean.to(back.dtype), var)]
    x, covariance, support, log_ratio = _integrated(gram[:, None], back[:, None], *priors)
    return x[:, 0], covariance[:, 0].diagonal(0, 1, 2).real, support[:, 0], log_ratio[:, 0]


def _integrated(
    gram: Tensor, back: Tensor, log_share: Tensor, mean: Tensor, var: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For (batch, cases) regressions on the entries that remain: their mean, covariance, support
    and log-evidence. The priors are (entries, batch, 1, components).
    """
    if not back.shape[-1]:
        return back, gram, back.real, back.real.sum(-1)
    sparsity, quality = gram[..., :1, 0].real.clamp_min(0), back[..., :1]
    shrinkage = 1 / (1 + sparsity * var[0])
    spread, centre = var[0] * shrinkage, (quality * var[0] + mean[0]) * shrinkage
    exponent = abs2(quality) * var[0] + (mean[0].conj() * (2 * quality - mean[0] * sparsity)).real
    own = log_share[0] + halves(back) * (exponent * shrinkage + shrinkage.log())

    column = gram[:, :, None, 1:, 0]
    update = spread[..., None, None] * (column[..., None] * column[..., None, :].conj())
    rest = gram[:, :, None, 1:, 1:] - update, back[:, :, None, 1:] - column * centre[..., None]
    rest_gram, rest_back = (t.flatten(1, 2) for t in rest)
    results = _integrated(rest_gram, rest_back, log_share[1:], mean[1:], var[1:])
    x, covariance, support, evidence = (t.unflatten(1, own.shape[1:]) for t in results)

    # Given the others, the first entry is centre − slope·x plus noise of variance `spread`.
    slope = spread[..., None] * column.conj()
    cross = -(covariance * slope.conj()[..., None, :]).sum(-1)
    x = torch.cat([centre[..., None] - (slope * x).sum(-1, keepdim=True), x], -1)
    top = torch.cat([spread[..., None] - (slope * cross).sum(-1, keepdim=True), cross.conj()], -1)
    covariance = torch.cat([top[..., None, :], torch.cat([cross[..., None], covariance], -1)], -2)
    support = torch.cat([(var[0] > 0).expand_as(own)[..., None].to(own.dtype), support], -1)

    weights = torch.softmax(own + evidence, 2)[..., None]
    average = (weights * x).sum(2)
    offset = x - average[:, :, None]
    covariance = covariance + offset[..., None] * offset[..., None, :].conj()
    covariance = (weights[..., None] * covariance).sum(2)
    return average, covariance, (weights * support).sum(2), torch.logsumexp(own + evidence, 2)
