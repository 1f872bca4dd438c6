"""Several vectors with one support, in which each entry has a power of its own."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, halves
from torchgamp.parameters import Domain, MStep, Params, Role, slot
from torchgamp.priors.slab import Slab, SlabPosterior
from torchgamp.priors.support import (
    Shape,
    SparsePosterior,
    Support,
    SupportPosterior,
    log_mean_factor,
)

_REACH, _NODES = 4.0, 33  # the grid of log-powers, in standard deviations
# EM could not leave a spread of 0. At the largest, the grid spans 200 dB.
_MIN_SPREAD, _MAX_SPREAD = 0.01, 6.0


class Powers(NamedTuple):
    """Of each entry's log-power over the slab's, given that it is active: (batch, entries)."""

    mean: Tensor
    square: Tensor
    unscaled: SlabPosterior  # of x over the entry's own scale


class Joint(Support):
    """y is (..., vectors, m), and each entry is zero in all the vectors or in none.

    An entry scales the slab by a power of its own, whose logarithm is normal with the standard
    deviation `spread`.
    """

    joint = True

    def __init__(self, spread: Any = None) -> None:
        super().__init__()
        self.spread = slot(Role("spread", Domain.NON_NEGATIVE), spread)

    def start(self, params: Params, like: Tensor) -> Params:
        return {"spread": torch.ones_like(like)} | params

    def slab_posterior(
        self, slab: Slab, r: Tensor, r_var: Tensor, params: Params, shape: Shape
    ) -> SlabPosterior:
        """The power is found as if the slab were N(0, its energy), for which this is exact."""
        vectors = shape[0]
        mean, var = slab.moments(params, r.is_complex())
        squares, noise, energy, spread = (
            _shared(t, vectors) for t in (abs2(r), r_var, abs2(mean) + var, params["spread"])
        )

        def fit(power: Tensor) -> Tensor:
            total = torch.addcmul(noise, power, energy)
            return -halves(r) * vectors * (squares / total + (total / noise).log())

        grid = torch.linspace(-_REACH, _REACH, _NODES, dtype=noise.dtype, device=r.device)
        logs = grid[:, None, None] * spread
        powers = logs.exp()
        fits = fit(powers) + (-0.5 * grid * grid).log_softmax(0)[:, None, None]
        chances, kept = fits.softmax(0), noise / torch.addcmul(noise, powers, energy)
        # The one power that shrinks r as much as all of them do on average.
        mean_kept = (chances * kept).sum(0)
        power = (chances * kept * powers).sum(0) / floored(mean_kept)
        scale, doubt, gain = (
            t.repeat(1, vectors)
            for t in (
                floored(power).sqrt(),
                (chances * (kept - mean_kept).square()).sum(0),
                (fits.logsumexp(0) - fit(power)) / vectors,
            )
        )
        unscaled = slab(r / scale, r_var / scale.square(), params)
        return SlabPosterior(
            unscaled.evidence + gain,
            unscaled.mean * scale,
            torch.addcmul(unscaled.var * scale.square(), doubt, abs2(r)),
            Powers((chances * logs).sum(0), (chances * logs * logs).sum(0), unscaled),
        )

    def forward(
        self, evidence: Tensor, log_odds: Tensor, params: Params, shape: Shape
    ) -> SupportPosterior:
        vectors = shape[0]
        total = vectors * _shared(evidence, vectors)
        probability = (total + _shared(log_odds, vectors)).sigmoid()
        return SupportPosterior(probability.repeat(1, vectors), probability)

    def update_slab(self, slab: Slab, found: SparsePosterior, params: Params, em: MStep) -> Params:
        """The slab also takes on the typical power, which its own step would find only slowly."""
        new = slab.update(found.slab.statistics.unscaled, found.support.probability, params, em)
        mean, square = (_average(found, t) for t in found.slab.statistics[:2])
        powers = {slot.role.name: slot.role.power for slot in slab.slots()}
        new = {name: value * (mean * (powers[name] / 2)).exp() for name, value in new.items()}
        if "spread" in em:
            square = square - mean * mean * any(powers[name] for name in new)
            new["spread"] = square.clamp(_MIN_SPREAD**2, _MAX_SPREAD**2).sqrt()
        return new

    def log_ratio(self, found: SparsePosterior) -> Tensor:
        evidence = found.slab.evidence
        vectors = evidence.shape[-1] // found.support.statistics.shape[-1]
        total, p = vectors * _shared(evidence, vectors), _shared(found.activity, vectors)
        # Each vector keeps its own share of a large total, against which its fit then cancels.
        large = total > 0
        rest = torch.where(large, log_mean_factor(1 - p, -total), log_mean_factor(p, total))
        return evidence * large.repeat(1, vectors) + (rest / vectors).repeat(1, vectors)


def _shared(values: Tensor, vectors: int) -> Tensor:
    """The mean over the vectors: (batch, vectors·entries or 1) to (batch, entries or 1)."""
    return values if values.shape[-1] == 1 else values.unflatten(-1, (vectors, -1)).mean(1)


def _average(found: SparsePosterior, values: Tensor) -> Tensor:
    """Over the active entries, (batch, 1)."""
    active = found.support.statistics
    return (active * values).sum(-1, True) / floored(active.sum(-1, True))
