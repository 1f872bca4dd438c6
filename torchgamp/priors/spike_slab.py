"""The weighted spike-and-slab prior, equation (6) of the paper."""

from typing import Any, Literal

import torch
from torch import Tensor

from torchgamp.numerics import floored, log_odds, row_mean
from torchgamp.parameters import Domain, Estimator, Learn, Params, Role, slot
from torchgamp.priors.base import Posterior, Prior
from torchgamp.priors.gaussian import Gaussian
from torchgamp.priors.slab import Slab

TauRule = Literal["reweight", "truncate"]


def activity(params: Params) -> Tensor:
    """The prior probability that each entry is non-zero, min(1, τ·w).

    algorithm="auto" may lower the 1 to a "ceiling".
    """
    return (params["tau"] * params["weights"]).clamp_max_(params.get("ceiling", 1))


class SpikeSlab(Prior):
    """Entry j is drawn from `slab` with probability min(1, tau·weights[j]), and is else zero.

    When EM wants tau > 1, the rule "reweight" allows it, which scales the weights up and clips
    them at 1. "truncate" caps tau at 1.
    """

    def __init__(
        self, slab: Slab, tau: Any = None, weights: Any = None, *, tau_rule: TauRule = "reweight"
    ) -> None:
        super().__init__()
        if not isinstance(slab, Slab):
            raise TypeError(f"slab must be a slab such as Gaussian() or Laplace(), not {slab!r}")
        if tau_rule not in ("reweight", "truncate"):
            raise ValueError(f"tau_rule must be 'reweight' or 'truncate', not {tau_rule!r}")
        may_exceed_one = weights is not None and tau_rule == "reweight"
        bounded = isinstance(tau, Learn) or not may_exceed_one
        self.slab, self.tau_rule = slab, tau_rule
        self.scalable, self.supports_complex = slab.scalable, slab.supports_complex
        self.tau = slot(Role("tau", Domain.PROBABILITY if bounded else Domain.NON_NEGATIVE), tau)
        self.weights = slot(
            Role("weights", Domain.PROBABILITY), 1.0 if weights is None else weights
        )

    def start(self, params: Params, energy: Tensor, density: float) -> Params:
        params = dict(params)
        if "weights" not in params:
            params.setdefault("tau", torch.ones_like(energy))
            params["weights"] = (density / floored(params["tau"])).clamp(max=1)
        if "tau" not in params:
            # A start at which entries are certain to be active could never be undone by EM.
            largest = floored(params["weights"].amax(-1, keepdim=True))
            tau = torch.minimum(density / floored(row_mean(params["weights"])), 0.9 / largest)
            params["tau"] = self._capped(tau)
        return self.slab.start(params, energy / row_mean(activity(params)).clamp(min=1e-9))

    def moments(self, params: Params, energy: Tensor, is_complex: bool) -> tuple[Tensor, Tensor]:
        return _with_spike(activity(params), *self.slab.moments(params, is_complex))

    def forward(
        self, r: Tensor, r_var: Tensor, params: Params, shape: tuple[int, ...] | None = None
    ) -> Posterior:
        slab = self.slab(r, r_var, params)
        p = activity(params)
        support = (slab.evidence + log_odds(p)).sigmoid_()
        return Posterior(*_with_spike(support, slab.mean, slab.var), support, (slab, p))

    def update(self, posterior: Posterior, params: Params, em: Estimator) -> Params:
        slab, p = posterior.statistics
        support = posterior.support
        new = self.slab.update(slab, support, params, em)
        if "weights" in em:  # only τ·w is identifiable, so τ keeps its value
            weights = em.averager()("weights", support) / floored(params["tau"])
            # Estimates stay off 0 and 1, from which no evidence could bring them back.
            new["weights"] = weights.clamp(min=1e-6, max=1 - 1e-3)
        elif em.is_pooled("tau"):
            new["tau"] = self._capped(
                em.averager(p.expand_as(support))("tau", params["tau"] * support / floored(p))
            )
        elif "tau" in em:
            growth = support.sum(-1, keepdim=True) / floored(
                p.expand_as(support).sum(-1, keepdim=True)
            )
            new["tau"] = self._capped(params["tau"] * growth)
        return new

    def _capped(self, tau: Tensor) -> Tensor:
        return tau.clamp(min=1e-9, max=1.0 if self.tau_rule == "truncate" else 1e9)


class BernoulliGauss(SpikeSlab):
    """The paper's prior: `SpikeSlab` with the slab `Gaussian(mean, var)`."""

    def __init__(
        self,
        tau: Any = None,
        mean: Any = None,
        var: Any = None,
        weights: Any = None,
        *,
        tau_rule: TauRule = "reweight",
    ) -> None:
        super().__init__(Gaussian(mean, var), tau, weights, tau_rule=tau_rule)


def _with_spike(share: Tensor, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and variance of a mixture that is zero with probability 1 − `share`."""
    mixed = share * mean
    spread = mixed * (mean - mixed).conj()
    return mixed, torch.addcmul(spread.real, share, var)
