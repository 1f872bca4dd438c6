import pytest
import torch

import torchgamp as tg
from tests.helpers import problem
from torchgamp.framing import pose
from torchgamp.operators import Dense

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("algorithm", ["gamp", "vamp", "amp"])
def test_cuda_matches_the_cpu(algorithm, dtype):
    p, prior = problem(dtype=dtype), tg.BernoulliGauss(weights=torch.rand(200).numpy())
    options = {"algorithm": algorithm, "max_iter": 10, "tol": 0}
    on_gpu = tg.solve(p.y.cuda(), p.A.cuda(), prior, **options)
    assert on_gpu.x.is_cuda
    assert on_gpu.status.is_cuda
    torch.testing.assert_close(on_gpu.x.cpu(), tg.solve(p.y, p.A, prior, **options).x)


@pytest.mark.parametrize("compile", [False, True])
def test_tf32_costs_no_accuracy(compile, monkeypatch):
    p = problem(64, 250, 500, snr_db=float("inf"))
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    result = tg.solve(p.y.cuda(), p.A.cuda(), compile=compile)
    assert tg.nmse_db(result.x.cpu(), p.x).median() < -100


@pytest.mark.parametrize("kind", [tg.GAMPLayer, tg.VAMPLayer, tg.AMPLayer])
def test_a_layer_can_be_captured_in_a_cuda_graph(kind):
    p, layer = problem(), kind()
    posed = pose(layer, p.y.cuda(), Dense(p.A.cuda()))
    prepared = layer.prepare(posed.problem)
    state, graph = layer.start(prepared, posed.params), torch.cuda.CUDAGraph()
    wanted = layer(state, prepared)
    with torch.cuda.graph(graph):  # which fails on any synchronisation
        captured = layer(state, prepared)
    graph.replay()
    torch.testing.assert_close(captured.x, wanted.x)


def test_gradients_match_the_cpu():
    p = problem(dtype=torch.float64)
    net = tg.Unrolled(tg.Learn(p.A), tg.BernoulliGauss(tg.Learn(0.2)), algorithm="vamp")
    wanted = torch.autograd.grad(net(p.y).square().sum(), list(net.parameters()))
    got = torch.autograd.grad(net.cuda()(p.y.cuda()).square().sum(), list(net.parameters()))
    torch.testing.assert_close(got, wanted, check_device=False)


def test_an_image_matches_the_cpu():
    x = torch.randn(24, 20, dtype=torch.complex128).cumsum(0).cumsum(1)
    A = tg.operators.MRI(torch.rand(24, 20) < 0.6, torch.randn(2, 24, 20, dtype=x.dtype))
    y, options = A(x), {"max_iter": 3, "tol": 0}
    wanted = tg.solve(y, A, tg.ImagePrior(), **options).x
    torch.testing.assert_close(
        tg.solve(y.cuda(), A.cuda(), tg.ImagePrior(), **options).x.cpu(), wanted
    )
