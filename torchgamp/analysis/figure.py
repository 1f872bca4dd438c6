"""The paper's Figure 1."""

import os

import numpy as np

from torchgamp._utils.numerics import l1_minimax
from torchgamp._utils.plotting import figure
from torchgamp.analysis.evolution import predicted_transition
from torchgamp.analysis.solvers import SOLVERS
from torchgamp.analysis.sweep import Sweep


def plot_sweep(sweep: Sweep, path: str | os.PathLike[str]) -> None:
    """Save each solver's transition with its 10% to 90% bars, and what theory predicts."""
    grid = sweep.grid
    with figure(path, size=(7.2, 5.4)) as (axes,):
        fine = np.linspace(0.02, 0.98, 49)
        axes.plot(fine, [l1_minimax(delta)[0] for delta in fine], "k", label="ℓ1 theory")
        for name in sweep.successes:
            fits = sweep.transitions(name)
            rho, low, high = np.array(list(fits.values())).T
            label = SOLVERS[name].__doc__ if name in SOLVERS else name
            axes.errorbar(
                list(fits), rho, [rho - low, high - rho], marker=".", capsize=2, label=label
            )
        deltas = sorted(grid.deltas)
        for style, weights, label in ((":", None, "unweighted"), ("--", grid.profile, "weighted")):
            predicted = [predicted_transition(delta, weights, grid.supports) for delta in deltas]
            axes.plot(deltas, predicted, "k" + style, label=f"State evolution, {label}")
        axes.set(xlabel="δ = m/n", ylabel="ρ = k/m", xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(alpha=0.25)
        axes.legend(loc="lower right", fontsize="small")
