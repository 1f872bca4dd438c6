"""The scalar problem r = x + N(0, s) behind state evolution, solved by quadrature."""

import math
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2
from torchgamp._utils.tensors import match_precision
from torchgamp.parameters import ByEM, Learned, Params, Part
from torchgamp.priors import SpikeSlab

_MAX_CLASSES = 100  # entries with different parameters are merged into this many
_DOUBLE = torch.ones((), dtype=torch.float64, device="cpu")


def known_values(part: Part) -> Params:
    """Every parameter as a float64 column, (1 or n, 1)."""
    values = {}
    for slot in part.slots():
        if isinstance(slot, ByEM):
            raise ValueError(
                f"state evolution needs the value of {slot.role.name}, which is left to EM; "
                "give it as a number"
            )
        value = slot()[-1] if isinstance(slot, Learned) and slot.layers else slot()
        values[slot.role.name] = match_precision(value.detach(), _DOUBLE).reshape(-1, 1)
    return values


class ScalarModel:
    """A prior whose parameters are all known, averaged over its entries."""

    def __init__(self, prior: Any, is_complex: bool) -> None:
        if not (prior.separable and hasattr(prior, "slab")):
            raise ValueError("state evolution needs a separable prior: a SpikeSlab of any slab")
        params = known_values(prior)
        params |= {"weights": prior.support.activity(params), "tau": _DOUBLE.reshape(1, 1)}
        self.prior = prior = SpikeSlab(prior.slab)
        self.is_complex = is_complex
        mean, var = prior.moments(params, _DOUBLE, is_complex)
        self.variance, self.energy = var.mean().item(), (abs2(mean) + var).mean().item()
        classes = var.flatten().argsort().tensor_split(min(len(var), _MAX_CLASSES))
        self.shares = _DOUBLE.new_tensor([len(members) / len(var) for members in classes])
        self.params = {
            name: value if len(value) == 1 else torch.stack([value[c].mean(0) for c in classes])
            for name, value in params.items()
        }

    def mmse(self, s: float) -> float:
        """The mean squared error of the posterior mean, at noise variance s."""
        r, area = self._grid(s)
        r_var = _DOUBLE.new_full((1, 1), s)
        posterior = self.prior(r, r_var, self.params)
        slab, _, p = posterior.statistics
        log_spike = area.log() - abs2(r) / (s if self.is_complex else 2 * s)
        density = (1 - p) * log_spike.softmax(-1) + p * (log_spike + slab.evidence).softmax(-1)
        return (self.shares @ (density * posterior.var).sum(-1)).item()

    def _grid(self, s: float) -> tuple[Tensor, Tensor]:
        """Points that are dense near the spike and reach past the slab, and each one's area."""
        mean, var = self.prior.slab.moments(self.params, self.is_complex)
        reach = mean.abs() + 12 * (var + s).sqrt()
        count = 150 if self.is_complex else 400
        t = (torch.arange(count, dtype=torch.float64, device="cpu") + 0.5) / count
        stretch = torch.asinh(reach / math.sqrt(s))
        radius, step = math.sqrt(s) * torch.sinh(stretch * t), torch.cosh(stretch * t)
        if not self.is_complex:
            return torch.cat([-radius, radius], -1), step.repeat(1, 2)
        turns = torch.exp(
            2j * math.pi * (torch.arange(32, dtype=torch.float64, device="cpu") + 0.5) / 32
        )
        return (radius[..., None] * turns).flatten(1), (radius * step).repeat_interleave(32, -1)
