"""Gaussian noise with occasional gross errors."""

import math
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import (
    abs2,
    floored,
    halves,
    log_normal,
    log_odds,
    mean_abs2,
    row_mean,
)
from torchgamp._utils.random import normal_like, uniform_like
from torchgamp.channels.awgn import NOISE_VAR
from torchgamp.channels.base import Channel, Ranges
from torchgamp.parameters import Domain, MStep, Params, Role, slot

# Where squares fall by this much just below their median, most of z is zero or the tail of a
# peak, and the median says nothing of its size.
STEEP = 1e-6


class Outliers(Channel):
    """y = z + N(0, var), plus N(0, outlier_var) on a share `rate` of the measurements."""

    def __init__(self, var: Any = None, rate: Any = None, outlier_var: Any = None) -> None:
        super().__init__()
        self.var = slot(NOISE_VAR, var)
        self.rate = slot(Role("outlier_rate", Domain.PROBABILITY, of_measurements=True), rate)
        self.outlier_var = slot(Role("outlier_var", Domain.POSITIVE, 2, True), outlier_var)

    def energy(self, y: Tensor) -> Tensor:
        median_of_unit_normal = math.log(2) if y.is_complex() else 0.455
        squares, m = abs2(y).sort().values, y.shape[-1]
        below, median = (squares[:, (m - 1) * tenths // 10, None] for tenths in (4, 5))
        return torch.where(below > STEEP * median, median / median_of_unit_normal, mean_abs2(y))

    def start(self, params: Params, energy: Tensor) -> Params:
        rate = torch.full_like(energy, 0.05)
        return {
            "noise_var": 0.01 * energy,
            "outlier_rate": rate,
            "outlier_var": 30 * energy,
        } | params

    def forward(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> tuple[Tensor, Tensor]:
        error = y - o
        logit, narrow, wide = _classify(error, v, params)
        outlier, inlier = logit.sigmoid(), (-logit).sigmoid()
        precision = inlier / narrow + outlier / wide
        gap = 1 - narrow / wide
        return error * precision, precision - abs2(error) / narrow * (outlier * inlier) * (
            gap * gap / narrow
        )

    def log_normaliser(self, y: Tensor, o: Tensor, v: Tensor, params: Params) -> Tensor:
        narrow, rate = floored(v + params["noise_var"]), params["outlier_rate"]
        return torch.logaddexp(
            log_normal(y - o, narrow) + floored(1 - rate).log(),
            log_normal(y - o, narrow + params["outlier_var"]) + floored(rate).log(),
        )

    def as_mixture(self, params: Params) -> tuple[Tensor, Tensor]:
        rate, narrow, wide = torch.broadcast_tensors(
            params["outlier_rate"], params["noise_var"], params["outlier_var"]
        )
        return torch.stack([1 - rate, rate]), torch.stack([narrow, narrow + wide])

    def ranges(self, energy: Tensor) -> Ranges:
        return {
            "noise_var": (1e-12 * energy, 2 * energy),
            "outlier_rate": (torch.full_like(energy, 1e-3), torch.full_like(energy, 0.4)),
            "outlier_var": (0.1 * energy, 1e8 * energy),
        }

    def update(self, y: Tensor, o: Tensor, v: Tensor, params: Params, em: MStep) -> Params:
        error = y - o
        logit, narrow, _ = _classify(error, v, params)
        outlier, excess = logit.sigmoid(), abs2(error) - v
        new = {}
        if "noise_var" in em:
            trust = (-logit).sigmoid() * (narrow.amin(-1, keepdim=True) / narrow).square()
            new["noise_var"] = floored(em.averager(trust)("noise_var", excess))
        if "outlier_rate" in em:
            new["outlier_rate"] = em.averager()("outlier_rate", outlier).clamp(1e-3, 0.5)
        if "outlier_var" in em:
            # Kept clear of the ordinary noise, or the two could swap roles.
            spread = em.averager(outlier)("outlier_var", excess)
            new["outlier_var"] = torch.maximum(spread, 10 * row_mean(narrow))
        return new

    def simulate(self, z: Tensor, params: Params, generator: torch.Generator) -> Tensor:
        hit = uniform_like(z, generator) < params["outlier_rate"]
        var = params["noise_var"] + hit * params["outlier_var"]
        return z + var.sqrt() * normal_like(z, generator)


def _classify(error: Tensor, v: Tensor, params: Params) -> tuple[Tensor, Tensor, Tensor]:
    """The log-odds of being an outlier, and the error's variance without and with one."""
    narrow = floored(v + params["noise_var"])
    wide = narrow + params["outlier_var"]
    evidence = abs2(error) / narrow * (params["outlier_var"] / wide) + narrow.log() - wide.log()
    return halves(error) * evidence + log_odds(params["outlier_rate"]), narrow, wide
