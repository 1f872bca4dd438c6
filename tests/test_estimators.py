import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from torchgamp.estimators import GAMPClassifier, GAMPRegressor, table

pytestmark = pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")


@parametrize_with_checks([GAMPRegressor(), GAMPClassifier()])
def test_scikit_learns_contract(estimator, check):
    check(estimator)


def raw_table(samples, seed=0):
    """Features with units and offsets of their own, one of them constant."""
    rng = np.random.default_rng(seed)
    units = 10.0 ** np.linspace(-3, 3, 30)
    X = (rng.normal(size=(samples, 30)) + 5) * units
    X[:, 7] = 0.1
    coef = np.r_[2, 0, 0, -1, np.zeros(25), 1.5] / units
    return X, X @ coef + 100, coef, rng


def test_regression_finds_the_features_and_an_honest_spread():
    X, z, coef, rng = raw_table(2080)
    y = z + 0.5 * rng.normal(size=len(z))
    model = GAMPRegressor().fit(pd.DataFrame(X[:80]).add_prefix("f"), pd.Series(y[:80]))
    assert np.array_equal(model.inclusion_probabilities_ > 0.5, coef != 0)
    assert (abs(model.coef_ - coef) <= 4 * model.coef_std_).all()
    mean, deviation = model.predict(pd.DataFrame(X[80:]).add_prefix("f"), return_std=True)
    assert np.mean((mean - z[80:]) ** 2) < 0.05
    assert np.mean(((mean - y[80:]) / deviation) ** 2) == pytest.approx(1, abs=0.35)
    assert (
        model.predict(pd.DataFrame(3 * X[:1]).add_prefix("f"), return_std=True)[1]
        > 2 * deviation.mean()
    )


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_plenty_of_data_gives_least_squares(fit_intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4)) + 1
    y = X @ [1, -2, 3, 0.5] + 2 + 0.1 * rng.normal(size=3000)
    got, wanted = (
        kind(fit_intercept=fit_intercept).fit(X, y) for kind in (GAMPRegressor, LinearRegression)
    )
    np.testing.assert_allclose(
        [*got.coef_, got.intercept_], [*wanted.coef_, wanted.intercept_], atol=2e-3
    )


@pytest.mark.parametrize("kind", [GAMPRegressor, GAMPClassifier])
@pytest.mark.parametrize("limit", [0, 2**23])
def test_sparse_input_predicts_as_dense_input_does(kind, limit, monkeypatch):
    monkeypatch.setattr(table, "_MAX_DENSE", limit)
    rng = np.random.default_rng(0)
    X = sparse.random_array((400, 100), density=0.2, rng=rng, format="csr")
    y = X @ np.r_[9, -9, 9, np.zeros(97)] + rng.logistic(size=400) - 1
    y = y if kind is GAMPRegressor else y > 0
    dense, kept = kind().fit(X.toarray(), y), kind().fit(X, y)
    np.testing.assert_allclose(kept.coef_, dense.coef_, atol=0.3)
    np.testing.assert_allclose(kept.intercept_, dense.intercept_, atol=0.1)


def test_probabilities_follow_the_truth_when_one_class_is_rare():
    X, z, coef, rng = raw_table(1500)
    truth = 1 / (1 + np.exp(z.mean() + 3 - z))
    model = GAMPClassifier().fit(X, np.where(rng.random(1500) < truth, "yes", "no"))
    assert np.abs(model.predict_proba(X)[:, 1] - truth).mean() < 0.03
    assert np.array_equal(model.inclusion_probabilities_[0] > 0.5, coef != 0)


@pytest.mark.parametrize(
    ("load", "loss"), [(datasets.load_breast_cancer, 0.096), (datasets.load_wine, 0.12)]
)
def test_held_out_log_loss_on_real_tables(load, loss):
    folds = StratifiedKFold(5, shuffle=True, random_state=1)
    scores = cross_val_score(
        GAMPClassifier(), *load(return_X_y=True), cv=folds, scoring="neg_log_loss"
    )
    assert -scores.mean() < loss


def test_intervals_cover_coefficients_of_similar_size():
    coefficients, covered = np.array([1, 1.2, 1.4]), []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(100, 10))
        model = GAMPRegressor().fit(X, X[:, :3] @ coefficients + rng.normal(size=100))
        covered.append(abs(model.coef_[:3] - coefficients) < 2 * model.coef_std_[:3])
    assert np.mean(covered) > 0.9
