"""Running chains until they agree, and averaging them."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from torchgamp.solver.sampling.chains import MOVES, Chains
from torchgamp.solver.sampling.draws import CHAINS, Draws
from torchgamp.solver.sampling.regression import abs2

E=lambda k,d: float(os.environ.get(k,d))
AGREE, POOR, BUDGET, PB = E("AGREE",0.25), E("POOR",0.03), E("BUDGET",0.25), E("PB",0.08)

class Average(NamedTuple):
    """Arrays lead with the signal."""

    mean: np.ndarray
    var: np.ndarray
    support: np.ndarray
    log_evidence: np.ndarray
    weights: np.ndarray  # (signals, CHAINS)
    between: np.ndarray
    estimates: dict[str, np.ndarray]


def run(chains: Chains, draws: Draws, sizes: np.ndarray) -> Iterator[tuple[np.ndarray, Average, int]]:
    running, rounds, total = np.arange(draws.signals), 4, 4
    for _ in range(2):
        chains.advance(chains.fit(), draws, False)
    for _ in range(rounds):
        chains.advance(chains.fit(), draws)
    while len(running):
        average = _window(chains, draws, rounds, sizes)
        total += rounds
        count = (average.weights * chains.count.reshape(-1, CHAINS)).sum(1)
        error, between, energy = (t @ sizes for t in (average.var, average.between, abs2(average.mean)))
        m, n = chains.design.m, chains.design.n
        most = chains.count.reshape(-1, CHAINS).max(1) + 5
        cost = 2.5e-3 + 2.5e-6 * n + 1e-7 * n * most + 1e-9 * n * most**2
        if chains.noise.precision.shape[1] > 1:
            cost = cost + 2e-3 + 2e-5 * m + 5e-10 * m * n * most
        swept = rounds * MOVES >= 2 * count
        agreed = (between < AGREE * error) & ((error < POOR * energy) | (cost * total > PB)) & (total > 8)
        done = swept & (agreed | (cost * total * 1.5 > BUDGET)) | (cost * total * 1.5 > 4 * BUDGET)
        if os.environ.get("V"): print(total, chains.count, average.weights.round(2), average.log_evidence.round(1), (between/error).round(2), 10*np.log10(error/energy).round(1))
        if done.any():
            yield running[done], Average(*[t[done] for t in average[:-1]], {k: v[done] for k, v in average.estimates.items()}), total
        # replace laggards
        weights = average.weights
        lagging = weights < 0.02 * weights.max(1, keepdims=True)
        picks = (weights.cumsum(1)[:, None, :-1] < draws.uniform().reshape(-1, CHAINS, 1)).sum(-1)
        source = np.where(lagging, picks, np.arange(CHAINS)) + CHAINS * np.arange(len(running))[:, None]
        chains, running = chains.take(source[~done].ravel()), running[~done]
        draws.signals, rounds = len(running), total // 2 if total > 8 else 8


def _window(chains: Chains, draws: Draws, rounds: int, sizes) -> Average:
    samples, estimates = [], []
    for _ in range(rounds):
        fit = chains.fit()
        samples.append(chains.sample(fit, draws))
        estimates.append(chains.noise.estimates())
        chains.advance(fit, draws)
    mean, var, support, doubt, scores = (np.stack(t).reshape(rounds, -1, CHAINS, *t[0].shape[1:]) for t in zip(*samples))
    scores = np.nan_to_num(scores, nan=-1e300, neginf=-1e300, posinf=-1e300)
    level = np.median(scores, 0)
    spread = np.median(np.median(abs(scores - level), 0), -1, keepdims=True)
    weights = special.softmax(level / np.maximum(1.5 * spread, 1) / E("T",2.5), -1)

    def pooled(t: np.ndarray) -> np.ndarray:
        return (weights[:, None] @ t)[:, 0]

    by_chain = mean.mean(0)
    centre = pooled(by_chain)
    distance = abs2(mean - centre[:, None]) @ sizes
    typical = np.median(distance + var @ sizes, (0, 2))[:, None]
    near = distance < 10 * typical
    kept = pooled(near.mean(0)[..., None])
    near |= kept < E("TRIM",0.9)
    centre = pooled((mean * near[..., None]).mean(0)) / pooled(near.mean(0)[..., None])
    total = pooled((var + abs2(mean - centre[:, None])).mean(0))
    between = pooled(abs2(by_chain - centre[:, None]))
    params = {
        k: np.exp(pooled(np.log([e[k] for e in estimates]).mean(0).reshape(-1, CHAINS, 1)))
        for k in estimates[0]
    }
    return Average(centre, np.maximum(total, pooled(doubt.mean(0))), pooled(support.mean(0)), (weights * level).sum(-1), weights, between, params)
