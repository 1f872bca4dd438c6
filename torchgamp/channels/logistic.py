"""Binary labels."""

import math
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored, row_mean
from torchgamp._utils.tensors import can_inspect, constant
from torchgamp.channels.base import Channel
from torchgamp.parameters import Domain, MStep, Params, Role, slot

_LOWEST = -25.0  # the t below which the square of Φ(t), which gradients divide by, underflows


class Logistic(Channel):
    """y is 1 with probability sigmoid(z + offset), and else 0. `EM()` estimates the offset."""

    scalable = additive = supports_complex = False
    discrete = binary = ordered = True

    def __init__(self, offset: Any = 0.0) -> None:
        super().__init__()
        self.offset = slot(Role("offset", Domain.ANY, of_measurements=True), offset)

    def encode(self, y: Tensor) -> Tensor:
        """The labels as signs."""
        if can_inspect(y) and ((y != 0) & (y != 1)).any():
            raise ValueError("y must hold only 0 and 1 for Logistic; for labels ±1, pass y > 0")
        return 2 * y - 1

    def energy(self, y: Tensor) -> Tensor:
        """Labels hardly show the size of z. This one gets nine labels in ten right."""
        return torch.full_like(y[:, :1], 30.0)

    def start(self, params: Params, energy: Tensor) -> Params:
        return {"offset": torch.zeros_like(energy)} | params

    def forward(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> tuple[Tensor, Tensor]:
        mirrored, t, gain, weights, mass = _probits(y * (o + params["offset"]), v)
        slopes = (gain * weights) * (-0.5 * t * t).exp()
        scale = mass.reciprocal() / math.sqrt(2 * math.pi)
        q = slopes.sum(0) * scale
        u = torch.addcmul(q * q, (slopes * t * gain).sum(0), scale)
        return y * torch.where(mirrored, 1 - q, q).to(o.dtype), u.to(o.dtype)

    def log_normaliser(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> Tensor:
        margin = y * (o + params["offset"])
        mirrored, *_, mass = _probits(margin, v)
        return (mass.log() + mirrored * (margin + v / 2)).to(o.dtype)

    def update(self, y: Tensor, o: Tensor, v: Tensor, params: Params, em: MStep) -> Params:
        if "offset" not in em:
            return {}
        q, u = self(y, o, v, params)
        average, reach = em.averager(), (row_mean(v) + 1).sqrt()
        # Newton's step, but no further than the curvature can be trusted.
        step = average("offset", q) / floored(average("offset", u))
        return {"offset": params["offset"] + reach * torch.tanh(step / reach)}

    def simulate(self, z: Tensor, params: Params, generator: torch.Generator) -> Tensor:
        return torch.bernoulli((z + params["offset"]).sigmoid(), generator=generator)


def _probits(margin: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    """E[sigmoid(z)] for z ~ N(margin, v), as Σ weight·Φ(t) with t = gain·margin.

    Probits lack the exponential tail, so sigmoid(z) = e^z·sigmoid(−z) mirrors low margins.
    Returns where it did, t, the gains, the weights and the sum.
    """
    margin, v = margin.double(), v.double()
    variances, weights = constant(_scale_mixture, margin)
    mirrored, gain = margin < -v / 2, (v + variances).rsqrt()
    t = (torch.where(mirrored, -margin - v, margin) * gain).clamp_min(_LOWEST)
    return mirrored, t, gain, weights, (weights * torch.erfc(t * -math.sqrt(0.5))).sum(0) / 2


def _scale_mixture(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Variances and weights, (2, 9, 1, 1). Logistic noise is normal noise times twice a
    Kolmogorov variable, whose density is sampled evenly in its logarithm.
    """
    sizes = 0.36 * 1.3 ** torch.arange(9, dtype=dtype, device=device)
    k = torch.arange(1, 20, dtype=dtype, device=device)[:, None]
    masses = ((-1) ** (k - 1) * (k * sizes) ** 2 * torch.exp(-2 * (k * sizes) ** 2)).sum(0)
    return torch.stack([4 * sizes**2, masses / masses.sum()])[..., None, None]
