"""Calibrated weights, Markov chains and joint supports."""

import itertools
import math

import pytest
import torch

import torchgamp as tg
from experiments import structured_problems as cases
from tests.helpers import problem, values
from torchgamp.problems import exactly_sparse_signal, generator_for, paper_weights

pytestmark = pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")


def joint(**options):
    return tg.BernoulliGauss(support=tg.Joint(), **options)


def denoised(prior, r, r_var, shape=None):
    """The posterior and the summed log-ratio, for one float64 signal."""
    arguments = r.view(1, -1), torch.full((1, 1), r_var, dtype=torch.float64), values(prior)
    posterior = prior(*arguments, shape)
    return posterior, prior.log_ratio(posterior, *arguments).sum()


def bayes_factors(r, r_var, var):
    half = 1 if r.is_complex() else 0.5
    return half * (r.abs() ** 2 * (1 / r_var - 1 / (r_var + var)) - torch.log1p(var / r_var))


@pytest.mark.parametrize("n", [1, 2, 3, 7, 8, 11])
@pytest.mark.parametrize("persistence", [0.0, 0.6, 0.97])
def test_a_chain_matches_enumeration(n, persistence):
    r, p = torch.randn(n, dtype=torch.float64), torch.rand(n, dtype=torch.float64) * 0.8 + 0.05
    states = torch.tensor(list(itertools.product([0.0, 1.0], repeat=n)), dtype=torch.float64)
    steps = states * p + (1 - states) * (1 - p)
    steps[:, 1:] = (1 - persistence) * steps[:, 1:] + persistence * (states.diff() == 0)
    fits = steps.log().sum(-1) + states @ bayes_factors(r, 0.3, torch.tensor(2.0).double())

    prior = tg.BernoulliGauss(1.0, 0.0, 2.0, p, support=tg.Markov(persistence))
    posterior, log_ratio = denoised(prior, r, 0.3)
    torch.testing.assert_close(posterior.support[0], fits.softmax(0) @ states, atol=1e-7, rtol=0)
    assert log_ratio.item() == pytest.approx(fits.logsumexp(0).item(), abs=1e-6)


def test_a_grid_is_close_to_enumeration():
    r = torch.randn(3, 4, dtype=torch.float64)
    states = torch.tensor(list(itertools.product([0.0, 1.0], repeat=12))).double().view(-1, 3, 4)
    prior = states * 0.3 + (1 - states) * 0.7
    ties = [
        0.7 + 0.3 * (states.diff(dim=d) == 0) / prior.narrow(d, 1, r.shape[d - 1] - 1)
        for d in (1, 2)
    ]
    fits = sum(t.log().sum((1, 2)) for t in (prior, *ties))
    fits = fits + (states * bayes_factors(r, 0.2, torch.tensor(2.0))).sum((1, 2))
    exact = fits.softmax(0) @ states.flatten(1)

    errors = [
        (denoised(tg.BernoulliGauss(0.3, 0.0, 2.0, support=s), r, 0.2, (3, 4))[0].support - exact)
        .abs()
        .mean()
        for s in (tg.Markov(0.3), None)
    ]
    assert errors[0] < min(0.04, errors[1] / 2)


def test_a_long_chain_in_float32_agrees_with_float64():
    r = torch.randn(2, 100_001) * (torch.rand(2, 100_001) < 0.3) * 1e3
    prior = tg.BernoulliGauss(0.1, 0.0, 1.0, support=tg.Markov(1.0))
    supports = [
        prior(r.to(t), torch.ones(1, 1, dtype=t), values(prior, t)).support.float()
        for t in (torch.float32, torch.float64)
    ]
    torch.testing.assert_close(*supports, atol=0.02, rtol=0)


def test_runs_are_recovered_past_the_transition_and_their_length_is_learned():
    A, generator = problem(1, 150, 500).A, generator_for(1)
    x = torch.stack([cases.runs(500, 100, 10, generator) for _ in range(5)])
    result = tg.solve(x @ A.T, A, tg.BernoulliGauss(support=tg.Markov()))
    assert tg.nmse_db(result.x, x).max() < -60
    assert (result.params["persistence"] - (1 - 1 / (10 * 0.8))).abs().max() < 0.03
    assert tg.nmse_db(tg.solve(x @ A.T, A, algorithm="gamp").x, x).min() > -15


def test_a_grid_finds_a_blob_that_rows_alone_would_not():
    A, x = problem(1, 90, 400).A, torch.zeros(20, 20)
    x[2:18, 5:7], x[2:18, 12:14] = torch.randn(2, 16, 2)
    grid, line = (tg.BernoulliGauss(support=tg.Markov(shape=s)) for s in ((20, 20), None))
    assert tg.nmse_db(tg.solve(A @ x.flatten(), A, grid).x, x.flatten()) < -60
    assert tg.nmse_db(tg.solve(A @ x.flatten(), A, line, algorithm="gamp").x, x.flatten()) > -20
    with pytest.raises(ValueError, match="Markov's shape"):
        tg.solve(A[:, 0], A[:, 1:], grid)


@pytest.mark.parametrize("support", [tg.Markov, tg.Calibrated, tg.Joint])
def test_zero_weights_stay_zero(support):
    p, weights = problem(2), torch.rand(200) * (torch.arange(200) % 5 > 0)
    result = tg.solve(p.y, p.A, tg.BernoulliGauss(weights=weights, support=support()))
    assert not result.x[:, ::5].any()
    assert not result.support[:, ::5].any()
    assert result.log_evidence.isfinite().all()


@pytest.mark.parametrize(("power", "trust"), [(1, 1), (4, 0.25), (0.5, 2)])
def test_the_trust_in_weights_is_learned(power, trust):
    weights, generator = paper_weights(2000).clamp_min(1e-6), generator_for(2)
    x, A = exactly_sparse_signal(weights, 500, generator), problem(1, 1000, 2000).A
    prior = tg.BernoulliGauss(weights=weights**power, support=tg.Calibrated())
    assert tg.solve(A @ x, A, prior).params["trust"] == pytest.approx(trust, rel=0.15)


@pytest.mark.parametrize("distort", [lambda w: w**8, lambda w: w.roll(300)])
def test_wrong_weights_still_help_if_they_hold_information(distort):
    weights, A, generator = paper_weights(600), problem(1, 300, 600).A, generator_for(3)
    x = torch.stack([exactly_sparse_signal(weights, 197, generator) for _ in range(5)])
    result = tg.solve(x @ A.T, A, tg.BernoulliGauss(weights=distort(weights)))
    assert tg.nmse_db(result.x, x).median() < -60 < tg.nmse_db(tg.solve(x @ A.T, A).x, x).median()


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("spread", [0.0, 1.5])
def test_joint_matches_quadrature_over_the_power(dtype, spread):
    r, t = torch.randn(3, 5, dtype=dtype), torch.linspace(-6, 6, 2001).double()[:, None, None]
    var = 2 * (spread * t).exp()
    fits = bayes_factors(r, 0.3, var).sum(1, keepdim=True) + (-t * t / 2).log_softmax(0)
    factor, gain = fits.logsumexp(0), var / (var + 0.3)
    support, chances = (factor + math.log(0.2 / 0.8)).sigmoid(), fits.softmax(0)
    mean = support * (chances * gain).sum(0) * r
    square = support * (chances * (gain * 0.3 + (gain * r).abs() ** 2)).sum(0)

    prior = tg.BernoulliGauss(0.2, 0.0, 2.0, support=tg.Joint(spread))
    posterior, log_ratio = denoised(prior, r, 0.3, (3, 5))
    for got, wanted in zip(posterior, (mean, square - mean.abs() ** 2, support), strict=False):
        torch.testing.assert_close(got.view(3, 5), wanted.expand(3, 5), atol=1e-4, rtol=0)
    assert log_ratio.item() == pytest.approx(
        (0.8 + 0.2 * factor.exp()).log().sum().item(), abs=1e-3
    )


def test_weak_devices_are_found_beside_strong_ones():
    y, A, x = cases.activity(100, 5, 35, generator_for(4))
    result = tg.solve(y, A, joint())
    assert cases.equal_error_rate(result.support[0], x[0] != 0) < 0.025
    assert (result.support == result.support[0]).all()
    assert result.params["noise_var"] == pytest.approx(1, rel=0.15)
    assert result.params["spread"] == pytest.approx(math.log(1000) / 12**0.5, rel=0.2)


def test_directions_on_a_fine_grid():
    y, A, x = cases.directions(generator_for(5))
    assert tg.nmse_db(tg.solve(y, A, joint()).x, x, 2) < -27


@pytest.mark.parametrize("maps", [(), (2, 1), (3,), (2, 3)])
@pytest.mark.parametrize("algorithm", ["auto", "gamp", "vamp"])
@pytest.mark.parametrize("real", [False, True])
def test_earlier_dimensions_are_separate_problems(maps, algorithm, real):
    A = torch.randn(*maps, 30, 50, dtype=torch.complex128 if real else torch.float64) * 1e4
    x = torch.randn(2, 3, 50).double() * (torch.rand(2, 1, 50) < 0.15)
    y = (A @ x[..., None].to(A))[..., 0] + 100 * torch.randn(2, 3, 30, dtype=A.dtype)
    options = {"algorithm": algorithm, "real": real, "damping": 0.7}
    result = tg.solve(y, A, joint(), **options)
    alone = tg.solve(y[1], A[1] if len(maps) == 2 else A, joint(), **options)
    assert result.converged.shape == (2,)
    assert tg.nmse_db(result.x, x, 2).max() < -35
    torch.testing.assert_close(result.x[1], alone.x)


def test_joint_takes_operators_and_other_channels():
    A = tg.operators.subsampled_dct((12, 12), 100, signs=True)
    x = torch.randn(4, 12, 12) * (torch.rand(12, 12) < 0.1)
    edges = torch.linspace(-0.6, 0.6, 31)
    result = tg.solve(torch.bucketize(A(x), edges), A, joint(), tg.Quantized(edges))
    assert tg.nmse_db(result.x, x, 3) < -20


def test_joint_needs_vectors():
    with pytest.raises(ValueError, match=r"Joint needs \(\.\.\., vectors, m\)"):
        tg.solve(torch.ones(3), torch.eye(3), joint())


@pytest.mark.parametrize("snapshots", [1, 2, 4])
def test_directions_from_few_snapshots(snapshots):
    A = torch.exp(
        1j * math.pi * torch.arange(12)[:, None] * torch.arange(-89.0, 90).deg2rad().sin()
    )
    x = torch.zeros(8, snapshots, 179, dtype=A.dtype)
    x[..., [40, 95, 120]] = torch.randn(8, snapshots, 3, dtype=A.dtype)
    y = x @ A.T + 0.01 * torch.randn(8, snapshots, 12, dtype=A.dtype)
    assert tg.nmse_db(tg.solve(y, A, joint()).x, x, 2).max() < -40


def test_weights_that_all_but_rule_out_most_entries_lose_nothing():
    A, x = torch.randn(120, 300), torch.randn(40, 300) * (torch.rand(40, 300) < 0.12)
    y, weights = x @ A.T + 0.06 * torch.randn(40, 120), torch.exp(-torch.arange(300) / 20)
    assert tg.nmse_db(tg.solve(y, A, tg.BernoulliGauss(weights=weights)).x, x).max() < -35
