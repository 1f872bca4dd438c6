"""Bayesian linear regression on a few columns, which enter and leave by rank-one updates.

Arrays lead with the chain. `slots` is the room for active columns; a free slot holds zeros.
"""

import numpy as np

# Added to the Gram matrix's diagonal, relatively: a column closer than this to the span of the
# others is only rounding away from it.
RANK_TOLERANCE = 1e-12
# Exponents are rounded by about this much, relatively. Closer ones count as equal, or rounding
# would choose between columns that explain noiseless data equally well.
TIE = 1e-11


def abs2(x: np.ndarray) -> np.ndarray:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


class Design:
    """A matrix (m, n) with columns of unit norm or none, and the rows of AᴴWA as needed.

    A precision is the diagonal of W for each chain, (chains, 1 or m).
    """

    def __init__(self, matrix: np.ndarray) -> None:
        self.m, self.n = matrix.shape
        self.columns, self.conjugate = np.ascontiguousarray(matrix.T), matrix.conj()
        self.squares = abs2(matrix)
        self.gains = self.squares.sum(0)
        self._gram = np.empty((0, self.n), matrix.dtype)
        self._place, self._known = np.full(self.n, -1), 0

    def gram_diagonal(self, precision: np.ndarray) -> np.ndarray:
        return precision * self.gains if precision.shape[1] == 1 else precision @ self.squares

    def gram_rows(self, entries: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """AᴴW times the columns at `entries` (chains, count), as (chains, count, n)."""
        if precision.shape[1] > 1:
            weighted = (self.columns[entries] * precision[:, None]).reshape(-1, self.m)
            return (weighted @ self.conjugate).reshape(*entries.shape, self.n)
        places = self._place[entries]
        if places.size and places.min() < 0:
            self._remember(np.unique(entries[places < 0]))
            places = self._place[entries]
        return self._gram[places] * precision[:, None]

    def _remember(self, entries: np.ndarray) -> None:
        if self.n * self.columns.size <= 2**24:  # all of it takes less time than asking often
            entries = np.arange(self.n)
        start, self._known = self._known, self._known + len(entries)
        if self._known > len(self._gram):
            self._gram = np.concatenate([self._gram, np.empty((self._known, self.n))])
        self._gram[start : self._known] = self.columns[entries] @ self.conjugate
        self._place[entries] = np.arange(start, self._known)


class Regression:
    """The posterior of the active entries, and how y regards every column given those.

    With C the covariance of y under the active entries' priors, `sparsity` is aᴴC⁻¹a and
    `quality` is aᴴC⁻¹(y − E y) for each column a, as Tipping and Faul name them.
    """

    def __init__(
        self,
        design: Design,
        y: np.ndarray,
        precision: np.ndarray,
        entries: np.ndarray,
        prior_mean: np.ndarray,
        prior_var: np.ndarray,
    ) -> None:
        """`entries` and their priors are (chains, slots), with a variance of 0 in free slots."""
        self.design, self.y, self.precision = design, y, precision
        self.entries, self.prior_mean, self.prior_var = entries, prior_mean, prior_var
        chains, slots = entries.shape
        self.each, used = np.arange(chains), prior_var > 0
        self.rows = design.gram_rows(entries, precision)
        diagonal = design.gram_diagonal(precision)
        self.least_sparsity = RANK_TOLERANCE * diagonal
        self.least_var = 1e-12 / diagonal.max(1, keepdims=True)

        ridge = 1 / np.where(used, prior_var, 1)
        gram = self.rows[self.each[:, None, None], np.arange(slots), entries[:, :, None]]
        gram *= used[:, None] & used[:, :, None]
        gram.reshape(chains, -1)[:, :: slots + 1] += ridge + used * self.at(self.least_sparsity)
        factor = np.linalg.cholesky(gram)
        root = np.linalg.inv(factor) * used[:, None]
        self.covariance = root.conj().mT @ root
        self.sparsity = diagonal - abs2(root.conj() @ self.rows).sum(1)

        # Solving for a correction to the mean, twice, recovers the digits that AᴴA loses.
        self.mean = prior_mean.astype(y.dtype)
        self.quality = (precision * y) @ design.conjugate - (self.mean[:, None] @ self.rows)[:, 0]
        self._correct_mean(ridge)
        self.quality = (precision * (y - self.fitted())) @ design.conjugate
        self._correct_mean(ridge)

        pivots = abs2(factor.diagonal(0, 1, 2)) / ridge
        self.complexity = (np.log(pivots) + abs2(self.mean - prior_mean) * ridge).sum(1)

    def at(self, values: np.ndarray) -> np.ndarray:
        """(chains, n) at the entry in each slot."""
        return values[self.each[:, None], self.entries]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """(chains, slots) placed at their entries, (chains, n)."""
        whole = np.zeros((len(values), self.design.n + 1), values.dtype)
        whole[self.each[:, None], np.where(self.prior_var > 0, self.entries, -1)] = values
        return whole[:, :-1]

    def fitted(self) -> np.ndarray:
        """The mean of Ax, (chains, m)."""
        return (self.mean[:, None] @ self.design.columns[self.entries])[:, 0]

    def fitted_variance(self) -> np.ndarray:
        """The variance of Ax, (chains, m)."""
        columns = self.design.columns[self.entries]
        return ((self.covariance.mT @ columns) * columns.conj()).real.sum(1)

    def variances(self) -> np.ndarray:
        """Of the active entries, (chains, slots)."""
        return np.maximum(self.covariance.diagonal(0, 1, 2).real, 0)

    def rounding(self) -> np.ndarray:
        """The energy (chains, 1) that rounding may leave in the residual of a unit y."""
        condition = (self.variances() * self.at(self.least_sparsity)).max(1, keepdims=True)
        return (1e-14 * condition / RANK_TOLERANCE) ** 2

    def without(self, slot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`sparsity` and `quality` as they would be with one slot of each chain empty."""
        column = self.covariance[self.each, :, slot]
        inverse = 1 / np.maximum(column[self.each, slot].real[:, None], self.least_var)
        response = (column[:, None] @ self.rows)[:, 0]
        sparsity = np.maximum(self.sparsity + abs2(response) * inverse, self.least_sparsity)
        return sparsity, self.quality + response * (self.mean[self.each, slot, None] * inverse)

    def empty(
        self, chains: np.ndarray, slot: np.ndarray, sparsity: np.ndarray, quality: np.ndarray
    ) -> None:
        """Take out one slot's entry in each of `chains`, given their rows of `without`."""
        column = self.covariance[chains, :, slot]
        direction = column / np.maximum(
            self.covariance[chains, slot, slot].real[:, None], self.least_var[chains]
        )
        self.covariance[chains] -= direction[:, :, None] * column.conj()[:, None]
        self.mean[chains] -= direction * self.mean[chains, slot, None]
        self.sparsity[chains], self.quality[chains] = sparsity, quality
        self.covariance[chains, slot] = self.covariance[chains, :, slot] = 0
        self.mean[chains, slot] = self.prior_mean[chains, slot] = self.prior_var[chains, slot] = 0

    def fill(
        self,
        chains: np.ndarray,
        slot: np.ndarray,
        entry: np.ndarray,
        mean: np.ndarray,
        var: np.ndarray,
    ) -> None:
        """Put `entry`, with the prior N(mean, var), in one free slot of each of `chains`."""
        few = np.arange(len(chains))
        row = self.design.gram_rows(entry[:, None], self.precision[chains])[:, 0]
        self.rows[chains, slot], self.entries[chains, slot] = row, entry
        self.prior_mean[chains, slot], self.prior_var[chains, slot] = mean, var
        direction = -(self.covariance[chains] @ row[few[:, None], self.entries[chains], None])
        direction[few, slot] = 1
        response = (direction.mT @ self.rows[chains])[:, 0]
        variance = (var / (1 + var * self.sparsity[chains, entry]))[:, None]
        value = variance * (self.quality[chains, entry] + mean / var)[:, None]
        self.covariance[chains] += direction * (direction.conj().mT * variance[:, None])
        self.mean[chains] += direction[..., 0] * value
        self.sparsity[chains] -= abs2(response) * variance
        self.quality[chains] -= response * value

    def reorder(self, order: np.ndarray) -> None:
        """Permute the slots by `order` (chains, slots). No update may follow."""
        where = self.each[:, None], order
        self.entries, self.mean = self.entries[where], self.mean[where]
        self.prior_mean, self.prior_var = self.prior_mean[where], self.prior_var[where]
        self.covariance = self.covariance[where].mT[where].mT
        del self.rows

    def _correct_mean(self, ridge: np.ndarray) -> None:
        slope = self.at(self.quality) - (self.mean - self.prior_mean) * ridge
        step = (self.covariance @ slope[..., None]).mT
        self.mean += step[:, 0]
        self.quality -= (step @ self.rows)[:, 0]
