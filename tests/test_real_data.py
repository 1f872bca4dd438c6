"""The default `solve` on the kinds of data that people bring, each with several seeds."""

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn import datasets

import torchgamp as tg
from experiments.hard_cases import CASES
from experiments.suite_problems import PRIORS, draw
from torchgamp.matrices import FAMILIES
from torchgamp.problems import generator_for, support_oracle
from torchgamp.solver.auto import matrix

pytestmark = pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")


@pytest.fixture(params=[11, 12])
def rng(request):
    return np.random.default_rng(request.param)


def circular(rng, *shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / 2**0.5


@pytest.mark.parametrize("large", [1e3, 1e6])
@pytest.mark.parametrize("kind", ["gaussian", "complex", "binary", "dct"])
def test_one_large_entry_does_not_erase_the_rest(kind, large, rng):
    A = FAMILIES["complex_gaussian" if kind == "complex" else kind](
        200, 400, generator_for(1)
    ).numpy()
    x = np.r_[large, rng.normal(size=20), np.zeros(379)]
    y = A @ x + 0.003 * rng.normal(size=200) * np.linalg.norm(A[:, 1])
    assert tg.nmse_db(tg.solve(y, A).x[1:], x[1:]) < (-33 if kind == "binary" else -43)


def test_a_large_entry_behind_an_operator_too_large_to_form(rng):
    A = tg.operators.subsampled_dct(2**13, 2**12, signs=True)
    x = torch.tensor(np.r_[1e5, rng.normal(size=2**13 - 1) * (rng.random(2**13 - 1) < 0.05)])
    assert tg.nmse_db(tg.solve(A(x) + 0.003 * torch.randn(2**12), A).x[1:], x[1:]) < -42


@pytest.mark.parametrize("rows", [442, 60, 35])
def test_raw_features_and_a_column_of_ones(rows):
    X, y = (t[:rows] for t in datasets.load_diabetes(return_X_y=True, scaled=False))
    A = np.c_[X, np.ones(rows)]
    assert np.mean((A @ tg.solve(y, A).x.numpy() - y) ** 2) < (0.5 if rows > 100 else 0.8) * y.var()


@pytest.mark.parametrize(
    ("prior", "channel"),
    [
        (None, None),
        (tg.BernoulliGauss(0.02, 0.0, 1.0), tg.AWGN(0.01)),
        (tg.SpikeSlab(tg.Laplace(0.0, 1.0)), None),
        (tg.SpikeSlab(tg.NonNegative()), tg.Outliers()),
        (tg.SpikeSlab(tg.GaussianMixture()), tg.Likelihood(lambda y, z: -50 * (y - z) ** 2)),
        (tg.BernoulliGauss(weights=tg.EM(pool=tg.Smooth())), None),
    ],
)
def test_twins_share_the_support_and_admit_the_error(prior, channel, rng):
    A, x = rng.normal(size=(60, 120)), np.zeros(120)
    A[:, 1], x[[0, 40, 80, 100]] = A[:, 0], (2, 1, 0.5, 1)
    result = tg.solve(A @ x + 0.1 * rng.normal(size=60), A, prior, channel)
    assert (result.support[:2] - 0.5).abs().max() < 0.25
    assert result.expected_nmse_db > -10
    assert (result.x[:2].sum() - 2).abs() < 0.1


@pytest.mark.parametrize("kind", ["dense", "complex", "not formed"])
def test_twins_among_too_many_entries_to_sample(kind, rng, monkeypatch):
    A = circular(rng, 500, 1000) if kind == "complex" else rng.normal(size=(500, 1000))
    x = np.r_[2, 0, rng.normal(size=180), np.zeros(818)]
    A[:, 1] = -A[:, 0]
    if kind == "not formed":
        monkeypatch.setattr(matrix, "MAX_STORED", 0)
    result = tg.solve(A @ x + 0.1 * rng.normal(size=500), A)
    # Both may be active, and the fitted mean of the slab leans a little towards one sign.
    assert result.support[:2].tolist() == pytest.approx([0.6, 0.6], abs=0.22)
    assert result.x_var[:2].sqrt().tolist() == pytest.approx([1, 1], abs=0.35)
    assert tg.nmse_db(result.x[2:], x[2:]) < -38


@pytest.mark.parametrize("levels", [3, 4])
def test_one_hot_factors(levels, rng):
    A = np.hstack([np.eye(levels)[rng.integers(levels, size=200)] for _ in range(10)])
    x = np.zeros(10 * levels)
    x[[0, 5, 10, 15, 20]] = 1, -2, 1.5, 1, -1
    result = tg.solve(A @ x + 0.01 * rng.normal(size=200), A)
    assert tg.nmse_db(result.x, x) < max(-40, result.expected_nmse_db + 10)
    assert tg.nmse_db(result.x, x) < -20


@pytest.mark.parametrize(("m", "n", "k"), [(30, 60, 4), (100, 200, 8), (500, 1000, 150)])
def test_features_in_different_units(m, n, k, rng):
    A, x = rng.normal(size=(m, n)), np.r_[rng.choice([-1, 1], k), np.zeros(n - k)]
    units = 10 ** rng.uniform(-3, 3, n)
    assert (
        tg.nmse_db(tg.solve(A @ x + 0.03 * rng.normal(size=m), A * units).x.numpy() * units, x)
        < -38
    )


def test_pure_noise_earns_no_certainty(rng):
    result = tg.solve(rng.normal(size=(20, 300)), rng.normal(size=(300, 5)))
    assert (result.support.amax(-1) > 0.95).sum() <= 1


@pytest.mark.parametrize("is_complex", [False, True])
def test_few_exact_measurements_have_one_sparsest_explanation(is_complex, rng):
    A = circular(rng, 12, 60) if is_complex else rng.normal(size=(12, 60))
    x = np.stack(
        [rng.permutation(np.r_[rng.uniform(2, 8, 3) * [1, 1, -1], np.zeros(57)]) for _ in range(10)]
    )
    assert (tg.nmse_db(tg.solve(x @ A.T, A).x, x) < -60).sum() >= 8


def test_tones_on_a_fine_grid(rng):
    A, x = (
        np.exp(2j * np.pi * np.outer(np.arange(32), np.arange(256)) / 256),
        np.zeros((3, 256), complex),
    )
    x[:, [40, 90, 200]] = np.exp(2j * np.pi * rng.random((3, 3)))
    result = tg.solve(x @ A.T + 0.1 * circular(rng, 3, 32), A)
    assert tg.nmse_db(result.x.numpy() @ A.T, x @ A.T).max() < -27


def test_steps_as_a_cumulative_sum(rng):
    C, P, jumps = np.tril(np.ones((256, 256))), rng.normal(size=(48, 256)), np.zeros(256)
    jumps[rng.choice(256, 6, replace=False)] = rng.uniform(2, 5, 6) * rng.choice([-1, 1], 6)
    y = P @ C @ jumps
    result = tg.solve(y + 0.01 * y.std() * rng.normal(size=48), P @ C)
    assert tg.nmse_db(C @ result.x.numpy(), C @ jumps) < -28


def test_correlated_columns_end_near_the_oracle_without_sampling(rng):
    A = FAMILIES["correlated"](500, 1000, generator_for(rng.integers(99)))
    x = torch.tensor(rng.normal(size=1000) * (rng.random(1000) < 0.1)).float()
    y = A @ x + 0.004 * torch.randn(500)
    result = tg.solve(y, A)
    assert result.algorithm == "vamp"
    assert tg.nmse_db(result.x, x) < tg.nmse_db(support_oracle(y, A, x, 0.004**2), x) + 3


@pytest.mark.parametrize("width", [2, 6])
def test_a_blur_too_large_to_form_fits_y_and_admits_its_error(width, rng, monkeypatch):
    monkeypatch.setattr(matrix, "MAX_FORMED", 0)
    offsets = np.arange(-4 * width, 4 * width + 1)
    A = sparse.diags_array(
        list(np.exp(-0.5 * (offsets / width) ** 2)), offsets=offsets, shape=(1200, 1200)
    )
    x = rng.normal(size=1200) * (rng.random(1200) < 0.02)
    result = tg.solve(A @ x + 0.01 * rng.normal(size=1200), sparse.linalg.aslinearoperator(A))
    assert result.algorithm == "sbl"
    assert tg.nmse_db(A @ result.x.numpy(), A @ x) < -30
    assert (
        tg.nmse_db(result.x, x) < max(result.expected_nmse_db + 10, -10)
        or result.expected_nmse_db > -20
    )


@pytest.mark.parametrize("seed", [11, 12])
def test_misleading_weights_do_not_lose_an_easy_problem(seed):
    w = tg.problems.paper_weights(600)
    y, A, x, _ = tg.problems.synthetic(300, 0.7 * w, batch=6, seed=seed)
    misled = tg.solve(y, A, tg.BernoulliGauss(weights=(1.0001 - w).clamp(max=1)))
    assert tg.nmse_db(misled.x, x).median() < tg.nmse_db(tg.solve(y, A).x, x).median() + 1


def test_a_weight_of_zero_stays_zero_in_the_sampler(rng):
    A, weights = rng.normal(size=(10, 30)), np.r_[0, np.ones(29)]
    result = tg.solve(A[:, 0] + A[:, 1], A, tg.BernoulliGauss(weights=weights))
    assert result.algorithm == "sampling"
    assert result.x[0] == result.support[0] == 0


def test_rows_that_were_copied_with_their_noise_are_no_news(rng):
    A, x = rng.normal(size=(16, 40)), np.r_[3, 0, 2, np.zeros(37)]
    A[:, 1] = A[:, 0]
    y = A @ x + 0.1 * rng.normal(size=16)
    result = tg.solve(np.tile(y, 3), np.tile(A, (3, 1)))
    assert 0.002 < result.params["noise_var"] < 0.05


@pytest.mark.parametrize("algorithm", ["auto", "gamp", "vamp"])
def test_a_prior_that_allows_no_entry_has_the_evidence_of_noise(algorithm, rng):
    y, A = (
        torch.tensor(rng.normal(size=60)).float(),
        torch.tensor(rng.normal(size=(60, 120))).float(),
    )
    result = tg.solve(y, A, tg.BernoulliGauss(0.0, 0.0, 1.0), tg.AWGN(1.0), algorithm=algorithm)
    assert result.converged
    assert not result.x.any()
    exact = torch.distributions.Normal(0.0, 1.0).log_prob(y).sum()
    assert result.log_evidence.item() == pytest.approx(exact.item(), abs=0.1)


@pytest.mark.parametrize("seed", [2002, 2004, 2012])
def test_many_entries_of_an_overcomplete_dictionary(seed):
    p = CASES["2× overcomplete DCT"].draw(seed)
    assert tg.nmse_db(tg.solve(p.y, p.A).x, p.x) < -40


def test_sampling_error_stays_off_short_columns():
    """Their rare large values would not average out in the few samples that are drawn."""
    _, y, A, x, _ = draw(1, 599)
    result = tg.solve(y, A)
    assert result.algorithm == "sampling"
    assert tg.nmse_db(result.x, x) < -32


def test_a_dense_x_is_not_handed_to_the_sampler():
    p = CASES["dense x, condition number 100"].draw(2)
    assert tg.nmse_db(tg.solve(p.y, p.A).x, p.x) < -2


@pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")
def test_a_chain_that_overflows_leaves_the_result_finite():
    about, y, A, _, channel = draw(1, 1430)
    result = tg.solve(y, A, PRIORS[about.prior](), channel)
    assert result.algorithm == "sampling"
    assert (result.x + result.x_var).isfinite().all()
