import math

import pytest
import torch
from torch.special import log_ndtr

import torchgamp as tg
from experiments.hard_cases import Case
from tests.helpers import problem, values
from torchgamp.analysis import state_evolution
from torchgamp.matrices import FAMILIES
from torchgamp.problems import support_oracle

EDGES = torch.tensor([-math.inf, -1.0, 0.0, 0.5, math.inf]).double()


def in_bin(y, z):
    low, high = ((EDGES[y.long() + k] - z) / 0.2 for k in (0, 1))
    low, high = torch.minimum(low, -high), torch.minimum(high, -low)
    return log_ndtr(high) + torch.log1p(-torch.exp(log_ndtr(low) - log_ndtr(high)))


def contaminated(y, z):
    return torch.logaddexp(
        *[math.log(p / v**0.5) - (y - z) ** 2 / (2 * v) for p, v in ((0.9, 0.04), (0.1, 9.04))]
    )


def poisson(y, z):
    return y * z - z.exp()


def logistic(y, z):
    return y * z - torch.nn.functional.softplus(z)


CHANNELS = {
    "awgn": (tg.AWGN(0.04), lambda y, z: -((y - z) ** 2) / 0.08, [0.0, 1.0, 2.0, 3.0]),
    "quantized": (tg.Quantized(EDGES[1:-1], 0.04), in_bin, [0.0, 1.0, 2.0, 3.0]),
    "outliers": (tg.Outliers(0.04, 0.1, 9.0), contaminated, [0.0, 1.0, -2.0, 7.0]),
    "poisson": (tg.Likelihood(poisson), poisson, [0.0, 1.0, 20.0, 3000.0]),
    "logistic": (tg.Likelihood(logistic), logistic, [0.0, 1.0, 1.0, 0.0]),
    "closed-form logistic": (
        tg.Logistic(0.5),
        lambda y, z: logistic(y, z + 0.5),
        [0.0, 1.0, 1.0, 0.0],
    ),
}


@pytest.mark.parametrize(
    ("o", "v"), [(0.3, 1.0), (-0.4, 0.01), (-9.0, 0.05), (9.0, 0.1), (0.0, 9.0)]
)
@pytest.mark.parametrize("name", CHANNELS)
def test_float32_matches_numerical_integration_far_into_the_tails(name, o, v):
    channel, log_prob, y = CHANNELS[name]
    y, z = torch.tensor([y]), torch.linspace(-30, 30, 120_001, dtype=torch.float64)[:, None]
    weights = torch.softmax(log_prob(y.double(), z) - (z - o) ** 2 / (2 * v), 0)
    mean = (weights * z).sum(0)
    var = (weights * (z - mean) ** 2).sum(0)

    centre, spread = (
        torch.full((1, 4), o, requires_grad=True),
        torch.full((1, 1), v, requires_grad=True),
    )
    q, u = channel(channel.encode(y), centre, spread, values(channel, torch.float32))
    assert ((o + v * q - mean).abs() < 2e-3 * var.sqrt()).all()
    assert ((v * (1 - v * u) - var).abs() < 5e-3 * var + 1e-6 * v).all()
    assert all(g.isfinite().all() for g in torch.autograd.grad((q + u).sum(), [centre, spread]))


@pytest.mark.parametrize("name", ["quantized", "outliers"])
def test_complex_channels_match_numerical_integration(name):
    channel, y, o, v = CHANNELS[name][0], torch.tensor([[1 + 3j]]), 0.2 - 0.3j, 0.8
    axis = torch.linspace(-6, 6, 1201, dtype=torch.float64)
    z = (axis[:, None] + 1j * axis).flatten()
    if name == "quantized":
        channel = tg.Quantized(EDGES[1:-1], 0.08)  # 0.04 in each part
        log_prob = in_bin(y.real[0], z.real) + in_bin(y.imag[0], z.imag)
    else:
        parts = [math.log(p / s) - (y[0] - z).abs() ** 2 / s for p, s in ((0.9, 0.04), (0.1, 9.04))]
        log_prob = torch.logaddexp(*parts)
    weights = torch.softmax(log_prob - (z - o).abs() ** 2 / v, 0)
    mean = (weights * z).sum()
    q, u = channel(
        channel.encode(y), torch.tensor([[o]]), torch.tensor([[v]]), values(channel, torch.float32)
    )
    assert (o + v * q).item() == pytest.approx(mean.item(), abs=1e-4)
    assert (v * (1 - v * u)).item() == pytest.approx(
        (weights * (z - mean).abs() ** 2).sum().item(), abs=1e-4
    )


def test_two_bits_beat_treating_them_as_awgn():
    p = problem(8, 1000, 500)
    step = p.y.std()
    thresholds = step * torch.tensor([-1.0, 0.0, 1.0])
    bins = torch.bucketize(p.y, thresholds)
    modelled, naive = (
        tg.solve(bins, p.A, channel=tg.Quantized(thresholds)),
        tg.solve(step * (bins - 1.5), p.A),
    )
    assert tg.nmse_db(modelled.x, p.x).median() < tg.nmse_db(naive.x, p.x).median() - 4


def test_one_bit_recovery_follows_state_evolution():
    p, prior = problem(16, 4000, 2000, snr_db=math.inf), tg.BernoulliGauss(0.1, 0.0, 1.0)
    x = tg.solve(p.y > 0, p.A, prior, tg.Quantized([0.0], 1e-8)).x
    # Signs hide the norm, which at finite n varies between signals.
    x = x * p.x.norm(dim=-1, keepdim=True) / x.norm(dim=-1, keepdim=True)
    predicted = state_evolution(prior, tg.Quantized([0.0], 1e-8), 2.0)[-1]
    assert tg.nmse_db(x, p.x).mean().item() == pytest.approx(predicted.item(), abs=1)


def test_em_finds_the_noise_before_a_quantiser():
    p = problem(8, 1000, 500, snr_db=12)
    thresholds = p.y.std() * torch.linspace(-2, 2, 7)
    result = tg.solve(torch.bucketize(p.y, thresholds), p.A, channel=tg.Quantized(thresholds))
    assert (result.params["noise_var"] / p.noise_var).median() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("matrix", ["gaussian", "condition_15", "binary", "complex_gaussian"])
def test_outliers_cost_under_two_decibels(matrix):
    gaps = []
    for seed in range(7):
        dirty, clean = (Case(FAMILIES[matrix], outliers=rate).draw(seed) for rate in (0.05, 0))
        kept = dirty.y == clean.y
        oracle = support_oracle(clean.y[kept], clean.A[kept], clean.x, clean.noise_var)
        x = tg.solve(dirty.y, dirty.A, channel=tg.Outliers(), real=True).x
        gaps.append(tg.nmse_db(x, clean.x) - tg.nmse_db(oracle, clean.x))
    assert torch.stack(gaps).median() < 2


def test_a_gaussian_likelihood_gives_what_awgn_gives():
    p = problem(snr_db=30)
    channels = tg.Likelihood(lambda y, z: -((y - z) ** 2) / 4e-4), tg.AWGN(2e-4)
    prior = tg.BernoulliGauss(0.1, 0.0, 1.0)
    general, exact = (tg.Unrolled(p.A, prior, channel)(p.y) for channel in channels)
    torch.testing.assert_close(general, exact, atol=1e-3, rtol=0)


def test_poisson_counts_through_a_positive_matrix():
    p = Case(FAMILIES["binary"], m=400).draw(0)
    x = 50 * p.x.abs()
    channel = tg.Likelihood(lambda y, z: y * z.log() - z)
    result = tg.solve(torch.poisson(p.A @ x), p.A, tg.SpikeSlab(tg.NonNegative()), channel)
    assert tg.nmse_db(result.x, x) < -17


@pytest.mark.parametrize(("of_y", "of_a"), [(1e12, 1), (1e-12, 1), (1, 1e12), (1, 1e-12)])
def test_scale_does_not_matter_to_a_quantiser(of_y, of_a):
    p, thresholds = problem(m=200), torch.linspace(-1, 1, 15)
    bins = torch.bucketize(p.y, thresholds)
    plain = tg.solve(bins, p.A, channel=tg.Quantized(thresholds))
    scaled = tg.solve(bins, p.A * of_a, channel=tg.Quantized(thresholds * of_y))
    assert tg.nmse_db(scaled.x * (of_a / of_y), plain.x).max() < -60


class Erasures(tg.AWGN):
    def forward(self, y, o, v, params):
        u = (y != 0) / (v + params["noise_var"])
        return (y - o) * u, u


@pytest.mark.parametrize("algorithm", ["auto", "vamp", "sbl"])
def test_the_forward_of_a_subclass_is_never_passed_over(algorithm):
    p = problem(4, 200, 400)
    lossy = p.y * (torch.rand(200) < 0.85)
    result = tg.solve(lossy, p.A, channel=Erasures(3e-5), algorithm=algorithm, damping=0.8)
    assert tg.nmse_db(result.x, p.x).median() < -30


@pytest.mark.parametrize(("o", "v"), [(0.3, 1.0), (-0.4, 0.01), (-4.0, 0.5), (0.0, 9.0)])
@pytest.mark.parametrize("name", CHANNELS)
def test_the_log_normaliser_matches_numerical_integration(name, o, v):
    channel, log_prob, y = CHANNELS[name]
    y, z = torch.tensor([y]).double(), torch.linspace(-30, 30, 120_001).double()[:, None]
    belief = torch.distributions.Normal(o, v**0.5).log_prob(z)
    wanted = (log_prob(y, z) + belief).logsumexp(0) + math.log(60 / 120_000)
    wanted += {
        "awgn": -0.5 * math.log(0.08 * math.pi),
        "outliers": -0.5 * math.log(2 * math.pi),
    }.get(name, 0)
    arguments = channel.encode(y), torch.full_like(y, o), y.new_full((1, 1), v), values(channel)
    torch.testing.assert_close(channel.log_normaliser(*arguments)[0], wanted, atol=5e-3, rtol=1e-4)
    if channel.additive:  # the default, which knows only q and u
        torch.testing.assert_close(
            tg.Channel.log_normaliser(channel, *arguments)[0], wanted, atol=0.05, rtol=0.01
        )
