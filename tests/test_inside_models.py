"""`Unrolled` under the transforms that any module takes."""

import pytest
import torch
from torch import func

import torchgamp as tg
from tests.helpers import problem

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")
ALGORITHMS = ["gamp", "vamp", "sbl"]
Y, A, X, _ = problem(4, 12, 24, 0.2, dtype=torch.float64)


def network(A, algorithm, **options):
    prior = tg.BernoulliGauss(tg.Learn(0.2), 0.0, tg.Learn(1.0))
    return tg.Unrolled(A, prior, None, 2, algorithm, damping=0.9, **options).double()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_vmap_over_signals_and_matrices(algorithm):
    net, matrices = network(A, algorithm), torch.stack([A, 2 * A, A.flip(0), -A])
    torch.testing.assert_close(func.vmap(net)(Y), net(Y))
    torch.testing.assert_close(func.vmap(net)(Y, matrices), net(Y, matrices))


def test_vmap_over_batches_large_enough_for_another_kernel():
    y, A, _, _ = problem(256, 256, 512)
    net = tg.Unrolled(A, layers=2)
    assert tg.nmse_db(func.vmap(net)(y.view(2, 128, -1)).flatten(0, 1), net(y)).max() < -80


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_per_sample_gradients(algorithm):
    net = network(tg.Learn(A), algorithm)
    values = dict(net.named_parameters())
    each = func.vmap(
        func.grad(lambda values, y: func.functional_call(net, values, y).square().sum()), (None, 0)
    )
    wanted = torch.autograd.grad(net(Y[1]).square().sum(), list(values.values()))
    torch.testing.assert_close([g[1] for g in each(values, Y).values()], list(wanted))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_compile_and_export_with_the_matrix_in_the_call(algorithm):
    torch.compiler.reset()
    net = network(None, algorithm)
    for twin in (
        torch.compile(net, fullgraph=True, backend="eager"),
        torch.export.export(net, (Y, A)).module(),
    ):
        torch.testing.assert_close(twin(Y, 2 * A.flip(1)), net(Y, 2 * A.flip(1)))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_second_derivatives_are_right_or_raise(algorithm):
    net, y, matrix = (
        network(None, algorithm),
        Y[:1].clone().requires_grad_(),
        A.clone().requires_grad_(),
    )
    assert torch.autograd.gradgradcheck(lambda y: net(y, A), y, fast_mode=True)
    if algorithm == "gamp":
        assert torch.autograd.gradgradcheck(lambda A: net(Y, A), matrix, fast_mode=True)
        return
    (grad,) = torch.autograd.grad(net(Y, matrix).sum(), matrix, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivatives for A"):
        grad.square().sum().backward()
    with pytest.raises(RuntimeError, match="no second derivatives for A"):
        func.jvp(func.grad(lambda A: net(Y, A).sum()), (A,), (A,))


def test_the_implicit_gradient_refuses_to_be_differentiated():
    y = Y.clone().requires_grad_()
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(network(A, "gamp", gradient="implicit")(y).sum(), y, create_graph=True)


@pytest.mark.parametrize("wrap", [lambda A: A, tg.Learn])
def test_a_parameter_as_the_matrix_stays_tied(wrap):
    shared = torch.nn.Parameter(A.clone())
    net = network(wrap(shared), "vamp")
    net(Y).sum().backward()
    assert any(parameter is shared for parameter in net.parameters())
    assert shared.grad.abs().sum() > 0
    with torch.no_grad():
        shared.mul_(2)
        torch.testing.assert_close(net(Y), net(Y, 2 * A))


@pytest.mark.filterwarnings("ignore:Complex modules")
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("algorithm", ["gamp", "vamp"])
def test_a_cast_to_a_complex_dtype_changes_only_the_precision(algorithm, dtype, tmp_path):
    p = problem(dtype=dtype)
    net = tg.Unrolled(
        p.A,
        tg.BernoulliGauss(tg.Learn(0.1), tg.Learn(p.x[0, 0] + 0.1), 1.0),
        layers=3,
        algorithm=algorithm,
    )
    y = p.y.to(torch.complex128)
    wanted = net(y)
    tg.save(net.to(torch.complex128), tmp_path / "net.pt")
    for twin in (net, tg.load(tmp_path / "net.pt")):
        assert tg.nmse_db(twin(y), wanted).max() < -100


def test_a_residual_denoiser_that_starts_as_the_identity_trains():
    y, A, x, _ = problem(16, 50, 100)
    block = torch.nn.Linear(100, 100)
    torch.nn.init.zeros_(block.weight)
    loss = (
        (tg.Unrolled(A, tg.Denoiser(lambda r: r + block(r)), layers=8, algorithm="vamp")(y) - x)
        .square()
        .mean()
    )
    loss.backward()
    assert loss < 3
    assert block.weight.grad.isfinite().all()


def test_frozen_parameters_load_frozen(tmp_path):
    net = network(tg.Learn(A), "gamp")
    net.A.requires_grad_(False)
    net.prior.tau.requires_grad_(False)
    tg.save(net, tmp_path / "net.pt")
    flags = [
        {k: v.requires_grad for k, v in n.named_parameters()}
        for n in (net, tg.load(tmp_path / "net.pt"))
    ]
    assert flags[0] == flags[1]
    assert sorted(flags[1].values()) == [False, False, True]
