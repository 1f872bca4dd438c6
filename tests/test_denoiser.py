"""The shipped denoiser, and the layer that runs it."""

import math

import numpy as np
import pytest
import torch

import torchgamp as tg
from tests.helpers import picture
from torchgamp import operators as ops
from torchgamp.framing import pose
from torchgamp.layers.pnp import admm, layer, local_vamp
from torchgamp.operators.spectrum import block_spectrum
from torchgamp.problems import imaging

PRIOR = tg.Denoiser.pretrained()


def phantom():
    axis = torch.linspace(-1, 1, 66)
    disc, diamond = torch.hypot(axis[:, None], axis) < 0.8, axis[:, None].abs() + axis.abs() < 0.4
    return 1.0 * disc - 0.5 * diamond


def blocks(ratio, shape=(66, 66), side=33):
    return ops.Blocks(torch.randn(round(ratio * side**2), side**2) / side, shape)


def mri(shape=(66, 66)):
    return ops.MRI(imaging.variable_density(shape, 5, 2, np.random.default_rng(0)))


def measured(A, x, sigma=0.0):
    z = A(x)
    return z + sigma * torch.randn_like(z)


def error(result, x):
    return float(tg.nmse_db(result.x, x, x.ndim))


def denoised(r, sigma):
    var = torch.full((1, 1), sigma**2, dtype=r.real.dtype)
    mean, var, *_ = PRIOR(r.reshape(1, -1), var, {}, tuple(r.shape))
    return mean.view_as(r), var


@pytest.mark.parametrize("sigma", [0.03, 0.1, 0.3])
def test_it_denoises_and_knows_its_error(sigma):
    x = picture(0, 150, 131)
    mean, var = denoised(x + sigma * torch.randn_like(x), sigma)
    squared = (mean - x).square().mean()
    assert squared < 0.4 * sigma**2
    assert 0.7 < var.mean() / squared < 1.4


@pytest.mark.parametrize(("scale", "offset"), [(255, 0), (1e-9, 0), (4e4, -1e4), (1, 100)])
def test_the_range_of_values_changes_nothing(scale, offset):
    x, A = picture().double(), blocks(0.25)
    wanted, moved = (tg.solve(A(t), A, PRIOR) for t in (x, scale * x + offset))
    assert tg.nmse_db((moved.x - offset) / scale - x, wanted.x - x, 2) < -15


@pytest.mark.parametrize("axis", [0, -1])
def test_colours_help_each_other(axis):
    x = torch.stack([picture() + 0.1 * shade for shade in range(3)], axis)
    r = x + 0.1 * torch.randn_like(x)
    alone = torch.stack([denoised(plane, 0.1)[0] for plane in r.unbind(axis)], axis)
    assert tg.nmse_db(denoised(r, 0.1)[0], x, 3) < tg.nmse_db(alone, x, 3) - 2


def test_a_smooth_phase_costs_nothing():
    x, noise = picture() + 0.3, 0.1 * torch.randn(66, 66, dtype=torch.cfloat)
    turned = torch.polar(x, torch.linspace(1, 3, 66).expand(66, 66))
    errors = [tg.nmse_db(denoised(t + noise, 0.1)[0], t, 2) for t in (x + 0j, turned)]
    assert errors[1] < errors[0] + 0.7


@pytest.mark.parametrize("sigma", [0, 0.02])
@pytest.mark.parametrize(("ratio", "gain"), [(0.04, -0.7), (0.15, 0.5), (0.5, 0.3)])
def test_blocks_converge_match_the_image_prior_and_know_their_error(ratio, gain, sigma):
    x, A = picture(1, 99, 90), blocks(ratio, (99, 90))
    y = measured(A, x, sigma)
    result = tg.solve(y, A, PRIOR, algorithm="vamp")
    assert result.converged
    assert error(result, x) < error(tg.solve(y, A, tg.ImagePrior()), x) - gain
    assert abs(result.expected_nmse_db - error(result, x)) < 3


COLOURED = {
    "mri": mri,
    "blur": lambda: ops.Convolution(imaging.gaussian_kernel(1.5), (66, 66)),
    "pixels": lambda: ops.Mask(torch.rand(66, 66) < 0.25),
    "zeros and ones": lambda: ops.Blocks(1.0 * (torch.rand(30, 121) < 0.5), (66, 66)),
    "low frequencies": lambda: (
        ops.Mask(torch.arange(66).outer(torch.arange(66)) < 300) @ ops.DCT((66, 66))
    ),
}


@pytest.mark.parametrize("name", COLOURED)
def test_other_operators_match_the_image_prior(name):
    x, A = torch.stack([picture(seed) for seed in range(5)]), COLOURED[name]()
    y = measured(A, x, 0.005)
    result, plain = tg.solve(y, A, PRIOR, algorithm="vamp"), tg.solve(y, A, tg.ImagePrior())
    assert result.converged.all()
    assert tg.nmse_db(result.x, x, 2).mean() < tg.nmse_db(plain.x, x, 2).mean() + 0.3
    assert result.iterations.max() <= 20


@pytest.mark.parametrize(
    ("module", "constant", "without", "make"),
    [
        (local_vamp, "MAX_SLOPE", math.inf, lambda: blocks(0.15)),
        (local_vamp, "_MAX_SLOPE_AT_ALL", 0.999, lambda: blocks(0.8)),
        (local_vamp, "DAMPING", 1, lambda: blocks(0.15)),
        (layer, "RECENCY", 1e6, lambda: blocks(0.04)),
        (admm, "LEVEL", 1, mri),
        (admm, "LOCALITY", 0, mri),
        (admm, "KEPT", 0, COLOURED["blur"]),
        (admm, "STEPS", 1, COLOURED["blur"]),
    ],
)
def test_each_constant_lowers_the_error(monkeypatch, module, constant, without, make):
    x, A = torch.stack([picture(seed) for seed in range(4)]), make()
    y = measured(A, x, 0.002)
    usual = tg.nmse_db(tg.solve(y, A, PRIOR).x, x, 2).mean()
    monkeypatch.setattr(module, constant, without)
    assert usual < tg.nmse_db(tg.solve(y, A, PRIOR).x, x, 2).mean() - 0.05


def test_the_network_does_not_spoil_a_phantom(monkeypatch):
    x, A = phantom(), mri()
    y = measured(A, x, 0.001)
    limited = error(tg.solve(y, A, PRIOR), x)
    monkeypatch.setattr(admm, "SLACK", math.inf)
    assert limited < min(-38, error(tg.solve(y, A, PRIOR), x) - 3)


@pytest.mark.parametrize(("constant", "without"), [("MOST_ITERATIONS", 10), ("_STEADY", math.inf)])
def test_a_slow_start_is_given_its_time(monkeypatch, constant, without):
    x, A = phantom(), mri()
    assert error(tg.solve(A(x), A, PRIOR), x) < -120
    monkeypatch.setattr(admm, constant, without)
    assert error(tg.solve(A(x), A, PRIOR), x) > -120


def test_damping_only_slows_the_run():
    x, A = picture(), blocks(0.25)
    assert error(tg.solve(A(x), A, PRIOR, damping=0.2), x) < error(tg.solve(A(x), A, PRIOR), x) + 1


def test_a_deep_network_stays_where_it_settled(monkeypatch):
    x, A = picture(1, 99, 99), blocks(0.04, (99, 99))

    def drift():
        early, late = (tg.Unrolled(A, PRIOR, layers=depth)(A(x)) for depth in (16, 40))
        return tg.nmse_db(late - x, early - x, 2)

    assert drift() < -30
    monkeypatch.setattr(layer, "HORIZON", math.inf)
    assert drift() > -30


@pytest.mark.parametrize(
    ("constant", "make", "sigma"),
    [
        (
            "SMOOTHING_SLOPE",
            lambda: 0.5 + 0.1 * torch.linspace(0, 4, 99).sin().expand(99, 99),
            0.05,
        ),
        ("TEXTURE", lambda: picture(1, 99, 99) + 0.1 * torch.randn(99, 99), 0),
    ],
)
def test_the_expected_error_allows_for_smooth_and_grainy_images(monkeypatch, constant, make, sigma):
    x, A = make(), blocks(0.1, (99, 99))
    y = measured(A, x, sigma)

    def gap():
        result = tg.solve(y, A, PRIOR)
        return abs(result.expected_nmse_db - error(result, x))

    calibrated = gap()
    monkeypatch.setattr(local_vamp, constant, 1e-9)
    assert calibrated < min(4, gap() - 1)


def test_late_variances_would_be_too_hopeful(monkeypatch):
    x, A = torch.stack([picture(seed) for seed in range(4)]), blocks(0.15)

    def gap():
        result = tg.solve(A(x), A, PRIOR, tol=0, max_iter=16)
        return (result.expected_nmse_db - tg.nmse_db(result.x, x, 2)).mean()

    usual = gap()
    monkeypatch.setattr(layer, "VARIANCE_HORIZON", math.inf)
    assert gap() < -abs(usual) - 0.5


def test_the_scheme_follows_the_operator():
    def scheme(A):
        pnp = tg.PnPLayer(PRIOR)
        return type(pnp.prepare(pose(pnp, A(picture()), A).problem).prepared)

    random = [blocks(0.04), blocks(0.5), ops.subsampled_dct((66, 66), 900, signs=True)]
    assert {scheme(A) for A in random} == {local_vamp.LocalVAMP}
    assert {scheme(COLOURED[name]()) for name in COLOURED if "ones" not in name} == {admm.ADMM}


OWN = tg.Denoiser(lambda r, sigma: PRIOR.module(r[:, None], sigma[:, None])[0][:, 0])


@pytest.mark.parametrize("algorithm", ["auto", "vamp"])
@pytest.mark.parametrize("make", [mri, lambda: blocks(0.1)])
def test_a_denoiser_of_ones_own_is_stable_where_one_variance_is_not(make, algorithm):
    x, A = picture(2), make()
    y = measured(A, x, 0.005)
    result = tg.solve(y, A, OWN, real=True, algorithm=algorithm)
    assert result.algorithm == "pnp"
    assert error(result, x) < error(tg.solve(y, A, PRIOR, real=True), x) + 1.5


def test_a_denoiser_that_clamps_is_known_for_one_that_smooths():
    own = tg.Denoiser(lambda r, sigma: OWN.module(r, sigma).clamp(0, 1))
    A = ops.Convolution(torch.ones(5, 5) / 25, (66, 66))
    assert tg.solve(measured(A, picture(), 0.005), A, own).algorithm == "pnp"


def test_a_network_keeps_its_precision_and_its_errors_say_what_it_was_given():
    own = tg.Denoiser(torch.nn.Conv2d(1, 1, 3, padding=1))
    A = ops.subsampled_dct((1, 16, 16), 128, signs=True)
    assert tg.Unrolled(A, own, layers=2)(torch.randn(128).double()).dtype == torch.float64
    with pytest.raises(RuntimeError, match=r"\(C, H, W\)"):
        tg.Unrolled(ops.subsampled_dct((16, 16), 128), own)(torch.randn(128))


def test_admm_takes_over_the_images_on_which_vamp_fails():
    x = torch.stack([picture(seed, 48, 48) for seed in range(4)])
    A = ops.subsampled_dct((48, 48), 70, signs=True)
    result, shipped = tg.solve(A(x), A, OWN, max_iter=30), tg.solve(A(x), A, PRIOR)
    assert "pnp" in result.algorithm
    assert (tg.nmse_db(result.x, x, 2) < tg.nmse_db(shipped.x, x, 2) + 2).all()
    A = ops.subsampled_dct((48, 48), 700, signs=True)
    assert set(tg.solve(A(x), A, OWN).algorithm) == {"vamp"}


@pytest.mark.parametrize("algorithm", ["auto", "vamp"])
def test_a_denoiser_for_sparse_arrays_is_not_taken_for_one_for_pictures(algorithm):
    own = tg.Denoiser(lambda r, sigma: r.sgn() * (r.abs() - 1.3 * sigma).relu())
    x, A = torch.randn(32, 32) * (torch.rand(32, 32) < 0.05), ops.subsampled_dct((32, 32), 400)
    assert error(tg.solve(measured(A, x, 0.001), A, own, algorithm=algorithm), x) < -35


@pytest.mark.parametrize("make", [lambda: blocks(0.25), mri])
def test_a_batch_equals_its_images_alone_and_a_network_of_that_depth(make):
    A, x = make(), torch.stack([picture(3), 50 * picture(4), torch.zeros(66, 66)])
    batch, alone = tg.solve(A(x), A, PRIOR), tg.solve(A(x[1]), A, PRIOR)
    assert tg.nmse_db(batch.x[1], alone.x, 2) < -50
    assert batch.x[2].abs().max() < 1e-6
    net = tg.Unrolled(A, PRIOR, layers=int(alone.iterations))
    assert tg.nmse_db(net(A(x[1])), alone.x, 2) < -60


@pytest.mark.parametrize("make", [lambda: blocks(0.3, (16, 16), 8), lambda: mri((16, 16))])
def test_the_gradient_matches_a_finite_difference(make):
    A = make()
    net = tg.Unrolled(A, tg.Denoiser.pretrained(), tg.AWGN(1e-4), 3).double()
    y = measured(net.A, picture(0, 16, 16).double(), 0.01).requires_grad_()
    direction, weights = net.A(torch.randn(16, 16).double()), torch.randn(16, 16).double()

    def loss(y):
        return (net(y).real * weights).sum()

    (slope,) = torch.autograd.grad(loss(y), y)
    wanted = (loss(y + 1e-6 * direction) - loss(y - 1e-6 * direction)) / 2e-6
    assert (slope.conj() * direction).real.sum().item() == pytest.approx(wanted.item(), rel=0.02)


def test_the_spectrum_of_blocks_matches_the_dense_matrix():
    A, like = blocks(0.5, (8, 8), 4), torch.ones(1, 1)
    found = block_spectrum(A, like)
    rows = found.basis.to_matrix(like) @ A.to_matrix(like)
    torch.testing.assert_close(found.rows.to_matrix(like), rows)
    torch.testing.assert_close(rows @ rows.T, found.gains[0].diag())


def test_a_flat_signal_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match="Blocks"):
        tg.solve(torch.randn(20), torch.randn(20, 64), PRIOR)
    with pytest.raises(ValueError, match="needs a Denoiser"):
        tg.solve(torch.randn(8, 8), ops.DCT((8, 8)), algorithm="pnp")


def test_loading_the_weights_leaves_the_random_stream_alone():
    before = torch.get_rng_state()
    tg.Denoiser.pretrained()
    assert torch.equal(torch.get_rng_state(), before)


def test_inpainting_takes_the_better_prior():
    mask, axis = torch.rand(96, 96) < 0.25, torch.arange(96.0)
    for x in (picture(0, 96, 96), axis.sin().outer((1.7 * axis).cos())):
        dct, learned, best = (
            tg.nmse_db(tg.inpaint(x, mask, prior=name).image, x, 2)
            for name in ("dct", "denoiser", "best")
        )
        assert abs(dct - learned) > 0.2
        assert best < min(dct, learned) + 0.2 * abs(dct - learned) + 0.2
