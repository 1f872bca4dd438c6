"""Every feature on a second device: CUDA where there is one, and else a pretend one."""

import contextlib
import functools
import importlib.util

import pytest
import torch
from pytorch_lightning import Trainer

import torchgamp as tg
from experiments.optional import import_deepinv
from tests.device_cases import CASES, csr, matrix
from tests.helpers import problem
from tests.second_device import SecondDevice
from torchgamp import analysis, problems, training
from torchgamp import operators as ops
from torchgamp.framing import pose
from torchgamp.layers import make_layer
from torchgamp.layers.linear import cholesky
from torchgamp.matrices import FAMILIES
from torchgamp.operators import cache
from torchgamp.solver import iterate, steps

pytestmark = pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")
HAS_CUDA = torch.cuda.is_available()
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="needs a CUDA GPU")


def gpu(default=False):
    if not HAS_CUDA:
        return SecondDevice(default=default)
    return torch.device("cuda") if default else contextlib.nullcontext()


@contextlib.contextmanager
def never_waiting(pretend):
    if pretend is not None:
        pretend.waits.clear()
        yield
        assert not pretend.waits
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def tf32():
    """As Lightning advises."""
    torch.set_float32_matmul_precision("high")
    yield
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    torch.set_float32_matmul_precision("highest")


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@functools.cache
def on_the_cpu(name):
    y, A, options = CASES[name]("cpu")
    return tg.solve(y, A, **options)


def assert_like_the_cpu(result, name):
    """The two look at different iterations, so they agree to within the error that is left."""
    wanted = on_the_cpu(name)
    assert all(t.is_cuda for t in (result.x, result.status, *result.params.values()))
    difference = (result.x.cpu() - wanted.x).abs().square().sum()
    assert difference <= 0.5 * wanted.x_var.sum() + 1e-9 * wanted.x.abs().square().sum()


@pytest.mark.usefixtures("tf32", "deterministic")
@pytest.mark.parametrize("name", CASES)
def test_each_feature_matches_the_cpu(name):
    on_the_cpu(name)
    with gpu():
        y, A, options = CASES[name]("cuda")
    with gpu(default=True):
        assert_like_the_cpu(tg.solve(y, A, **options), name)


@pytest.mark.parametrize("name", [name for name in CASES if name != "likelihood"])
def test_an_iteration_never_waits_for_the_host(name):
    y, A, options = CASES[name]("cpu")
    real, _ = options.pop("real", False), options.pop("history", None)
    layer = make_layer(options.pop("algorithm", "auto"), **options)
    with gpu() as device:
        y, A, _ = CASES[name]("cuda")
        posed = pose(layer.cuda() if layer.prior.local else layer, y, A, real)
        prepared = layer.prepare(posed.problem)
        state = layer(layer.start(prepared, posed.params), prepared)
        with never_waiting(device):
            layer(state, prepared)


@pytest.mark.parametrize("name", CASES)
def test_replaying_changes_no_result(name, monkeypatch):
    """Without CUDA, the work that would be recorded is simply run again."""
    y, A, options = CASES[name]("cuda" if HAS_CUDA else "cpu")
    if not HAS_CUDA:
        monkeypatch.setattr(steps, "recorded", lambda work, device: work)
        monkeypatch.setattr(iterate, "can_replay", lambda *_: True)
    replayed = tg.solve(y, A, **options)
    monkeypatch.setattr(iterate, "can_replay", lambda *_: False)
    wanted = tg.solve(y, A, **options) if HAS_CUDA else on_the_cpu(name)
    assert (replayed.iterations == wanted.iterations).all()
    assert tg.nmse_db(replayed.x.flatten(), wanted.x.flatten()) < -60


@needs_cuda
def test_recordings_are_made_and_leave_nothing_behind(monkeypatch):
    made, record = [], steps.recorded
    monkeypatch.setattr(steps, "recorded", lambda *what: made.append(1) or record(*what))
    reserved = []
    for seed in range(30):
        y, A, _, _ = problem(1 + seed % 7, seed=seed)
        tg.solve(y.cuda(), A.cuda())
        reserved.append(torch.cuda.memory_reserved())
    assert len(made) >= 30
    assert reserved[-1] <= reserved[9] + 2**22
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # one of the user's still works
        noise = torch.randn(1000, device="cuda")
    graph.replay()
    assert 0.8 < noise.std() < 1.2


@needs_cuda
def test_a_hook_sees_every_iteration():
    (y, A, _, _), prior, calls = problem(), tg.BernoulliGauss(), []
    prior.register_forward_hook(lambda *_: calls.append(1))
    tg.solve(y.cuda(), A.cuda(), prior, algorithm="gamp", tol=0, max_iter=20)
    assert len(calls) >= 20


@needs_cuda
@pytest.mark.usefixtures("tf32")
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("algorithm", ["gamp", "vamp"])
def test_batches_are_exact_under_tf32(algorithm, compile):
    _, A, x, _ = problem(64, 250, 500)
    y = (x.double() @ A.double().T).float()  # some CPUs have TF32 too
    result = tg.solve(y.cuda(), A.cuda(), algorithm=algorithm, compile=compile)
    assert tg.nmse_db(result.x, x).median() < -100


@pytest.mark.usefixtures("tf32")
def test_tf32_costs_neither_accuracy_nor_memory():
    (y, A, x, _), saved = problem(8, 100, 200, snr_db=float("inf")), []
    with gpu():
        wavelet = ops.Wavelet((32, 32))
        image = torch.randn(32, 32).cuda()
        assert tg.nmse_db(wavelet.adjoint(wavelet(image)), image, 2) < -120
        assert tg.nmse_db(tg.solve(y.cuda(), A.cuda()).x, x).median() < -100
        net = tg.Unrolled(tg.Learn(A.cuda()), layers=2)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            net(y.cuda())
    assert saved
    assert not any(t.dtype == torch.float64 for t in saved)


@pytest.mark.parametrize("algorithm", ["gamp", "vamp", "sbl"])
def test_gradients_match_the_cpu(algorithm):
    y, A, _, _ = problem(2, 20, 40, dtype=torch.float64)
    net = tg.Unrolled(tg.Learn(A), tg.BernoulliGauss(tg.Learn(0.2)), None, 4, algorithm)
    wanted = torch.autograd.grad(net(y).square().sum(), list(net.parameters()))
    with gpu():
        got = torch.autograd.grad(net.cuda()(y.cuda()).square().sum(), list(net.parameters()))
        torch.testing.assert_close([g.cpu() for g in got], list(wanted))


@pytest.mark.parametrize("make", [lambda: ops.subsampled_dct(100, 60, signs=True), csr])
def test_the_data_may_share_an_operator_with_a_network_that_has_moved(make):
    A = make()
    data = training.SignalData(problem(20, 60, 100).x, A=A, batch_size=4)
    net = tg.Unrolled(A, tg.BernoulliGauss(tg.Learn(0.2)))
    wanted = training.evaluate(net, data.test_dataloader())
    with gpu():
        got = training.evaluate(net.cuda(), data.test_dataloader())
        assert next(iter(data.train_dataloader()))["y"].shape == (4, 60)
    torch.testing.assert_close(got, wanted, atol=0.05, rtol=0)


@needs_cuda
@pytest.mark.usefixtures("tf32")
@pytest.mark.parametrize("make", [lambda: ops.subsampled_dct(100, 60, signs=True), csr])
def test_lightning_trains_on_cuda(make):
    A = make()
    data = training.SignalData(problem(400, 60, 100).x, A=A, batches=30)
    net = tg.Unrolled(A, tg.BernoulliGauss(tg.Learn(0.6)), algorithm="vamp", layers=4)
    before = training.evaluate(net, data.test_dataloader())[-1]
    trainer = Trainer(accelerator="cuda", max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(training.UnrolledModule(net), data)
    assert training.evaluate(net, data.test_dataloader())[-1] < before - 3


def test_helpers_take_arguments_from_either_device():
    y, A, x, noise = problem(1)
    prior, edges = tg.BernoulliGauss(0.1, 0.0, 1.0), torch.linspace(-1, 1, 7)
    oracle = problems.support_oracle(y[0], A, x[0], noise[0])
    evolution = analysis.state_evolution(prior, tg.Quantized(edges, 1e-3), 0.5, 2)
    with gpu():
        for truth in (x[0], x[0].cuda()):
            found = problems.support_oracle(y[0].cuda(), A.cuda(), truth, noise[0])
            torch.testing.assert_close(tg.nmse_db(found, truth).cpu(), tg.nmse_db(oracle, x[0]))
        got = analysis.state_evolution(prior.cuda(), tg.Quantized(edges.cuda(), 1e-3), 0.5, 2)
        torch.testing.assert_close(got, evolution)
        signed = ops.subsampled_dct(8, (torch.arange(8) < 5).cuda(), signs=True)
        assert all(buffer.is_cuda for buffer in signed.buffers())
        assert tg.fit_prior(problem(50).x.cuda()).weights().is_cuda


def test_the_shipped_denoiser_follows_the_data():
    with gpu():
        y, A, _ = CASES["shipped denoiser"]("cuda")
        assert_like_the_cpu(tg.solve(y, A, tg.Denoiser.pretrained()), "shipped denoiser")


@pytest.mark.skipif(importlib.util.find_spec("deepinv") is None, reason="needs deepinv")
def test_deepinv_physics_without_buffers():
    physics = import_deepinv().physics
    x = problem(1, 2, 64).x.view(1, 1, 8, 8)
    with gpu():
        gains = torch.linspace(1, 2, 8).cuda()
        A = physics.LinearPhysics(lambda x, **_: x * gains, lambda y, **_: y * gains)
        assert tg.nmse_db(tg.solve(x.cuda() * gains, A).x, x, 4) < -40


def seeded_things():
    generator, prior = problems.generator_for(0), tg.BernoulliGauss(0.1, 0.0, 1.0)
    ops.check_operator(A := ops.subsampled_dct(16, 8, signs=True))
    data = training.SignalData(torch.eye(10), m=4, batch_size=2)
    image = torch.arange(24.0).sin().outer(torch.arange(24.0).cos())
    return [
        *[family(8, 16, generator) for family in FAMILIES.values()],
        *problems.synthetic(8, problems.paper_weights(16)),
        *problems.mimo(problems.qam(4), 4, 4, generator=generator),
        *analysis.Grid(n=16, rho_step=0.5, trials=1).draw(0.5),
        A(torch.ones(16)),
        data.draw(generator)["y"],
        training.SyntheticData(8, 16).draw(generator)["y"],
        analysis.state_evolution(prior, tg.Outliers(1e-3, 0.1, 1.0), 0.5, 2),
        analysis.state_evolution(prior, tg.AWGN(1e-3), 0.5, 2, "vamp"),
        *tg.inpaint(image, torch.arange(24)[:, None].expand(24, 24) != 9, uncertainty=True),
    ]


def test_a_seed_means_the_same_with_a_default_device():
    wanted = seeded_things()
    with gpu(default=True):
        got = [t.cpu() for t in seeded_things()]
    torch.testing.assert_close(got, wanted, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("algorithm", ["gamp", "vamp"])
def test_the_default_parts_need_no_float64_on_mps(algorithm):
    y, A, x, _ = problem()
    net = tg.Unrolled(A, tg.BernoulliGauss(tg.Learn(0.2), 0.0), tg.AWGN(1e-4), 20, algorithm)
    with SecondDevice("mps"):
        result = tg.solve(y.to("mps"), A.to("mps"), algorithm=algorithm)
        assert result.expected_nmse_db.max() < -35
        assert tg.nmse_db(net.to("mps")(y.to("mps")), x).max() < -30


def test_a_decomposition_is_reused_although_products_round_differently():
    A, calls = matrix("gaussian"), []
    jittery = ops.Functions(
        lambda x: x[:, (order := torch.randperm(100))] @ A[:, order].T, lambda y: y @ A, 100, 60
    )

    def decompose(*_):
        calls.append(1)

    store = cache.Cache(jittery)
    for _ in range(20):
        store.get(decompose, jittery, A)
    assert len(calls) == 1
    A[3, 5] += 1e-3
    store.get(decompose, jittery, A)
    assert len(calls) == 2


def test_a_gpu_factorises_a_whole_batch_at_once(monkeypatch):
    sizes, factor = [], cholesky._factor
    monkeypatch.setattr(cholesky, "_factor", lambda *a: sizes.append(len(a[0])) or factor(*a))
    y, A, _, _ = problem(16)
    with gpu():
        tg.Unrolled(A.cuda(), layers=1, algorithm="vamp", variance="entry")(y.cuda())
    assert sizes == [16]
