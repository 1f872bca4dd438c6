"""Phase transitions at n = 1000 with many trials, and state evolution against a simulation."""

import torch
from jsonargparse import auto_cli

import torchgamp as tg
from experiments.report import header, row
from torchgamp._utils.numerics import l1_minimax
from torchgamp.analysis import Grid, phase_transition, predicted_transition, state_evolution
from torchgamp.analysis.solvers import SOLVERS
from torchgamp.problems import Profile, paper_weights, profile_weights, synthetic

DELTAS = (0.1, 0.3, 0.5, 0.7)


def measured(solver: str, delta: float, profile: Profile, seed: int) -> str:
    """The mean over three matrices, each with 20 trials at each ρ near the prediction."""
    weights = None if solver == "unweighted" else profile_weights(profile, 1000)
    top = l1_minimax(delta)[0] + 0.06 if solver == "amp" else predicted_transition(delta, weights)
    rhos = []
    for offset in range(3):
        span = {"rho_min": max(0.02, round(top - 0.2, 2)), "rho_max": min(1, top + 0.06)}
        grid = Grid(deltas=[delta], trials=20, weights=profile, seed=seed + offset, **span)
        rhos.append(phase_transition(grid, [solver], progress=False).transitions(solver)[delta].rho)
    return f"{sum(rhos) / 3:.3f}"


def main(seed: int = 200) -> None:
    header("δ", *map(str, DELTAS))
    row("ℓ1 theory", *(f"{l1_minimax(delta)[0]:.3f}" for delta in DELTAS))
    for name, solver in SOLVERS.items():
        row(solver.__doc__, *(measured(name, delta, "paper", seed) for delta in DELTAS))
    weights = paper_weights(1000)
    models = {"unweighted": (), "exact": (weights, "exact"), "bernoulli": (weights, "bernoulli")}
    for name, model in models.items():
        row(f"State evolution, {name}", *(f"{predicted_transition(d, *model):.3f}" for d in DELTAS))

    header("Profile at δ = 0.5", "Unweighted", "Smooth")
    unweighted = measured("unweighted", 0.5, "flat", seed)
    for profile in ("flat", "two_bumps", "decay", "block"):
        row(profile, unweighted, measured("smooth", 0.5, profile, seed))

    header("n = 10,000", "Largest gap to state evolution in 25 iterations (dB)")
    p = 0.5 * paper_weights(10_000)
    y, A, x, _ = synthetic(5000, p, 32, torch.inf, seed)
    y, prior, channel = (
        y + 0.01 * torch.randn_like(y),
        tg.BernoulliGauss(1.0, 0.0, 1.0, p),
        tg.AWGN(1e-4),
    )
    for algorithm in ("gamp", "vamp"):
        history = tg.solve(
            y, A, prior, channel, algorithm=algorithm, max_iter=25, tol=0, history=True
        ).history
        predicted = state_evolution(prior, channel, 0.5, 25, algorithm)
        row(algorithm, f"{(tg.nmse_db(history.x, x).median(1).values - predicted).abs().max():.2f}")


if __name__ == "__main__":
    auto_cli(main)
