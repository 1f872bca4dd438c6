"""The Gaussian slab."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, abs2_, floored, halves
from torchgamp.parameters import Domain, MStep, Params, Role, slot
from torchgamp.priors.base import Components
from torchgamp.priors.slab import Slab, SlabPosterior, shapes_by_mean


def gaussian_posterior(
    r: Tensor, r_var: Tensor, mean: Tensor, var: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Under N(mean, var), in forms that do not cancel in float32: the mean and variance of x, the
    variance of r, and the share of the prior's mean that x keeps.
    """
    total = r_var + var
    kept = r_var / total
    # `addcmul` with two values that broadcast would not be vectorised.
    return (r * (var / total)).add_(mean * kept), var * kept, total, kept


def gaussian_update(
    posterior: SlabPosterior, mass: Tensor, params: Params, em: MStep, suffix: str = ""
) -> Params:
    """The EM step for the parameters "mean" and "var", each with `suffix` after its name."""
    new, average = {}, em.averager(mass)
    mean, var = "mean" + suffix, "var" + suffix
    if mean in em:
        new[mean] = average(mean, posterior.mean)
    if var in em:
        squares = abs2_(posterior.mean - params[mean])
        if posterior.var.shape[-1] == 1 and not em.is_pooled(var):
            new[var] = floored(average(var, squares) + posterior.var)
        else:
            new[var] = floored(average(var, squares + posterior.var))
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
        mean, half = params["mean"], halves(r)
        centre, spread, total, kept = gaussian_posterior(r, r_var, mean, params["var"])
        # |r|²/r_var − |r − mean|²/total, as a product with r and the rest.
        product = (centre + mean * kept).mul_(r.conj()).real
        rest = torch.addcdiv(kept.log(), abs2(mean), total, value=-1)
        return SlabPosterior(product.div_(r_var / half).add_(rest, alpha=half), centre, spread)

    def update(
        self, posterior: SlabPosterior, support: Tensor, params: Params, em: MStep
    ) -> Params:
        return gaussian_update(posterior, support, params, em)

    def as_components(self, params: Params, is_complex: bool) -> Components:
        var = params["var"][None]
        return Components(var.new_ones(1, 1, 1), params["mean"][None], var)

    def shapes(self, params: Params, em: MStep) -> tuple[float, ...]:
        return shapes_by_mean(["mean"], ["var"], params, em)
