"""Weights as a hint: how far to trust them is learned."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored
from torchgamp.parameters import Domain, MStep, Params, Role, slot
from torchgamp.priors.support import Independent, SparsePosterior

# Nats between the likeliest entry and the least likely at the start. EM could not recover
# entries that wrong weights had all but ruled out.
FIRST_SPAN = 3.0
_MAX_RATE = 4.0  # leaves a zero one chance in fifty, so that evidence can still prevail


class Calibrated(Independent):
    """Entry j is non-zero with probability 1 − exp(−tau·weights[j]^trust).

    A `trust` of 0 ignores the weights, and a negative one reverses them. Exact zeros stay zero.
    """

    def __init__(self, trust: Any = None) -> None:
        super().__init__()
        self.trust = slot(Role("trust", Domain.ANY), trust)

    def start(self, params: Params, like: Tensor) -> Params:
        weights = params.get("weights", torch.ones_like(like)).detach()
        top = floored(weights.amax(-1, True))
        span = (top / floored(weights.where(weights > 0, top)).amin(-1, True)).log()
        return {"trust": FIRST_SPAN / span.clamp_min(FIRST_SPAN)} | params

    def activity(self, params: Params) -> Tensor:
        return -torch.expm1(-_rates(params))

    def update(self, found: SparsePosterior, params: Params, em: MStep) -> Params:
        """A scoring step of the regression of the support on the log-weights."""
        support, rates, logs = found.support.probability, _rates(params), _log_weights(params)
        slopes = rates / floored(found.activity)
        score = (support - found.activity) * slopes
        information = (rates * slopes * (1 - found.activity)).expand_as(support)
        total = information.sum(-1, True) + 1
        new, centre = {}, (information * logs).sum(-1, True) / total * em.is_free("tau")
        shift = (score.sum(-1, True) / total).clamp(-1, 1)
        if "trust" in em:
            logs = logs - centre
            step = (score * logs).sum(-1, True) / ((information * logs * logs).sum(-1, True) + 1)
            step = step.clamp(-0.25, 0.25)  # the curvature misses entries that seemed impossible
            new["trust"], shift = params["trust"] + step, shift - step * centre
        if em.is_free("tau"):
            new["tau"] = (params["tau"] * shift.exp()).clamp(1e-12, 1e12)
        return new


def _log_weights(params: Params) -> Tensor:
    return floored(params["weights"]).log()


def _rates(params: Params) -> Tensor:
    powers = (params["trust"] * _log_weights(params)).clamp_max(40).exp()
    return (params["tau"] * powers).clamp_max(_MAX_RATE) * (params["weights"] > 0)
