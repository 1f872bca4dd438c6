"""Parameters belong to their part, and nothing about them is guessed."""

import numpy as np
import pytest
import torch

import torchgamp as tg
from tests.helpers import gap_to_oracle, problem
from torchgamp.matrices import FAMILIES
from torchgamp.parameters import Domain, Role, slot
from torchgamp.problems import generator_for


class Noise(tg.Channel):
    """Its parameter has the same name as the slab's."""

    def __init__(self, var):
        super().__init__()
        self.var = slot(Role("var", Domain.POSITIVE, power=2, of_measurements=True), var)

    def forward(self, y, o, v, params):
        u = 1 / (v + params["var"])
        return (y - o) * u, u


def test_two_parts_may_use_one_name():
    p = problem()
    result = tg.solve(p.y, p.A, channel=Noise(1.0), params={"channel.var": p.noise_var})
    assert gap_to_oracle(result.x, p) < 1
    torch.testing.assert_close(result.params["channel.var"], p.noise_var)
    assert result.params["var"].min() > 0.3
    net = tg.Unrolled(p.A, tg.BernoulliGauss(var=tg.Learn(2.0)), Noise(tg.Learn(0.5)))
    assert {name: value.item() for name, value in net.learned().items()} == {
        "var": 2,
        "channel.var": 0.5,
    }


class Neighbours(tg.Support):
    """Counts how often each pair of states stands side by side."""

    def __init__(self, pairs=None):
        super().__init__()
        self.pairs = slot(Role("pairs", Domain.PROBABILITY, shape=(2, 2)), pairs)

    def start(self, params, like):
        return {"pairs": like.new_full((1, 2, 2), 0.25)} | params

    def forward(self, evidence, log_odds, params, shape):
        return (evidence + log_odds + params["pairs"][:, 1, 1:] - 0.25).sigmoid()

    def update(self, found, params, em):
        support = found.support.probability
        states = torch.stack([1 - support, support], 1)
        pairs = states[..., 1:] @ states[..., :-1].mT / (support.shape[-1] - 1)
        return {"pairs": pairs} if "pairs" in em else {}


def test_a_parameter_may_have_a_shape_of_its_own():
    p, prior = problem(6), tg.BernoulliGauss(support=Neighbours())
    result = tg.solve(p.y.view(2, 3, -1), p.A, prior, history=True)
    wanted = ((p.x[:, 1:] == 0) & (p.x[:, :-1] == 0)).float().mean(-1)
    torch.testing.assert_close(
        result.params["pairs"][..., 0, 0].flatten(), wanted, atol=0.02, rtol=0
    )
    assert result.history.params["pairs"].shape[1:] == (2, 3, 2, 2)
    assert tg.solve(p.y.view(2, 3, -1), p.A, prior, start=result).converged.all()
    net = tg.Unrolled(
        p.A, tg.BernoulliGauss(support=Neighbours(tg.Learn(torch.full((2, 2), 0.25), True)))
    )
    assert torch.autograd.grad(net(p.y).sum(), list(net.parameters()))[0][:, 1, 1].all()
    with pytest.raises(ValueError, match=r"pairs has shape \(4,\), but must be \(2, 2\)"):
        tg.solve(p.y, p.A, prior, params={"pairs": torch.full((4,), 0.25)})


def test_a_vector_that_fits_two_ways_is_refused_unless_both_agree():
    p, var = problem(40, 40, 60), torch.logspace(-6, -3, 40)
    with pytest.raises(
        ValueError, match=r"noise_var\[..., None\] for each signal, or noise_var\[None\]"
    ):
        tg.solve(p.y, p.A, channel=tg.AWGN(var))
    options = {"algorithm": "gamp", "tol": 0, "max_iter": 2}
    for given, shape in (
        (var[:, None], (40,)),
        (var[None], (40, 40)),
        (var[:1].repeat(40), (40, 40)),
    ):
        assert (
            tg.solve(p.y, p.A, channel=tg.AWGN(given), **options).params["noise_var"].shape == shape
        )


def test_a_masked_array_is_refused():
    p = problem(1)
    with pytest.raises(ValueError, match="y is a masked array"):
        tg.solve(np.ma.masked_less(p.y.numpy(), 0), p.A)
    assert tg.solve(np.ma.array(p.y.numpy()), p.A).converged


@pytest.mark.parametrize("algorithm", ["gamp", "vamp", "sbl", "amp"])
def test_damping_for_each_entry(algorithm):
    p, options = problem(), {"algorithm": algorithm, "tol": 0, "max_iter": 6}
    even, uniform = (
        tg.solve(p.y, p.A, damping=d, **options).x for d in (torch.full((200,), 0.8), 0.8)
    )
    assert tg.nmse_db(even, uniform).max() < -70
    varied = tg.solve(p.y, p.A, damping=torch.linspace(0.7, 0.9, 200), **options).x
    assert -120 < tg.nmse_db(varied, uniform).max() < -15


@pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")
@pytest.mark.parametrize("damping", [0.005, 0.02, 0.1])
@pytest.mark.parametrize("algorithm", ["auto", "gamp", "vamp", "sbl", "amp"])
def test_heavy_damping_is_not_taken_for_convergence(algorithm, damping):
    p = problem(2)
    result = tg.solve(p.y, p.A, algorithm=algorithm, damping=damping)
    assert (~result.converged | (tg.nmse_db(result.x, p.x) < -25)).all()


def test_a_warm_start_reaches_every_algorithm():
    A = torch.stack(
        [FAMILIES[name](150, 300, generator_for(0)) for name in ("gaussian", "condition_100")]
    )
    y = (A @ problem(2, n=300).x[..., None])[..., 0] + 1e-3 * torch.randn(2, 150)
    cold = tg.solve(y, A)
    assert cold.algorithm == ["gamp", "vamp"]
    assert (tg.solve(y, A, start=cold).iterations < 0.7 * cold.iterations).all()


def test_a_layer_as_the_algorithm():
    p = problem()
    layer = tg.VAMPLayer(tg.BernoulliGauss(mean=0.0), damping=0.7)
    named = tg.solve(
        p.y, p.A, tg.BernoulliGauss(mean=0.0), algorithm="vamp", damping=0.7, tol=0, max_iter=6
    )
    torch.testing.assert_close(tg.solve(p.y, p.A, algorithm=layer, tol=0, max_iter=6).x, named.x)
    torch.testing.assert_close(tg.Unrolled(p.A, layers=6, algorithm=layer)(p.y), named.x)
    with pytest.raises(ValueError, match="give prior to the layer"):
        tg.solve(p.y, p.A, tg.BernoulliGauss(), algorithm=layer)


def test_a_function_of_real_signals_gets_a_real_x():
    keep, x = torch.randperm(101)[:45], problem(1).x[0] * (torch.rand(200) < 0.5)

    def adjoint(y):
        return torch.fft.ifft(y.new_zeros(len(y), 200).index_copy(-1, keep, y), norm="ortho").real

    A = tg.operators.Functions(
        lambda x: torch.fft.rfft(x, norm="ortho")[:, keep], adjoint, 200, 45, is_complex=True
    )
    assert tg.nmse_db(tg.solve(A(x), A, real=True).x, x) < -60
    with pytest.raises(ValueError, match="real=True"):
        tg.solve(A(x), A)


def test_a_prior_may_return_one_variance_for_all_entries():
    class Normal(tg.Prior):
        scalable = False

        def moments(self, params, energy, is_complex):
            return torch.zeros_like(energy), torch.ones_like(energy)

        def forward(self, r, r_var, params, shape=None):
            gain = 1 / (1 + r_var)
            return tg.priors.Posterior(gain * r, gain * r_var, torch.ones_like(r))

    A, y = torch.randn(80, 30), torch.randn(80)
    ridge = torch.linalg.solve(A.T @ A + torch.eye(30), A.T @ y)
    assert tg.nmse_db(tg.solve(y, A, Normal(), tg.AWGN(1.0)).x, ridge) < -20
