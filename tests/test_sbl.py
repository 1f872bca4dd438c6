"""Sparse Bayesian learning, and the two ways to do its linear step."""

import pytest
import torch

import torchgamp as tg
from tests.helpers import gap_to_oracle, problem
from torchgamp.layers.linear import Belief, Cholesky, Probing, rotate
from torchgamp.matrices import FAMILIES
from torchgamp.operators import Dense
from torchgamp.operators.cache import Cache
from torchgamp.operators.spectrum import decomposed
from torchgamp.problems import generator_for


@pytest.fixture(params=[0, 2**27], ids=["probing", "cholesky"])
def _each_linear_step(request, monkeypatch):
    monkeypatch.setattr("torchgamp.operators.spectrum._EXACT_WORK", request.param)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(("kind", "slack"), [(Cholesky, 1e-6), (Probing, 0.1)])
def test_the_linear_step_matches_dense_algebra(kind, slack, dtype):
    A = torch.nn.functional.normalize(torch.randn(200, 300, dtype=dtype), dim=0)
    var, noise = (3 * torch.randn(1, 300)).exp().double(), torch.ones(1, 1).double()
    y = torch.randn(1, 200, dtype=dtype)
    step = kind(decomposed(Dense(A), noise, Cache()))
    belief = Belief(torch.zeros(1, 300, dtype=dtype), var, noise)
    memory = step.start(belief)
    for _ in range(8):
        *_, memory = message = step.message(rotate(y, step.spectrum), belief, noise, False, memory)

    covariance = (A * var) @ A.mH + torch.eye(200)
    x = var * (A.mH @ torch.linalg.solve(covariance, y[0]))
    r_var = 1 / (A.mH @ torch.linalg.solve(covariance, A)).diagonal().real - var
    assert tg.nmse_db(message.r * var / (var + message.r_var), x) < -60
    assert (message.r_var / r_var).log().mean().abs() < 2 * slack
    assert step.log_determinant(var, noise).item() == pytest.approx(
        covariance.slogdet()[1].item(), rel=slack
    )


@pytest.mark.usefixtures("_each_linear_step")
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_it_ends_near_the_oracle(dtype):
    p = problem(4, 200, 400, dtype=dtype)
    assert gap_to_oracle(tg.solve(p.y, p.A, algorithm="sbl").x, p) < 3


@pytest.mark.usefixtures("_each_linear_step")
@pytest.mark.parametrize("seed", range(4))
def test_no_iterate_fits_y_worse_than_zero(seed):
    generator = generator_for(seed)
    t = torch.linspace(-1, 1, 60)[:, None]
    A = [
        t ** torch.arange(100),
        torch.exp(-(((t - torch.linspace(-1, 1, 300)) / 0.2) ** 2)),
        FAMILIES["overcomplete_dct"](60, 600, generator)
        * 10 ** torch.randn(600, generator=generator),
        FAMILIES["gaussian"](60, 120, generator) + 30,
    ][seed]
    y = torch.stack([torch.randn(60, generator=generator), A[:, 3] - A[:, 50]])
    history = tg.solve(y, A, algorithm="sbl", tol=0, max_iter=40, history=True).history
    assert tg.nmse_db(history.x @ A.T, y).max() < 0.01


@pytest.mark.usefixtures("_each_linear_step")
def test_it_takes_any_prior_and_channel():
    p = problem(2, 300, 200)
    x, edges = p.x.abs(), torch.linspace(-1, 1, 15)
    bins = torch.bucketize(x @ p.A.T, edges)
    result = tg.solve(
        bins,
        p.A,
        tg.SpikeSlab(tg.NonNegative()),
        tg.Quantized(edges),
        algorithm="sbl",
        tol=0,
        max_iter=30,
    )
    assert tg.nmse_db(result.x, x).max() < -20
    assert result.x.min() >= 0
