"""The Laplace slab."""

import math
from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored, positive_normal
from torchgamp._utils.tensors import match_precision
from torchgamp.parameters import Domain, MStep, Params, Role, slot
from torchgamp.priors.slab import Slab, SlabPosterior, shapes_by_mean


class Laplace(Slab):
    """exp(−|x − mean|/scale)/(2·scale); for complex x, on each of the two parts."""

    def __init__(self, mean: Any = None, scale: Any = None) -> None:
        super().__init__()
        self.mean = slot(Role("mean", Domain.ANY, power=1), mean)
        self.scale = slot(Role("scale", Domain.POSITIVE, power=1), scale)

    def start(self, params: Params, energy: Tensor) -> Params:
        return {"mean": torch.zeros_like(energy), "scale": (energy / 2).sqrt()} | params

    def moments(self, params: Params, is_complex: bool) -> tuple[Tensor, Tensor]:
        return params["mean"], (4 if is_complex else 2) * params["scale"].square()

    def forward(self, r: Tensor, r_var: Tensor, params: Params) -> SlabPosterior:
        mean, scale = params["mean"], params["scale"]
        if not r.is_complex():
            return _real_posterior(r, r_var, mean, scale)
        mean = mean.to(r.dtype)
        real = _real_posterior(r.real, r_var / 2, mean.real, scale)
        imag = _real_posterior(r.imag, r_var / 2, mean.imag, scale)
        return SlabPosterior(
            real.evidence + imag.evidence,
            torch.complex(real.mean, imag.mean),
            real.var + imag.var,
            (real.statistics + imag.statistics) / 2,
        )

    def update(
        self, posterior: SlabPosterior, support: Tensor, params: Params, em: MStep
    ) -> Params:
        new, average = {}, em.averager(support)
        if "mean" in em:
            # The exact step is a weighted median; the mean estimates the same centre smoothly.
            new["mean"] = average("mean", posterior.mean)
        if "scale" in em:
            new["scale"] = floored(average("scale", posterior.statistics))
        return new

    def shapes(self, params: Params, em: MStep) -> tuple[float, ...]:
        return shapes_by_mean(["mean"], ["scale"], params, em)


def _real_posterior(r: Tensor, r_var: Tensor, mean: Tensor, scale: Tensor) -> SlabPosterior:
    """A mixture of two truncated normals, one on each side of `mean`; also E|x − mean|."""
    deviation = r_var.double().sqrt()
    offset, pull = (r.double() - mean) / deviation, deviation / scale
    log_above, above, above_var = positive_normal(offset - pull)
    log_below, below, below_var = positive_normal(-offset - pull)
    share = torch.sigmoid(log_above - log_below)
    rest = 1 - share
    evidence = torch.logaddexp(log_above, log_below) + torch.log(pull * math.sqrt(math.pi / 2))
    moments = (
        evidence + mean / deviation * (offset + 0.5 * mean / deviation),
        mean + deviation * (share * above - rest * below),
        r_var * (share * above_var + rest * below_var + share * rest * (above + below).square()),
        deviation * (share * above + rest * below),
    )
    return SlabPosterior(*[match_precision(moment, r) for moment in moments])
