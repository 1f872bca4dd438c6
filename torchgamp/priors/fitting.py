"""Fitting a prior to example signals."""

from typing import Any

import torch

from torchgamp._utils.numerics import abs2
from torchgamp._utils.tensors import as_tensor, require_finite, working_dtype
from torchgamp.parameters import Pool
from torchgamp.priors.spike_slab import BernoulliGauss


def fit_prior(signals: Any, pool: Pool | None = None, threshold: float = 0.01) -> BernoulliGauss:
    """A zero-mean prior with the weights and variances that `signals` (count, *shape) show.

    An entry counts as non-zero above `threshold` times the root mean square of its signal.
    `pool`, such as `Smooth()`, lets entries share evidence when examples are few.
    """
    x = as_tensor(signals, "signals").detach()
    if x.ndim < 2 or not x.numel():
        raise ValueError(f"signals has shape {tuple(x.shape)}; stack examples as (count, n)")
    require_finite(x, "signals")
    shape = tuple(x.shape[1:])
    energy = abs2(x.to(working_dtype(x.dtype, torch.float64))).flatten(1)
    active = energy > threshold**2 * energy.mean(-1, keepdim=True)
    if not active.any():
        raise ValueError("signals are all zero; give examples with non-zero entries")
    counts, totals = active.sum(0, keepdim=True).double(), (energy * active).sum(0, keepdim=True)
    if pool is None:
        # One imagined example keeps every entry possible, and rare ones of a sensible size.
        weights = (counts + counts.mean() / len(x)) / (len(x) + 1)
        rarity = 1 / (1 + counts.square())
        var = (totals + rarity * totals.sum() / counts.sum()) / (counts + rarity)
    else:
        pool.check(shape)
        weights = pool(counts, torch.full_like(counts, len(x)), shape)
        var = pool(totals, counts, shape)
    weights, var = weights.clamp(1e-6, 1 - 1e-6), var.clamp_min(1e-12 * var.max())
    return BernoulliGauss(1.0, 0.0, var.reshape(1, *shape), weights.reshape(shape))
