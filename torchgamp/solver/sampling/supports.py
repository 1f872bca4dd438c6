"""The sampler's prior on supports: independent entries, whose odds are given or inferred."""

import numpy as np

from torchgamp.solver.sampling.draws import CHAINS, Draws, PerChain, choose, log_sum

_SPARSITY = 1.0  # the prior on the logarithm of the number of non-zeros falls with this power


class GivenOdds(PerChain):
    """`log_odds` (chains, n) of each entry being active."""

    def __init__(self, log_odds: np.ndarray) -> None:
        self.log_odds = log_odds
        self.log_empty = -np.logaddexp(0, log_odds).sum(1)

    def resample(self, active: np.ndarray, draws: Draws) -> None:
        """Redraw the parameters, given which entries are `active`, (chains, n)."""

    def log_probability(self, active: np.ndarray) -> np.ndarray:
        """Of the support, with the parameters integrated out."""
        return self.log_empty + np.where(active, self.log_odds, 0).sum(1)


class InferredOdds(GivenOdds):
    """Odds in proportion to one of several `profiles` (signals, count, n) of weights.

    `log_prior` (signals, count) is that of each profile, up to a constant.
    """

    def __init__(self, profiles: np.ndarray, log_prior: np.ndarray) -> None:
        n, log_prior = profiles.shape[-1], log_prior - log_sum(log_prior)[:, None]
        profiles = profiles / profiles.sum(-1, keepdims=True)
        sizes = np.geomspace(0.5, 30 * n, 40)  # the sum of the odds
        by_size = -_SPARSITY * np.log(sizes) - np.log1p(sizes / n)
        log_empty = np.stack([-np.log1p(size * profiles).sum(-1) for size in sizes], -1)
        table = log_empty + by_size - np.logaddexp.reduce(by_size) + log_prior[..., None]
        self.table = table.repeat(CHAINS, 0)
        self.log_profiles = np.log(profiles).clip(-1e30).repeat(CHAINS, 0)
        self.log_sizes = np.broadcast_to(np.log(sizes), (len(self.table), len(sizes)))

    def resample(self, active: np.ndarray, draws: Draws) -> None:
        each = np.arange(len(active))
        fits = self.table + self.log_profiles @ active[..., None]
        fits += (active.sum(1, keepdims=True) * self.log_sizes)[:, None]
        chosen, self.total = choose(fits.reshape(len(each), -1), draws.uniform())
        profile, size = np.divmod(chosen, fits.shape[-1])
        self.log_odds = self.log_profiles[each, profile] + self.log_sizes[each, size, None]

    def log_probability(self, active: np.ndarray) -> np.ndarray:
        return self.total
