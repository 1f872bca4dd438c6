import math

import pytest
import torch

import torchgamp as tg
from tests.helpers import problem
from torchgamp.problems import inclusion_probabilities, profile_weights, synthetic

pytestmark = pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")


def solved(result, x):
    return (tg.nmse_db(result.x, x) < -40).float().mean()


@pytest.mark.parametrize("profile", ["paper", "two_bumps", "decay", "block"])
def test_smooth_recovers_past_the_unweighted_transition(profile):
    p = inclusion_probabilities(profile_weights(profile, 1000), 0.335, "exact")
    y, A, x, _ = synthetic(500, p, 12, math.inf)
    result = tg.solve(y, A, tg.BernoulliGauss(weights=tg.EM(pool=tg.Smooth())))
    assert solved(result, x) > solved(tg.solve(y, A), x) + 0.4
    assert torch.corrcoef(torch.stack([result.params["weights"].mean(0), p]))[0, 1] > 0.9


def test_a_given_width_is_a_gaussian_window_without_its_centre():
    total, points = (
        torch.rand(1, 35).double(),
        torch.cartesian_prod(torch.arange(5.0), torch.arange(7.0)),
    )
    window = torch.exp(-(torch.cdist(points, points).double() ** 2) / 8).fill_diagonal_(0)
    got = tg.Smooth(2.0)(total, torch.ones_like(total), (5, 7))
    torch.testing.assert_close(got, total @ window / window.sum(0), atol=1e-3, rtol=0)


def test_groups_find_block_sparsity_and_variances():
    A, labels = problem(m=190, n=500).A, torch.arange(500) // 25
    x = torch.randn(500) * (labels < 6) * (1 + labels)
    by_group = tg.EM(pool=tg.Groups(labels * 7 - 3))
    result = tg.solve(A @ x, A, tg.BernoulliGauss(mean=0.0, weights=by_group, var=by_group))
    assert solved(result, x) > solved(tg.solve(A @ x, A), x)
    wanted = x.square().reshape(20, 25).mean(1)[:6]
    torch.testing.assert_close(result.params["var"][:150:25], wanted, rtol=0.1, atol=0)


def test_shared_recovers_a_common_support():
    A, support = problem(m=70).A, torch.randperm(200) < 50
    x = torch.randn(16, 200) * support
    result = tg.solve(x @ A.T, A, tg.BernoulliGauss(weights=tg.EM(pool=tg.Shared())))
    assert solved(result, x) == 1
    assert torch.equal(result.params["weights"][0] > 0.5, support)


@pytest.mark.parametrize("pool", [None, tg.Smooth()])
def test_fit_prior_finds_weights_and_variances(pool):
    p, var = 0.1 + 0.8 * profile_weights("paper", 200), torch.linspace(1, 4, 200)
    prior = tg.fit_prior(synthetic(1, p, 2000).x * var.sqrt(), pool)
    assert (prior.weights() - p).abs().mean() < 0.02
    assert (prior.slab.var() / var - 1).abs().mean() < 0.08


def test_labels_must_fit_the_signal():
    with pytest.raises(ValueError, match="one label for each entry"):
        tg.solve(*problem()[:2], tg.BernoulliGauss(weights=tg.EM(pool=tg.Groups([0, 1]))))
