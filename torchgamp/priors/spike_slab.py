"""The weighted spike-and-slab prior, equation (6) of the paper."""

from typing import Any, Literal

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves, log_odds, row_mean
from torchgamp.parameters import Domain, Learn, MStep, Params, Role, slot
from torchgamp.priors.base import Change, Hints, Posterior, Prior, SparseMixture, Variant
from torchgamp.priors.gaussian import Gaussian
from torchgamp.priors.slab import CENTRED, Slab
from torchgamp.priors.support import Independent, SparsePosterior, Support, SupportPosterior
from torchgamp.priors.variants import spike_slab_variant

TauRule = Literal["reweight", "truncate"]


class SpikeSlab(Prior):
    """Entry j is drawn from `slab` with probability min(1, tau·weights[j]), and is else zero.

    When EM wants tau > 1, the rule "reweight" allows it, which scales the weights up and clips
    them at 1. "truncate" caps tau at 1. Entries are independent unless `support` ties them.
    """

    entrywise = has_mixture = True

    def __init__(
        self,
        slab: Slab,
        tau: Any = None,
        weights: Any = None,
        *,
        tau_rule: TauRule = "reweight",
        support: Support | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(slab, Slab):
            raise TypeError(f"slab must be a slab such as Gaussian() or Laplace(), not {slab!r}")
        if tau_rule not in ("reweight", "truncate"):
            raise ValueError(f"tau_rule must be 'reweight' or 'truncate', not {tau_rule!r}")
        if not (support is None or isinstance(support, Support)):
            raise TypeError(f"support must be a subclass of Support, not {support!r}")
        may_exceed_one = weights is not None and tau_rule == "reweight"
        bounded = isinstance(tau, Learn) or not may_exceed_one
        self.slab, self.tau_rule = slab, tau_rule
        self.support = support = Independent() if support is None else support
        self.separable, self.joint = support.independent, support.joint
        self.scalable, self.supports_complex = slab.scalable, slab.supports_complex
        self.non_negative = slab.non_negative
        self.tau = slot(Role("tau", Domain.PROBABILITY if bounded else Domain.NON_NEGATIVE), tau)
        self.weights = slot(
            Role("weights", Domain.PROBABILITY, per_entry=True), 1.0 if weights is None else weights
        )

    def arguments(self) -> dict[str, Any]:
        """What rebuilds this prior."""
        names = ["slab", "tau", "weights", "tau_rule"]
        if type(self.support) is not Independent:
            names.append("support")
        return {name: getattr(self, name) for name in names}

    def check(self, shape: tuple[int, ...]) -> None:
        self.support.check(shape)

    def start(self, params: Params, energy: Tensor, density: float) -> Params:
        params = dict(self.support.start(params, energy))
        if "weights" not in params:
            params.setdefault("tau", torch.ones_like(energy))
            params["weights"] = (density / floored(params["tau"])).clamp(max=1)
        if "tau" not in params:
            # A start at which entries are certain to be active could never be undone by EM.
            largest = floored(params["weights"].amax(-1, keepdim=True))
            tau = torch.minimum(density / floored(row_mean(params["weights"])), 0.9 / largest)
            params["tau"] = self._capped(tau)
        return self.slab.start(
            params, energy / row_mean(self.support.activity(params)).clamp(min=1e-9)
        )

    def moments(self, params: Params, energy: Tensor, is_complex: bool) -> tuple[Tensor, Tensor]:
        slab = torch.broadcast_tensors(*self.slab.moments(params, is_complex))
        return _with_spike(self.support.activity(params), *slab)

    def forward(
        self, r: Tensor, r_var: Tensor, params: Params, shape: tuple[int, ...] | None = None
    ) -> Posterior:
        shape, model = shape or r.shape[1:], self.support
        slab, p = model.slab_posterior(self.slab, r, r_var, params, shape), model.activity(params)
        found = model.forward(slab.evidence, log_odds(p), params, shape)
        found = SupportPosterior(found) if isinstance(found, Tensor) else found
        moments = _with_spike(found.probability, slab.mean, slab.var)
        return Posterior(*moments, found.probability, SparsePosterior(slab, found, p))

    def update(self, posterior: Posterior, params: Params, em: MStep) -> Params:
        found, support = posterior.statistics, posterior.support
        new, p = self.support.update_slab(self.slab, found, params, em), found.activity
        if "weights" in em:  # only τ·w is identifiable, so τ keeps its value
            weights = em.averager()("weights", support) / floored(params["tau"])
            # Estimates stay off 0 and 1, from which no evidence could bring them back.
            new["weights"] = weights.clamp(min=1e-6, max=1 - 1e-3)
        elif em.is_pooled("tau"):
            new["tau"] = self._capped(
                em.averager(p.expand_as(support))("tau", params["tau"] * support / floored(p))
            )
        elif "tau" in em:
            count = support.sum(-1, True)
            expected = p.sum(-1, True) if p.shape[-1] > 1 else p * support.shape[-1]
            new["tau"] = self._capped(params["tau"] * count / floored(expected))
        return new | self.support.update(found, params, em)

    def log_ratio(self, posterior: Posterior, r: Tensor, r_var: Tensor, params: Params) -> Tensor:
        return self.support.log_ratio(posterior.statistics)

    def log_occam(self, posterior: Posterior, params: Params, em: MStep) -> Tensor | float:
        """A slab can fit a few entries by closing in on them, and its mean pays for that."""
        if not any(slot.role.power == 1 and em.is_free(slot.role.name) for slot in self.slots()):
            return 0.0
        mean, var = self.slab.moments(params, posterior.mean.is_complex())
        return -halves(posterior.mean) * torch.log1p(row_mean(abs2(mean) / var))

    def misplaces(self, support: Tensor, params: Params, em: MStep) -> Tensor | None:
        weights = params["weights"]
        if weights.shape[-1] == 1 or "weights" in em or "tau" not in em or "trust" in params:
            return None
        # Were the weights no better than flat ones, the non-zeros would not favour large ones.
        typical = weights.sum(-1, True) / floored(weights.sign().sum(-1, True))
        return (support * floored(weights / typical).log()).sum(-1) < 0

    def as_mixture(self, params: Params, em: MStep, is_complex: bool) -> SparseMixture:
        shapes = self.slab.shapes(params, em)
        return SparseMixture(
            self.support.activity(params),
            self.slab.as_components(params, is_complex),
            "tau" in em or "weights" in em,
            CENTRED if is_complex and shapes else shapes,  # a complex mean has any phase
        )

    def variant(self, change: Change, params: Params, em: MStep, hints: Hints) -> Variant | None:
        return spike_slab_variant(self, change, params, em, hints)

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
        support: Support | None = None,
    ) -> None:
        super().__init__(Gaussian(mean, var), tau, weights, tau_rule=tau_rule, support=support)


def _with_spike(share: Tensor, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and variance of a mixture that is zero with probability 1 − `share`."""
    mixed = share * mean
    if mixed.is_complex():
        return mixed, torch.addcmul((mixed * (mean - mixed).conj()).real, share, var)
    return mixed, (mean - mixed).mul_(mixed).addcmul_(share, var)
