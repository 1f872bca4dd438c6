"""Each structured part learns, compiles, and is saved whole."""

import pytest
import torch

import torchgamp as tg
from torchgamp import Learn

WEIGHTS = torch.linspace(0, 1, 12)
PARTS = {
    "calibrated": lambda: [tg.BernoulliGauss(weights=WEIGHTS, support=tg.Calibrated(Learn(0.7)))],
    "chain": lambda: [tg.BernoulliGauss(weights=WEIGHTS, support=tg.Markov(Learn(0.6, True)))],
    "grid": lambda: [tg.BernoulliGauss(Learn(0.3), support=tg.Markov(shape=(3, 4)))],
    "joint": lambda: [tg.BernoulliGauss(weights=WEIGHTS, support=tg.Joint(Learn(0.8)))],
    "joint, EM": lambda: [tg.SpikeSlab(tg.Laplace(), Learn(0.3), support=tg.Joint())],
    "alphabet": lambda: [tg.Alphabet(Learn(tg.problems.qam(4)), Learn(torch.ones(4)))],
    "magnitude": lambda: [None, tg.Magnitude(Learn(0.1))],
}
LAYERS = [{"algorithm": "gamp"}, {"algorithm": "vamp"}, {"algorithm": "vamp", "variance": "entry"}]


def network(name, dtype=torch.float64, **options):
    A = torch.randn(20, 12, dtype=dtype) / 4
    return tg.Unrolled(A, *PARTS[name](), layers=3, **options), torch.rand(2, 3, 20).double()


@pytest.mark.parametrize("name", PARTS)
@pytest.mark.parametrize("options", LAYERS, ids=["gamp", "vamp", "entry"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradients_match_finite_differences(name, options, dtype):
    net, y = network(name, dtype, **options)
    inputs, target = [y.requires_grad_(), *net.parameters()], torch.randn(2, 3, 12)
    directions = [torch.randn_like(t) for t in inputs]
    gradients = torch.autograd.grad((net(y).real * target).sum(), inputs)
    slope = sum((g * d).sum() for g, d in zip(gradients, directions, strict=True))
    losses = []
    with torch.no_grad():
        for step in (1e-7, -2e-7):
            for tensor, direction in zip(inputs, directions, strict=True):
                tensor += step * direction
            losses.append((net(y).real * target).sum())
    assert slope.item() == pytest.approx((losses[0] - losses[1]).item() / 2e-7, rel=1e-3)


@pytest.mark.parametrize("name", PARTS)
def test_it_comes_back_whole(name, tmp_path):
    net, y = network(name)
    with torch.no_grad():
        for parameter in net.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    tg.save(net, tmp_path / "net.pt")
    torch.testing.assert_close(tg.load(tmp_path / "net.pt")(y), net(y), rtol=0, atol=0)


@pytest.mark.parametrize("name", PARTS)
def test_it_reads_no_values_and_is_one_graph(name):
    net, y = network(name)
    torch.compiler.reset()
    net.layer.compile(backend="eager", fullgraph=True)
    assert net(y).isfinite().all()
    assert network(name)[0].to("meta")(y.to("meta")).shape == (2, 3, 12)
