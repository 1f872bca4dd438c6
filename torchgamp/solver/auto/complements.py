"""Columns that are equal up to an offset, as a dummy variable and its complement are.

Moving an entry to such a column shifts all of Ax by a constant. Refinement, which moves one entry
at a time, sees only that shift, and misses that the shifts of several entries can cancel.
"""

import math

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored
from torchgamp.layers import State

_EQUAL = 1 - 1e-4  # a squared correlation that only rounding keeps from 1
_TIED = 3.0  # standard deviations within which two shifts cancel


def shared_between_complements(state: State, A: Tensor, signal: int) -> State:
    """Admit that either column of such a pair in A (m, n) may hold the value, where y allows it."""
    active = (state.support[signal] > 0.5).nonzero()[:, 0]
    if len(active) < 2:
        return state
    means = A.mean(0)
    centred = A - means
    gains, products = floored(abs2(centred).sum(0)), centred[:, active].mH @ centred
    likeness = abs2(products) / gains / gains[active, None] * (state.support[signal] < 0.5)
    best, partner = likeness.max(1)
    ratio = products.gather(1, partner[:, None])[:, 0].conj() / gains[partner]
    offset = means[active] - ratio * means[partner]
    paired = (best > _EQUAL) & (abs2(offset) * len(A) > (1 - _EQUAL) * gains[active])
    if paired.sum() < 2:
        return state
    own, partner, ratio, offset = (t[paired] for t in (active, partner, ratio, offset))
    x, x_var = state.x[signal, own], state.x_var[signal, own]
    free = 0.5 * _may_cancel(x * offset, floored(x_var * abs2(offset))).to(x_var)
    doubt, moved = torch.zeros_like(state.x_var), torch.zeros_like(state.support)
    doubt[signal, own], doubt[signal, partner] = free * abs2(x), free * abs2(x * ratio)
    moved[signal, own], moved[signal, partner] = -free, free
    support = (state.support + moved).clamp(0, 1)
    return state._replace(x_var=state.x_var + doubt, support=support)


def _may_cancel(shifts: Tensor, var: Tensor) -> Tensor:
    """Which belong to a subset that sums to zero: a pair, or by chance one of so many subsets."""
    pairs = abs2(shifts[:, None] + shifts) < _TIED**2 * (var[:, None] + var)
    by_chance = len(shifts) * math.log(4) > (abs2(shifts).sum() / var.sum()).log()
    return pairs.fill_diagonal_(False).any(1) | by_chance
