"""Refining results by sampling supports."""

import math
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from torchgamp.layers import Parameters, State
from torchgamp.operators import Operator
from torchgamp.solver.auto.models import Model
from torchgamp.solver.outcome import Outcome, chosen_rows

MAX_WORK = 2**25  # k²·n, the cost of one regression, up to which sampling takes seconds
_ENTRIES_AT_ONCE = 2**13  # over the signals that are sampled together, which then fit in cache


def can_sample(operator: Operator, active: np.ndarray) -> np.ndarray:
    """Whether supports with about `active` entries are affordable."""
    most = _most_active(operator)
    return (active < most) | (most > min(operator.m, operator.n - 1))


def sampled(
    model: Model, chosen: np.ndarray, best: State, runs: list[tuple[np.ndarray, State]]
) -> Iterator[tuple[np.ndarray, Outcome]]:
    """Sample for the `chosen` signals, some at a time, from their `best` state and other `runs`."""
    from torchgamp.solver.sampling.sampler import Sampler  # and SciPy, which is slow to import

    operator, positions = model.problem.operator, np.flatnonzero(chosen)
    size = 1 if operator.batch_shape else max(1, _ENTRIES_AT_ONCE // operator.n)
    for first in range(0, len(positions), size):
        group = positions[first : first + size]
        marked = np.isin(np.arange(len(chosen)), group)
        some, fitted = model.select(marked), chosen_rows(best, marked).params
        given = {key: v for key, v in some.params.items() if not some.problem.em.updates(key)}
        sampler = Sampler(
            some.prior, some.channel, some.problem, fitted.updated(*Parameters.of(given))
        )
        starts = [_starts(position, best, runs) for position in group]
        state, log_evidence, rounds = sampler.run(starts, _most_active(operator))
        sound = (state.x + state.x_var).isfinite().all(-1, keepdim=True)
        log_evidence = log_evidence.where(sound, math.nan)  # which no slack makes the best
        yield marked, Outcome.converged(some.refitted(state), log_evidence, rounds, "sampling")


def _starts(
    position: int, best: State, runs: list[tuple[np.ndarray, State]]
) -> list[tuple[Tensor, Tensor]]:
    """One signal's x and support: the best, and then those of each run that took it."""
    rows = [
        (position, best),
        *[(taken[:position].sum(), state) for taken, state in runs if taken[position]],
    ]
    return [(state.x[row], state.support[row]) for row, state in rows]


def _most_active(operator: Operator) -> int:
    return min(operator.n, operator.m + 1, int((MAX_WORK / operator.n) ** 0.5))
