"""Additive white Gaussian noise."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2_, floored, log_normal
from torchgamp.channels.base import Channel, Ranges
from torchgamp.parameters import Domain, MStep, Params, Role, slot

NOISE_VAR = Role("noise_var", Domain.NON_NEGATIVE, power=2, of_measurements=True)


class AWGN(Channel):
    """y = z + e, where E|e|² = var."""

    gaussian = True

    def __init__(self, var: Any = None) -> None:
        super().__init__()
        self.var = slot(NOISE_VAR, var)

    def start(self, params: Params, energy: Tensor) -> Params:
        return {"noise_var": 0.01 * energy} | params

    def forward(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> tuple[Tensor, Tensor]:
        u = floored(v + params["noise_var"]).reciprocal()
        return (y - o).mul_(u), u

    def log_normaliser(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> Tensor:
        return log_normal(y - o, floored(v + params["noise_var"]))

    def ranges(self, energy: Tensor) -> Ranges:
        return {"noise_var": (1e-12 * energy, 2 * energy)}

    def update(self, y: Tensor, o: Tensor, v: Tensor, params: Params, em: MStep) -> Params:
        if "noise_var" not in em:
            return {}
        residual = abs2_(y - o)
        if v.shape[-1] == 1:  # the point to which EM would creep has a closed form
            return {"noise_var": floored(em.averager()("noise_var", residual) - v)}
        # Scoring: the same form, with each residual weighted by how well it shows the noise.
        total = floored(v + params["noise_var"])
        trust = torch.square(total.amin(-1, keepdim=True) / total)
        return {"noise_var": floored(em.averager(trust)("noise_var", residual - v))}
