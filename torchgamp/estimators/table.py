"""From a table of features to a matrix for `solve`, and the spread of its predictions."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from torchgamp.operators import Functions, Sparse

_MAX_DENSE = 2**23  # entries of a sparse table that is turned into a dense one
_CORRELATED = 256  # the coefficients whose covariance is kept; the rest count as independent


class Table:
    """The affine map that centres and scales the features of X (samples, features)."""

    def __init__(self, X: Any, centre: bool, scale: bool) -> None:
        scaler = StandardScaler(with_mean=False).fit(X)
        self.mean = scaler.mean_ * centre
        self.scale = scaler.scale_ if scale else np.ones(X.shape[1])
        # What centring leaves of a constant feature is rounding.
        self.varies = (scaler.var_ > (1e-13 * scaler.mean_) ** 2) | (
            (scaler.mean_ != 0) & (not centre)
        )

    def columns(self, X: Any, chosen: np.ndarray) -> np.ndarray:
        """Some standardised features, dense."""
        some = X[:, chosen].toarray() if sparse.issparse(X) else X[:, chosen]
        return (some - self.mean[chosen]) / self.scale[chosen]

    def matrix(self, X: Any, project: bool) -> Any:
        """The standardised features that vary; if `project`, through `without_mean`."""
        chosen = np.flatnonzero(self.varies)
        if not sparse.issparse(X) or X.shape[0] * len(chosen) <= _MAX_DENSE:
            A = torch.from_numpy(self.columns(X, chosen))
            return (without_mean(A.T).T if project else A).contiguous()
        scaled = Sparse.of(X[:, chosen] @ sparse.diags_array(1 / self.scale[chosen]))
        shift = torch.from_numpy((self.mean / self.scale)[chosen])

        def forward(x: Tensor) -> Tensor:
            z = scaled(x) - (x @ shift)[:, None]
            return without_mean(z) if project else z

        def adjoint(y: Tensor) -> Tensor:
            y = _with_mean(y) if project else y
            return scaled.adjoint(y) - y.sum(1, keepdim=True) * shift

        return Functions(forward, adjoint, scaled.n, scaled.m - project)


def without_mean(z: Tensor) -> Tensor:
    """z (..., m) in an orthonormal basis of the m − 1 directions that a constant does not reach.

    Subtracting the mean instead would leave one direction without noise, which a fit would notice.
    """
    root = z.shape[-1] ** 0.5
    return z[..., 1:] - (z.sum(-1, keepdim=True) / root + z[..., :1]) / (root + 1)


def _with_mean(y: Tensor) -> Tensor:
    """The adjoint of `without_mean`."""
    root, total = (y.shape[-1] + 1) ** 0.5, y.sum(-1, keepdim=True)
    return torch.cat([-total / root, y - total / (root * (root + 1))], -1)


class Spread:
    """The posterior variance of a linear prediction.

    Correlated features have large variances that cancel in a prediction. So the largest
    coefficients get the covariance of a regression whose prior variances are their mean squares.
    """

    def __init__(
        self,
        table: Table,
        X: Any,
        x: np.ndarray,
        x_var: np.ndarray,
        precision: np.ndarray,
        intercept: bool,
    ) -> None:
        """`x` and `x_var` (features,) are standardised, and `precision` is each sample's."""
        squares = x * x + x_var
        self.chosen = np.argsort(-squares)[: min(_CORRELATED, np.count_nonzero(squares))]
        self.table, self.sizes, self.intercept = table, np.sqrt(squares[self.chosen]), intercept
        self.others = x_var / table.scale**2
        self.others[self.chosen] = 0
        self.wide = 10 / np.sqrt(precision.mean())  # the deviation of the intercept's prior
        columns = self._columns(X)
        values, vectors = np.linalg.eigh(columns.T @ (precision[:, None] * columns))
        self.root = vectors / np.sqrt(1 + values.clip(0))

    def __call__(self, X: Any) -> np.ndarray:
        """For each sample of X."""
        mean = self.table.mean
        others = (X.power(2) if sparse.issparse(X) else X * X) @ self.others
        others += (mean @ (mean * self.others)) - 2 * (X @ (mean * self.others))
        return np.square(self._columns(X) @ self.root).sum(1) + others.clip(0)

    def _columns(self, X: Any) -> np.ndarray:
        columns = self.table.columns(X, self.chosen) * self.sizes
        wide = np.full((len(columns), int(self.intercept)), self.wide)
        return np.c_[columns, wide]
