"""Deciding which doubted results get which refinement."""

import numpy as np

from torchgamp._utils.tensors import on_host
from torchgamp.solver.auto import candidates
from torchgamp.solver.auto.checks import could_be_luck
from torchgamp.solver.auto.local import polished
from torchgamp.solver.auto.matrix import MatrixFacts
from torchgamp.solver.auto.models import Model
from torchgamp.solver.auto.ranking import Ranking
from torchgamp.solver.auto.sampled import can_sample, sampled

MANY_ROWS = 100  # from which a poor fit on a random A is taken to be all that y holds
# Nats by which the sampler's evidence may fall short, plus one for each entry: it is a lower
# bound, and pays for a wider prior.
SAMPLER_SLACK = 20.0


def refine(model: Model, A: MatrixFacts, ranking: Ranking, overfitted: np.ndarray) -> np.ndarray:
    """Offer refined results to `ranking`, and say which signals are still in doubt."""
    failed, ambiguous, misfit, poor = ranking.doubts
    doubted = failed | ambiguous | misfit
    if not (model.refinable and A.formable):
        return doubted
    if A.operator.m < MANY_ROWS:
        doubted |= poor
    else:
        doubted &= ambiguous | ~(poor & A.looks_random)
    doubted |= overfitted
    active, runs = ranking.active(), list(ranking.offers)
    affordable = can_sample(A.operator, active)

    local = ambiguous & ~poor & ((active >= candidates.MANY_ACTIVE) | ~affordable)
    if local.any():
        new, found, confirmed = polished(model.select(local), ranking.best.select(local))
        ranking.offer(local, new, np.where(found, np.inf, -np.inf))
        doubted[local] = ~found | affordable[local] & (misfit[local] | ~confirmed)

    for chosen, new in sampled(model, doubted & affordable, ranking.best.state, runs):
        slack = SAMPLER_SLACK + on_host(new.state.support.sum(-1))
        # On similar columns, message passing overrates its own evidence without limit.
        real = ~could_be_luck(new.log_evidence, model.select(chosen))
        slack[ambiguous[chosen] & real] = np.inf
        doubted[chosen] = ~ranking.offer(chosen, new, slack)
    return doubted
