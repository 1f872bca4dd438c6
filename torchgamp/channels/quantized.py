"""Quantised measurements."""

import math
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored, mean_abs2
from torchgamp._utils.random import normal_like
from torchgamp._utils.tensors import Stored, can_inspect, match_precision
from torchgamp.channels.awgn import NOISE_VAR
from torchgamp.channels.base import Channel, Ranges, noise_step
from torchgamp.parameters import Domain, MStep, Params, slot


class Quantized(Channel):
    """y is the index of the bin that z + N(0, var) falls in, as `torch.bucketize` gives it.

    `thresholds` are the increasing edges between bins, and the outer two bins saturate. For
    complex z, the real and imaginary parts of y each hold an index.
    """

    additive, discrete, ordered = False, True, True

    def __init__(self, thresholds: Any, var: Any = None) -> None:
        super().__init__()
        edges = Domain.ANY.checked(thresholds, "thresholds").reshape(-1)
        if edges.is_complex() or not len(edges) or (edges.diff() <= 0).any():
            raise ValueError("thresholds must be one or more real numbers in increasing order")
        self.thresholds, self.binary = Stored(edges), len(edges) == 1
        self.var = slot(NOISE_VAR, var)

    def encode(self, y: Tensor) -> Tensor:
        """(batch, 3, m): each bin's lower and upper edge, and a step outwards if it saturates.

        A saturating bin repeats its one edge, since an infinite one could not be rescaled.
        """
        if y.is_complex():
            return torch.complex(self.encode(y.real), self.encode(y.imag))
        inner = match_precision(self.thresholds(), y)
        if can_inspect(y) and ((y != y.round()) | (y < 0) | (y > len(inner))).any():
            raise ValueError(
                f"y must hold bin indices from 0 to {len(inner)} for Quantized; "
                "get them with torch.bucketize(values, thresholds)"
            )
        reach = inner.abs().max()
        reach = torch.where(reach > 0, 0.5 * reach, 1)  # signs say nothing of size
        outwards = reach * ((y == len(inner)).to(y.dtype) - (y == 0).to(y.dtype))
        low, high = (inner[(y + shift).clamp(0, len(inner) - 1).long()] for shift in (-1, 0))
        return torch.stack([low, high, outwards], 1)

    def energy(self, y: Tensor) -> Tensor:
        return mean_abs2((y[:, 0] + y[:, 1]) / 2 + y[:, 2])

    def start(self, params: Params, energy: Tensor) -> Params:
        return {"noise_var": 1e-3 * energy} | params

    def forward(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> tuple[Tensor, Tensor]:
        total = floored(v + params["noise_var"])
        if not o.is_complex():
            return _interval(y, o, total)
        (q_real, u_real), (q_imag, u_imag) = (
            _interval(edges, part, total / 2)
            for edges, part in ((y.real, o.real), (y.imag, o.imag))
        )
        return torch.complex(q_real, q_imag) / 2, (u_real + u_imag) / 4

    def log_normaliser(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> Tensor:
        total = floored(v + params["noise_var"])
        if not o.is_complex():
            return _log_mass(y, o, total)
        return _log_mass(y.real, o.real, total / 2) + _log_mass(y.imag, o.imag, total / 2)

    def ranges(self, energy: Tensor) -> Ranges:
        return {"noise_var": (1e-3 * energy, 2 * energy)}

    def update(self, y: Tensor, o: Tensor, v: Tensor, params: Params, em: MStep) -> Params:
        if "noise_var" not in em:
            return {}
        q, u = self(y, o, v, params)
        return noise_step(q, u, params, em)

    def simulate(self, z: Tensor, params: Params, generator: torch.Generator) -> Tensor:
        noisy = z + params["noise_var"].sqrt() * normal_like(z, generator)
        edges = match_precision(self.thresholds(), z)
        if not z.is_complex():
            return torch.bucketize(noisy, edges).to(z.dtype)
        return torch.view_as_complex(
            torch.bucketize(torch.view_as_real(noisy), edges).to(z.real.dtype)
        )


def _interval(edges: Tensor, o: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
    """q and u from the moments of a standard normal restricted to an interval."""
    deviation = total.double().sqrt()
    side, near, far, decay, mass = _standardised(edges, o, deviation)
    mean = (1 - decay) / mass
    learned = (mean * mean - (near - far * decay) / mass).clamp(0, 1)  # 1 − variance
    return (side * mean / deviation).to(o.dtype), (learned / total).to(o.dtype)


def _log_mass(edges: Tensor, o: Tensor, total: Tensor) -> Tensor:
    _, near, _, _, mass = _standardised(edges, o, total.double().sqrt())
    return (mass.log() - 0.5 * (near * near + math.log(2 * math.pi))).to(o.dtype)


def _standardised(edges: Tensor, o: Tensor, deviation: Tensor) -> tuple[Tensor, ...]:
    """The interval mirrored to the right: its side and two ends, the density at the far end and
    the mass. The last two are relative to the density at the near end.
    """
    low, high = ((edges[:, :2].double() - o[:, None]) / deviation[:, None]).unbind(1)
    low, high = low.masked_fill(edges[:, 2] < 0, -1e100), high.masked_fill(edges[:, 2] > 0, 1e100)
    side = torch.where(low + high < 0, -1, 1)
    near, far = torch.minimum(side * low, side * high), torch.maximum(side * low, side * high)
    near = near.clamp_min(-12)
    far = torch.minimum(far, near.abs() + 12)
    decay = torch.exp(0.5 * (near - far) * (near + far))
    tails = torch.special.erfcx(torch.stack([near, far]) * math.sqrt(0.5))
    return side, near, far, decay, floored(tails[0] - decay * tails[1]) * math.sqrt(math.pi / 2)
