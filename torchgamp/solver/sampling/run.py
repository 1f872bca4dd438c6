"""Running chains until they agree, and averaging them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from torchgamp.solver.sampling.chains import MOVES, Chains, Sample
from torchgamp.solver.sampling.draws import CHAINS, Draws
from torchgamp.solver.sampling.regression import abs2

# The work after which chains that still disagree are averaged as they are: about 0.25 s of a core.
BUDGET = 2.5e6
# The share of the variance that may lie between chains, rather than within them.
AGREEMENT = 0.25
# Chains that agree on an NMSE above this may all have missed a sharper peak, and search on.
UNSOLVED = 0.03
# Each chain's evidence is rough, so weights follow it only this many times more slowly.
TEMPERATURE = 2.5
LAGGING = 0.02  # of the best chain's weight; such a chain restarts from another
# Distant samples that are rarer than this are left out: their frequency is mostly chance.
RARE = 0.15


class Average(NamedTuple):
    """One signal's posterior. Arrays are (n,) unless noted."""

    mean: np.ndarray
    var: np.ndarray
    support: np.ndarray
    log_evidence: float
    estimates: dict[str, float]  # of the channel's parameters
    rounds: int
    samples: list[Sample]  # of its chains, one for each round that was averaged
    weights: np.ndarray  # (rounds, CHAINS) of each sample in `mean`


def run(chains: Chains, draws: Draws, gains: np.ndarray) -> Iterator[tuple[int, Average]]:
    """Yield each signal's number and posterior as it finishes.

    Only the latest third of the rounds is averaged. Errors count as much as `gains` (n,).
    """
    for moves in (False, False, True, True, True, True):
        chains.advance(chains.fit(), draws, moves)
    running, total = list(range(draws.signals)), 4
    determined = chains.design.m >= 2 * chains.design.n  # so there is no hidden peak
    while running:
        rounds = 4 if total == 4 else max(8, total // 2)
        samples, total = [], total + rounds
        for _ in range(rounds):
            fit = chains.fit()
            samples.append(chains.sample(fit, draws))
            chains.advance(fit, draws)

        uniform, kept, remaining = draws.uniform()[:CHAINS], [], []
        for place, signal in enumerate(running):
            own = slice(CHAINS * place, CHAINS * (place + 1))
            average, weights, agreed = _averaged([s.rows(own) for s in samples], gains, total)
            solved = average.var @ gains < UNSOLVED * (abs2(average.mean) @ gains)
            spent = 1.5 * total * _work(chains, own) / BUDGET  # once the next rounds are done
            swept = rounds * MOVES >= 2 * weights @ chains.count[own]
            settled = agreed and total > 8 and (solved or determined or spent > 0.5)
            lagging = weights < LAGGING * weights.max()
            if lagging.mean() > 0.5:  # a few chains have just found something, and the rest follow
                settled, spent = False, spent / 2
            if spent > 4 or (swept and (settled or spent > 1)):
                yield signal, average
                continue
            others = weights.cumsum()[:-1].searchsorted(uniform)
            kept.append(own.start + np.where(lagging, others, np.arange(CHAINS)))
            remaining.append(signal)
        running, draws.signals = remaining, len(remaining)
        chains = chains.take(np.concatenate(kept)) if kept else chains


def _work(chains: Chains, own: slice) -> float:
    """Of one round, in proportion to the time that it takes."""
    k, m, n = chains.count[own].max() + 5, chains.design.m, chains.design.n
    work = 25_000 + n * (25 + k + k * k / 100)
    return work + (chains.noise.by_measurement and 20_000 + 200 * m + m * n * k / 200)


def _averaged(
    samples: list[Sample], gains: np.ndarray, total: int
) -> tuple[Average, np.ndarray, bool]:
    """The average of one signal's samples, each chain's weight, and whether the chains agree."""
    mean, var, support, doubt, scores = map(np.stack, list(zip(*samples, strict=True))[:5])
    levels = np.median(scores, 0)
    noise = max(1.5 * np.median(np.median(abs(scores - levels), 0)), 1)
    # Rounded, so that a slight change in y leaves the weights as they were.
    weights = np.round(256 * special.softmax(levels / (TEMPERATURE * noise)))
    weights /= weights.sum()
    by_chain = mean.mean(0)
    centre = weights @ by_chain

    distances = (abs2(mean - centre) + var) @ gains
    each = np.broadcast_to(weights / len(samples), distances.shape)
    near = each * (distances <= 10 * np.median(distances))
    each = near / near.sum() if near.sum() > 1 - RARE else each
    between = weights @ abs2(by_chain - centre) @ gains
    centre = np.tensordot(each, mean, 2)
    # The few rare entries that were drawn hold the variance of all; the others get some of theirs.
    var = np.maximum(
        np.tensordot(each, var + abs2(mean - centre), 2), 0.25 * weights @ np.median(doubt, 0)
    )
    estimates = {
        name: weights @ np.median([s.estimates[name][:, 0] for s in samples], 0)
        for name in samples[0].estimates
    }
    log_evidence = weights @ np.where(weights > 0, levels, 0)
    average = Average(
        centre, var, weights @ support.mean(0), log_evidence, estimates, total, samples, each
    )
    return average, weights, between < AGREEMENT * (var @ gains)
