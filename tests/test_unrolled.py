import copy
import functools
import math
import pickle

import numpy as np
import pytest
import torch
from torch.func import functional_call

import torchgamp as tg
from tests.helpers import problem
from torchgamp.solver import compiled

KINDS = [
    ("gamp", "uniform"),
    ("gamp", "entry"),
    ("vamp", "uniform"),
    ("vamp", "entry"),
    ("sbl", "uniform"),
    ("amp", "uniform"),
]


def learnable(A, algorithm="gamp", layers=3, per_layer=True, **options):
    mean = 0.1 + 0.1j if A.is_complex() else 0.1
    weights = tg.Learn(torch.linspace(0, 1, A.shape[-1]))
    prior = tg.BernoulliGauss(tg.Learn(0.3), tg.Learn(mean), tg.Learn(1.0, per_layer), weights)
    corrections = {name: tg.Learn(0.9, per_layer) for name in ("damping", "step", "inflation")}
    return tg.Unrolled(
        A, prior, tg.AWGN(tg.Learn(1e-2)), layers, algorithm, **corrections | options
    )


def gradients(net, y):
    y = y.clone().requires_grad_()
    return torch.autograd.grad((net(y) - 0.1).abs().square().sum(), [y, *net.parameters()])


@pytest.mark.parametrize(("algorithm", "variance"), KINDS)
def test_untrained_equals_solve(algorithm, variance):
    p = problem(dtype=torch.float64)
    prior, options = (
        tg.BernoulliGauss(tau=tg.Learn(0.2, True)),
        {"variance": variance, "damping": 0.9},
    )
    net = tg.Unrolled(p.A, prior, None, 7, algorithm, **options)
    wanted = tg.solve(
        p.y, p.A, prior, algorithm=algorithm, max_iter=7, tol=0, history=True, **options
    )
    torch.testing.assert_close(net(p.y), wanted.x)
    torch.testing.assert_close(tuple(net.posterior(p.y, every_layer=True)), tuple(wanted.history))
    assert net.learned()["tau"].shape == (7,)


@pytest.mark.parametrize("mode", ["learn", "em"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(("algorithm", "variance"), KINDS)
def test_gradcheck_for_every_parameter_and_y_and_the_matrix(algorithm, variance, dtype, mode):
    y, A, _, _ = problem(2, 8, 12, 0.3, 20, dtype=dtype)
    net = learnable(A, algorithm, variance=variance)
    if mode == "em":
        net = tg.Unrolled(A, None, None, 3, algorithm, variance=variance)
    names = dict(net.named_parameters())

    def run(y, A, *raw):
        return functional_call(net, dict(zip(names, raw, strict=True)), (y, A))

    inputs = [t.detach().clone().requires_grad_() for t in (y, A, *names.values())]
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("channel", [tg.AWGN, tg.Outliers])
@pytest.mark.parametrize("shape", [(8, 12), (12, 8)])
def test_gradient_for_a_matrix_with_repeated_singular_values(shape, channel):
    A = torch.nn.init.orthogonal_(torch.empty(shape).double()).requires_grad_()
    y, net = torch.randn(2, shape[0]).double(), tg.Unrolled(None, None, channel(), 3, "vamp")
    assert torch.autograd.gradcheck(lambda A: net(y, A), A, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("algorithm", ["gamp", "vamp"])
def test_implicit_and_checkpointed_gradients_match_long_unrolling(algorithm, dtype):
    p = problem(2, 60, 80, snr_db=20, dtype=dtype)
    prior = tg.BernoulliGauss(tau=tg.Learn(0.1), weights=tg.Learn(torch.full((80,), 0.9)))
    wanted, *others = (
        gradients(
            tg.Unrolled(tg.Learn(p.A), prior, None, 250, algorithm, damping=0.8, gradient=way), p.y
        )
        for way in ("backprop", "checkpoint", "implicit")
    )
    for got in others:
        torch.testing.assert_close(got, wanted, rtol=1e-5, atol=1e-7)


def test_memory_of_each_way_to_the_gradient():
    p = problem()

    def saved(way, layers):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel()) or t, lambda t: t
        ):
            learnable(p.A, layers=layers, per_layer=False, gradient=way)(p.y)
        return sum(sizes)

    assert saved("implicit", 40) == saved("implicit", 5)
    assert saved("checkpoint", 40) < saved("backprop", 40) / 4


@pytest.mark.parametrize("em", [False, True])
@pytest.mark.parametrize("algorithm", ["gamp", "vamp"])
def test_noiseless_training_with_edge_weights_and_a_zero_signal_stays_finite(algorithm, em):
    weights = tg.Learn(torch.cat([torch.tensor([0.0, 1.0]), torch.full((48,), 0.5)]))
    prior = (
        tg.BernoulliGauss(weights=weights)
        if em
        else tg.BernoulliGauss(tg.Learn(0.5), 0.0, tg.Learn(1.0), weights)
    )
    p = problem(40 * 32, 30, 50, 0.25, math.inf)
    net = tg.Unrolled(p.A, prior, tg.AWGN(None if em else tg.Learn(1e-6)), 20, algorithm)
    optimizer = torch.optim.AdamW(net.parameters(), 0.05)
    for x in p.x.split(32):
        x[0], x[:, 0] = 0, 0
        optimizer.zero_grad()
        (net(x @ p.A.T) - x).square().mean().backward()
        assert all(parameter.grad.isfinite().all() for parameter in net.parameters())
        optimizer.step()
    assert net.learned()["weights"][:2].tolist() == [0, 1]


def test_an_encoder_gets_gradients_and_its_values_are_not_re_estimated():
    p, encoder = problem(), torch.nn.Sequential(torch.nn.Linear(100, 200), torch.nn.Sigmoid())
    net = tg.Unrolled(p.A, tg.BernoulliGauss(weights=tg.EM(pool=tg.Smooth())))
    posterior = net.posterior(p.y, params={"weights": encoder(p.y)})
    torch.testing.assert_close(posterior.params["weights"], encoder(p.y))
    posterior.x.square().sum().backward()
    assert 0 < encoder[0].weight.grad.norm() < math.inf


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("algorithm", ["gamp", "vamp"])
def test_it_behaves_as_a_module(algorithm, dtype):
    p = problem(dtype=dtype)
    net = learnable(p.A, algorithm)
    with torch.inference_mode():
        wanted = net(p.y).clone()
    assert all(g.isfinite().all() for g in gradients(net, p.y))
    other = learnable(torch.randn_like(p.A), algorithm)
    other(p.y)
    other.load_state_dict(net.state_dict())
    for twin in (
        other,
        copy.deepcopy(net),
        pickle.loads(pickle.dumps(net)),
        torch.nn.Sequential(net),
    ):
        torch.testing.assert_close(twin(p.y), wanted)
    with torch.autocast("cpu"):
        torch.testing.assert_close(net(p.y), wanted)
    for double in (copy.deepcopy(net).double(), copy.deepcopy(net).to(torch.float64)):
        assert double(p.y).dtype == torch.promote_types(dtype, torch.float64)
        assert tg.nmse_db(double(p.y), wanted).max() < -80


def counting_backend(graphs):
    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    return backend


@pytest.mark.parametrize(("algorithm", "variance"), KINDS)
def test_the_layer_compiles_to_one_graph_for_all_iterations(algorithm, variance):
    p, graphs = problem(), []
    net = tg.Unrolled(p.A, None, None, 5, algorithm, variance=variance, damping=0.9)
    wanted = net(p.y)
    net.layer.compile(fullgraph=True, backend=counting_backend(graphs))
    torch.testing.assert_close(net(p.y), wanted)
    assert len(graphs) == 1


@pytest.mark.parametrize("algorithm", ["gamp", "vamp"])
def test_the_whole_network_compiles_and_exports(algorithm):
    p, graphs = problem(), []
    net = learnable(p.A, algorithm, layers=2)
    whole = torch.compile(net, fullgraph=True, backend=counting_backend(graphs))
    exported = torch.export.export(net, (p.y,)).module()
    for twin in (whole, exported):
        assert tg.nmse_db(twin(3 * p.y), net(3 * p.y)).max() < -80
    assert len(graphs) == 1


@pytest.mark.parametrize(
    "channel", [tg.AWGN(), tg.Outliers(), tg.Quantized([0.0]), tg.Likelihood(torch.mul)]
)
@pytest.mark.parametrize(("algorithm", "variance"), KINDS[:5])
def test_no_value_is_read_on_the_host(algorithm, variance, channel):
    """The meta device has no values, so a synchronisation or a stray CPU tensor would raise."""
    prior = tg.SpikeSlab(tg.GaussianMixture(2), weights=tg.EM(pool=tg.Smooth()))
    net = tg.Unrolled(problem().A, prior, copy.deepcopy(channel), 2, algorithm, variance=variance)
    assert net.to("meta")(torch.ones(4, 100, device="meta")).shape == (4, 200)


def test_learned_values_can_be_handed_to_solve():
    p = problem()
    net = tg.Unrolled(
        p.A, tg.BernoulliGauss(var=tg.Learn(1.0, per_layer=True)), tg.AWGN(tg.Learn(2e-5))
    )
    result = tg.solve(p.y, p.A, net.prior, net.channel)
    assert tg.nmse_db(result.x, p.x).max() < -35
    torch.testing.assert_close(result.params["noise_var"], torch.full((4,), 2e-5))


def test_compiled_solve_does_not_recompile_as_the_batch_shrinks(monkeypatch):
    p, graphs = problem(40, density=0.15), []
    counted = functools.partial(torch.compile, backend=counting_backend(graphs), fullgraph=True)
    monkeypatch.setattr(torch, "compile", counted)
    monkeypatch.setattr(compiled, "_compiled", functools.cache(compiled._compiled.__wrapped__))
    for y in (p.y, p.y[:25], p.y[5:]):
        result = tg.solve(y, p.A, compile=True)
        assert tg.nmse_db(result.x, tg.solve(y, p.A).x).max() < -80
    assert len(result.iterations.unique()) > 4
    assert len(graphs) <= 4


def test_a_learned_complex_matrix_survives_casts_and_files(tmp_path):
    p = problem(dtype=torch.complex64)
    net = tg.Unrolled(tg.Learn(p.A), layers=np.int64(4))
    tg.save(net, tmp_path / "net.pt")
    assert tg.nmse_db(tg.load(tmp_path / "net.pt").to(torch.float64)(p.y), net(p.y)).max() < -80


@pytest.mark.parametrize("variance", ["uniform", "entry"])
def test_gradients_reach_a_closure_even_with_an_empty_column(variance):
    p = problem(2, 20, 30)
    matrix = (p.A * (torch.arange(30) > 0)).requires_grad_()
    A = tg.operators.Functions(lambda x: x @ matrix.T, lambda y: y @ matrix, 30, 20)
    net = tg.Unrolled(None, layers=3, algorithm="vamp", variance=variance)
    got, wanted = (torch.autograd.grad(net(p.y, a).sum(), matrix)[0] for a in (A, matrix))
    assert tg.nmse_db(got, wanted, 2) < -60
    assert tg.solve(p.y, A, algorithm="gamp", tol=0, max_iter=3).x.requires_grad


def test_loading_leaves_the_callers_tensors_alone():
    A, weights = problem().A, torch.rand(200)
    net = tg.Unrolled(A, tg.BernoulliGauss(weights=weights))
    net.load_state_dict({key: 0 * value for key, value in net.state_dict().items()})
    assert A.any()
    assert weights.any()


def test_fast_operators_take_an_empty_batch_and_export_with_any_batch():
    A = tg.operators.subsampled_dct(64, 32) @ tg.operators.Wavelet(64).H
    net, y = tg.Unrolled(A, layers=2, algorithm="vamp"), torch.randn(5, 32)
    assert net(y[:0]).shape == (0, 64)
    program = torch.export.export(net, (y,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.testing.assert_close(program.module()(y[:3]), net(y[:3]))
