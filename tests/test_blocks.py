"""GAMP that denoises after each block of rows."""

import pytest
import torch

import torchgamp as tg
from tests.helpers import problem
from torchgamp import operators as ops
from torchgamp.framing import pose
from torchgamp.solver.auto import candidates
from torchgamp.solver.auto.models import Model

KNOWN = tg.BernoulliGauss(0.1, 0.0, 1.0), tg.AWGN(2e-5)
EDGES = torch.linspace(-1, 1, 31)


def test_the_iterates_are_those_of_a_plain_loop():
    y, A, _, _ = problem(1, 31, 60, dtype=torch.float64)
    x, v, gain = torch.zeros(60).double(), 6 * A.square().mean(), A.square().mean()
    q, weighted, precision = torch.zeros_like(y[0]), torch.zeros(3, 60).double(), [0.0] * 3
    for block, rows in [*enumerate([slice(0, 10), slice(10, 20), slice(20, 31)])] * 4:
        q[rows] = (y[0, rows] - A[rows] @ x + v * q[rows]) / (v + 2e-5)
        precision[block] = gain * len(q[rows]) / (v + 2e-5)
        weighted[block] = precision[block] * x + q[rows] @ A[rows]
        s = 1 / sum(precision)
        r = weighted.sum(0) * s
        slab, spike = (torch.exp(-r * r / (2 * var)) / var.sqrt() for var in (1 + s, s))
        support, centre = slab / (slab + 9 * spike), r / (1 + s)
        x = support * centre
        v = gain * (support * (s / (1 + s) + centre**2) - x**2).sum()
    torch.testing.assert_close(tg.Unrolled(A, *KNOWN, 4, blocks=3)(y)[0], x)


@pytest.mark.parametrize(
    "change",
    [
        lambda y, A: {},
        lambda y, A: {"variance": "entry"},
        lambda y, A: {"A": torch.stack([A, A.flip(0)]), "y": torch.stack([y[0], y[1].flip(0)])},
        lambda y, A: {"A": A.to_sparse()},
        lambda y, A: {"A": A * 1j, "y": y * 1j},
        lambda y, A: {"channel": tg.AWGN(torch.linspace(1e-4, 1e-3, 150))},
        lambda y, A: {"channel": tg.Quantized(EDGES, 1e-4), "y": torch.bucketize(y, EDGES)},
        lambda y, A: {"channel": tg.Outliers(), "y": y + 3 * (torch.arange(150) % 31 == 0)},
    ],
)
def test_the_fixed_point_is_that_of_one_block(change):
    y, A, _, _ = problem(2, 150, 250, snr_db=30, dtype=torch.float64)
    options = {"y": y, "A": A, "algorithm": "gamp", "damping": 0.9, "tol": 0, "max_iter": 90}
    one, several = (tg.solve(**options | change(y, A), blocks=blocks) for blocks in (1, 4))
    assert tg.nmse_db(several.x, one.x).max() < -70
    torch.testing.assert_close(several.log_evidence, one.log_evidence, atol=0.05, rtol=0)
    torch.testing.assert_close(
        several.params["noise_var"], one.params["noise_var"], rtol=1e-2, atol=0
    )


def test_six_passes_beat_ten_with_one_block():
    y, A, x, _ = problem(100, 250, 500)
    errors = [
        tg.nmse_db(tg.Unrolled(A, *KNOWN, layers, blocks=blocks)(y), x).median()
        for layers, blocks in ((6, 10), (10, 1))
    ]
    assert errors[0] < min(errors[1], -44)


def test_a_batch_equals_its_signals_alone():
    y, A, _, _ = problem(6, 150, 300)
    together = tg.solve(y, A, blocks=3)
    assert len(together.iterations.unique()) > 1
    alone = torch.stack([tg.solve(each, A, blocks=3).x for each in y])
    assert tg.nmse_db(together.x, alone).max() < -90


def test_a_warm_start_survives_the_first_block():
    y, A, x, _ = problem(4, 150, 300)
    again = tg.solve(y, A, algorithm="gamp", blocks=8, start=tg.solve(y, A), max_iter=1, tol=0)
    assert tg.nmse_db(again.x, x).max() < -38


def test_any_operator_can_be_taken_in_blocks():
    A, x = ops.subsampled_dct(400, 200, signs=True), problem(4, 1, 400).x
    ops.check_operator(A.rows(30, 90), A.to_matrix(x.double())[30:90])
    assert tg.nmse_db(tg.solve(A(x), A, algorithm="gamp", blocks=4).x, x).max() < -60


@pytest.mark.parametrize("gradient", ["backprop", "checkpoint"])
def test_gradients_match_finite_differences(gradient):
    y, A, _, _ = problem(2, 9, 12, 0.3, dtype=torch.float64)
    net = tg.Unrolled(None, layers=2, blocks=3, gradient=gradient)
    assert torch.autograd.gradcheck(net, (y.requires_grad_(), A.requires_grad_()), fast_mode=True)


def test_a_network_keeps_its_blocks(tmp_path):
    y, A, _, _ = problem()
    tg.save(net := tg.Unrolled(A, layers=3, blocks=5), tmp_path / "net.pt")
    assert torch.equal(tg.load(tmp_path / "net.pt")(y), net(y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blocks": 0}, "whole number"),
        ({"blocks": 2.5}, "whole number"),
        ({"blocks": 101}, "A has 100 rows"),
        ({"blocks": 2, "algorithm": "vamp"}, "has no blocks"),
        ({"blocks": 2, "algorithm": tg.GAMPLayer()}, "give blocks to the layer"),
        ({"blocks": 2, "prior": tg.BernoulliGauss(support=tg.Joint())}, "Joint"),
    ],
)
def test_bad_blocks_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        tg.solve(*problem()[:2], **options)


@pytest.mark.parametrize(("m", "n", "blocks"), [(500, 1000, 1), (4096, 8192, 4), (200, 2**17, 1)])
def test_auto_takes_blocks_where_the_products_dominate(m, n, blocks):
    layer = tg.GAMPLayer()
    posed = pose(layer, torch.ones(m), torch.ones(1, 1).expand(m, n))
    model = Model(layer.prior, layer.channel, posed.params, posed.problem)
    assert candidates.best_blocks(model) == blocks
