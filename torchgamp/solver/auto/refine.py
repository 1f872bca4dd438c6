"""Deciding which doubted results get which refinement."""

from collections.abc import Callable

import numpy as np

from torchgamp._utils.tensors import on_host
from torchgamp.solver.auto import candidates, checks
from torchgamp.solver.auto.checks import could_be_luck, is_crowded
from torchgamp.solver.auto.complements import shared_between_complements
from torchgamp.solver.auto.local import polished
from torchgamp.solver.auto.matrix import MatrixFacts
from torchgamp.solver.auto.models import Model
from torchgamp.solver.auto.ranking import Ranking
from torchgamp.solver.auto.sampled import can_sample, sampled

MANY_ROWS = 100  # from which a poor fit on a random A is taken to be all that y holds
# Nats by which the sampler's evidence may fall short, plus one for each entry: it is a lower
# bound, and pays for a wider prior.
SAMPLER_SLACK = 20.0


def refine(
    model: Model,
    A: MatrixFacts,
    ranking: Ranking,
    overfitted: np.ndarray,
    by_entry: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Offer refined results to `ranking`, and say which signals are still in doubt.

    `by_entry` offers a run of VAMP with a variance for each entry, and says where that won.
    """
    failed, ambiguous, misfit, poor, crowded = ranking.doubts
    doubted = failed | ambiguous | misfit
    if not (model.refinable and A.formable):
        return doubted
    if A.operator.m < MANY_ROWS:
        doubted |= poor
    else:
        doubted &= ambiguous | ~((poor | crowded) & A.looks_random)
    doubted |= overfitted
    active = ranking.active()
    affordable = can_sample(A.operator, active)

    local = ambiguous & ~poor & ((active >= candidates.MANY_ACTIVE) | ~affordable)
    if local.any():
        before = ranking.scores.copy()
        found = _polish(model, ranking, local)
        # A support that had far to go may have stopped at a lesser peak.
        moved = local & (~found | (ranking.scores > before + checks.LUCK))
        if moved.any() and (better := by_entry(moved)).any():
            _polish(model, ranking, better)
        doubted[local] = (~found | affordable & (misfit | moved))[local]

    runs = list(ranking.offers)
    for chosen, new in sampled(model, doubted & affordable, ranking.best.state, runs):
        count = on_host(new.state.support.sum(-1))
        slack = SAMPLER_SLACK + count * model.prior.separable  # it ignores ties between entries
        # On similar columns, message passing overrates its own evidence without limit.
        real = ~could_be_luck(new.log_evidence, model.select(chosen))
        slack[ambiguous[chosen] & real] = np.inf
        # A few chains average worse over a diffuse posterior than a run that admits it does.
        slack[(poor & ~failed)[chosen] & is_crowded(count, A.operator)] = SAMPLER_SLACK
        doubted[chosen] = ~ranking.offer(chosen, new, slack)
    if (lost := doubted & ambiguous & affordable & ~(failed | poor | local)).any():
        # The sampler can break down without noise. If this does too, nothing vouches for x.
        doubted &= ~_polish(model, ranking, lost)
        failed |= lost & doubted
    if ambiguous.any():
        state = ranking.best.state
        matrices = A.operator.to_matrix(A.like).reshape(-1, A.operator.m, A.operator.n)
        for signal in np.flatnonzero(ambiguous).tolist():
            state = shared_between_complements(state, matrices[signal % len(matrices)], signal)
        ranking.best = ranking.best._replace(state=state)
    return doubted


def _polish(model: Model, ranking: Ranking, chosen: np.ndarray) -> np.ndarray:
    """Replace the `chosen` results, and say for which that worked, (batch,)."""
    found = np.zeros(ranking.batch, dtype=bool)
    new, found[chosen] = polished(model.select(chosen), ranking.best.select(chosen))
    ranking.offer(chosen, new, np.where(found[chosen], np.inf, -np.inf))
    return found
