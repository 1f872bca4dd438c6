"""Clustered supports, along a line or on a grid."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchgamp._utils.numerics import floored
from torchgamp.parameters import Domain, MStep, Params, Role, slot
from torchgamp.priors.chain import chain_messages
from torchgamp.priors.support import (
    Shape,
    SparsePosterior,
    Support,
    SupportPosterior,
    log_mean_factor,
)

_EDGE = 1e-6  # keeps every step of a chain possible, so that no product of links vanishes
_SETTLED = 40.0  # nats, beyond which more evidence changes no probability
_MAX_PERSISTENCE = 0.995  # EM could not come back from 1


class Pass(NamedTuple):
    """What the chains along one axis say. Tensors are (batch, *shape)."""

    evidence: Tensor  # that each entry brought to its chain
    message: Tensor  # the log-odds that an entry's neighbours add to its own
    predicted: Tensor  # its probability given the entries before it
    switches: Tensor  # the probability that it differs from the one before
    chances: Tensor  # the same for independent entries, before any measurement


class Markov(Support):
    """Each entry repeats whether its neighbour is zero with probability `persistence`, and is
    else non-zero with probability min(1, tau·weights).

    On a grid, the axes take turns. `shape` gives the grid if x is flat.
    """

    def __init__(self, persistence: Any = None, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.persistence = slot(Role("persistence", Domain.PROBABILITY), persistence)
        self.shape = None if shape is None else tuple(map(int, shape))

    def check(self, shape: Shape) -> None:
        if self.shape is not None and math.prod(self.shape) != math.prod(shape):
            raise ValueError(
                f"Markov's shape {self.shape} does not hold the {math.prod(shape)} entries of x; "
                "correct it, or leave it out"
            )

    def start(self, params: Params, like: Tensor) -> Params:
        return {"persistence": torch.full_like(like, 0.5)} | params

    def forward(
        self, evidence: Tensor, log_odds: Tensor, params: Params, shape: Shape
    ) -> SupportPosterior:
        sizes = [size for size in self.shape or shape if size > 1] or [1]
        p = log_odds.sigmoid().clamp(_EDGE, 1 - _EDGE)
        # What the clamp takes from the prior goes to the evidence, so exact weights stay exact.
        own = (evidence + (log_odds - p.logit())).unflatten(-1, sizes)
        p, persistence = (
            t.expand_as(evidence).unflatten(-1, sizes)
            for t in (p, params["persistence"].clamp_max(1 - _EDGE))
        )
        # One sweep, since messages that went round the grid's loops would count evidence twice.
        passes = []
        for axis in range(1, own.ndim):
            passes.append(_along(axis, own, p, persistence))
            own = own + passes[-1].message
        return SupportPosterior((own + p.logit()).sigmoid().flatten(1), (passes, p))

    def update(self, found: SparsePosterior, params: Params, em: MStep) -> Params:
        if "persistence" not in em:
            return {}
        passes = found.support.statistics[0]
        switches = torch.stack([each.switches for each in passes]).sum(0).flatten(1)
        chances = floored(torch.stack([each.chances for each in passes]).sum(0).flatten(1))
        renewed = em.averager(chances)("persistence", switches / chances)
        return {"persistence": (1 - renewed).clamp(0, _MAX_PERSISTENCE)}

    def log_ratio(self, found: SparsePosterior) -> Tensor:
        """What each axis adds to that of independent entries. On a line it is exact."""
        passes, p = found.support.statistics
        total = super().log_ratio(found)
        for each in passes:
            evidence = each.evidence.clamp(-_SETTLED, _SETTLED)
            gain = log_mean_factor(each.predicted, evidence) - log_mean_factor(p, evidence)
            total = total + gain.flatten(1)
        return total


def _along(axis: int, evidence: Tensor, p: Tensor, persistence: Tensor) -> Pass:
    evidence, p, persistence = (t.movedim(axis, 0) for t in (evidence, p, persistence))
    follows = torch.cat([torch.zeros_like(p[:1]), torch.ones_like(p[1:])])
    persistence, prior = persistence * follows, torch.stack([1 - p, p])
    fresh, likelihood = prior * (1 - persistence), torch.stack([-evidence, evidence]).sigmoid()
    same = torch.eye(2, dtype=p.dtype, device=p.device).view(2, 2, *[1] * p.ndim)
    before, after = chain_messages(torch.addcmul(fresh, same, persistence) * likelihood)

    predicted, onward = torch.addcmul(fresh, before, persistence), likelihood * after
    odds = predicted * after / prior
    switches = (before.flip(0) * fresh * onward).sum(0) / (predicted * onward).sum(0)
    fields = (
        evidence,
        (odds[1] / odds[0]).log(),
        predicted[1],
        switches * follows,
        2 * prior.prod(0) * follows,
    )
    return Pass(*[field.movedim(0, axis) for field in fields])
