"""Detection of symbols from a constellation."""

import itertools

import pytest
import torch

import torchgamp as tg
from torchgamp.problems import generator_for, mimo, qam
from torchgamp.solver.auto import candidates, listed

pytestmark = pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")
QAM = qam(16)


def errors(result, x, points=QAM):
    return (points[result.probabilities.argmax(-1)] != x).float().mean().item()


@pytest.mark.parametrize("points", [qam(4).cdouble(), torch.tensor([-1.0, 0.0, 2.0]).double()])
@pytest.mark.parametrize("m", [3, 7])
def test_it_matches_enumeration(points, m):
    shares, A = torch.rand(len(points)).double() + 0.2, torch.randn(m, 5, dtype=points.dtype)
    y, half = torch.randn(m, dtype=points.dtype), 1 if points.is_complex() else 0.5
    choices = torch.tensor(list(itertools.product(range(len(points)), repeat=5)))
    fits = -half * (
        (y - points[choices] @ A.T).abs() ** 2 / 2 + torch.tensor(2 * torch.pi / half).log()
    )
    fits = fits.sum(-1) + (shares / shares.sum()).log()[choices].sum(-1)
    wanted = torch.tensordot(fits.softmax(0), torch.eye(len(points)).double()[choices], 1)

    result = tg.solve(y, A, tg.Alphabet(points, shares), tg.AWGN(2.0))
    torch.testing.assert_close(result.probabilities, wanted, atol=1e-3, rtol=0)
    torch.testing.assert_close(result.x, wanted.to(points) @ points, atol=2e-3, rtol=0)
    assert result.log_evidence.item() == pytest.approx(fits.logsumexp(0).item(), abs=1e-3)


def test_message_passing_is_exact_for_a_unitary_matrix():
    A = torch.linalg.qr(torch.randn(6, 6, dtype=torch.complex128)).Q
    y = torch.randn(6, dtype=torch.complex128)
    result = tg.solve(y, A, tg.Alphabet(QAM), tg.AWGN(0.2), algorithm="vamp")
    fits = -((A.mH @ y)[:, None] - QAM).abs().square() / 0.2
    torch.testing.assert_close(result.probabilities, fits.softmax(-1))
    evidence = (fits.logsumexp(-1) - torch.tensor(16 * torch.pi * 0.2).log()).sum()
    assert result.log_evidence.item() == pytest.approx(evidence.item(), abs=1.0)


@pytest.mark.parametrize(("m", "correlation"), [(32, 0), (64, 0.7)])
@pytest.mark.parametrize("told", [False, True])
def test_16_qam(m, correlation, told):
    y, A, x, noise_var = mimo(QAM, m, 32, 400, correlation, 20, generator_for(1))
    result = tg.solve(y, A, tg.Alphabet(QAM), tg.AWGN(noise_var if told else None))
    assert errors(result, x) < 1e-3
    assert result.params["noise_var"].mean() == pytest.approx(noise_var[0].item(), rel=0.1)


def test_probabilities_are_honest_in_loud_noise():
    y, A, x, _ = mimo(QAM, 24, 16, 100, 0, 9, generator_for(2))
    result = tg.solve(y, A, tg.Alphabet(QAM))
    assert 1 - result.probabilities.amax(-1).mean() == pytest.approx(errors(result, x), rel=0.25)


def test_a_batch_equals_its_signals_alone_at_any_scale():
    y, A, _, _ = mimo(QAM, 8, 8, 6, 0, 14, generator_for(3))
    whole, alone = (
        tg.solve(y, A, tg.Alphabet(QAM)),
        tg.solve(y[4] * 2**-40, A[4] * 2**-40, tg.Alphabet(QAM)),
    )
    torch.testing.assert_close(whole.probabilities[4], alone.probabilities, atol=1e-3, rtol=0)


def test_real_points_through_a_complex_matrix_use_both_parts():
    points = torch.tensor([-1.0, 1.0])
    y, A, x, _ = mimo(points, 60, 100, 4, 0, 20, generator_for(4))
    result = tg.solve(y, A, tg.Alphabet(points))
    assert not result.x.is_complex()
    assert errors(result, x, points) == 0


def test_em_finds_shares_and_points():
    A, x = torch.randn(500, 600), 1.2 * (torch.rand(600) < 0.2)
    result = tg.solve(A @ x + torch.randn(500), A, tg.Alphabet(tg.EM([0.0, 1.0]), tg.EM()))
    assert result.params["shares"][1] == pytest.approx((x > 0).float().mean().item(), abs=0.01)
    assert result.params["points"].tolist() == pytest.approx([0, 1.2], abs=0.02)


@pytest.mark.parametrize(
    ("module", "name", "off", "sizes"),
    [
        (listed, "TAIL", 1, (32, 32, 600, 0, 20)),
        (listed, "_MARGIN", 0.2, (32, 32, 300, 0, 22)),
        (listed, "WIDTHS", (2,), (32, 32, 600, 0, 20)),
        (listed, "MAX_ENTRIES", 0, (32, 32, 300, 0, 20)),
        (candidates, "WARY", 1, (160, 80, 20, 0.7, 19)),
    ],
)
def test_each_threshold_spares_errors(module, name, off, sizes, monkeypatch):
    y, A, x, _ = mimo(QAM, *sizes, generator_for(5))
    with_it = errors(tg.solve(y, A, tg.Alphabet(QAM)), x)
    monkeypatch.setattr(module, name, off)
    assert with_it < errors(tg.solve(y, A, tg.Alphabet(QAM)), x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.Alphabet([1.0]), "two or more"),
        (lambda: tg.Alphabet(QAM.view(4, 4)), "flatten"),
        (lambda: tg.solve(torch.ones(2), torch.eye(2), tg.Alphabet(QAM), real=True), "complex"),
        (lambda: tg.solve(torch.ones(2), torch.eye(2), tg.Alphabet(QAM, [1, 2])), "shares has"),
        (lambda: tg.Unrolled(torch.eye(2)).probabilities(torch.ones(2)), "need an Alphabet"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_lucky_vector_is_not_trusted_where_measurements_are_few():
    A, x = torch.randn(20, 60), torch.randn(100, 60).sign()
    result = tg.solve(x @ A.T + 0.05 * torch.randn(100, 20), A, tg.Alphabet([-1, 1]))
    assert (tg.nmse_db(result.x, x) < result.expected_nmse_db.clamp_min(-30) + 8).all()
