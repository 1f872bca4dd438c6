"""The default algorithm on matrices and signals that break plain GAMP."""

import math

import pytest
import torch

import torchgamp as tg
from experiments.hard_cases import CASES
from tests.helpers import problem
from torchgamp.matrices import FAMILIES
from torchgamp.operators import spectrum
from torchgamp.problems import generator_for, support_oracle

pytestmark = pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")

ALLOWED_GAP = {"condition number 1e4": 12, "column norms spread 100×": 4, "noiseless float32": 45}


def outcomes(name, seeds):
    for p in map(CASES[name].draw, seeds):
        result = tg.solve(p.y, p.A, real=not p.x.is_complex())
        assert result.x.isfinite().all()
        assert result.x_var.isfinite().all()
        yield p, result, tg.nmse_db(result.x, p.x)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.solvable])
def test_hard_cases_end_near_the_oracle(name):
    gaps = [error - tg.nmse_db(support_oracle(*p), p.x) for p, _, error in outcomes(name, range(5))]
    assert torch.stack(gaps).median() < ALLOWED_GAP.get(name, 2)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.solvable])
def test_failure_is_never_confident(name):
    for _, result, error in outcomes(name, range(5)):
        assert error < -10 or not result.converged or result.expected_nmse_db > -20


def test_a_noise_level_given_far_too_low_is_not_trusted():
    p = problem(8, snr_db=5)
    result = tg.solve(p.y, p.A, tg.BernoulliGauss(0.1, 0.0, 1.0), tg.AWGN(1e-8))
    assert (~result.converged | (result.expected_nmse_db > -15)).all()


@pytest.mark.parametrize("matrix", ["gaussian", "condition_100"])
@pytest.mark.parametrize(("of_y", "of_a"), [(1e12, 1), (1e-12, 1), (1, 1e12), (1, 1e-12)])
def test_scale_does_not_matter(matrix, of_y, of_a):
    A, x = FAMILIES[matrix](100, 200, generator_for(0)), problem().x
    y = x @ A.T + 1e-3 * torch.randn(4, 100)
    plain, scaled = tg.solve(y, A), tg.solve(y * of_y, A * of_a)
    assert tg.nmse_db(scaled.x * (of_a / of_y), plain.x).max() < -70
    torch.testing.assert_close(scaled.expected_nmse_db, plain.expected_nmse_db, atol=0.1, rtol=0)


@pytest.fixture
def decompositions(monkeypatch):
    calls, factorise = [], spectrum._factorise
    monkeypatch.setattr(
        spectrum, "_factorise", lambda *a, **k: calls.append(a) or factorise(*a, **k)
    )
    return calls


@pytest.mark.parametrize("matrix", ["gaussian", "dct", "hadamard"])
def test_iid_and_orthogonal_rows_pay_for_no_decomposition(matrix, decompositions):
    A, x = FAMILIES[matrix](256, 512, generator_for(0)), problem(n=512).x
    assert tg.solve(x @ A.T, A).converged.all()
    assert not decompositions


def test_a_decomposition_is_reused_until_the_matrix_changes(decompositions):
    A, x = FAMILIES["condition_100"](100, 200, generator_for(0)).numpy(), problem().x
    for _ in range(2):
        tg.solve(x.numpy() @ A.T, A)
    assert len(decompositions) == 1
    A[:, :5] *= -1
    assert tg.nmse_db(tg.solve(x.numpy() @ A.T, A).x, x).max() < -70


@pytest.mark.parametrize(
    "name", ["condition number 100", "column norms spread 100×", "entries in {0, 1}"]
)
def test_conjugate_gradients_match_the_decomposition(name, monkeypatch, decompositions):
    p = CASES[name].draw(1)
    exact = tg.nmse_db(tg.solve(p.y, p.A).x, p.x)
    decompositions.clear()
    monkeypatch.setattr(spectrum, "_MAX_SIDE", 10)
    assert tg.nmse_db(tg.solve(p.y, p.A.clone()).x, p.x) < exact + 1.5
    assert not decompositions


@pytest.mark.parametrize("variance", ["uniform", "entry"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(("m", "rank"), [(30, 30), (30, 20), (70, 50), (70, 35)])
def test_vamp_with_a_gaussian_prior_is_ridge_regression(m, rank, dtype, variance):
    A = torch.randn(m, rank, dtype=dtype) @ torch.randn(rank, 50, dtype=dtype) / math.sqrt(m * rank)
    y = A @ torch.randn(50, dtype=dtype) + 0.1 * torch.randn(m, dtype=dtype)
    options = {"algorithm": "vamp", "variance": variance, "damping": 0.8, "tol": 0, "max_iter": 100}
    x = tg.solve(y, A, tg.BernoulliGauss(1.0, 0.0, 1.0), tg.AWGN(0.01), **options).x
    assert tg.nmse_db(x, torch.linalg.solve(A.mH @ A + 0.01 * torch.eye(50), A.mH @ y)) < -100


def confidently_wrong(result, x):
    return (tg.nmse_db(result.x, x) > -10) & result.converged & (result.expected_nmse_db < -20)


@pytest.mark.parametrize("dense", [False, True])
def test_empty_rows_do_not_pass_for_measurements(dense):
    A = tg.operators.Mask(torch.rand(256) < 0.45) @ tg.operators.Fourier(256)
    x = problem(16, n=256, density=0.2).x[: 5 if dense else None]  # whose failures are sampled
    result = tg.solve(A(x), A.to_matrix(x) if dense else A, real=True)
    assert tg.nmse_db(result.x, x).median() < -80


@pytest.mark.parametrize("width", [0.7, 1.0, 1.5])
def test_deconvolution(width):
    t, x = torch.arange(200.0), problem(8, density=0.05).x
    A = torch.exp(-(((t[:, None] - t) / width) ** 2) / 2)
    result = tg.solve(x @ A.T + 0.01 * torch.randn(8, 200), A)
    assert tg.nmse_db(result.x, x).median() < -33
    assert not confidently_wrong(result, x).any()


@pytest.mark.parametrize("dense", [False, True])
def test_entries_that_are_not_measured_keep_the_priors_variance(dense):
    p = problem()
    A = tg.operators.as_operator(p.A * (torch.arange(200) < 120))
    A = A if dense else tg.operators.Subsample(torch.arange(120), 200)
    result = tg.solve(A(p.x), A)
    assert tg.nmse_db(result.x[:, :120], p.x[:, :120]).max() < -70
    prior = result.params["tau"] * result.params["var"]
    torch.testing.assert_close(result.x_var[:, 150], prior, rtol=0.4, atol=0)


def test_a_dense_signal_through_a_square_matrix():
    A, x = torch.randn(150, 150).double(), torch.randn(150).double()
    assert tg.nmse_db(tg.solve(A @ x, A, channel=tg.AWGN(0.0)).x, x) < -80


def test_failing_signals_also_end_as_they_would_alone():
    p = problem(10, 60, 120, 0.3, dtype=torch.float64)
    together = tg.solve(p.y, p.A, algorithm="vamp", max_iter=25)
    alone = [tg.solve(y, p.A, algorithm="vamp", max_iter=25).x for y in p.y]
    assert tg.nmse_db(together.x, torch.stack(alone)).max() < -100


@pytest.mark.parametrize("scale", [1e-3, 100])
def test_empty_rows_count_neither_in_the_evidence_nor_in_the_test_for_luck(scale):
    x, keep = scale * problem(1, n=400, density=0.05).x[0], torch.rand(400) < 0.5
    A = tg.operators.Mask(keep) @ tg.operators.DCT(400)
    y = A(x) + 0.003 * scale * torch.randn(400)
    short = tg.solve(y[keep], tg.operators.subsampled_dct(400, keep), algorithm="vamp", tol=1e-4)
    whole = tg.solve(y, A, algorithm="vamp", tol=1e-4)
    assert whole.log_evidence == pytest.approx(short.log_evidence, abs=0.5)
    shrinking = tg.Denoiser(lambda r, sigma: r.sgn() * (r.abs() - 1.3 * sigma).relu())
    assert tg.solve(y, A, shrinking).expected_nmse_db < -25
