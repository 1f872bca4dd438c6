"""A prior over a finite constellation."""

from typing import Any

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves
from torchgamp.parameters import EM, Domain, Learn, MStep, Params, Role, slot
from torchgamp.priors.base import Posterior, Prior

_LEAST_SHARE = 1e-6  # from 0, no evidence could bring a point back


class Alphabet(Prior):
    """Each entry is one of `points` (count,), real or complex, in proportion to `shares`.

    The shares are equal if left out, and `EM()` finds them. Results offer `probabilities`.
    """

    entrywise = separable = discrete = True

    def __init__(self, points: Any, shares: Any = None) -> None:
        super().__init__()
        start = points.start if isinstance(points, EM | Learn) else points
        if start is None:
            raise ValueError("points must be given, or have a start as in EM(points)")
        start = Domain.ANY.checked(start, "points")
        if start.ndim != 1 or len(start) < 2:
            raise ValueError(
                f"points has shape {tuple(start.shape)}, but must list two or more values; "
                "flatten a grid of them"
            )
        self.is_complex, self.is_real = start.is_complex(), not start.is_complex()
        shares = torch.full((len(start),), 1 / len(start)) if shares is None else shares
        self.points = slot(Role("points", Domain.ANY, power=1, shape=(len(start),)), points)
        self.shares = slot(Role("shares", Domain.NON_NEGATIVE, shape=(len(start),)), shares)

    def start(self, params: Params, energy: Tensor, density: float) -> Params:
        count = params["points"].shape[-1]
        return {"shares": energy.new_full((1, count), 1 / count)} | params

    def moments(self, params: Params, energy: Tensor, is_complex: bool) -> tuple[Tensor, Tensor]:
        return _moments(_shares(params), _points(params))

    def forward(
        self, r: Tensor, r_var: Tensor, params: Params, shape: tuple[int, ...] | None = None
    ) -> Posterior:
        points = _points(params)
        logits = torch.addcdiv(_log_shares(params), abs2(r - points), r_var, value=-halves(r))
        chances = logits.softmax(0)
        support = (chances * (points != 0)).sum(0).clamp_max(1)
        return Posterior(*_moments(chances, points), support, (chances, r))

    def as_points(self, params: Params) -> tuple[Tensor, Tensor]:
        return params["points"], _log_shares(params)[..., 0].T

    def probabilities(self, r: Tensor, r_var: Tensor, params: Params) -> Tensor:
        return self(r, r_var, params).statistics[0].movedim(0, -1)

    def update(self, posterior: Posterior, params: Params, em: MStep) -> Params:
        if not em.pools:
            return {}
        chances, r = posterior.statistics
        new, counts = {}, chances.sum(-1).T
        if "shares" in em:
            new["shares"] = (counts / r.shape[-1]).clamp_min(_LEAST_SHARE)
        if "points" in em:  # one imagined entry holds a point that no real one is near
            new["points"] = ((chances * r).sum(-1).T + params["points"]) / (counts + 1)
        return new

    def log_ratio(self, posterior: Posterior, r: Tensor, r_var: Tensor, params: Params) -> Tensor:
        points = _points(params)
        gain = (points.conj() * (2 * r - points)).real
        return torch.addcdiv(_log_shares(params), gain, r_var, value=halves(r)).logsumexp(0)


def _points(params: Params) -> Tensor:
    """(count, batch or 1, 1), as the next two are."""
    return params["points"].T[..., None]


def _shares(params: Params) -> Tensor:
    shares = params["shares"].T[..., None]
    return shares / floored(shares.sum(0))


def _log_shares(params: Params) -> Tensor:
    shares = _shares(params)
    return floored(shares).log().masked_fill(shares == 0, -torch.inf)


def _moments(chances: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    mean = (chances * points).sum(0)
    return mean, floored((chances * abs2(points - mean)).sum(0))
