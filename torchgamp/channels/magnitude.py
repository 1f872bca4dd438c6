"""Measurements that have lost their sign or phase."""

import math
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, log_normal
from torchgamp._utils.random import normal_like
from torchgamp._utils.tensors import can_inspect
from torchgamp.channels.awgn import NOISE_VAR
from torchgamp.channels.base import Channel, noise_step
from torchgamp.parameters import MStep, Params, slot

_SERIES = 50.0  # from which four terms are right to 1e-7


class Magnitude(Channel):
    """y = |z + e|, where E|e|² = var. x is found up to a common sign, or phase if it is complex."""

    additive, phaseless = False, True

    def __init__(self, var: Any = None) -> None:
        super().__init__()
        self.var = slot(NOISE_VAR, var)

    def encode(self, y: Tensor) -> Tensor:
        if can_inspect(y) and (y.real < 0).any():
            raise ValueError(
                "y has negative values, which no magnitude has; pass y.abs() if they have signs, "
                "or y.clamp_min(0) if noise was added later"
            )
        return y

    def start(self, params: Params, energy: Tensor) -> Params:
        return {"noise_var": 1e-3 * energy} | params

    def forward(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> tuple[Tensor, Tensor]:
        total = floored(v + params["noise_var"])
        if o.shape[-1] == y.shape[-1]:
            return _scaled_residual(y.real, o, total)
        q, u = _scaled_residual(y, *_paired(o, total))
        return math.sqrt(2) * torch.cat([q.real, q.imag], -1), u.repeat(1, 2)

    def log_normaliser(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> Tensor:
        """For a complex z, it is the density of y over the circumference 2πy."""
        total = floored(v + params["noise_var"])
        if o.shape[-1] == y.shape[-1]:
            return _log_density(y.real, o, total)
        return (_log_density(y, *_paired(o, total)) - math.log(2)).repeat(1, 2) / 2

    def update(self, y: Tensor, o: Tensor, v: Tensor, params: Params, em: MStep) -> Params:
        if "noise_var" not in em:
            return {}
        q, u = self(y, o, v, params)
        noise = noise_step(q, u, params, em)["noise_var"].minimum(self.energy(y))
        return {"noise_var": (noise + params["noise_var"]) / 2}  # whole steps swing to and fro

    def simulate(self, z: Tensor, params: Params, generator: torch.Generator) -> Tensor:
        return (z + params["noise_var"].sqrt() * normal_like(z, generator)).abs()


def _paired(o: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
    """The complex belief whose parts were stacked for a real x."""
    total = total if total.shape[-1] == 1 else total.unflatten(-1, (2, -1)).mean(-2)
    return torch.complex(*(o / math.sqrt(2)).chunk(2, -1)), total


def _scaled_residual(y: Tensor, o: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
    """q and u from the mean of the lost sign or phase, which points along o."""
    if not o.is_complex():
        t = y * o / total
        doubt = 4 * (2 * t).sigmoid() * (-2 * t).sigmoid()
        return (y * t.tanh() - o) / total, (1 - y * y * doubt / total) / total
    size = floored(abs2(o)).sqrt()
    t = 2 * y * size / total
    # 1 − I₁/I₀ cancels for a large t, where its series takes over.
    near, inverse = t.clamp_max(_SERIES), t.clamp_min(_SERIES).reciprocal()
    series = inverse * (0.5 + inverse * (0.125 + inverse * (0.125 + inverse * 25 / 128)))
    gap = torch.where(t < _SERIES, 1 - torch.special.i1e(near) / torch.special.i0e(near), series)
    q = o / size * ((y - size - y * gap) / total)
    return q, (1 - y * y * gap * (2 - gap) / total) / total


def _log_density(y: Tensor, o: Tensor, total: Tensor) -> Tensor:
    size = floored(abs2(o)).sqrt()
    t, aligned = 2 * y * size / total, log_normal((y - size).to(o.dtype), total)
    return aligned + (torch.special.i0e(t).log() if o.is_complex() else (-t).exp().log1p())
