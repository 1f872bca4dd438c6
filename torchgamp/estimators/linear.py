"""Sparse linear and logistic regression, with nothing to cross-validate."""

from typing import Any, Self

import numpy as np
import torch
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from torchgamp.channels import AWGN, Channel, Logistic
from torchgamp.estimators.table import Spread, Table, without_mean
from torchgamp.parameters import EM
from torchgamp.priors import Prior
from torchgamp.solver import Result, solve

_INPUT: dict[str, Any] = {"accept_sparse": "csc", "dtype": np.float64}
_LEAST_NOISE = 1e-100  # for a constant y


class _SparseLinearModel(BaseEstimator):
    def __init__(
        self, prior: Prior | None = None, *, fit_intercept: bool = True, standardize: bool = True
    ) -> None:
        self.prior, self.fit_intercept, self.standardize = prior, fit_intercept, standardize

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _solved(
        self, table: Table, A: Any, y: Any, channel: Channel
    ) -> tuple[Result, list[np.ndarray]]:
        """The result, and its mean, variance and support at every feature, (outputs, features)."""
        result = solve(y, A, self.prior, channel)
        fields = np.zeros((3, len(y), len(table.varies)))
        for field, values in zip(fields, (result.x, result.x_var, result.support), strict=True):
            field[:, table.varies] = values.numpy(force=True)
        return result, list(fields)

    def _linear(self, X: Any) -> tuple[Any, np.ndarray]:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_INPUT)
        return X, X @ self.coef_.T + self.intercept_


class GAMPRegressor(RegressorMixin, _SparseLinearModel):
    """Bayesian sparse linear regression.

    Args:
        prior: for the coefficients of the standardised features; all estimated if left out.
        fit_intercept: whether the model has an intercept, which is never shrunk.
        standardize: whether each feature is scaled to unit variance for the prior.

    Attributes:
        coef_, coef_std_: (features,) posterior mean and standard deviation, in the units of X.
        inclusion_probabilities_: (features,) that each coefficient is not zero.
        intercept_, noise_var_, log_evidence_: numbers.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """X is (samples, features): an array, a DataFrame or a sparse matrix."""
        least = 1 + self.fit_intercept
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=least, **_INPUT)
        table, y = Table(X, self.fit_intercept, self.standardize), y.astype(np.float64)
        level = y.mean() * self.fit_intercept
        target = torch.from_numpy(y - level)[None]
        target = without_mean(target) if self.fit_intercept else target
        x, x_var, support = np.zeros((3, X.shape[1]))
        self.noise_var_ = target.square().mean().item()
        spread = 2 * np.pi * np.e * max(self.noise_var_, _LEAST_NOISE)
        self.log_evidence_ = -target.numel() / 2 * np.log(spread)  # of noise alone
        if table.varies.any():
            A = table.matrix(X, self.fit_intercept)
            result, ((x,), (x_var,), (support,)) = self._solved(table, A, target, AWGN())
            self.noise_var_, self.log_evidence_ = (
                result.params["noise_var"].item(),
                result.log_evidence.item(),
            )
        self.coef_, self.coef_std_ = x / table.scale, np.sqrt(x_var) / table.scale
        self.intercept_, self.inclusion_probabilities_ = level - self.coef_ @ table.mean, support
        precision = np.full(len(y), 1 / max(self.noise_var_, _LEAST_NOISE))
        self._spread = Spread(table, X, x, x_var, precision, self.fit_intercept)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of y for each sample, and with `return_std` its deviation, noise included."""
        X, mean = self._linear(X)
        return (mean, np.sqrt(self._spread(X) + self.noise_var_)) if return_std else mean


class GAMPClassifier(ClassifierMixin, _SparseLinearModel):
    """Bayesian sparse logistic regression; each class against the rest if there are several.

    It takes the arguments of `GAMPRegressor`.

    Attributes:
        coef_, coef_std_, inclusion_probabilities_: (1 or classes, features).
        intercept_, log_evidence_: (1 or classes,).
        classes_: the labels.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """X is (samples, features): an array, a DataFrame or a sparse matrix."""
        X, y = validate_data(self, X, y, **_INPUT)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(
                f"y holds one class, {self.classes_.tolist()[0]!r}; give samples of two or more"
            )
        labels = codes == np.arange(len(self.classes_))[len(self.classes_) == 2 :, None]
        table = Table(X, self.fit_intercept, self.standardize)
        channel = Logistic(EM() if self.fit_intercept else 0.0)
        if not table.varies.any():
            raise ValueError("X has no feature that varies between samples; give at least one")
        result, (x, x_var, support) = self._solved(
            table, table.matrix(X, False), labels * 1.0, channel
        )
        self.coef_, self.coef_std_ = x / table.scale, np.sqrt(x_var) / table.scale
        self.intercept_ = result.params["offset"].numpy(force=True) - self.coef_ @ table.mean
        self.inclusion_probabilities_, self.log_evidence_ = (
            support,
            result.log_evidence.numpy(force=True),
        )
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The posterior mean of each class's log-odds: (samples,) for two classes."""
        _, log_odds = self._linear(X)
        return log_odds[:, 0] if len(self.classes_) == 2 else log_odds

    def predict_proba(self, X: Any) -> np.ndarray:
        """(samples, classes)."""
        log_odds = self.decision_function(X)
        log_odds = np.c_[-log_odds, log_odds] if log_odds.ndim == 1 else log_odds
        return special.softmax(special.log_expit(log_odds), 1)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each sample."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]
