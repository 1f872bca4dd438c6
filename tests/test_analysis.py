import json
import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import torchgamp as tg
from tests.helpers import DATA
from torchgamp import analysis
from torchgamp._utils.numerics import l1_minimax
from torchgamp.analysis import Grid, fit_transition, load_sweep, phase_transition
from torchgamp.analysis.solvers import SOLVERS
from torchgamp.cli import main
from torchgamp.matrices import FAMILIES
from torchgamp.problems import generator_for, paper_weights, sparse_signals

GRID = Grid(n=100, deltas=[0.3, 0.6], rho_step=0.1, trials=3)


@pytest.mark.parametrize(
    ("delta", "wanted"), [(0.1, (0.189, 0.406, 0.457, 0.459)), (0.5, (0.386, 0.634, 0.790, 0.874))]
)
def test_transitions_match_published_values(delta, wanted):
    models = [(), (paper_weights(1000), "exact"), (paper_weights(1000), "bernoulli")]
    got = [
        l1_minimax(delta)[0],
        *(analysis.predicted_transition(delta, *model) for model in models),
    ]
    assert got == pytest.approx(wanted, abs=0.005)


@pytest.mark.parametrize(
    ("algorithm", "matrix", "slab"),
    [
        ("gamp", "gaussian", "gaussian"),
        ("gamp", "complex_gaussian", "gaussian"),
        ("gamp", "gaussian", "nonnegative"),
        ("vamp", "gaussian", "gaussian"),
        ("vamp", "condition_15", "gaussian"),
    ],
)
def test_state_evolution_tracks_a_simulation(algorithm, matrix, slab):
    generator, p = generator_for(0), 0.3 * paper_weights(2000)
    A = FAMILIES[matrix](1000, 2000, generator)
    x = sparse_signals(p, 31, generator, A.dtype)
    x = x.abs() if slab == "nonnegative" else x
    y = x @ A.T + 1e-2 * torch.randn(31, 1000, dtype=A.dtype)
    prior = tg.SpikeSlab(
        tg.Gaussian(0.0, 1.0) if slab == "gaussian" else tg.NonNegative(1.0), 1.0, p
    )
    history = tg.Unrolled(A, prior, tg.AWGN(1e-4), 10, algorithm).posterior(y, every_layer=True).x
    values = torch.linalg.svdvals(A) if "condition" in matrix else None
    predicted = analysis.state_evolution(
        prior, tg.AWGN(1e-4), 0.5, 10, algorithm, is_complex=A.is_complex(), singular_values=values
    )
    assert (tg.nmse_db(history, x).median(1).values - predicted).abs().max() < 1


def test_measurements_needed_is_where_state_evolution_reaches_the_target():
    prior, channel = tg.BernoulliGauss(0.1, 0.0, 1.0), tg.AWGN(2e-5)
    for target in (-30, -45):
        m = analysis.measurements_needed(prior, 1000, channel, target)
        fewer, more = (
            analysis.state_evolution(prior, channel, f * m / 1000, 200)[-1] for f in (0.97, 1.03)
        )
        assert more < target < fewer
    with pytest.raises(ValueError, match="no number of measurements"):
        analysis.measurements_needed(prior, 1000, channel, -60)
    with pytest.raises(ValueError, match="needs the value of"):
        analysis.measurements_needed(tg.BernoulliGauss(), 1000)


def test_logistic_fit():
    rhos = np.linspace(0.02, 1, 50)
    fit = fit_transition(rhos, 1000 / (1 + np.exp((rhos - 0.43) / 0.03)), 1000)
    assert fit == pytest.approx(0.43 + 0.03 * math.log(9) * np.array([0, -1, 1]), abs=0.006)
    assert fit_transition(rhos, 10 * (rhos < 0.51), 10) == pytest.approx([0.51] * 3, abs=0.01)
    assert fit_transition([0.2, 0.4], [5, 5], 5) == (0.4, 0.4, 1)
    assert fit_transition([0.2, 0.4], [0, 0], 5) == (0.2, 0, 0.2)


def test_a_sweep_does_not_depend_on_splitting_or_interruption(tmp_path):
    wanted, calls = phase_transition(GRID, ["amp", "weighted"]), []
    for rank in range(3):
        phase_transition(
            GRID, ["amp", "weighted"], tmp_path / "split.json", rank=rank, world_size=3
        )
    assert load_sweep(tmp_path / "split.json") == wanted
    assert wanted.transitions("weighted")[0.6].rho > wanted.transitions("amp")[0.6].rho + 0.1

    def killed_once(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return SOLVERS["amp"](*arguments)

    with pytest.raises(KeyboardInterrupt):
        phase_transition(GRID, {"amp": killed_once}, tmp_path / "killed.json")
    resumed = phase_transition(GRID, {"amp": killed_once}, tmp_path / "killed.json")
    assert (resumed.successes["amp"], len(calls)) == (wanted.successes["amp"], 3)


def test_the_command_gives_the_same_under_torchrun(tmp_path):
    config = tmp_path / "sweep.yaml"
    config.write_text(
        "grid: {n: 100, deltas: [0.3, 0.6], rho_step: 1e-1, trials: 3, weights: flat}\n"
        "solvers: [amp]"
    )
    options = ["phase-transition", f"--config={config}"]
    assert main([*options, f"--out={tmp_path / 'one.json'}"]) == 0
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--master-port=29731",
    ]
    subprocess.run(
        [*torchrun, "-m", "torchgamp", *options, f"--out={tmp_path / 'two.json'}"],
        check=True,
        timeout=120,
    )
    assert load_sweep(tmp_path / "one.json") == load_sweep(tmp_path / "two.json")
    assert (tmp_path / "two.png").exists()


def test_format_1_still_opens_and_other_files_are_left_alone(tmp_path):
    sweep = load_sweep(DATA / "format1_sweep.json")
    assert sweep.grid == GRID
    assert sweep.transitions("amp")[0.6].rho == pytest.approx(0.44, abs=0.1)
    content = json.loads((DATA / "format1_sweep.json").read_text())
    for text, message in (
        (content | {"format": 2}, "upgrade"),
        ([1], "no sweep"),
        (content, "another seed"),
    ):
        (tmp_path / "out.json").write_text(json.dumps(text))
        with pytest.raises(ValueError, match=message):
            phase_transition(Grid(**content["grid"] | {"seed": 1}), ["amp"], tmp_path / "out.json")
        assert json.loads((tmp_path / "out.json").read_text()) == text
