"""Cheap facts about A that say which algorithm it suits. Each is a (batch or 1,) array."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from torchgamp._utils.numerics import abs2, floored, probes
from torchgamp._utils.tensors import on_host
from torchgamp.layers import Problem
from torchgamp.layers.linear import uniform_step
from torchgamp.operators import Dense
from torchgamp.operators.spectrum import Spectrum, spectrum

# The spread of AAᴴ's eigenvalues, over that for i.i.d. entries, at which GAMP starts to ring.
SPREAD = 1.2
# The share of that spread below which the rows may be orthogonal, where VAMP is exact and free.
ORTHOGONAL = 0.5
# Squared column norms that differ by more than this over √m do not do so by chance.
UNEVEN = 14.0
# A correlation between typical columns that matters, unless chance explains it.
ALIKE = 0.35
OVER_CHANCE = 1.2  # since the largest correlation among random columns is itself random
# The share of the rows below which a low rank lies in the columns, rather than in repeated rows.
LOW_RANK = 0.8
# A row is banded if it effectively holds fewer entries than this, and less than one in this many.
FEW_TERMS = 7.0
_SKETCH_ROWS = 32
_PROBED_ROWS = 300  # over all probes, which finds the spread to a tenth
_SAMPLED_ROWS = 512  # enough to judge the columns of a tall matrix by
MAX_STORED, MAX_FORMED = 2**26, 2**23  # entries of a dense A, and of any other


class MatrixFacts:
    """Each fact is found when it is first asked for, from the map of each signal's first vector."""

    def __init__(self, problem: Problem) -> None:
        self.operator, self.like = problem.operator.single(), problem.energy
        self.cache = problem.cache
        self.squared_norm = problem.squared_norm / problem.operator.vectors

    @functools.cached_property
    def sketch(self) -> Tensor:
        """A few rows, (batch or 1, rows, n), in which columns relate as they do in A."""
        with torch.inference_mode():
            return self.operator.sketch(_SKETCH_ROWS, self.like)

    @property
    def formable(self) -> bool:
        """Whether A fits in memory as a dense matrix in double precision, several times over."""
        limit = MAX_STORED if self.operator.dense else MAX_FORMED
        return self.operator.m * self.operator.n <= limit

    @property
    def looks_random(self) -> np.ndarray:
        """Whether AAᴴ has about the spread of eigenvalues that independent entries give it."""
        spread, has_empty_rows = self._spread
        return (spread < SPREAD) & ~has_empty_rows & ~self._banded

    @functools.cached_property
    def _banded(self) -> np.ndarray:
        """Whether a row sums too few entries to look Gaussian, as that of a narrow blur does."""
        if not self.operator.dense:
            return np.zeros(1, dtype=bool)
        row = self.operator.to_matrix(self.like)[..., self.operator.m // 2, :].numpy(force=True)
        squares = abs(row.reshape(-1, self.operator.n)).astype(np.float64) ** 2
        least = min(FEW_TERMS, self.operator.n / FEW_TERMS)
        return squares.sum(-1) ** 2 < least * (squares**2).sum(-1)

    @property
    def nearly_random(self) -> np.ndarray:
        """The same, with room for uneven rows and columns."""
        return self._spread[0] < SPREAD**2

    @functools.cached_property
    @torch.inference_mode()
    def _spread(self) -> tuple[np.ndarray, np.ndarray]:
        """E[λ²]/E[λ]² over its Marchenko-Pastur value; infinite for orthogonal rows; and
        whether any row is empty.
        """
        operator, like = self.operator, self.like
        m, n = operator.m, operator.n
        if operator.unstacked().row_gains(like) is not None:
            return np.full(1, np.inf), np.zeros(1, dtype=bool)
        # Sums of the sketch's rows are Aᴴ times random signs, at no further pass over A.
        signs = probes(math.ceil(_PROBED_ROWS / m), self.sketch.shape[1], like).to(self.sketch)
        vectors = (signs @ self.sketch).transpose(0, 1)  # (probes, maps, n)
        vectors[..., 0] *= 0.5**0.5  # so that no row of whole numbers sums to zero
        images = operator.matvec(vectors if operator.batch_shape else vectors[:, 0])
        there, back = (
            abs2(t).numpy(force=True).reshape(len(signs), -1, t.shape[-1])
            for t in (vectors, images)
        )
        mean_gain = self.squared_norm.numpy(force=True)[:, 0] / m
        spread = back.sum((0, 2)) / (there.sum((0, 2)) * mean_gain + 1e-30)
        spread = np.where(spread > 1 + ORTHOGONAL * m / n, spread / (1 + m / n), np.inf)
        return spread, (back == 0).all(0).any(-1)

    @functools.cached_property
    def even_columns(self) -> np.ndarray:
        """Whether the norms of the columns that are not empty differ no more than Gaussian ones."""
        gains, rows = self._column_gains
        seen, slack = gains > 0, 1 + UNEVEN / rows**0.5
        mean = gains.sum(-1) / seen.sum(-1).clip(1)
        least = gains.min(-1, where=seen, initial=np.inf)
        return (gains.max(-1) < slack * mean) & (least * slack**2 > mean)

    @property
    def has_empty_columns(self) -> np.ndarray:
        return self._column_gains[0].min(-1) == 0

    @functools.cached_property
    @torch.inference_mode()
    def _column_gains(self) -> tuple[np.ndarray, int]:
        """Ones where they are not known, and the number of rows that they come from."""
        operator = self.operator
        if operator.dense and operator.m >= 2 * _SAMPLED_ROWS:
            operator = Dense(operator.to_matrix(self.like)[..., :: operator.m // _SAMPLED_ROWS, :])
        gains = operator.column_gains(self.like)
        return np.ones((1, 1)) if gains is None else gains.numpy(force=True), operator.m

    @functools.cached_property
    def spectrum(self) -> Spectrum:
        with torch.inference_mode():
            return spectrum(self.operator, self.like, self.cache)

    @functools.cached_property
    @torch.inference_mode()
    def coherent(self) -> np.ndarray:
        """Whether columns stay more alike than chance after VAMP's linear step has whitened them.

        One shared variance cannot express "this column or its neighbour", so on such a matrix
        VAMP settles on a wrong answer and trusts it.
        """
        found, like = self.spectrum, self.like
        rows, n, gains, counts = found.rows, found.rows.n, found.gains, found.counts
        count = min(n, 16 if rows.dense else max(1, min(4, 2**21 // n)))
        chosen = (2 * torch.arange(count, device=like.device) + 1) * n // (2 * count)
        units = rows.for_each_map(torch.nn.functional.one_hot(chosen, n).to(like.dtype))
        ridge = found.typical_gain  # as near the noise floor
        whitened = uniform_step(found).whiten(rows.matvec(units), torch.ones_like(ridge), ridge)
        overlaps = abs2(rows.rmatvec(whitened))  # (count, batch, n)
        own = (overlaps * units).sum(-1)
        likeness = ((overlaps * (1 - units)).amax(-1) / floored(own)).sqrt().numpy(force=True)

        passed = gains / (gains + ridge)
        rank = on_host((counts * passed).sum(-1).square() / (counts * passed.square()).sum(-1))
        chance = np.sqrt(2 * math.log(n) * np.maximum(1 - rank / n, 0) / rank)
        alike = np.median(likeness, 0) > np.maximum(ALIKE, OVER_CHANCE * chance)
        if found.basis is None:
            return alike
        seen = (abs2(rows.to_matrix(like)).sum(-2) > 0.5).sum(-1)
        expected = torch.minimum(seen, LOW_RANK * found.measurements[:, 0])
        return alike | (counts.sum(-1) < expected).numpy(force=True)

    @functools.cached_property
    @torch.inference_mode()
    def whitened(self) -> Tensor:
        """The rows of a decomposed A, (batch or 1, rank, n), with its strong directions tamed."""
        found = self.spectrum
        weights = (found.gains + found.typical_gain).rsqrt()
        rows = found.rows.to_matrix(self.like)
        return (rows * weights[..., None]).reshape(-1, *rows.shape[-2:])
