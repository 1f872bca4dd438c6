"""Choosing the powers of two by which x, y and A are divided."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.tensors import can_inspect
from torchgamp.layers import Layer

_SAFE_GAIN = 2.0**10  # an A that scales signals by less than this is used as it is


class Units(NamedTuple):
    """Each is (batch or 1, 1). x times A gives y."""

    x: Tensor
    y: Tensor
    A: Tensor | None  # None for 1, which spares a copy of A


def choose_units(layer: Layer, y: Tensor, row_gain: Tensor, common: bool) -> Units:
    """Units in which x and the encoded y are near 1, as far as the parts can be rescaled.

    `row_gain` is ‖A‖²_F/m. With `common`, all signals get the same units.
    """
    y, one = y.detach(), row_gain.new_ones(1, 1)
    if not layer.prior.scalable:
        return Units(one, one, None)
    y_unit, gain = one, _power_of_two(row_gain.detach().sqrt())
    if layer.channel.scalable:
        peak = y.flatten(1).abs().amax(-1, keepdim=True).clamp_min(torch.finfo(one.dtype).tiny)
        y_unit = _power_of_two(peak * layer.channel.energy(divided(y, peak)).sqrt())
    if common and y.numel():
        y_unit, gain = y_unit.max().expand_as(y_unit), gain.max().expand_as(gain)
    if not can_inspect(gain) or gain.log2().abs().max().item() >= math.log2(_SAFE_GAIN):
        return Units(y_unit / gain, y_unit, gain)
    if layer.channel.scalable:  # the smaller of x and y is the one to keep clear of the floors
        y_unit = y_unit / gain.clamp_min(1)
    return Units(y_unit, y_unit, None)


def divided(y: Tensor, unit: Tensor) -> Tensor:
    """An encoded y, (batch, m) or (batch, k, m), over a unit for each signal."""
    return y / (unit if y.ndim == 2 else unit[:, None])


def _power_of_two(x: Tensor) -> Tensor:
    """A power of two near x, by which dividing is exact; 1 where x is 0."""
    return torch.exp2(torch.where(x > 0, x, 1).log2().round())
