"""The Gaussian slab."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves
from torchgamp.parameters import Domain, MStep, Params, Role, slot
from torchgamp.priors.base import Components
from torchgamp.priors.slab import Slab, SlabPosterior, shapes_by_mean


def gaussian_posterior(r: Tensor, r_var: Tensor, mean: Tensor, var: Tensor) -> SlabPosterior:
    """The posterior under N(mean, var), in forms that do not cancel in float32.

    The evidence still lacks the spike's term, which is so large that it would drown the
    differences between the components of a mixture. `against_spike` adds it.
    """
    total = r_var + var
    kept, gain = r_var / total, var / total
    distance = abs2(r - mean)
    half = halves(r)
    evidence = torch.addcdiv(kept.log().mul_(half), distance, total, value=-half)
    centre = torch.addcmul(mean * kept, r, gain)
    return SlabPosterior(evidence, centre, var * kept, (distance, gain))


def against_spike(evidence: Tensor, r: Tensor, r_var: Tensor) -> Tensor:
    """Add the exponent of 1/N(r; 0, r_var) to `evidence`, in place."""
    return evidence.addcdiv_(abs2(r), r_var, value=halves(r))


def gaussian_update(posterior: SlabPosterior, mass: Tensor, em: MStep, suffix: str = "") -> Params:
    """The EM step for the parameters "mean" and "var", each with `suffix` after its name."""
    new, average = {}, em.averager(mass)
    mean, var = "mean" + suffix, "var" + suffix
    if mean in em:
        new[mean] = average(mean, posterior.mean)
    if var in em:
        distance, gain = posterior.statistics  # |posterior mean − slab mean|² is gain²·distance
        if gain.shape[-1] == 1 and not em.is_pooled(var):
            spread = torch.addcmul(posterior.var, gain * gain, average(var, distance))
        else:
            spread = average(var, torch.addcmul(posterior.var, gain * gain, distance))
        new[var] = floored(spread)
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
        evidence, *rest = gaussian_posterior(r, r_var, params["mean"], params["var"])
        return SlabPosterior(against_spike(evidence, r, r_var), *rest)

    def update(
        self, posterior: SlabPosterior, support: Tensor, params: Params, em: MStep
    ) -> Params:
        return gaussian_update(posterior, support, em)

    def as_components(self, params: Params, is_complex: bool) -> Components:
        var = params["var"][None]
        return Components(var.new_ones(1, 1, 1), params["mean"][None], var)

    def shapes(self, params: Params, em: MStep) -> tuple[float, ...]:
        return shapes_by_mean(["mean"], ["var"], params, em)
