"""The Gaussian slab."""

from typing import Any

import torch
from torch import Tensor

from torchgamp.numerics import abs2, floored
from torchgamp.parameters import Domain, Estimator, Params, Role, slot
from torchgamp.priors.slab import Slab, SlabPosterior


def gaussian_posterior(r: Tensor, r_var: Tensor, mean: Tensor, var: Tensor) -> SlabPosterior:
    """The posterior under the slab N(mean, var), in forms that do not cancel in float32."""
    precision = (r_var + var).reciprocal()
    kept = r_var * precision
    offset = r - mean
    evidence = abs2(r) / r_var
    evidence = torch.addcmul(evidence, abs2(offset), precision, value=-1) + kept.log()
    shift = offset * (var * precision)
    return SlabPosterior(
        evidence if r.is_complex() else 0.5 * evidence, shift + mean, var * kept, shift
    )


class Gaussian(Slab):
    """N(mean, var); circular when x is complex."""

    def __init__(self, mean: Any = None, var: Any = None) -> None:
        super().__init__()
        self.mean = slot(Role("mean", Domain.ANY, power=1), mean)
        self.var = slot(Role("var", Domain.POSITIVE, power=2), var)

    def start(self, params: Params, energy: Tensor) -> Params:
        return {"mean": torch.zeros_like(energy), "var": energy} | params

    def moments(self, params: Params, is_complex: bool) -> tuple[Tensor, Tensor]:
        return params["mean"], params["var"]

    def forward(self, r: Tensor, r_var: Tensor, params: Params) -> SlabPosterior:
        return gaussian_posterior(r, r_var, params["mean"], params["var"])

    def update(
        self, posterior: SlabPosterior, support: Tensor, params: Params, em: Estimator
    ) -> Params:
        new = {}
        shift = posterior.statistics  # posterior mean less the slab's
        if "mean" in em:
            new["mean"] = em.average("mean", support * posterior.mean, support)
        if "var" in em:
            spread = support * (abs2(shift) + posterior.var)
            new["var"] = floored(em.average("var", spread, support))
        return new
