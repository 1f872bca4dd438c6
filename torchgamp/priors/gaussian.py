"""The Gaussian slab."""

from typing import Any

import torch
from torch import Tensor

from torchgamp.numerics import abs2, floored
from torchgamp.parameters import Domain, Estimator, Params, Role, slot
from torchgamp.priors.slab import Slab, SlabPosterior


def gaussian_posterior(r: Tensor, r_var: Tensor, mean: Tensor, var: Tensor) -> SlabPosterior:
    """The posterior under the slab N(mean, var), in forms that do not cancel in float32."""
    total = r_var + var
    kept, gain = r_var / total, var / total
    offset = r - mean
    half = 1 if r.is_complex() else 0.5
    # Updating in place keeps a large batch in cache.
    evidence = abs2(r).addcmul_(abs2(offset), kept, value=-1)
    evidence = evidence.div_(r_var if half == 1 else r_var + r_var).add_(kept.log(), alpha=half)
    shift = offset * gain
    return SlabPosterior(evidence, shift + mean, var * kept, shift)


def gaussian_update(posterior: SlabPosterior, mass: Tensor, em: Estimator, suffix: str = "") -> Params:
    """The EM step for the parameters "mean" and "var", each with `suffix` after its name."""
    new, average = {}, em.averager(mass)
    mean, var = "mean" + suffix, "var" + suffix
    if mean in em:
        new[mean] = average(mean, posterior.mean)
    if var in em:
        spread = abs2(posterior.statistics)  # of the posterior's mean about the slab's
        if posterior.var.shape[-1] == 1 and not em.is_pooled(var):
            new[var] = floored(average(var, spread) + posterior.var)
        else:
            new[var] = floored(average(var, spread + posterior.var))
    return new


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
        return gaussian_update(posterior, support, em)
