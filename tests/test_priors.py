import math

import pytest
import torch

import torchgamp as tg
from tests.helpers import problem, values
from torchgamp._utils.numerics import abs2


def normal(x, mean, var):
    if x.is_complex():
        return torch.exp(-abs2(x - mean) / var) / (math.pi * var)
    return torch.exp(-((x - mean) ** 2) / (2 * var)) / math.sqrt(2 * math.pi * var)


def laplace(x, mean, scale):
    if x.is_complex():
        return laplace(x.real, mean, scale) * laplace(x.imag, 0, scale)
    return torch.exp(-(x - mean).abs() / scale) / (2 * scale)


SLABS = {
    "gaussian": (lambda: tg.Gaussian(0.4, 1.5), lambda x: normal(x, 0.4, 1.5)),
    "laplace": (lambda: tg.Laplace(0.4, 0.7), lambda x: laplace(x, 0.4, 0.7)),
    "mixture": (
        lambda: tg.GaussianMixture(2, [1.0, 3.0], [-1.0, 0.5], [0.2, 2.0]),
        lambda x: 0.25 * normal(x, -1, 0.2) + 0.75 * normal(x, 0.5, 2.0),
    ),
    "nonnegative": (lambda: tg.NonNegative(1.5), lambda x: 2 * normal(x, 0, 1.5) * (x > 0)),
}
KINDS = [(name, c) for name in SLABS for c in (False, True) if not (c and name == "nonnegative")]


@pytest.mark.parametrize("s", [0.05, 1.0, 30.0])
@pytest.mark.parametrize(("name", "is_complex"), KINDS)
def test_posterior_matches_numerical_integration(name, is_complex, s):
    make, density = SLABS[name]
    weights = torch.tensor([0.0, 0.1, 0.5, 1.0, 0.7]).double()
    prior = tg.SpikeSlab(make(), 1.0, weights)
    r = torch.tensor([[0.3, -2.0, 0.6, -0.1, 3.0]]).double()
    step = 0.02 if is_complex else 1e-4
    x = torch.arange(-12, 12, step, dtype=torch.float64) + step / 2
    if is_complex:
        r, x = r + 1j * r.flip(-1), (x[:, None] + 1j * x).flatten()
    got = prior(r, torch.full((1, 1), s).double(), values(prior))

    slab = weights[:, None] * density(x) * normal(r.T - x, 0, s) * step ** (1 + is_complex)
    total = slab.sum(-1) + (1 - weights) * normal(r[0], 0, s)
    mean = (slab * x).sum(-1) / total
    tolerance = {"atol": 5e-4 if is_complex else 1e-6, "rtol": 0}
    torch.testing.assert_close(got.support[0], slab.sum(-1) / total, **tolerance)
    torch.testing.assert_close(got.mean[0], mean, **tolerance)
    torch.testing.assert_close(
        got.var[0], (slab * abs2(x)).sum(-1) / total - abs2(mean), **tolerance
    )


@pytest.mark.parametrize(("name", "is_complex"), KINDS)
def test_float32_is_accurate_with_finite_gradients_over_18_decades(name, is_complex):
    prior = tg.SpikeSlab(SLABS[name][0](), 1.0, torch.tensor([0.0, 0.3, 1.0]).repeat(5))
    s = torch.logspace(-12, 6, 19)[:, None].requires_grad_()
    r = torch.tensor([0.0, 1e-7, -1.0, 30.0, -3e3]).repeat_interleave(3).expand(19, -1)
    r = (r * (1 + 1j) if is_complex else r.clone()).requires_grad_()
    params = {k: v.clone().requires_grad_() for k, v in values(prior, torch.float32).items()}
    got = prior(r, s, params)
    loss = (got.mean.real + got.var + got.support).sum()
    assert all(g.isfinite().all() for g in torch.autograd.grad(loss, [r, s, *params.values()]))
    assert (got.var >= 0).all()
    assert (got.mean[:, ::3] == 0).all()
    exact = prior(r.to(torch.promote_types(r.dtype, torch.float64)), s.double(), values(prior))
    assert (
        (got.mean - exact.mean).abs() <= 1e-3 * (exact.mean.abs() + exact.var.sqrt()) + 1e-20
    ).all()


def test_reweighting_lets_tau_pass_one_and_truncation_does_not():
    p, weights = problem(density=0.15), torch.full((200,), 0.05)
    weights[0] = 0
    rules = {
        rule: tg.BernoulliGauss(weights=weights, tau_rule=rule) for rule in ("reweight", "truncate")
    }
    x = p.x * (weights > 0)
    free, capped = (tg.solve(x @ p.A.T, p.A, prior) for prior in rules.values())
    torch.testing.assert_close(free.params["tau"] * 0.05, (x != 0).sum(-1) / 199, atol=0.01, rtol=0)
    assert (capped.params["tau"] == 1).all()
    assert (free.support[:, 0] == 0).all()


def test_a_slab_that_fits_recovers_what_the_gaussian_cannot():
    p = problem(8, 200, 400, density=0.35, snr_db=math.inf)
    y = p.x.abs() @ p.A.T
    fitting = tg.solve(
        y, p.A, tg.SpikeSlab(tg.NonNegative()), algorithm="gamp", tol=0, max_iter=150
    )
    plain = tg.solve(y, p.A, tg.BernoulliGauss(mean=0.0), algorithm="gamp", tol=0, max_iter=150)
    assert tg.nmse_db(fitting.x, p.x.abs()).median() < -40 < tg.nmse_db(plain.x, p.x.abs()).median()


def test_em_finds_the_scales_of_a_mixture_and_of_a_laplace_slab():
    p = problem(1, 1200, 2000, density=0.25)
    x = p.x * torch.where(torch.rand(2000) < 0.3, 10, 1)
    prior = tg.SpikeSlab(tg.GaussianMixture(2, mean=0.0))
    found = tg.solve(x @ p.A.T, p.A, prior, tol=0, max_iter=100).params
    assert found["var_0"].item() == pytest.approx(1, rel=0.3)
    assert found["var_1"].item() == pytest.approx(100, rel=0.3)
    assert found["share_1"].item() == pytest.approx(0.3, abs=0.07)
    found = tg.solve(x @ p.A.T, p.A, tg.SpikeSlab(tg.Laplace(mean=0.0))).params
    assert found["scale"].item() == pytest.approx(x[x != 0].abs().mean().item(), rel=0.02)


@pytest.mark.parametrize("algorithm", ["gamp", "vamp"])
def test_a_denoiser_that_is_the_posterior_mean_acts_as_that_prior(algorithm):
    p, prior = problem(8, 500, 1000), tg.BernoulliGauss(0.1, 0.0, 1.0)
    params = values(prior, torch.float32)
    denoiser = tg.Denoiser(lambda r, sigma: prior(r, sigma**2, params).mean)
    with torch.inference_mode():
        neural, exact = (tg.Unrolled(p.A, q, None, 15, algorithm)(p.y) for q in (denoiser, prior))
    assert tg.nmse_db(neural, p.x).median() < tg.nmse_db(exact, p.x).median() + 1


def test_gradients_reach_a_denoiser_that_sees_the_signals_own_shape():
    A, conv = (
        tg.operators.subsampled_dct((1, 8, 8), 40, signs=True),
        torch.nn.Conv2d(1, 1, 3, padding=1),
    )
    tg.Unrolled(A, tg.Denoiser(conv), layers=3)(torch.randn(2, 40)).square().sum().backward()
    assert 0 < conv.weight.grad.norm() < math.inf


@pytest.mark.parametrize(("name", "is_complex"), KINDS)
def test_the_log_ratio_has_the_posterior_as_its_derivatives(name, is_complex):
    prior, s = tg.SpikeSlab(SLABS[name][0](), 0.3), torch.full((1, 1), 0.4).double()
    r = torch.randn(1, 9, dtype=torch.complex128 if is_complex else torch.float64).requires_grad_()
    posterior = prior(r, s, values(prior))
    (slope,) = torch.autograd.grad(prior.log_ratio(posterior, r, s, values(prior)).sum(), r)
    torch.testing.assert_close(slope * s / (1 + is_complex), posterior.mean)


@pytest.mark.parametrize(("name", "is_complex"), KINDS)
def test_a_slabs_components_have_its_moments(name, is_complex):
    slab = SLABS[name][0]()
    share, means, variances = slab.as_components(values(slab), is_complex)
    mean = (share * means).sum()
    wanted_mean, wanted_var = slab.moments(values(slab), is_complex)
    assert abs(mean - wanted_mean) < 0.02
    assert (share * (variances + abs2(means - mean))).sum() / wanted_var == pytest.approx(
        1, abs=0.12
    )
