"""Weights, clusters, shared supports, constellations and magnitudes, beside their peers."""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from jsonargparse import auto_cli
from torch import Tensor

import torchgamp as tg
from experiments import structured_problems as cases
from experiments.report import header, row
from torchgamp._utils.plotting import figure
from torchgamp.analysis import fit_transition
from torchgamp.matrices import gaussian
from torchgamp.problems import exactly_sparse_signal, generator_for, mimo, paper_weights, qam

N = 1000
WEIGHTS = paper_weights(N)
Curve = tuple[np.ndarray, np.ndarray, float]  # each ρ, the share solved there, and the transition


def timed(function: Callable, *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def transition(prior: tg.Prior, delta: float, near: float, seed: int, length: int = 0) -> Curve:
    """Three matrices with 20 trials at each ρ. Supports follow the weights, or come in runs."""
    m, rhos, solved = round(delta * N), near + 0.02 * np.arange(-4, 5), np.zeros(9)
    for matrix in range(3):
        generator = generator_for(seed, m, matrix)
        A, counts = gaussian(m, N, generator), [round(rho * m) for rho in rhos.repeat(20)]
        x = torch.stack(
            [
                cases.runs(N, k, length, generator)
                if length
                else exactly_sparse_signal(WEIGHTS, k, generator)
                for k in counts
            ]
        )
        solved += (tg.nmse_db(tg.solve(x @ A.T, A, prior).x, x) < -40).view(9, -1).sum(1).numpy()
    return rhos, solved / 60, fit_transition(rhos.tolist(), solved.tolist(), 60).rho


def supports(seed: int) -> None:
    given, plain = tg.BernoulliGauss(weights=WEIGHTS), tg.BernoulliGauss()
    blind = tg.BernoulliGauss(weights=tg.EM(pool=tg.Smooth()))
    markov = tg.BernoulliGauss(support=tg.Markov())
    by_weights = {"no structure": transition(plain, 0.5, 0.62, seed)}
    for delta, near in ((0.3, 0.6), (0.5, 0.76), (0.7, 0.9)):
        ours, peer = (transition(prior, delta, near, seed) for prior in (given, blind))
        row(f"Transition, true weights, δ = {delta}", f"{ours[2]:.3f}", f"`Smooth`: {peer[2]:.3f}")
        by_weights |= {"true weights": ours, "Smooth": peer} if delta == 0.5 else {}
    wrong = {
        "too sharp": (WEIGHTS**8, 0.74),
        "shifted": (WEIGHTS.roll(N // 4), 0.62),
        "reversed": ((1.0001 - WEIGHTS).clamp_max(1), 0.7),
    }
    for name, (weights, near) in wrong.items():
        found = by_weights[f"weights {name}"] = transition(
            tg.BernoulliGauss(weights=weights), 0.5, near, seed
        )
        row(
            f"Weights {name}, δ = 0.5",
            f"{found[2]:.3f}",
            f"None: {by_weights['no structure'][2]:.3f}",
        )
    by_runs = {"no structure": transition(plain, 0.3, 0.52, seed, 5)}
    for length, near in ((5, 0.7), (20, 0.88)):
        ours, peer = (
            transition(markov, 0.3, near, seed, length),
            transition(blind, 0.3, near - 0.05, seed, length),
        )
        row(f"Runs of {length}, δ = 0.3", f"{ours[2]:.3f}", f"`Smooth`: {peer[2]:.3f}")
        by_runs |= {f"Markov, runs of {length}": ours, f"Smooth, runs of {length}": peer}

    with figure("runs/priors.png", columns=2, size=(10, 4.4)) as panels:
        titles = "The paper's supports, δ = 0.5", "Runs of non-zeros, δ = 0.3"
        for axes, curves, title in zip(panels, (by_weights, by_runs), titles, strict=True):
            for name, (rhos, solved, _) in curves.items():
                axes.plot(rhos, solved, ".-", label=name)
            axes.set(title=title, xlabel="ρ = k/m", ylabel="share recovered")
            axes.legend(fontsize="small", ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.16))


def vectors(seed: int) -> None:
    generator = generator_for(seed)
    solve = functools.partial(tg.solve, prior=tg.BernoulliGauss(support=tg.Joint()))
    for active, *snr_db in ((100, 5, 35), (150, 10, 10)):
        problems, cells = [cases.activity(active, *snr_db, generator) for _ in range(40)], []
        truth = torch.cat([x[0] != 0 for *_, x in problems])
        for detect in (
            lambda y, A: solve(y, A).support[0],
            lambda y, A: cases.covariance_ml(y, A, 1),
        ):
            scores, seconds = zip(*[timed(detect, y, A) for y, A, _ in problems], strict=True)
            rate = cases.equal_error_rate(torch.cat(scores), truth)
            cells.append(f"{rate:.2%} in {np.mean(seconds):.2f} s")
        row(f"Activity detection, {active} active", cells[0], f"Covariance ML: {cells[1]}")
    problems, cells = [cases.directions(generator) for _ in range(60)], []
    for estimate in (lambda y, A: solve(y, A).x, lambda y, A: cases.multiple_sbl(y, A, 0.01)):
        found, seconds = zip(*[timed(estimate, y, A) for y, A, _ in problems], strict=True)
        errors = tg.nmse_db(torch.stack(found), torch.stack([x for *_, x in problems]), 2)
        cells.append(f"{errors.median():.1f} dB in {np.mean(seconds):.3f} s".replace("-", "−"))
    row("Direction of arrival", cells[0], f"SBL: {cells[1]}")


def symbols(seed: int, batch: int = 5000) -> None:
    points = qam(16)
    for m, correlation in ((32, 0), (64, 0.7)):
        y, A, x, noise_var = mimo(points, m, 32, batch, correlation, 20, generator_for(seed))
        result, seconds = timed(tg.solve, y, A, tg.Alphabet(points))
        peer = timed(cases.expectation_propagation, y, A, noise_var[0], points.real.unique())
        cells = []
        for estimate, spent in ((result.x, seconds), peer):
            wrong = points[(estimate[..., None] - points).abs().argmin(-1)] != x
            cells.append(f"{wrong.float().mean():.3%} in {1e3 * spent / batch:.2f} ms")
        row(f"16-QAM, {m}×32, correlation {correlation}", cells[0], f"EP: {cells[1]}")


def magnitudes(seed: int) -> None:
    for m, n, k in ((768, 256, 256), (614, 256, 256), (256, 512, 10)):
        generator, solved, seconds = generator_for(seed, m), 0, 0.0
        for _ in range(50):
            A = cases.normal(generator, m, n)
            x: Tensor = cases.normal(generator, n) * (torch.randperm(n, generator=generator) < k)
            result, spent = timed(tg.solve, (A @ x).abs(), A, None, tg.Magnitude())
            solved, seconds = (
                solved + (tg.nmse_db(cases.aligned(result.x, x), x) < -40),
                seconds + spent,
            )
        row(
            f"{k} non-zeros in {n} from {m} magnitudes",
            f"{solved / 50:.0%} in {seconds / 50:.2f} s",
            "",
        )


def main(seed: int = 2028, only: str = "") -> None:
    """Print the table, and save the transitions as runs/priors.png.

    Args:
        seed: for every problem.
        only: "supports", "vectors", "symbols" or "magnitudes".
    """
    warnings.simplefilter("ignore", tg.ConvergenceWarning)
    header("Problem", "torchgamp", "Compared with")
    for part in (supports, vectors, symbols, magnitudes):
        if only in part.__name__:
            part(seed)


if __name__ == "__main__":
    auto_cli(main)
