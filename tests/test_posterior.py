"""The posterior and the evidence of `auto`, against going through every support."""

import itertools
import math

import pytest
import torch

import torchgamp as tg
from tests.helpers import problem
from torchgamp.matrices import FAMILIES
from torchgamp.problems import generator_for
from torchgamp.solver.auto import exact as enumeration
from torchgamp.solver.sampling.neighbourhood import local_posterior


def log_density(residual, covariance):
    half = 1 if residual.is_complex() else 0.5
    distance = (residual.conj() @ torch.linalg.solve(covariance, residual)).real
    return -half * (distance + torch.linalg.slogdet(covariance * math.pi / half)[1])


def exact(y, A, p, components, noise):
    """x, x_var, support and log p(y), with one dense Gaussian for each choice of components."""
    options = torch.tensor([(0, 0, 0), *components], dtype=A.dtype)
    terms = []
    for choice in itertools.product(range(len(options)), repeat=A.shape[1]):
        share, mean, var = options[list(choice)].T
        covariance = (A * var) @ A.mH + (noise * torch.ones(len(y))).diag()
        gain = var[:, None] * A.mH @ covariance.inverse()
        prior = torch.where(var != 0, p * share.real, 1 - p).log().sum()
        spread = (var - (gain @ A).diagonal() * var).real
        terms.append(
            (
                prior + log_density(y - A @ mean, covariance),
                mean + gain @ (y - A @ mean),
                spread,
                var != 0,
            )
        )
    log_joint, x, spread, active = map(torch.stack, zip(*terms, strict=True))
    weights = log_joint.softmax(0)
    mean = weights.to(x) @ x
    return (
        mean,
        weights @ (spread + (x - mean).abs() ** 2),
        weights @ active.double(),
        log_joint.logsumexp(0),
    )


def similar_columns(m, n, dtype, seed, noise=0.05):
    generator = generator_for(seed)
    A = torch.randn(m, n, dtype=dtype, generator=generator)
    A[:, 1] = A[:, 0] + 0.1 * A[:, 1]
    y = A[:, 0] - 0.6 * A[:, 3] + noise**0.5 * torch.randn(m, dtype=dtype, generator=generator)
    return y, A


def fields(result):
    return result.x, result.x_var, result.support, result.log_evidence


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(("m", "n"), [(5, 9), (12, 7), (1, 4)])
def test_few_entries_with_fixed_parameters_are_exact(m, n, dtype):
    y, A = similar_columns(m, n, dtype, 0)
    weights, noise = torch.linspace(1, 0, n).double(), torch.linspace(0.02, 0.1, m).double()
    mean = 0.3 + 0.2j if dtype.is_complex else 0.3
    result = tg.solve(
        100 * y, A, tg.BernoulliGauss(1.0, 100 * mean, 2e4, weights), tg.AWGN(1e4 * noise)
    )
    wanted = exact(100 * y, A, weights, [(1, 100 * mean, 2e4)], 1e4 * noise)
    assert result.algorithm == "enumeration"
    torch.testing.assert_close(fields(result), wanted, rtol=1e-8, atol=1e-8)


def test_a_mixture_is_exact_too_and_so_is_its_gradient():
    y, A = similar_columns(4, 5, torch.float64, 1)
    slab = tg.GaussianMixture(2, [1.0, 3.0], [-1.0, 0.5], [0.2, 2.0])

    def solved(y, A, tau):
        return fields(tg.solve(y, A, tg.SpikeSlab(slab, tau), tg.AWGN(0.05)))

    tau = torch.tensor(0.3, dtype=torch.float64)
    torch.testing.assert_close(
        solved(y, A, tau), exact(y, A, tau, [(0.25, -1, 0.2), (0.75, 0.5, 2)], 0.05)
    )
    assert torch.autograd.gradcheck(
        solved, [t.requires_grad_() for t in (y, A, tau)], fast_mode=True
    )


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("seed", range(3))
def test_the_sampler_agrees_with_enumeration(seed, dtype, monkeypatch):
    y, A = similar_columns(7, 14, dtype, seed)
    parts = tg.BernoulliGauss(0.15, 0.2, 1.0), tg.AWGN(0.05)
    wanted = tg.solve(y, A, *parts)
    monkeypatch.setattr(enumeration, "MAX_CASES", 0)
    got = tg.solve(y, A, *parts)
    assert (wanted.algorithm, got.algorithm) == ("enumeration", "sampling")
    assert (got.x - wanted.x).abs().square().sum() < 0.15 * wanted.x_var.sum()
    assert got.x_var.sum() / wanted.x_var.sum() == pytest.approx(1, abs=0.35)
    assert (got.support - wanted.support).abs().max() < 0.2
    assert (got.log_evidence - wanted.log_evidence).abs() < 2


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_the_neighbours_of_one_support_agree_with_enumeration(dtype):
    y, A = similar_columns(30, 8, dtype, 2, 0.2)
    one, p = torch.ones(8).double(), torch.tensor(0.1).double()
    got = local_posterior(
        A / 0.2**0.5, y / 0.2**0.5, torch.tensor([1, 5]), p.logit() * one, 0 * one.to(dtype), one
    )
    x, x_var, support, _ = exact(y, A, p, [(1, 0, 1)], 0.2)
    assert (got.mean - x).abs().square().sum() < 0.01 * x_var.sum()
    assert got.var.sum() / x_var.sum() == pytest.approx(1, abs=0.1)
    torch.testing.assert_close(got.support, support, atol=0.03, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("variance", ["uniform", "entry"])
@pytest.mark.parametrize("algorithm", ["gamp", "vamp"])
def test_the_evidence_of_a_gaussian_prior(algorithm, variance, dtype):
    y, A, _, _ = problem(1, 150, 200, 1.0, 10, dtype=dtype)
    options = {"algorithm": algorithm, "variance": variance, "tol": 1e-8, "damping": 0.8}
    result = tg.solve(1e3 * y[0], A, tg.BernoulliGauss(1.0, 0.0, 1e6), tg.AWGN(2e5), **options)
    wanted = log_density(1e3 * y[0], 1e6 * A @ A.mH + 2e5 * torch.eye(150))
    assert abs(result.log_evidence - wanted) < 6


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("algorithm", ["gamp", "vamp", "sbl"])
def test_at_high_snr_the_evidence_is_that_of_the_true_support(algorithm, dtype):
    y, A, x, noise = problem(1, snr_db=80, dtype=dtype)
    result = tg.solve(
        y[0], A, tg.BernoulliGauss(0.1, 0.0, 1.0), tg.AWGN(noise), algorithm=algorithm
    )
    active, k = A[:, x[0] != 0].to(torch.promote_types(dtype, torch.float64)), x.count_nonzero()
    wanted = log_density(y[0].to(active), active @ active.mH + noise * torch.eye(100))
    assert result.log_evidence == pytest.approx(
        wanted + k * math.log(0.1) + (200 - k) * math.log(0.9), abs=8
    )


def test_the_evidence_prefers_the_model_that_made_the_data():
    weights = tg.problems.paper_weights(400)
    y, A, _, _ = tg.problems.synthetic(200, 0.4 * weights, 4, snr_db=20)
    weighted, flat = (tg.solve(y, A, tg.BernoulliGauss(weights=w)) for w in (weights, None))
    assert (weighted.log_evidence > flat.log_evidence + 20).all()
    dirty = y + 3 * (torch.rand(y.shape) < 0.05)
    assert (
        tg.solve(dirty, A, channel=tg.Outliers()).log_evidence
        > tg.solve(dirty, A).log_evidence + 20
    ).all()


def test_a_real_signal_has_the_evidence_of_the_complex_measurements():
    A = FAMILIES["complex_gaussian"](6, 5, generator_for(0)).to(torch.complex128)
    y = A[:, 0] + 0.3 * torch.randn(6, dtype=A.dtype)
    result = tg.solve(y, A, tg.BernoulliGauss(0.3, 0.0, 1.0), tg.AWGN(0.1), real=True)
    parts = (torch.cat([t.real, t.imag]) for t in (y, A))
    torch.testing.assert_close(
        fields(result), exact(*parts, torch.tensor(0.3).double(), [(1, 0, 1)], 0.05)
    )


CHANNELS = {
    "awgn": lambda y: (y, None),
    "outliers": lambda y: (y, tg.Outliers()),
    "logistic": lambda y: (1.0 * (y > 0), tg.Logistic()),
}


@pytest.mark.parametrize("name", CHANNELS)
def test_sampling_is_repeatable_and_a_batch_equals_its_signals_alone(name):
    _, A = similar_columns(20, 30, torch.float64, 0)
    x = torch.eye(30).double()[[0, 0, 0]] + torch.eye(30)[[3, 7, 20]] * torch.tensor(
        [[0], [1], [-2]]
    )
    A[:, 1] = A[:, 0]
    y, channel = CHANNELS[name](x @ A.T + 0.3 * torch.randn(3, 20))
    together = tg.solve(y, A, channel=channel)
    assert together.algorithm == ["sampling"] * 3
    for i in range(3):
        torch.manual_seed(i)
        alone = fields(tg.solve(y[i], A, channel=channel))
        torch.testing.assert_close(
            alone, tuple(t[i] for t in fields(together)), rtol=1e-6, atol=1e-9
        )


def test_sampling_scales_with_the_data():
    y, A = similar_columns(12, 30, torch.float64, 0)
    plain, scaled = tg.solve(y, A), tg.solve(1e7 * y, 3 * A)
    torch.testing.assert_close(scaled.x * 3e-7, plain.x)
    torch.testing.assert_close(scaled.log_evidence + 12 * math.log(1e7), plain.log_evidence)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("given", [False, True])
def test_the_samplers_gradient_matches_finite_differences(given, dtype):
    y, A = similar_columns(12, 20, dtype, 0)
    var, noise = torch.tensor([1.0, 0.05], dtype=torch.float64)

    def solved(y, A, var, noise):
        result = tg.solve(y, A, *([tg.BernoulliGauss(0.1, 0.0, var), tg.AWGN(noise)] * given))
        assert result.algorithm == "sampling"
        return result.x

    inputs = [t.clone().requires_grad_() for t in (y, A, var, noise)]
    steps, probe = [1e-8 * torch.randn_like(t) for t in inputs], torch.randn(20, dtype=dtype)
    grads = torch.autograd.grad((solved(*inputs) @ probe).real, inputs, materialize_grads=True)
    ends = [
        solved(*[t.detach() + sign * s for t, s in zip(inputs, steps, strict=True)])
        for sign in (1, -1)
    ]
    predicted = sum((g.conj() * s).real.sum() for g, s in zip(grads, steps, strict=True))
    assert predicted.item() == pytest.approx(
        ((ends[0] - ends[1]) @ probe).real.item() / 2, rel=1e-3
    )


def test_the_gradient_for_weights_says_which_twin_gains():
    y, A = similar_columns(12, 20, torch.float64, 0)
    A[:, 1] = A[:, 0]
    weights = torch.full((20,), 0.1, requires_grad=True)
    result = tg.solve(y, A, tg.BernoulliGauss(1.0, 0.0, 1.0, weights), tg.AWGN(0.05))
    (grad,) = torch.autograd.grad(result.x[0], weights)
    assert grad[0] > 1 > -1 > grad[1]


@pytest.mark.parametrize("channel", [None, tg.Outliers()])
def test_the_neighbourhood_has_finite_gradients_and_keeps_zero_weights(channel):
    A = FAMILIES["correlated"](200, 400, generator_for(0)).requires_grad_()
    x, weights = (
        problem(2, n=400).x.index_fill(1, torch.tensor(0), 0),
        torch.arange(400).sign().float(),
    )
    y = (x @ A.T + 0.003 * torch.randn(2, 200)).detach().requires_grad_()
    result = tg.solve(y, A, tg.BernoulliGauss(weights=weights.requires_grad_()), channel)
    assert result.algorithm == ["vamp"] * 2
    assert not result.x[:, 0].any()
    loss = result.x.square().sum() + result.x_var.sum() + result.support.sum()
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(loss, [y, A, weights]))
