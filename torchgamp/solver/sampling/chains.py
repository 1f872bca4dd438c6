"""Collapsed Gibbs sampling over supports, for many chains at once.

A move marks one active entry, or none, and draws what takes its place, if anything, from the
exact Bayes factors of all columns. So it is a swap, a birth or a death.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from torchgamp.solver.sampling.draws import Draws, PerChain, choose
from torchgamp.solver.sampling.noise import Noise
from torchgamp.solver.sampling.regression import TIE, Design, Regression, abs2
from torchgamp.solver.sampling.slabs import GivenSlab
from torchgamp.solver.sampling.supports import GivenOdds

MOVES = 12  # in a round; they cost about as much as redrawing the parameters
_BIRTHS = 0.4  # the share of moves that mark no entry
_CERTAIN = 1e6  # a squared signal-to-noise ratio


class Given(NamedTuple):
    """The regression of one state of each chain. Arrays are (chains, slots) unless noted."""

    entries: np.ndarray
    labels: np.ndarray
    prior_mean: np.ndarray
    prior_var: np.ndarray  # 0 in a free slot
    y: np.ndarray  # (chains, m)
    precision: np.ndarray  # (chains, 1 or m)
    normalised: np.ndarray  # (chains,) whether the prior ignores the norms that the columns had


class Sample(NamedTuple):
    """What one state of each chain says. Arrays are (chains, n) unless noted."""

    mean: np.ndarray
    var: np.ndarray
    support: np.ndarray  # the probability of each entry, given the others
    doubt: np.ndarray  # the variance of each inactive entry, given the others
    log_evidence: np.ndarray  # (chains,)
    estimates: dict[str, np.ndarray]  # of the channel's parameters, each (chains, 1)
    given: Given  # what `mean` and `var` follow from

    def rows(self, chains: slice) -> "Sample":
        mean, var, support, doubt, log_evidence = (array[chains] for array in self[:5])
        estimates = {name: array[chains] for name, array in self.estimates.items()}
        given = Given(*[array[chains] for array in self.given])
        return Sample(mean, var, support, doubt, log_evidence, estimates, given)


class Chains(PerChain):
    """The active `entries` (chains, slots) come first in each row; `count` says how many."""

    def __init__(
        self,
        design: Design,
        slab: GivenSlab,
        odds: GivenOdds,
        noise: Noise,
        values: np.ndarray,
        most: int,
        non_negative: bool,
        draws: Draws,
    ) -> None:
        """Start from `values` (chains, n), of which at most `most` are not zero."""
        self.design, self.slab, self.odds, self.noise = design, slab, odds, noise
        self.most, self.non_negative, self.half = most, non_negative, noise.half
        self.count = np.count_nonzero(values, axis=1)
        self.entries = np.argsort(values == 0, axis=1, kind="stable")
        self.entries = self.entries[:, : self.count.max() + 1]
        values = np.take_along_axis(values, self.entries, 1)
        self.labels = np.zeros_like(self.entries)
        self._redraw_priors(values, draws)
        sparsity = np.ones_like(values.real) * noise.precision.mean(1, keepdims=True)
        self._redraw_priors(self._relabel(sparsity, sparsity * values, draws), draws)

    def fit(self) -> Regression:
        """The regression on the active entries, with free slots for the moves of one round."""
        slots = min(self.count.max() + MOVES // 3, self.most) + 1
        self.entries, self.labels = (_resized(a, slots) for a in (self.entries, self.labels))
        used, where = self._used(), (self._each()[:, None], self.labels, self.entries)
        mean, var = (self._table(a)[where] * used for a in (self.slab.mean, self.slab.var))
        return Regression(self.design, self.noise.y, self.noise.precision, self.entries, mean, var)

    def advance(self, fit: Regression, draws: Draws, moves: bool = True) -> None:
        """One round of moves, which use up `fit`, and then new parameters."""
        if moves:
            self._move(fit, draws)
        self.noise.resample(fit, draws)
        self._redraw_priors(self._relabel(*self._cavities(fit), draws), draws)

    def sample(self, fit: Regression, draws: Draws) -> Sample:
        each, active = self._each(), self._active()
        # Each inactive entry is tried with one component, drawn from the prior.
        label, _ = choose(self.slab.log_share[..., 0], draws.uniform())
        mean, var = self.slab.mean[each, label], self.slab.var[each, label]
        sparsity = np.maximum(fit.sparsity, fit.least_sparsity)
        logit = self.odds.log_odds + self._log_factor(sparsity, fit.quality, mean, var)
        support = special.expit(logit) * ~active
        # Far from equilibrium many columns ask for the same place, and only one will get it.
        support /= np.maximum(support.sum(1) / (self.count + 2), 1)[:, None]
        spread = var / (1 + sparsity * var)
        doubt = support * (spread + (1 - support) * abs2(spread * (fit.quality + mean / var)))

        used, factors = self._used(), self._component_factors(*self._cavities(fit))
        own = np.take_along_axis(factors, self.labels[..., None], -1)[..., 0]
        total = np.logaddexp.reduce(factors, -1)
        logit_active = fit.at(self.odds.log_odds) + total
        support += fit.spread(special.expit(logit_active))

        # Chib's identity, with the posterior probability of the state taken as the product of
        # each entry's probability given the others.
        shares = self._table(self.slab.log_share)[each[:, None], self.labels, self.entries]
        of_active = np.where(
            used, shares + np.minimum(total - own + np.logaddexp(0, -logit_active), 1.5), 0
        )
        log_evidence = (
            self.noise.log_likelihood(fit)
            + self.odds.log_probability(active)
            + self.slab.log_occam()
            + of_active.sum(1)
            + (np.minimum(support, 0.5) * ~active).sum(1)
        )
        fields = [fit.spread(fit.mean), fit.spread(fit.variances()), support, doubt]
        sound = np.isfinite(log_evidence + doubt.sum(1))
        mean, var, support, doubt = (np.where(sound[:, None], field, 0) for field in fields)
        slots = self.entries.copy(), self.labels.copy(), fit.prior_mean.copy(), fit.prior_var.copy()
        given = Given(*slots, fit.y, fit.precision, self.slab.normalised)
        log_evidence = np.where(sound, log_evidence, -1e300)
        return Sample(mean, var, support, doubt, log_evidence, self.noise.estimates(), given)

    def _move(self, fit: Regression, draws: Draws) -> None:
        each, n, count, labels = self._each(), self.design.n, self.count, self.labels
        means, variances = self._table(self.slab.mean), self._table(self.slab.var)
        log_odds = self.odds.log_odds[:, None] + self.slab.log_share
        barred = np.where(self._active(), -np.inf, 0)
        room = np.minimum(count + MOVES // 3, self.most)
        order = np.tile(np.arange(labels.shape[1]), (len(each), 1))  # of slots, used ones first

        # A birth tries rare components more often than the prior would, and corrects for it.
        shares = np.exp(self.slab.log_share).mean(-1)
        shares = 0.7 * shares + 0.3 / shares.shape[1]
        kinds, places, choices, components = draws.uniform(4, MOVES).transpose(1, 2, 0)
        proposals = (shares.cumsum(1)[:, :-1] < components[..., None]).sum(-1)
        for kind, place, choice, proposal in zip(kinds, places, choices, proposals, strict=True):
            marked = (kind > _BIRTHS) & (count > 0)
            position = np.where(marked, (place * count).astype(int), count)
            slot = order[each, position]
            old, label = fit.entries[each, slot], np.where(marked, labels[each, slot], proposal)
            barred[each[marked], old[marked]] = 0
            others = count - marked

            sparsity, quality = fit.without(slot)
            mean, var = means[each, label], variances[each, label]
            exponent, shrinkage = self._factor(sparsity, quality, mean, var)
            prior = log_odds[each, label] + barred
            exponent /= 1 + TIE * (exponent + barred).max(1, keepdims=True).clip(0)
            exponent += prior
            top = exponent.max(1).clip(0)
            weights = np.exp((exponent - top[:, None]).astype(np.float32))
            shrinkage = shrinkage.astype(np.float32)
            weights *= shrinkage if self.half == 1 else np.sqrt(shrinkage)
            sums = weights.cumsum(1, dtype=np.float64)
            nothing = np.where(others, _BIRTHS, 1) * (others + 1) / (1 - _BIRTHS)
            nothing *= shares[each, label] * np.exp(-top)
            new = (sums <= (choice * (sums[:, -1] + nothing))[:, None]).sum(1)

            filled = (new < n) & (others < room)
            barred[each[filled], new[filled]] = -np.inf
            changed = (marked != filled) | (marked & (new != old))
            if not changed.any():
                continue
            if len(some := np.flatnonzero(changed & marked)):
                fit.empty(some, slot[some], sparsity[some], quality[some])
            if len(some := np.flatnonzero(changed & filled)):
                entry = new[some]
                fit.sparsity[some, entry] = sparsity[some, entry]
                fit.fill(some, slot[some], entry, mean[some, entry], var[some, entry])
                labels[some, slot[some]] = label[some]
            if len(some := np.flatnonzero(marked & ~filled)):
                order[some, position[some]] = order[some, others[some]]
                order[some, others[some]] = slot[some]
            count = others + filled

        fit.reorder(order)
        self.count, self.entries, self.labels = count, fit.entries, labels[each[:, None], order]

    def _cavities(self, fit: Regression) -> tuple[np.ndarray, np.ndarray]:
        """`sparsity` and `quality` of each active entry, given only the others."""
        precision = 1 / np.maximum(fit.variances(), 1e-100)
        ridge = 1 / np.maximum(fit.prior_var, 1e-100)
        return np.maximum(precision - ridge, 0), fit.mean * precision - fit.prior_mean * ridge

    def _relabel(self, sparsity: np.ndarray, quality: np.ndarray, draws: Draws) -> np.ndarray:
        """Redraw the component of each active entry, and return a draw of its value."""
        uniform = draws.for_slots(self.entries.shape[1])
        self.labels, _ = choose(self._component_factors(sparsity, quality), uniform[..., 0])
        where = self._each()[:, None], self.labels, self.entries
        mean, var = self._table(self.slab.mean)[where], self._table(self.slab.var)[where]
        normal = special.ndtri(uniform[..., 1:]) @ (
            [1, 0] if self.half < 1 else [0.5 + 0.5j, 0.5 - 0.5j]
        )
        spread = var / (1 + sparsity * var)
        return spread * (quality + mean / var) + np.sqrt(spread) * normal

    def _redraw_priors(self, values: np.ndarray, draws: Draws) -> None:
        components = np.arange(self.slab.components)[:, None]
        members = (self.labels[:, None] == components) & self._used()[:, None]
        noise = 1 / self.noise.precision.mean(1, keepdims=True)
        self.slab.resample(values, self.entries, members.astype(float), noise, draws)
        self.odds.resample(self._active(), draws)

    def _component_factors(self, sparsity: np.ndarray, quality: np.ndarray) -> np.ndarray:
        """log(share·Bayes factor) of each slot and component, (chains, slots, components)."""
        where = self._each()[:, None], slice(None), self.entries
        tables = self.slab.log_share, self.slab.mean, self.slab.var
        share, mean, var = (self._table(table)[where] for table in tables)
        s, q = sparsity[..., None], quality[..., None]
        exponent, shrinkage = self._factor(s, q, mean, var)
        # For a certain entry, the term that all components share would round away the rest.
        apart = -self.half * abs2(q - s * mean) * shrinkage / np.maximum(s, 1e-100)
        certain = abs2(q) > _CERTAIN * s
        exponent = np.where(certain, apart - apart.max(-1, keepdims=True) + _CERTAIN, exponent)
        return share + exponent + self.half * np.log(shrinkage)

    def _factor(
        self, sparsity: np.ndarray, quality: np.ndarray, mean: np.ndarray, var: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """An entry's Bayes factor under N(mean, var) is exp(exponent)·shrinkage^half."""
        quality = quality.clip(0) if self.non_negative else quality
        shrinkage = 1 / (1 + sparsity * var)
        exponent = abs2(quality) * var + (mean.conj() * (2 * quality - mean * sparsity)).real
        return self.half * exponent * shrinkage, shrinkage

    def _log_factor(self, *arguments: np.ndarray) -> np.ndarray:
        exponent, shrinkage = self._factor(*arguments)
        return exponent + self.half * np.log(shrinkage.astype(np.float32))

    def _table(self, values: np.ndarray) -> np.ndarray:
        if values.shape[2] > 1:
            return values
        return np.broadcast_to(values, (*values.shape[:2], self.design.n))

    def _each(self) -> np.ndarray:
        return np.arange(len(self.count))

    def _used(self) -> np.ndarray:
        return np.arange(self.entries.shape[1]) < self.count[:, None]

    def _active(self) -> np.ndarray:
        active, used = np.zeros((len(self.count), self.design.n), dtype=bool), self._used()
        active[used.nonzero()[0], self.entries[used]] = True
        return active


def _resized(array: np.ndarray, slots: int) -> np.ndarray:
    resized = np.zeros((len(array), slots), array.dtype)
    resized[:, : array.shape[1]] = array[:, :slots]
    return resized
