"""`torchgamp demo`."""

import math
import warnings

from torchgamp import BernoulliGauss, ConvergenceWarning, nmse_db, problems, solve
from torchgamp._utils.plotting import figure
from torchgamp.cli.options import call, check_output
from torchgamp.matrices import gaussian

_N, _M, _K = 1000, 500, 340  # ρ = 0.68 lies between the unweighted and weighted transitions


def main(argv: list[str]) -> None:
    call(run, "demo", argv)


def run(*, out: str = "demo.png", seed: int = 0) -> None:
    """Solve the paper's problem at a point where the weights decide the outcome.

    Args:
        out: where to save the plot.
        seed: picks the matrix and the signal.
    """
    check_output(out, "--out", (".png", ".pdf", ".svg"))
    generator, weights = problems.generator_for(seed), problems.paper_weights(_N)
    A, x = gaussian(_M, _N, generator), problems.exactly_sparse_signal(weights, _K, generator)
    print(f"Recovering {_K} non-zeros among {_N} entries from {_M} noiseless measurements")
    priors = {"without weights": BernoulliGauss(), "with weights": BernoulliGauss(weights=weights)}
    with figure(out, rows=2, size=(8, 5)) as panels:
        for axes, (label, prior) in zip(panels, priors.items(), strict=True):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                result = solve(A @ x, A, prior)
            error = nmse_db(result.x, x)
            print(
                f"  {label:16} NMSE {error:7.1f} dB (expected {result.expected_nmse_db:7.1f} dB) "
                f"after {result.iterations} iterations"
            )
            axes.plot(x.where(x != 0, math.nan), "o", color="0.6", fillstyle="none", label="true")
            axes.plot(result.x, ".", markersize=3, label="estimate")
            axes.set(title=f"{label.capitalize()}: {error:.1f} dB", xlabel="entry")
        panels[0].legend(loc="upper right")
    print(f"Saved {out}")
