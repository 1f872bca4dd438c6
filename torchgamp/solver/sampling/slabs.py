"""The sampler's slabs: mixtures of Gaussians that are given, or that it infers.

Values are those of x for unit columns, with y of about unit norm.
"""

import functools

import numpy as np
from scipy import special

from torchgamp.solver.sampling.draws import Draws, PerChain, choose, log_sum
from torchgamp.solver.sampling.regression import abs2

_ENERGIES = 2.0 ** np.arange(-56, 17)  # the mean |x|² that a component may have
# The Dirichlet prior on the shares. The later components stay empty unless the data need them.
_CONCENTRATIONS = np.array([1.0, 0.07, 0.03])
_TYPICAL_SHARE = 0.3  # of y, or more, that the active entries explain
_CENTRED = 0.7  # the prior probability of a zero mean
# The nats by which one scale must suit normalised columns better than the given ones. Wrongly
# normalising a short column magnifies its error, so the two mistakes do not cost the same.
RESCALING_COST = 4.0
CLUSTER = 3  # any fewer values would look like a tight cluster


class GivenSlab(PerChain):
    """`log_share`, `mean` and `var` are (chains, components, 1 or n)."""

    def __init__(self, log_share: np.ndarray, mean: np.ndarray, var: np.ndarray) -> None:
        self.log_share, self.mean, self.var = log_share, mean, var
        self.components, self.normalised = var.shape[1], np.zeros(len(var), dtype=int)

    def resample(
        self,
        values: np.ndarray,
        entries: np.ndarray,
        members: np.ndarray,
        noise: np.ndarray,
        draws: Draws,
    ) -> None:
        """Redraw the parameters, given the `values` of `entries` (chains, slots).

        `members` (chains, components, slots) says which came from which component, and `noise`
        (chains, 1) is the typical variance of a measurement.
        """

    def log_occam(self) -> np.ndarray | float:
        """What integrating over the parameters adds to the log-probability of the values."""
        return 0.0


class InferredSlab(GivenSlab):
    """A few components, each with its own scale and shape, for given or normalised columns.

    A shape is a component's mean over its root mean square. `norms` (n,) are those that the
    columns had, relative to a typical one.
    """

    def __init__(self, shapes: tuple[float, ...], norms: np.ndarray, chains: int) -> None:
        self.shapes, self.components = shapes, len(_CONCENTRATIONS)
        # The size of an entry, if one scale suits the given columns or the normalised ones.
        self.sizes = np.broadcast_to(
            np.stack([norms, np.ones_like(norms)]), (chains, 2, len(norms))
        )
        self.occam = np.zeros(chains)

    def resample(
        self,
        values: np.ndarray,
        entries: np.ndarray,
        members: np.ndarray,
        noise: np.ndarray,
        draws: Draws,
    ) -> None:
        half, each = 1.0 if values.dtype.kind == "c" else 0.5, np.arange(len(values))
        means, variances, log_prior, coefficients, tight = _hyperprior(self.shapes)
        counts, used = members.sum(-1), members.sum(1)[:, None]
        # In this unit, a component's energy is the share of y that all active entries explain.
        sizes = np.take_along_axis(self.sizes, entries[:, None], -1)
        total = (used * sizes**2).sum(-1, keepdims=True)
        unit = np.exp2(np.round(np.log2(np.where(total > 0, total, 1))) / 2)
        sizes = sizes / unit
        # An entry within two deviations of the noise cannot be told from a zero.
        least = np.minimum(4 * noise * np.maximum(used.sum(-1), 1), _TYPICAL_SHARE)
        log_prior = log_prior - np.log1p(least / (means**2 + variances))
        log_prior -= log_sum(log_prior)[:, None]

        values = values[:, None] / sizes
        powers = np.stack([np.ones_like(sizes), values.real, abs2(values)], -1)
        fits = (members[:, None] @ powers) @ (half * coefficients) + log_prior[:, None, None]
        fits -= 30.0 * ((counts < CLUSTER)[:, None, :, None] & tight)  # which rules them out
        by_units = log_sum(fits).sum(-1) - 2 * half * (np.log(sizes) * used).sum(-1)
        self.normalised = normalised = 1 * (by_units[:, 1] - by_units[:, 0] > RESCALING_COST)
        fits = fits[each, normalised]
        sizes = (self.sizes[each, normalised] / unit[each, normalised])[:, None]
        chosen, totals = choose(fits, draws.uniform(self.components))
        self.mean, self.var = means[chosen, None] * sizes, variances[chosen, None] * sizes**2

        shares = draws.gamma(_CONCENTRATIONS + counts)
        log_share = np.log(shares / shares.sum(1, keepdims=True))
        self.log_share = log_share[..., None]
        posterior = np.take_along_axis(fits, chosen[..., None], -1)[..., 0] - totals
        each_component = log_prior[each[:, None], chosen] - posterior - counts * log_share
        self.occam = each_component.sum(1) + _log_beta(_CONCENTRATIONS + counts)
        self.occam -= _log_beta(_CONCENTRATIONS) + RESCALING_COST * normalised

    def log_occam(self) -> np.ndarray:
        return self.occam


@functools.cache
def _hyperprior(shapes: tuple[float, ...]) -> tuple[np.ndarray, ...]:
    """The mean, variance and log-prior of each choice for a component, the (3, choices)
    that turn Σ1, Σx and Σ|x|² into twice a real log-likelihood, and which are tighter than others.
    """
    energy, shape = (grid.ravel() for grid in np.meshgrid(_ENERGIES, shapes))
    means, variances = shape * np.sqrt(energy), (1 - shape**2) * energy
    # Entries usually explain a fair share of y. Far smaller ones occur beside an intercept, and
    # far larger ones where similar columns cancel.
    by_scale = (0.03 + energy / (energy + _TYPICAL_SHARE)) / (1 + energy / 2) ** 1.5
    by_shape = np.where(shape == 0, _CENTRED, (1 - _CENTRED) / max(1, sum(map(bool, shapes))))
    coefficients = [
        -np.log(variances) - means**2 / variances,
        2 * means / variances,
        -1 / variances,
    ]
    return (
        means,
        variances,
        np.log(by_scale * by_shape),
        np.stack(coefficients),
        abs(shape) > min(map(abs, shapes)),
    )


def _log_beta(counts: np.ndarray) -> np.ndarray:
    return special.gammaln(counts).sum(-1) - special.gammaln(counts.sum(-1))
