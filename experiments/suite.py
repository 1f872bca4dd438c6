"""Thousands of random problems through the default `solve`, with counts of what went wrong."""

import contextlib
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
from jsonargparse import auto_cli
from sklearn.linear_model import LassoCV, OrthogonalMatchingPursuitCV
from threadpoolctl import threadpool_limits

import torchgamp as tg
from experiments.report import header, row
from experiments.suite_problems import PRIORS, draw

SUPPORT_BINS = [0.01, 0.1, 0.5, 0.9, 0.99]
MEASURES = {
    "Solved: below −20 dB": lambda r: r.error < -20,
    "Claims: converged, and expects below −20 dB": lambda r: r.claims,
    "Confidently wrong: a claim, but above −10 dB": lambda r: r.claims and r.error > -10,
    "10 dB worse than it expects": lambda r: r.converged and r.error > max(r.expected + 10, -60),
    "10 dB worse than a baseline": lambda r: (
        r.baseline < -10 and r.error > max(r.baseline, -60) + 10
    ),
    "Not finite": lambda r: not r.finite,
    "Fits y worse than x = 0": lambda r: r.misfit > 0.1,
}


def db(estimate: np.ndarray, x: np.ndarray) -> float:
    return float(10 * np.log10(np.sum((estimate - x) ** 2) / np.sum(x**2) + 1e-30))


def best_baseline(y: np.ndarray, A: np.ndarray, x: np.ndarray) -> float:
    """The least error of least squares, OMP and the Lasso, the last two cross-validated."""
    (m, n), A, y = A.shape, A.astype(float), y.astype(float)
    norms = np.linalg.norm(A, axis=0) + (abs(A).sum(0) == 0)
    omp = OrthogonalMatchingPursuitCV(fit_intercept=False, max_iter=min(n, max(2, int(0.6 * m))))
    lasso = LassoCV(fit_intercept=False, cv=3, alphas=15, max_iter=300)
    errors = [db(np.linalg.lstsq(A, y, rcond=None)[0], x)]
    for model, units in [(omp, norms), (lasso, 1)][: 1 + (m * n <= 20_000)]:
        with contextlib.suppress(ValueError, IndexError):  # on some degenerate problems
            errors.append(db(model.fit(A / units, y).coef_ / units, x))
    return min(errors)


def run(seed: int, index: int) -> SimpleNamespace:
    r, y, A, x, channel = draw(seed, index)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        result = tg.solve(y, A, PRIORS[r.prior](), channel)
        r.seconds = time.process_time() - start
        r.baseline = best_baseline(y, A, x) if r.channel == "awgn" else 0
    estimate, support = result.x.double().numpy(), result.support.double().numpy()
    r.converged, r.expected = bool(result.converged), float(result.expected_nmse_db)
    r.claims, r.error = r.converged and r.expected < -20, np.nan_to_num(db(estimate, x), nan=999)
    r.finite = bool((result.x + result.x_var + result.support).isfinite().all())
    r.misfit = db(A @ estimate, y) if r.channel == "awgn" and y.any() else -99
    bins = np.digitize(support, SUPPORT_BINS)
    r.reliability = [np.bincount(bins, weights, 6) for weights in (None, support, x != 0)]
    return r


def main(count: int = 3000, seed: int = 1212, workers: int = 2) -> None:
    """Print the counts, how well `support` is calibrated, and the CPU time on one thread."""
    with ProcessPoolExecutor(workers) as pool:
        rows = list(pool.map(partial(run, seed), range(count), chunksize=10))
    header("Count", f"Of {count}")
    for name, holds in MEASURES.items():
        row(name, int(sum(map(holds, rows))))
    kept = [r for r in rows if r.converged and r.m >= 15 and r.signal != "compressible"]
    entries, said, seen = np.sum([r.reliability for r in kept], 0)
    header("Mean `support`", *[f"{value:.3f}" for value in said / entries.clip(1)])
    row("True share", *[f"{value:.3f}" for value in seen / entries.clip(1)])
    milliseconds = [1e3 * r.seconds for r in rows]
    print(f"\nCPU ms: median {np.median(milliseconds):.0f}, mean {np.mean(milliseconds):.0f}")


if __name__ == "__main__":
    auto_cli(main)
