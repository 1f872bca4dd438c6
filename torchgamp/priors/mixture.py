"""The Gaussian-mixture slab."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, abs2_, floored, halves
from torchgamp.parameters import Domain, MStep, Params, Role, slot
from torchgamp.priors.base import Components
from torchgamp.priors.gaussian import gaussian_posterior, gaussian_update
from torchgamp.priors.slab import Slab, SlabPosterior, shapes_by_mean

_KINDS = {"share": (Domain.POSITIVE, 0), "mean": (Domain.ANY, 1), "var": (Domain.POSITIVE, 2)}
_START_RATIO = 6.0  # between the variances of neighbouring components


class GaussianMixture(Slab):
    """Σ share_k·N(mean_k, var_k), with the shares normalised to a sum of 1.

    Each of `share`, `mean` and `var` is a list with an item for each component, or one value for
    all. The parameters are named "share_0", "mean_0", "var_0" and so on.
    """

    def __init__(
        self, components: int = 3, share: Any = None, mean: Any = None, var: Any = None
    ) -> None:
        super().__init__()
        if not isinstance(components, int) or components < 1:
            raise ValueError(f"components must be a whole number from 1 up, not {components!r}")
        self.components = components
        for kind, given in {"share": share, "mean": mean, "var": var}.items():
            values = given if isinstance(given, list | tuple) else [given] * components
            if len(values) != components:
                raise ValueError(f"{kind} must list {components} values, one for each component")
            for k, value in enumerate(values):
                self.add_module(f"{kind}_{k}", slot(Role(f"{kind}_{k}", *_KINDS[kind]), value))

    def arguments(self) -> dict[str, Any]:
        count = self.components
        slots = {kind: [getattr(self, f"{kind}_{k}") for k in range(count)] for kind in _KINDS}
        return {"components": count, **slots}

    def start(self, params: Params, energy: Tensor) -> Params:
        spread = [_START_RATIO**k for k in range(self.components)]
        starts = {}
        for k in range(self.components):
            var = energy * (spread[k] * self.components / sum(spread))
            # Equal means would stay equal on a symmetric signal such as ±1.
            starts[f"mean_{k}"] = 0.3 * (-1) ** k * var.sqrt()
            starts[f"share_{k}"], starts[f"var_{k}"] = torch.ones_like(var) / self.components, var
        return starts | params

    def moments(self, params: Params, is_complex: bool) -> tuple[Tensor, Tensor]:
        share = self._stacked(params, "share")
        return _mixed(share / share.sum(0), *[self._stacked(params, k) for k in ("mean", "var")])

    def forward(self, r: Tensor, r_var: Tensor, params: Params) -> SlabPosterior:
        share, mean, var = (self._stacked(params, kind) for kind in _KINDS)
        each, half = r.expand(self.components, -1, -1), halves(r)
        means, variances, total, kept = gaussian_posterior(each, r_var, mean, var)
        # The spike's term is left for last, since it would drown the differences between these.
        weights = torch.add((share / share.sum(0)).log(), kept.log(), alpha=half)
        joint = abs2_(each - mean).div_(total / -half).add_(weights)
        top = joint.amax(0).detach()
        odds = (joint - top).exp()
        mass = odds.sum(0)
        chance = odds / mass
        evidence = torch.addcdiv(top + mass.log(), abs2(r), r_var, value=half)
        statistics = SlabPosterior(joint, means, variances), chance
        return SlabPosterior(evidence, *_mixed(chance, means, variances), statistics)

    def update(
        self, posterior: SlabPosterior, support: Tensor, params: Params, em: MStep
    ) -> Params:
        each, chance = posterior.statistics
        new, average = {}, em.averager(support)
        for k in range(self.components):
            if f"share_{k}" in em:
                new[f"share_{k}"] = average(f"share_{k}", chance[k]).clamp_min(1e-6)
            component = SlabPosterior(each.evidence[k], each.mean[k], each.var[k])
            new |= gaussian_update(component, support * chance[k], params, em, f"_{k}")
        return new

    def as_components(self, params: Params, is_complex: bool) -> Components:
        share, mean, var = (self._stacked(params, kind) for kind in _KINDS)
        return Components(share / share.sum(0), mean, var)

    def shapes(self, params: Params, em: MStep) -> tuple[float, ...]:
        shares, means, sizes = ([f"{kind}_{k}" for k in range(self.components)] for kind in _KINDS)
        return shapes_by_mean(means, shares + sizes, params, em)

    def _stacked(self, params: Params, kind: str) -> Tensor:
        values = [params[f"{kind}_{k}"] for k in range(self.components)]
        return torch.stack(torch.broadcast_tensors(*values))


def _mixed(share: Tensor, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of a mixture over the first dimension."""
    centre = (share * mean).sum(0)
    return centre, floored((share * (abs2(mean - centre) + var)).sum(0))
