"""The estimators on real tables, beside scikit-learn's cross-validated models."""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import auto_cli
from scipy.io import loadmat
from sklearn import datasets
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from experiments.report import header, row
from torchgamp.estimators import GAMPClassifier, GAMPRegressor

REGRESSORS = {
    "torchgamp": GAMPRegressor(),
    "LassoCV": LassoCV(),
    "RidgeCV": RidgeCV(np.logspace(-2, 5, 30)),
}
CLASSIFIERS = {
    "torchgamp": GAMPClassifier(),
    "L1": LogisticRegressionCV(l1_ratios=[1], solver="liblinear", scoring="neg_log_loss"),
    "L2": LogisticRegressionCV(l1_ratios=[0], scoring="neg_log_loss"),
}


def tables(data: Path | None) -> Iterator[tuple[str, np.ndarray, np.ndarray, bool]]:
    """The name, X and y of each, and whether y holds labels."""
    X, y = datasets.load_diabetes(return_X_y=True)
    X = PolynomialFeatures(2, include_bias=False).fit_transform(StandardScaler().fit_transform(X))
    yield "Diabetes, degree 2", X, y, False
    if data:
        file = np.load(data / "riboflavin.npz")
        yield "Riboflavin", file["X"], file["y"], False
    yield "Breast cancer", *datasets.load_breast_cancer(return_X_y=True), True
    X, y = datasets.load_digits(return_X_y=True)
    yield "Digits, 3 against 8", X[(y == 3) | (y == 8)], y[(y == 3) | (y == 8)], True
    if data:
        file = loadmat(data / "leukemia.mat")
        yield "Leukemia", file["X"] * 1.0, file["Y"].ravel(), True


def genotypes(data: Path, seed: int, draws: int) -> dict[str, tuple[float, float]]:
    """The median relative error of Xb, and the seconds, for three effects that explain 20% of y."""
    X = np.load(data / "genotypes.npz")["X"][:, :200].astype(float)
    X, rng = StandardScaler().fit_transform(X), np.random.default_rng(seed)
    figures: dict[str, list] = {name: [] for name in REGRESSORS}
    for _ in range(draws):
        z = X[:, rng.choice(200, 3, replace=False)] @ rng.normal(size=3)
        y = z + 2 * z.std() * rng.normal(size=len(z))
        for name, model in REGRESSORS.items():
            start = time.perf_counter()
            error = X @ model.fit(X, y).coef_ - z
            figures[name].append((error @ error / (z @ z), time.perf_counter() - start))
    return {name: (np.median(each, 0)[0], np.mean(each, 0)[1]) for name, each in figures.items()}


def report(name: str, measure: str, figures: dict[str, Any]) -> None:
    cells = [f"{score:.3f} in {seconds:.2f} s" for score, seconds in figures.values()]
    row(
        name,
        measure,
        cells[0],
        *[f"{peer}: {cell}" for peer, cell in zip(list(figures)[1:], cells[1:], strict=True)],
    )


def main(data: Path | None = None, seed: int = 0, traits: int = 128) -> None:
    """Print five-fold held-out scores, and the mean time of one fit.

    Args:
        data: a folder with riboflavin.npz, leukemia.mat and genotypes.npz.
        seed: for the folds and the simulated traits.
        traits: how many to simulate on the genotypes.
    """
    warnings.simplefilter("ignore")
    header("Table", "Measure", "torchgamp", "Peer", "Peer")
    for name, X, y, labels in tables(data):
        folds = (StratifiedKFold if labels else KFold)(5, shuffle=True, random_state=seed)
        figures = {}
        for solver, model in (CLASSIFIERS if labels else REGRESSORS).items():
            scoring = "neg_log_loss" if labels else "r2"
            found = cross_validate(
                make_pipeline(StandardScaler(), model), X, y, cv=folds, scoring=scoring
            )
            figures[solver] = found["test_score"].mean() * (-1) ** labels, found["fit_time"].mean()
        report(name, "log-loss" if labels else "R²", figures)
    if data and traits:
        report("Genotypes", "error of Xb", genotypes(data, seed, traits))


if __name__ == "__main__":
    auto_cli(main)
