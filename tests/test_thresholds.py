"""Each threshold of `auto` earns its place: a problem goes right with it and wrong without."""

import importlib
import math

import numpy as np
import pytest
import torch

import torchgamp as tg
from experiments.hard_cases import CASES
from experiments.suite_problems import PRIORS, draw
from tests.helpers import problem
from torchgamp.framing import pose
from torchgamp.layers import State
from torchgamp.matrices import FAMILIES
from torchgamp.solver.auto import checks, matrix, sampled, similarity
from torchgamp.solver.sampling import slabs
from torchgamp.solver.sampling.draws import Draws

pytestmark = pytest.mark.filterwarnings("ignore::torchgamp.ConvergenceWarning")


def from_suite(index, seed=1):
    about, y, A, x, channel = draw(seed, index)
    return tg.solve(y, A, PRIORS[about.prior](), channel), x


def hard(name):
    def solved(seed):
        p = CASES[name].draw(seed)
        return tg.solve(p.y, p.A), p.x

    return solved


def noisy(seed):
    p = problem(1, 150, 300, snr_db=5, seed=seed)
    return tg.solve(p.y[0], p.A), p.x[0]


def alike_by_chance(seed):
    torch.manual_seed(seed)
    A, x = torch.randn(100, 200) / 10, torch.randn(6, 200) * (torch.rand(6, 200) < 0.04)
    return tg.solve((x @ A.T + 0.15 * torch.randn(6, 100))[2], A), x[2]


def all_alike(seed):
    A, x = problem(1, 100, 200, seed=seed).A, 1.0 * (torch.arange(200) < 5)
    return tg.solve(A @ x + 1e-3 * torch.randn(100), A), x


def all_given(n, noise_var):
    def solved(seed):
        torch.manual_seed(seed)
        A, x = torch.randn(8, n, dtype=torch.float64), 1.0 * (torch.arange(n) < 2).double()
        return tg.solve(A @ x, A, tg.BernoulliGauss(0.2, 0.0, 1.0), tg.AWGN(noise_var)), x

    return solved


def wide_labels(seed):
    """Many features that share a factor, which decides the label."""
    rng = np.random.default_rng(seed)
    factor, loadings = rng.normal(size=(60, 1)), rng.normal(size=1000) * (rng.random(1000) < 0.2)
    A = factor * loadings + rng.normal(size=(60, 1000))
    return tg.solve(factor[:, 0] > 0, A / A.std(0), channel=tg.Logistic()), loadings


def too_certain_weights(seed, m=300, n=600, k=220):
    weights = tg.problems.paper_weights(n)
    x = tg.problems.exactly_sparse_signal(weights, k, tg.problems.generator_for(seed))
    A = problem(1, m, n, seed=seed).A
    return tg.solve(A @ x, A, tg.BernoulliGauss(weights=weights)), x


def near_the_transition(seed):
    return too_certain_weights(seed, 300, 1000, 182)


def reversed_weights(seed):
    weights = tg.problems.paper_weights(600)
    y, A, x, _ = tg.problems.synthetic(300, 0.7 * weights, seed=seed)
    return tg.solve(y[0], A, tg.BernoulliGauss(weights=(1.0001 - weights).clamp(max=1))), x[0]


def decaying_weights(seed):
    p, weights = problem(1, 120, 300, 0.13, seed=seed), torch.exp(-torch.arange(300) / 8)
    return tg.solve(p.y[0], p.A, tg.BernoulliGauss(weights=weights)), p.x[0]


def one_huge_entry(seed):
    rng = np.random.default_rng(seed)
    A = FAMILIES["binary"](100, 200, tg.problems.generator_for(1)).numpy()
    x = np.r_[1e6, rng.normal(size=10), np.zeros(189)]
    return tg.solve(A @ x + 0.02 * rng.normal(size=100), A), x


def columns_in_any_units(seed):
    p, units = problem(1, 300, 600, 0.2, seed=seed), torch.logspace(-3, 3, 600)
    return tg.solve(p.y[0], p.A * units), p.x[0] / units


def below(decibels):
    return lambda result, x: tg.nmse_db(result.x, x) < decibels


def solved(result, x):
    return tg.nmse_db(result.x, x) < -20


def honest(result, x):
    return tg.nmse_db(result.x, x) < max(result.expected_nmse_db + 8, -60)


def claimed(result, x):
    return max(tg.nmse_db(result.x, x), result.expected_nmse_db) < -20


def calibrated(result, x):
    return result.support.sum() < 2 * np.count_nonzero(x) + 5


def counts_its_entries(result, x):
    return result.params["tau"] * len(x) == pytest.approx(np.count_nonzero(x), rel=0.2)


def spread_out(result, x):
    return result.support.sum() > 20


def by(algorithm):
    return lambda result, x: result.algorithm == algorithm


def not_by(algorithm):
    return lambda result, x: result.algorithm != algorithm


def within(iterations):
    return lambda result, x: result.iterations < iterations


# The module, the threshold, a value that switches it off, the problem, its seed, and what holds.
THRESHOLDS = [
    ("solver.sampling.run", "RARE", 0, from_suite, 513, claimed),
    ("solver.auto.refine", "SAMPLER_SLACK", 0, from_suite, 107, honest),
    ("solver.auto.candidates", "BOLD", (), too_certain_weights, 0, solved),
    ("priors.calibrated", "_MAX_RATE", 1e9, reversed_weights, 3, below(-38)),
    ("priors.calibrated", "FIRST_SPAN", 1e3, decaying_weights, 5, solved),
    ("solver.auto.candidates", "DENSE", 1, from_suite, 827, calibrated),
    ("solver.auto.checks", "FEW_ACTIVE", 0, from_suite, 329, solved),
    ("solver.auto.checks", "LUCK", -math.inf, from_suite, 549, honest),
    ("solver.auto.checks", "POOR_FIT", math.inf, wide_labels, 26, spread_out),
    ("solver.auto.checks", "SHARP", 0, all_alike, 0, by("gamp")),
    ("solver.auto.checks", "TIGHT", 2, alike_by_chance, 1, by("sampling")),
    ("solver.auto.checks", "SIGNIFICANT", math.inf, from_suite, 439, honest),
    ("solver.auto.checks", "SETTLED_MEAN", 0, from_suite, 1683, honest),
    ("solver.auto.exact", "MAX_CASES", 2**16, all_given(16, 0.01), 0, not_by("enumeration")),
    ("solver.auto.exact", "_LEAST_NOISE", 0, all_given(12, 1e-30), 0, claimed),
    ("solver.auto.matrix", "ALIKE", 1, from_suite, 192, solved),
    ("solver.auto.matrix", "LOW_RANK", 0, lambda index: from_suite(index, 1111), 898, honest),
    ("solver.auto.matrix", "ORTHOGONAL", -1, hard("DCT rows"), 0, by("vamp")),
    ("solver.auto.matrix", "SPREAD", math.inf, hard("condition number 100"), 0, within(45)),
    ("solver.auto.matrix", "UNEVEN", math.inf, columns_in_any_units, 0, solved),
    ("solver.auto.candidates", "DIFFUSE_SLACK", 0, wide_labels, 26, spread_out),
    ("solver.auto.search", "FEW_ROWS", 0, from_suite, 498, within(100)),
    ("solver.auto.candidates", "MANY_ACTIVE", math.inf, hard("AR(1) columns, 0.9"), 0, by("vamp")),
    ("solver.auto.refine", "MANY_ROWS", math.inf, noisy, 0, by("gamp")),
    ("solver.auto.search", "PATIENCE", math.inf, from_suite, 38, within(300)),
    ("solver.auto.similarity", "TWINS", 2, from_suite, 77, honest),
    ("solver.sampling.run", "AGREEMENT", math.inf, from_suite, 1026, solved),
    ("solver.sampling.run", "BUDGET", 1, from_suite, 1221, solved),
    ("solver.sampling.run", "LAGGING", 0, from_suite, 1752, claimed),
    ("solver.sampling.run", "TEMPERATURE", 1e-3, from_suite, 681, below(-3)),
    ("solver.sampling.run", "UNSOLVED", math.inf, from_suite, 2617, solved),
    ("solver.sampling.slabs", "RESCALING_COST", 0, from_suite, 120, honest),
    ("solver.auto.search", "BINARY_SLACK", 1, wide_labels, 2, within(80)),
    ("solver.sampling.supports", "_SPARSITY", -1, from_suite, 288, solved),
    ("solver.sampling.sampler", "_FITTED_WEIGHTS", -20, from_suite, 501, solved),
    ("solver.sampling.chains", "TIE", 0, lambda index: from_suite(index, 1010), 2414, honest),
    ("solver.sampling.chains", "_CERTAIN", 1e300, from_suite, 593, claimed),
    (
        "solver.sampling.neighbourhood",
        "_WORTH_A_MOVE",
        math.inf,
        lambda index: from_suite(index, 1111),
        1219,
        honest,
    ),
    ("solver.sampling.neighbourhood", "_COMPETING", 1e9, hard("AR(1) columns, 0.9"), 7, by("vamp")),
    ("solver.auto.matrix", "OVER_CHANCE", 0, from_suite, 24, by("vamp")),
    ("solver.auto.matrix", "FEW_TERMS", 1e-9, from_suite, 665, honest),
    ("solver.auto.candidates", "FEW_COLUMNS", 0, from_suite, 709, honest),
    ("solver.auto.candidates", "LIGHT", 1, from_suite, 542, within(30)),
    ("solver.auto.candidates", "MODERATE", 1, from_suite, 198, within(50)),
    ("solver.auto.candidates", "HEAVY", 1, from_suite, 507, within(90)),
    ("layers.evidence", "PARAMETER_COST", 0, from_suite, 115, calibrated),
    ("solver.sampling.slabs", "_CENTRED", 1e-9, from_suite, 11, claimed),
    ("solver.sampling.slabs", "_TYPICAL_SHARE", 1e-12, from_suite, 49, solved),
    ("solver.sampling.slabs", "_CONCENTRATIONS", np.ones(1), from_suite, 747, claimed),
    ("solver.sampling.chains", "_BIRTHS", 1e-3, from_suite, 49, solved),
    ("solver.sampling.chains", "MOVES", 3, from_suite, 49, solved),
    (
        "solver.sampling.noise",
        "_DAMPING",
        1,
        lambda index: from_suite(index, 1111),
        680,
        below(-12.5),
    ),
    ("solver.sampling.neighbourhood", "_PASSES", 1, hard("AR(1) columns, 0.9"), 1, by("vamp")),
    ("solver.auto.candidates", "BOLD_PATIENCE", 1, near_the_transition, 71, solved),
    ("solver.auto.matrix", "_PROBED_ROWS", 1, from_suite, 46, by("gamp")),
    ("solver.auto.matrix", "_SKETCH_ROWS", 2, from_suite, 12, by("gamp")),
    ("solver.auto.matrix", "MAX_STORED", 0, from_suite, 49, solved),
    ("solver.auto.models", "_REFITS", 0, from_suite, 14, counts_its_entries),
    ("channels.outliers", "STEEP", 0, lambda index: from_suite(index, 505), 2602, honest),
    ("solver.sampling.hidden", "AGREEMENT", 0, lambda index: from_suite(index, 606), 2440, solved),
    ("solver.sampling.hidden", "_COLUMNS", 0, lambda index: from_suite(index, 909), 2118, solved),
    ("solver.auto.checks", "AGREEMENT", 1e9, lambda index: from_suite(index, 909), 1650, solved),
    ("solver.auto.similarity", "MANY_PAIRS", 0, lambda index: from_suite(index, 909), 2951, honest),
    ("solver.auto.corrections", "UNSEEN", 0, lambda index: from_suite(index, 909), 778, below(-55)),
    ("solver.auto.complements", "_EQUAL", 2, lambda index: from_suite(index, 1010), 1108, honest),
    ("solver.auto.complements", "_TIED", 0, lambda index: from_suite(index, 11), 5658, honest),
    ("solver.stopping", "_GOOD_FIT", math.inf, from_suite, 1657, solved),
    ("solver.stopping", "_PLATEAU_TIGHTENING", 1, from_suite, 231, solved),
    ("solver.stopping", "_NARROWING", 1e9, one_huge_entry, 36, below(-140)),
    ("solver.stopping", "_STALL", math.inf, from_suite, 431, within(40)),
]


@pytest.mark.parametrize(
    ("module", "name", "off", "run", "seed", "holds"), THRESHOLDS, ids=[t[1] for t in THRESHOLDS]
)
def test_it_is_needed(module, name, off, run, seed, holds, monkeypatch):
    assert holds(*run(seed))
    monkeypatch.setattr(slabs, "_hyperprior", slabs._hyperprior.__wrapped__)  # which is cached
    monkeypatch.setattr(importlib.import_module(f"torchgamp.{module}"), name, off)
    assert not holds(*run(seed))


def test_a_slab_that_has_closed_in_on_blurred_entries_is_doubted():
    assert honest(*from_suite(97, 606))


@pytest.mark.parametrize(("index", "seed"), [(2089, 909), (2997, 909), (964, 1010), (1554, 1)])
def test_dependent_columns_stay_in_doubt_without_any_noise(index, seed):
    result, _ = from_suite(index, seed)
    assert result.expected_nmse_db > -20


def test_many_rows_spare_vectors_the_factorisations(monkeypatch):
    A, x = problem(1, 256, 300).A, torch.randn(4, 300) * (torch.arange(300) < 30)
    y, prior = x @ A.T + 0.01 * torch.randn(4, 256), tg.BernoulliGauss(support=tg.Joint())
    result = tg.solve(y, A, prior)
    assert result.algorithm == "gamp"
    monkeypatch.setattr("torchgamp.solver.auto.candidates.COSTLY_ROWS", math.inf)
    exact = tg.solve(y, A, prior)
    assert exact.algorithm == "vamp"
    assert tg.nmse_db(result.x, x, 2) < tg.nmse_db(exact.x, x, 2) + 0.5


def test_a_slightly_wrong_r_var_is_no_missing_scale_however_long_x_is(monkeypatch):
    r = 1.05 * torch.randn(1, 10**6)
    state = State(0 * r, 0 * r, 0 * r, r, torch.ones(1, 1), None)
    assert not checks.misses_a_scale(state, 10**6)
    monkeypatch.setattr(checks, "NEGLIGIBLE", 0)
    assert checks.misses_a_scale(state, 10**6)


def test_a_support_that_would_take_minutes_is_not_sampled(monkeypatch):
    A, active = tg.operators.DCT(6000), np.array([600])
    assert not sampled.can_sample(A, active)
    monkeypatch.setattr(sampled, "MAX_WORK", 2**50)
    assert sampled.can_sample(A, active)


def test_similar_columns_do_not_each_add_their_gain_to_sbls_evidence(monkeypatch):
    _, y, A, _, _ = draw(1, 263)
    limit = tg.solve(y, A).log_evidence + checks.LUCK
    assert tg.solve(y, A, algorithm="sbl").log_evidence < limit
    monkeypatch.setattr("torchgamp.layers.sbl._MAX_GAIN", math.inf)
    assert tg.solve(y, A, algorithm="sbl").log_evidence > limit


def test_two_equal_values_are_no_tight_cluster(monkeypatch):
    def tightest():
        slab, members = slabs.InferredSlab((0.0, 0.98), np.ones(2), 8), np.zeros((8, 3, 2))
        members[:, 0] = 1
        entries, noise = np.tile([0, 1], (8, 1)), np.full((8, 1), 1e-6)
        slab.resample(np.full((8, 2), 0.7), entries, members, noise, Draws(1))
        return slab.mean[:, 0].max()

    assert tightest() == 0
    monkeypatch.setattr(slabs, "CLUSTER", 0)
    assert tightest() > 0.3


@pytest.mark.parametrize(("name", "n", "k"), [("FEW_ENTRIES", 30_000, 3), ("FEW_PAIRS", 500, 40)])
def test_a_twin_that_got_nothing_is_found(name, n, k, monkeypatch):
    sketch, support = torch.randn(1, 32, n), 1.0 * (torch.arange(n) < k)[None]
    sketch[..., -1] = sketch[..., 0]
    assert similarity.has_twins(support, np.array([k]), sketch)
    monkeypatch.setattr(similarity, name, 0)
    assert not similarity.has_twins(support, np.array([k]), sketch)


def test_a_long_fast_transform_is_not_formed(monkeypatch):
    A = tg.operators.subsampled_dct(2**14, 2**12)
    facts = matrix.MatrixFacts(pose(tg.GAMPLayer(), torch.ones(A.m), A).problem)
    assert not facts.formable
    monkeypatch.setattr(matrix, "MAX_FORMED", math.inf)
    assert facts.formable


def test_dependent_columns_can_be_factorised(monkeypatch):
    assert honest(*from_suite(569))
    monkeypatch.setattr("torchgamp.solver.sampling.regression.RANK_TOLERANCE", 1e-30)
    with pytest.raises(np.linalg.LinAlgError):
        from_suite(569)
