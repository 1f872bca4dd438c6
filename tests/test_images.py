"""`ImagePrior` on whole problems."""

import math

import pytest
import pywt.data
import torch

import torchgamp as tg
from torchgamp.operators import MRI, Blocks, Convolution, Mask, Subsample, subsampled_dct

N = 48
AXIS = torch.linspace(-1, 1, N)
RADIUS = torch.hypot(AXIS[:, None], AXIS)
PHANTOM = (RADIUS < 0.85) * 0.5 + 0.5 * (torch.hypot(AXIS[:, None] - 0.2, 2 * AXIS + 0.3) < 0.5)
CAMERA = (
    torch.from_numpy(pywt.data.camera()[40:424, 60:444] / 255).view(N, 8, N, 8).mean((1, 3)).float()
)
EVEN = torch.arange(N) % 2 == 0
PRIOR = tg.ImagePrior()


def photograph(shape=(N, N), seed=0):
    """Shading, texture and edges, with the spectrum of a natural image."""
    generator = torch.Generator().manual_seed(100 + seed)
    squares = sum(torch.meshgrid(*[torch.fft.fftfreq(n) ** 2 for n in shape], indexing="ij"))
    fields = []
    for power in (0.8, 1.6):
        white = torch.fft.fftn(torch.randn(shape, generator=generator))
        field = torch.fft.ifftn(white / (squares + 1e-3) ** power).real
        fields.append(field / field.std())
    return 0.5 + 0.08 * fields[0] + 0.2 * (4 * fields[1]).tanh()


def blur(shape=(N, N), sigma=1.2):
    taps = torch.exp(-0.5 * (torch.arange(-4, 5) / sigma) ** 2)
    return Convolution(torch.outer(taps, taps) / taps.sum() ** 2, shape)


def k_space():
    return torch.rand(N, N) < 0.03 / RADIUS**2 + 0.12


def maps():
    return torch.stack([torch.polar(1 + side * AXIS / 2, side * AXIS[:, None]) for side in (-1, 1)])


def hole():
    return Mask(torch.maximum(AXIS[:, None].abs(), (AXIS - 0.2).abs()) > 0.4)


def noisy(A, x, sigma=0.01):
    z = A(x)
    return z + sigma * torch.randn_like(z)


def error(estimate, x):
    return tg.nmse_db(estimate, x, x.ndim).item()


def best_linear(y, A, x):
    """The least error of a penalty on squared differences, over its weight."""
    dense = A.to_matrix(torch.ones(1, 1)).reshape(A.m, A.n)
    units = torch.eye(A.n).view(-1, *x.shape)
    steps = torch.cat([units.diff(dim=a + 1).flatten(1) for a in range(x.ndim)], 1)
    gram, back, penalty = dense.mH @ dense, dense.mH @ y.flatten(), steps @ steps.T
    each = [torch.linalg.solve(gram + weight * penalty, back) for weight in (1e-3, 1e-2, 0.1)]
    return min(error(estimate.view(x.shape), x) for estimate in each)


OPERATORS = {
    "one coil": lambda: MRI(k_space()),
    "two coils": lambda: MRI(k_space(), maps()),
    "blur": blur,
    "blocks": lambda: Blocks(torch.randn(50, 144) / 12, (N, N)),
    "micromirrors": lambda: Blocks(torch.rand(150, 576) < 0.5, (N, N)),
    "half the resolution": lambda: Subsample(EVEN[:, None] & EVEN) @ blur(sigma=0.8),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_it_beats_the_best_linear_estimate_and_knows_its_error(name):
    A, x = OPERATORS[name](), CAMERA
    y = noisy(A, x)
    result = tg.solve(y, A, PRIOR)
    assert result.converged
    assert error(result.x, x) < best_linear(y, A, x) - 0.3
    assert result.expected_nmse_db == pytest.approx(error(result.x, x), abs=3)


@pytest.mark.parametrize("given", [None, 0.0])
def test_a_phantom_is_recovered_from_a_third_of_its_pixels_worth(given):
    A = Blocks(torch.randn(48, 144) / 12, (N, N))
    assert error(tg.solve(A(PHANTOM), A, PRIOR, tg.AWGN(given)).x, PHANTOM) < -60


def test_the_noise_is_found_and_giving_it_changes_little():
    x, A = CAMERA, blur()
    y = noisy(A, x, 0.02)
    found, told = (tg.solve(y, A, PRIOR, tg.AWGN(var)) for var in (None, 4e-4))
    assert found.params["noise_var"] == pytest.approx(4e-4, rel=0.15)
    assert error(told.x, x) == pytest.approx(error(found.x, x), abs=0.1)


def test_noise_for_each_measurement_is_respected():
    x, A, loud = photograph(), Mask(torch.ones(N, N)), torch.rand(N, N) < 0.3
    var = torch.where(loud, 1.0, 1e-4)
    y = x + var.sqrt() * torch.randn(N, N)
    without = tg.solve(y, Mask(~loud), PRIOR, tg.AWGN(1e-4))
    assert error(tg.solve(y, A, PRIOR, tg.AWGN(var)).x, x) < error(without.x, x) + 1


def test_x_var_is_larger_where_the_error_is():
    x, A = CAMERA, blur()
    result = tg.solve(noisy(A, x), A, PRIOR)
    squares = (result.x - x).square().flatten()[result.x_var.flatten().argsort()]
    low, *_, high = squares.view(4, -1).mean(1)
    assert high > 2 * low


@pytest.mark.parametrize("shape", [(500,), (17, 20, 23), (1, 31, 50)])
def test_signals_volumes_and_odd_sizes_are_denoised(shape):
    x = photograph(shape)
    y = x + 0.05 * torch.randn(shape)
    result = tg.solve(y, Mask(torch.ones(shape)), PRIOR)
    assert error(result.x, x) < error(y, x) - 0.8
    assert result.expected_nmse_db == pytest.approx(error(result.x, x), abs=4)


def colour():
    return photograph()[..., None] * torch.tensor([1.0, 0.9, 0.7]) + 0.1 * AXIS[
        :, None
    ] * torch.tensor([1, 0, -1])


def test_channels_help_each_other_wherever_they_are_stored():
    x, mask = colour(), torch.rand(N, N, 3) < 0.3
    last = tg.solve(x, Mask(mask), PRIOR).x
    x, mask = x.movedim(-1, 0), mask.movedim(-1, 0)
    first, apart = (tg.solve(x, Mask(mask, shape), PRIOR).x for shape in (x.shape, (N, N)))
    assert error(first, x) < error(apart, x) - 2
    assert error(last.movedim(-1, 0), x) == pytest.approx(error(first, x), abs=0.5)


def test_what_lies_outside_the_mask_and_the_maps_is_left_out():
    inside, mask = RADIUS < 0.95, k_space()
    A = MRI(mask, maps() * inside)
    y = noisy(A, PHANTOM)
    result = tg.solve(y + 5 * ~mask, A, PRIOR)
    assert torch.equal(result.x, tg.solve(y, A, PRIOR).x)
    assert not result.x[~inside].any()
    assert not result.x_var[~inside].any()
    assert error(result.x, PHANTOM) < -30


def test_a_real_image_gains_from_saying_so():
    x, A = CAMERA, MRI(k_space())
    y = noisy(A, x)
    real = tg.solve(y, A, PRIOR, real=True).x
    assert not real.is_complex()
    assert error(real, x) < error(tg.solve(y, A, PRIOR).x, x) - 1


@pytest.mark.parametrize(("offset", "scale", "gain"), [(1000, 1, 1), (0, 1e-12, 1), (0, 1, 1e6)])
def test_offsets_and_units_carry_through(offset, scale, gain):
    A = blur()
    y, other = noisy(A, photograph()), Convolution(A.kernel() * gain, (N, N))
    moved = tg.solve((y + offset) * scale * gain, other, PRIOR).x / scale - offset
    assert error(moved, tg.solve(y, A, PRIOR).x) < -50


def test_a_batch_equals_its_images_alone():
    mask, each = k_space(), torch.stack([maps(), maps().flip(-1), maps()])
    y = noisy(MRI(mask, each), torch.stack([photograph(), PHANTOM, photograph(seed=1)]))
    whole = tg.solve(y, MRI(mask, each), PRIOR)
    assert len(set(whole.iterations.tolist())) > 1
    for i in range(3):
        assert error(whole.x[i], tg.solve(y[i], MRI(mask, each[i]), PRIOR).x) < -70
    assert tg.solve(y[:0], MRI(mask, maps()), PRIOR).x.shape == (0, N, N)


@pytest.mark.parametrize("value", [0.0, 3.0])
def test_a_constant_image_comes_back(value):
    result = tg.solve(torch.full((N, N), value), blur(), PRIOR)
    torch.testing.assert_close(result.x, torch.full((N, N), value))


def test_a_level_that_is_not_measured_is_admitted():
    x, A = photograph() - 0.3, subsampled_dct((N, N), torch.arange(1, N * N))
    result = tg.solve(noisy(A, x), A, PRIOR)
    assert result.expected_nmse_db > -6


def test_the_evidence_prefers_the_right_blur():
    y = noisy(blur(), PHANTOM)
    scores = [tg.solve(y, blur(sigma=sigma), PRIOR).log_evidence for sigma in (0.8, 1.2, 1.6)]
    assert scores[1] > max(scores[0], scores[2])


def test_a_warm_start_saves_iterations():
    A = MRI(k_space())
    y = noisy(A, PHANTOM)
    cold = tg.solve(y, A, PRIOR)
    warm = tg.solve(y, A, PRIOR, start=cold)
    assert warm.iterations < cold.iterations / 2
    assert error(warm.x, PHANTOM) < error(cold.x, PHANTOM) + 0.5


@pytest.mark.parametrize("kind", ["blur", "coils", "mask"])
def test_gradients_match_finite_differences(kind):
    shape = (6, 7, 3) if kind == "blur" else (6, 7)
    mask, dtype = torch.rand(6, 7) < 0.7, torch.complex128 if kind == "coils" else torch.float64
    build, size = {
        "blur": (lambda p: Convolution(p, shape), (2, 2)),
        "coils": (lambda p: MRI(mask, p), (2, 6, 7)),
        "mask": (lambda p: Mask(p * mask), shape),
    }[kind]
    part = (1 + torch.rand(size, dtype=dtype)).requires_grad_()
    y = noisy(build(part), photograph(shape).to(dtype)).detach().requires_grad_()
    weight = torch.tensor(0.8, dtype=torch.float64, requires_grad=True)

    def solved(y, part, weight):
        result = tg.solve(y, build(part), tg.ImagePrior(slopes=weight), max_iter=2, tol=0)
        return result.x, result.x_var

    assert torch.autograd.gradcheck(solved, (y, part, weight), fast_mode=True)


@pytest.mark.parametrize("name", ["two coils", "blur", "blocks"])
def test_a_network_learns_and_is_saved(name, tmp_path):
    A, x = OPERATORS[name](), photograph()
    prior = tg.ImagePrior(curvature=tg.Learn(30.0, per_layer=True), slopes=tg.Learn(0.01))
    net, y = tg.Unrolled(A, prior, layers=3), noisy(A, x)
    before, optimizer = error(net(y), x), torch.optim.Adam(net.parameters(), 0.7)
    for _ in range(5):
        optimizer.zero_grad()
        tg.nmse_db(net(y), x, 2).backward()
        optimizer.step()
    assert error(net(y), x) < before - 0.5
    tg.save(net, tmp_path / "net.pt")
    assert torch.equal(tg.load(tmp_path / "net.pt")(y), net(y))


def test_every_constant_can_be_learned():
    net = tg.Unrolled(blur(), tg.ImagePrior.learnable(), layers=2)
    gradients = torch.autograd.grad(
        net(noisy(blur(), CAMERA)).square().sum(), list(net.parameters())
    )
    assert len(gradients) == len(net.learned()) == 10
    assert all(g.isfinite() and g != 0 for g in gradients)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": PRIOR, "algorithm": "vamp"}, "leave algorithm out"),
        ({"algorithm": "irls"}, "need each other"),
        ({"prior": PRIOR, "channel": tg.Outliers()}, "AWGN"),
        ({"prior": PRIOR, "damping": 0.5}, "no damping"),
    ],
)
def test_parts_that_do_not_fit_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        tg.solve(PHANTOM, blur(), **options)


def grey_as_colour():
    return (
        Mask((torch.rand(N, N, 1) < 0.15).expand(N, N, 3)),
        photograph()[..., None].expand(N, N, 3),
        0.003,
    )


def mosaic():
    return Mask(torch.nn.functional.one_hot(torch.randint(3, (N, N)))), colour(), 0.002


PROBLEMS = {
    "blocks": lambda: (Blocks(torch.randn(48, 144) / 12, (N, N)), PHANTOM, 0),
    "blur": lambda: (blur(), photograph(), 0.01),
    "micromirrors": lambda: (OPERATORS["micromirrors"](), CAMERA, 0.01),
    "phantom": lambda: (MRI(k_space()), PHANTOM, 0.002),
    "hole": lambda: (hole(), AXIS[:, None] + AXIS + 0.1 * photograph(), 0),
    "textured hole": lambda: (hole(), photograph(), 0),
    "faint noise": lambda: (Mask(torch.ones(N, N)), photograph(), 0.004),
    "exact": lambda: (MRI(k_space()), PHANTOM * (1 + 0.3 * AXIS), None),
    "loud noise": lambda: (Mask(torch.ones(17, 20, 23)), photograph((17, 20, 23)), 0.15),
    "noisy phantom": lambda: (MRI(k_space()), PHANTOM, 0.03),
    "grey": grey_as_colour,
    "mosaic": mosaic,
}


def actual(result, x):
    return error(result.x, x)


def misjudged(result, x):
    return abs(result.expected_nmse_db - error(result.x, x))


def iterations(result, x):
    return result.iterations


# The module, the threshold, a value that switches it off, the problem, and what grows without it.
THRESHOLDS = [
    ("layers.irls.layer", "STEPS", 1, "blocks", actual),
    ("layers.irls.layer", "HOLE_STEPS", 1, "hole", actual),
    ("layers.irls.layer", "FIRST_NOISE", 1e-6, "blocks", actual),
    ("layers.irls.layer", "FIRST_SCALE", 1, "blur", iterations),
    ("layers.irls.layer", "LEAST_NOISE", 0, "exact", misjudged),
    ("layers.irls.layer", "LEAST_LEFT", 0, "faint noise", misjudged),
    ("layers.irls.layer", "MOST_SCALE", math.inf, "loud noise", misjudged),
    ("layers.irls.layer", "ANNEALING", 1e6, "blocks", actual),
    ("layers.irls.setting", "BLIND", -1, "hole", actual),
    ("layers.irls.preconditioners", "SHIFT", 0, "phantom", iterations),
    ("operators.blocks", "WIDEST_GAIN", 1e9, "micromirrors", actual),
    ("priors.image", "LOCATED", 0, "phantom", misjudged),
    ("priors.image", "IN_HOLES", 0, "textured hole", misjudged),
    ("priors.image", "ERROR_SHARE", 0, "mosaic", actual),
    ("priors.image", "LEAST_SHARE", 0, "grey", actual),
    ("priors.structure", "MOST_ANISOTROPY", math.inf, "blocks", actual),
    ("layers.irls.IRLSLayer", "descent", 1e3, "noisy phantom", actual),
]


@pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")
@pytest.mark.parametrize(
    ("module", "name", "off", "problem", "cost"), THRESHOLDS, ids=[t[1] for t in THRESHOLDS]
)
def test_each_threshold_is_needed(module, name, off, problem, cost, monkeypatch):
    A, x, sigma = PROBLEMS[problem]()
    y, channel = noisy(A, x, sigma or 0), tg.AWGN(0.0 if sigma is None else None)
    with_it = cost(tg.solve(y, A, PRIOR, channel, max_iter=60), x)
    monkeypatch.setattr(f"torchgamp.{module}.{name}", off)
    assert cost(tg.solve(y, A, PRIOR, channel, max_iter=60), x) > with_it + 0.4


@pytest.mark.parametrize("make", [subsampled_dct, tg.operators.subsampled_fourier])
@pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")
def test_low_frequencies_that_were_not_measured_count_as_error(make, monkeypatch):
    x = torch.tensor(pywt.data.camera() / 255).float().view(64, 8, 64, 8).mean((1, 3))
    A = make(x.shape, 1400)

    def gap():
        result = tg.solve(A(x), A, tg.ImagePrior(), real=True, max_iter=30)
        return float(result.expected_nmse_db - tg.nmse_db(result.x, x, 2))

    assert abs(gap()) < 6
    monkeypatch.setattr("torchgamp.layers.irls.layer.missed", lambda *_: 0)
    assert gap() < -10
