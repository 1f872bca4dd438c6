"""Phase retrieval."""

import math

import pytest
import torch

import torchgamp as tg
from experiments.structured_problems import aligned
from tests.helpers import values
from torchgamp.layers import symmetry
from torchgamp.operators.base import stack_parts
from torchgamp.priors import variants
from torchgamp.solver.auto import candidates

pytestmark = pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")
FOLDED = tg.Likelihood(lambda y, z: -((y - z.abs()) ** 2) / 2e-3)


def measured(m, n, dtype=torch.complex64, k=None, batch=4):
    A, x = torch.randn(m, n, dtype=dtype) / m**0.5, torch.randn(batch, n, dtype=dtype)
    x = x * (torch.rand(batch, n).argsort(-1) < (k or n))
    return (x @ A.T).abs(), A, x


def error(result, x):
    return tg.nmse_db(aligned(result.x, x), x)


@pytest.mark.parametrize("o", [0.0, 0.3, -2.0, 0.3 + 0.4j, 2j, 1e-30j])
@pytest.mark.parametrize("v", [2.0, 0.1, 1e-3])
def test_the_channel_matches_quadrature_over_the_phase(o, v):
    is_complex, total = isinstance(o, complex), v + 0.01
    phases = torch.arange(20_000 if is_complex else 2, dtype=torch.float64)
    u = 1.5 * torch.exp(2j * math.pi * phases / len(phases))
    half = 1 if is_complex else 0.5
    fits = -half * ((u - o).abs() ** 2 / total + math.log(math.pi * total / half))
    mean = fits.softmax(0).to(u) @ u
    spread = fits.softmax(0) @ (u - mean).abs() ** 2

    channel, o = tg.Magnitude(0.01), torch.tensor([[o]])
    arguments = 1.5 + 0 * o, o, torch.tensor([[v]]), values(channel, torch.float32)
    q, slope = channel(*arguments)
    assert q.item() == pytest.approx((mean.item() - o.item()) / total, rel=1e-4, abs=1e-6)
    assert slope.item() == pytest.approx((1 - spread.item() / total) / total, rel=1e-3)
    density = fits.logsumexp(0).item() - is_complex * math.log(len(phases))
    assert channel.log_normaliser(*arguments).item() == pytest.approx(density, rel=1e-4)


def test_stacked_parts_have_the_gradient_of_their_log_normaliser():
    channel, y, v = tg.Magnitude(0.1), torch.rand(1, 5).double(), torch.ones(1, 1).double()
    o = stack_parts(torch.randn(1, 5, dtype=torch.complex128)).requires_grad_()
    (slope,) = torch.autograd.grad(channel.log_normaliser(y, o, v, values(channel)).sum(), o)
    torch.testing.assert_close(channel(y, o, v, values(channel))[0], slope)


@pytest.mark.parametrize("algorithm", ["auto", "gamp", "vamp"])
@pytest.mark.parametrize("var", [None, 0.0])
@pytest.mark.parametrize(("m", "dtype"), [(250, torch.float32), (400, torch.complex64)])
def test_a_dense_signal_is_recovered(m, dtype, var, algorithm):
    y, A, x = measured(m, 100, dtype)
    result = tg.solve(y, A, channel=tg.Magnitude(var), algorithm=algorithm, damping=0.8)
    assert error(result, x).max() < -60


@pytest.mark.parametrize("var", [None, 0.0])
def test_a_sparse_signal_needs_fewer_magnitudes_than_it_has_entries(var):
    y, A, x = measured(256, 512, k=10)
    assert error(tg.solve(y, A, channel=tg.Magnitude(var)), x).sort().values[-2] < -60


def test_a_real_image_from_coded_diffraction():
    masks = torch.randn(2, 1, 128, dtype=torch.complex64).sgn()
    A, x = (torch.fft.fft(torch.eye(128)) * masks).flatten(0, 1), torch.rand(128)
    result = tg.solve((A @ x.to(A)).abs(), A, channel=tg.Magnitude(), real=True)
    assert max(error(result, x), result.expected_nmse_db) < -60


def test_the_noise_is_found_and_the_error_is_expected():
    _, A, x = measured(800, 100)
    y = (x @ A.T + 0.03 * torch.randn(4, 800, dtype=A.dtype)).abs()
    result = tg.solve(1e9 * y, 1e9 * A, channel=tg.Magnitude())
    assert result.params["noise_var"].mean() / 1e18 == pytest.approx(9e-4, rel=0.2)
    assert (error(result, x) - result.expected_nmse_db).abs().max() < 2


@pytest.mark.parametrize("var", [None, 0.0])
def test_too_few_magnitudes_are_not_passed_off_as_solved(var):
    y, A, _ = measured(60, 50, batch=3)
    result = tg.solve(y, A, channel=tg.Magnitude(var), max_iter=60)
    assert not (result.converged & (result.expected_nmse_db < -10)).any()


@pytest.mark.parametrize("algorithm", ["auto", "gamp", "vamp"])
def test_a_symmetric_likelihood_leaves_zero(algorithm):
    y, A, x = measured(200, 50, torch.float32, batch=2)
    assert error(tg.solve(y, A, channel=FOLDED, algorithm=algorithm), x).max() < -25


@pytest.mark.parametrize("channel", [FOLDED, tg.Magnitude()])
def test_a_start_is_kept_along_with_its_sign(channel):
    y, A, x = measured(130, 100, torch.float32, batch=2)
    for truth in (x, -x):
        result = tg.solve(y, A, channel=channel, start=truth + 0.05 * torch.randn_like(x))
        assert tg.nmse_db(result.x, truth).max() < -25


@pytest.mark.parametrize(
    ("module", "name", "off"),
    [
        (candidates, "RESTARTS", 1),
        (variants, "MAGNITUDES_PER_ENTRY", 1),
        (symmetry, "OVERLAP", 1e-9),
    ],
)
def test_each_threshold_solves_more(module, name, off, monkeypatch):
    y, A, x = measured(200, 400, k=10, batch=8)
    with_it = (error(tg.solve(y, A, channel=tg.Magnitude(), max_iter=60), x) < -20).sum()
    monkeypatch.setattr(module, name, off)
    assert with_it > (error(tg.solve(y, A, channel=tg.Magnitude(), max_iter=60), x) < -20).sum()


@pytest.mark.parametrize(("y", "message"), [([1, -1], "negative"), ([1, 1j], r"y\.abs\(\)")])
def test_bad_input_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        tg.solve(y, torch.eye(2), channel=tg.Magnitude())


def test_a_start_settles_the_phase_of_a_sparse_signal():
    y, A, x = measured(150, 300, k=5, batch=2)
    assert tg.nmse_db(tg.solve(y, A, channel=tg.Magnitude(), start=0.9 * x).x, x).max() < -40


def test_a_prior_with_a_mean_settles_the_sign():
    A, x = torch.randn(200, 100), torch.rand(8, 100)
    result = tg.solve(
        (x @ A.T).abs(), A, tg.SpikeSlab(tg.NonNegative()), tg.Magnitude(), algorithm="vamp"
    )
    assert tg.nmse_db(result.x, x).max() < -60


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_rows_of_very_different_gains(dtype):
    _, A, x = measured(400, 64, dtype)
    A = A * 100 ** torch.rand(400, 1)
    assert error(tg.solve((x @ A.T).abs(), A, channel=tg.Magnitude()), x).max() < -60


@pytest.mark.parametrize("size", [0.01, 3.0])
def test_a_start_of_any_size_settles_the_sign(size):
    y, A, x = measured(300, 64, torch.float32, batch=8)
    assert tg.nmse_db(tg.solve(y, A, channel=tg.Magnitude(), start=size * x).x, x).max() < -60


def test_loud_noise_converges():
    _, A, x = measured(400, 64, batch=8)
    y = (x @ A.T + 0.12 * torch.randn(8, 400, dtype=A.dtype)).abs()
    assert tg.solve(y, A, channel=tg.Magnitude()).converged.all()


def test_no_vector_of_a_joint_signal_is_left_with_wrong_signs():
    A, x = torch.randn(150, 300), torch.randn(20, 4, 300) * (torch.arange(300) < 8)
    result = tg.solve((x @ A.T).abs(), A, tg.BernoulliGauss(support=tg.Joint()), tg.Magnitude())
    assert error(result, x).max() < -60
