"""Giving the sampler's result the gradient that it has when the samples are held fixed."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored
from torchgamp.solver.sampling.regression import RANK_TOLERANCE
from torchgamp.solver.sampling.run import Average


class Inputs(NamedTuple):
    """One signal's tensors, in the sampler's units. Only their changes matter, but for A's."""

    A: Tensor  # (m, n)
    y: Tensor  # (m,)
    log_precision: Tensor  # (1 or m,)
    log_odds: Tensor  # (n,)
    mean: Tensor  # (components or 1, n) of the prior
    log_var: Tensor  # (components or 1, n)
    log_sizes: Tensor  # (n,) by which a prior for the given columns is scaled


def differentiable(average: Average, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, variance and support of `average`, as functions of `inputs`.

    Given a support, the first two are those of a regression. The prior's odds act only through
    how often each support is drawn, so their gradient is that of the samples' weights.
    """
    A = inputs.A
    change = Inputs(*[t - t.detach() for t in inputs])
    centre, results = torch.from_numpy(average.mean), []
    for sample in average.samples:
        entries, labels, mean, var, y, precision, normalised = map(torch.from_numpy, sample.given)
        used, where = var > 0, (labels % len(change.mean), entries)
        sizes = (change.log_sizes[entries] * (1 - normalised[:, None])).exp()
        mean = (mean * sizes + change.mean[where]) * used
        ridge = 1 / torch.where(used, var * sizes**2 * change.log_var[where].exp(), 1)
        columns = A.mT[entries] * used[..., None]
        weighted = columns.conj() * (precision * change.log_precision.exp())[:, None]
        gram = weighted @ columns.mT
        ridge = ridge + RANK_TOLERANCE * gram.diagonal(0, 1, 2).real
        covariance = torch.linalg.inv(gram + ridge.diag_embed())
        residual = (y + change.y)[..., None] - columns.mT @ mean[..., None].to(A.dtype)
        x = mean + (covariance @ (weighted @ residual))[..., 0]
        values = (x, covariance.diagonal(0, 1, 2).real, used.double())
        results.append(
            [t.new_zeros(len(t), A.shape[1]).scatter_add(1, entries, t * used) for t in values]
        )
    x, var, active = (torch.cat(part) for part in zip(*results, strict=True))
    weights = torch.from_numpy(np.ravel(average.weights).copy()) * (active @ change.log_odds).exp()
    weights = weights / floored(weights.sum())
    moments = weights.to(x) @ x, weights @ (var + abs2(x - centre)), weights @ active
    mean, var, support = (
        torch.from_numpy(value) + (moment - moment.detach())
        for value, moment in zip(average[:3], moments, strict=True)
    )
    return mean, var, support
