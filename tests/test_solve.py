import math

import numpy as np
import pytest
import torch

import torchgamp as tg
from tests.helpers import gap_to_oracle, problem
from torchgamp.matrices import FAMILIES
from torchgamp.problems import generator_for, paper_weights, synthetic

ALGORITHMS = ["auto", "gamp", "vamp", "amp"]


def test_the_papers_problem_with_nothing_tuned():
    weights = paper_weights(1000)
    prior = tg.BernoulliGauss(weights=weights)
    p = synthetic(500, 0.5 * weights, 32, seed=7)
    result = tg.solve(p.y, p.A, prior)
    assert gap_to_oracle(result.x, p) < 1
    assert result.iterations.median() < 22
    assert result.algorithm == ["gamp"] * 32
    assert (result.expected_nmse_db - tg.nmse_db(result.x, p.x)).median().abs() < 1
    assert result.params["tau"].median() == pytest.approx(0.5, abs=0.03)
    assert (result.params["noise_var"] / p.noise_var).median() == pytest.approx(1, abs=0.15)
    assert tg.nmse_db(tg.solve(p.x @ p.A.T, p.A, prior).x, p.x).max() < -80


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_a_batch_equals_its_signals_solved_alone(algorithm, dtype):
    p = problem(6, 150, dtype=dtype)
    weights = 0.5 + 0.5 * torch.rand(2, 3, 200)
    y = (p.y * torch.logspace(-5, 5, 6)[:, None]).reshape(2, 3, -1)
    together = tg.solve(y, p.A, tg.BernoulliGauss(weights=weights), algorithm=algorithm)
    for index in np.ndindex(2, 3):
        alone = tg.solve(
            y[index], p.A, tg.BernoulliGauss(weights=weights[index]), algorithm=algorithm
        )
        assert tg.nmse_db(together.x[index], alone.x) < -200
        assert together.iterations[index] == alone.iterations
        torch.testing.assert_close(together.params["tau"][index], alone.params["tau"])


def test_each_signal_has_its_own_matrix_and_algorithm():
    names = ["gaussian", "condition_100", "gaussian", "binary"]
    A = torch.stack([FAMILIES[name](150, 300, generator_for(i)) for i, name in enumerate(names)])
    x = problem(8, n=300).x.reshape(2, 4, 300)
    result = tg.solve((A @ x[..., None])[..., 0], A, history=True)
    assert result.algorithm == [["gamp", "vamp", "gamp", "vamp"]] * 2
    assert tg.nmse_db(result.x, x).max() < -70
    assert result.history.x.shape[1:] == result.history.params["weights"].shape[1:] == x.shape


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("slab", [tg.Gaussian, tg.Laplace])
def test_zero_measurements_give_zero(algorithm, slab):
    p = problem(m=150)
    p.y[0] = 0
    result = tg.solve(p.y, p.A, tg.SpikeSlab(slab()), algorithm=algorithm)
    assert (result.x[0] == 0).all()
    assert result.x_var.isfinite().all()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_empty_batch(algorithm):
    result = tg.solve(torch.zeros(3, 0, 100), problem().A, algorithm=algorithm)
    assert result.x.shape == result.support.shape == (3, 0, 200)
    assert result.converged.shape == result.params["tau"].shape == (3, 0)


def test_a_diverging_signal_keeps_a_finite_estimate_and_spares_the_others():
    A, x = problem().A.repeat(2, 1, 1), problem(2).x
    A[1] += 1
    with pytest.warns(tg.ConvergenceWarning, match="1 of 2.*algorithm='auto'") as caught:
        result = tg.solve((A @ x[..., None])[..., 0], A, algorithm="gamp")
    assert len(caught) == 1
    assert result.status.tolist() == [tg.Status.CONVERGED, tg.Status.DIVERGED]
    assert (tg.nmse_db(result.x, x) < torch.tensor([-80, 50])).all()
    assert result.x.isfinite().all()


def test_running_out_of_iterations_says_so():
    with pytest.warns(tg.ConvergenceWarning, match="max_iter"):
        result = tg.solve(*problem()[:2], algorithm="gamp", max_iter=3)
    assert (result.status == tg.Status.OUT_OF_ITERATIONS).all()


def test_damping_rescues_gamp():
    A, x = FAMILIES["condition_15"](250, 500, generator_for(0)), problem(n=500).x
    assert tg.nmse_db(tg.solve(x @ A.T, A, algorithm="gamp", damping=0.5).x, x).max() < -60


def test_finished_signals_stop_costing_time():
    p, sizes = problem(8), []
    p.y[:4] = 0
    prior = tg.BernoulliGauss()
    prior.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    result = tg.solve(p.y, p.A, prior, algorithm="gamp")
    assert sum(sizes) == result.iterations.sum() + 8  # the evidence takes one more


@pytest.mark.parametrize("algorithm", ["auto", "vamp"])
def test_a_warm_start_saves_iterations_and_survives_a_new_signal(algorithm):
    p = problem(8, 250, 500)
    cold = tg.solve(p.y, p.A, algorithm=algorithm)
    for start in (cold, cold.x):
        warm = tg.solve(p.y, p.A, algorithm=algorithm, start=start)
        assert warm.iterations.sum() < 0.7 * cold.iterations.sum()
        assert gap_to_oracle(warm.x, p) < 1
    other = tg.solve(p.y.flip(0), p.A, algorithm=algorithm, start=cold)
    assert gap_to_oracle(other.x.flip(0), p) < 1


def test_history_and_progress(capsys):
    result = tg.solve(*problem()[:2], history=True, progress=True)
    assert len(result.history.x) == len(result.history.params["tau"]) == result.iterations.max()
    torch.testing.assert_close(result.history.x[-1], result.x)
    assert "iterations" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("y_dtype", "a_dtype", "real", "wanted"),
    [
        (torch.float16, torch.bfloat16, False, torch.float32),
        (torch.int64, torch.int8, False, torch.float32),
        (torch.float32, torch.float64, False, torch.float64),
        (torch.complex64, torch.float32, False, torch.complex64),
        (torch.float64, torch.complex64, False, torch.complex128),
        (torch.complex64, torch.complex64, True, torch.float32),
    ],
)
def test_precision_follows_the_inputs(y_dtype, a_dtype, real, wanted):
    A, x = problem().A.sign(), (3 * problem(1).x[0]).round()
    result = tg.solve((A @ x).to(y_dtype), A.to(a_dtype), real=real)
    assert result.x.dtype == wanted
    assert tg.nmse_db(result.x, x) < -60


def test_awkward_numpy_arrays():
    p = problem(1)
    y, A = p.y[0].numpy()[::-1], p.A.numpy()[::-1].astype(">f4")
    A.flags.writeable = False
    assert tg.nmse_db(tg.solve(y, A).x, p.x[0]) < -35


def test_results_are_ordinary_tensors_and_solving_changes_no_module():
    p, prior = problem(), tg.BernoulliGauss(tau=tg.EM(0.3))
    result = tg.solve(p.y, p.A, prior)
    assert not any(t.is_inference() for t in (result.x, result.support, *result.params.values()))
    assert prior.tau() == 0.3


def test_gradients_pass_through_solve():
    p, var = (
        problem(dtype=torch.float64),
        torch.tensor(1.0, dtype=torch.float64, requires_grad=True),
    )
    assert torch.autograd.gradcheck(
        lambda v: tg.solve(p.y, p.A, tg.BernoulliGauss(var=v)).x.sum(), var
    )


def test_lowered_matmul_precision_and_autocast_cost_no_accuracy():
    p = problem(64, 250, 500, snr_db=math.inf)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            results = [tg.solve(p.y, p.A, algorithm=name) for name in ("gamp", "vamp")]
    finally:
        torch.set_float32_matmul_precision("highest")
    assert all(tg.nmse_db(result.x, p.x).median() < -100 for result in results)


def test_amp_recovers_below_the_l1_transition_only():
    for density, works in ((0.14, True), (0.25, False)):
        p = problem(8, 500, 1000, density, math.inf)
        x = tg.solve(p.y, p.A, algorithm="amp", tol=0, max_iter=200).x
        assert (tg.nmse_db(x, p.x).median() < -40) == works


Y, A = torch.ones(10), torch.randn(10, 20, generator=generator_for(0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.solve(Y[:, None], A), "column vector"),
        (lambda: tg.solve(torch.ones(10, 3), A), r"y\.T"),
        (lambda: tg.solve(Y, A.T), r"A\.T"),
        (lambda: tg.solve(A, Y), "A has shape"),
        (lambda: tg.solve(Y.expand(3, 10), A.expand(2, 10, 20)), "one A for each signal"),
        (lambda: tg.solve(Y * math.nan, A), "y has 10 NaN"),
        (lambda: tg.solve(Y, A / 0), "A has 200 NaN or infinite"),
        (lambda: tg.solve(Y, A * 0), "all zeros"),
        (lambda: tg.solve(Y, A.to("meta")), "y is on cpu but A is on meta"),
        (lambda: tg.solve("y", A), "y must hold numbers"),
        (lambda: tg.solve(Y, A, tg.Gaussian()), "SpikeSlab"),
        (lambda: tg.solve(Y, A, algorithm="omp"), "algorithm must be"),
        (lambda: tg.solve(Y, A, variance="full"), "variance must be"),
        (lambda: tg.solve(Y, A, damping=0), "damping must be above 0"),
        (lambda: tg.solve(Y, A, max_iter=0), "max_iter"),
        (lambda: tg.solve(Y, A, tol=-1), "tol"),
        (lambda: tg.solve(Y, A, params={"rho": 1}), "'rho'"),
        (lambda: tg.solve(Y, A, start=Y), "start has shape"),
        (lambda: tg.solve(Y, A, tg.BernoulliGauss(weights=Y)), "weights has shape"),
        (lambda: tg.solve(Y, A, tg.BernoulliGauss(mean=1j)), "mean is complex"),
        (lambda: tg.solve(Y + 0j, A, tg.SpikeSlab(tg.NonNegative())), "real=True"),
        (lambda: tg.solve(Y + 0j, A, channel=tg.Likelihood(torch.mul)), "real measurements"),
        (lambda: tg.solve(-Y, A, channel=tg.Quantized([0.0])), "bin indices"),
        (lambda: tg.solve(Y, A, channel=tg.Outliers(), algorithm="amp"), "AWGN"),
        (lambda: tg.solve(Y, tg.operators.DCT(10), algorithm="gamp", variance="entry"), "uniform"),
        (lambda: tg.BernoulliGauss(tau=1.5), "tau must be between 0 and 1"),
        (lambda: tg.BernoulliGauss(var=0), "var must be positive"),
        (lambda: tg.BernoulliGauss(weights=[0.5, -1]), "weights must be between"),
        (lambda: tg.BernoulliGauss(weights=[math.nan]), "weights has 1 NaN"),
        (lambda: tg.BernoulliGauss(tau=tg.Learn(1.0)), "pinned"),
        (lambda: tg.AWGN(-1), "noise_var must be"),
        (lambda: tg.Quantized([1, 0]), "increasing"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("algorithm", ["auto", "gamp", "vamp"])
@pytest.mark.parametrize("earlier", [0, 0.01, 100])
def test_a_warm_start_from_another_scale_is_dropped(earlier, algorithm):
    p = problem(4, 250, 500)
    result = tg.solve(p.y, p.A, algorithm=algorithm, start=tg.solve(earlier * p.y, p.A))
    assert gap_to_oracle(result.x, p) < 1


def test_a_batch_as_long_as_the_signal():
    p = problem(80, 60, 80, density=0.2)
    first = tg.solve(p.y, p.A)
    assert tg.solve(p.y, p.A, start=first).params["var"].shape == (80,)
    with pytest.raises(ValueError, match="could mean one value for each signal or"):
        tg.solve(p.y, p.A, params=first.params)


def test_small_integers_do_not_overflow():
    A, x = (300 * problem().A).to(torch.int8), problem().x
    result = tg.solve(x @ A.float().T, A, algorithm="gamp", variance="entry")
    assert tg.nmse_db(result.x, x).median() < -80


def test_nmse_refuses_shapes_that_would_broadcast_silently():
    with pytest.raises(ValueError, match="reshape"):
        tg.nmse_db(Y, Y[:, None])
