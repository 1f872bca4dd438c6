"""The solvers of the paper's Figure 1, and ours, in the form that a sweep calls."""

from collections.abc import Callable

from torch import Tensor

from torchgamp.channels import AWGN
from torchgamp.parameters import EM, Smooth
from torchgamp.priors import BernoulliGauss
from torchgamp.solver import solve

# From y (batch, m), A (m, n), the weights (n,) and the expected non-zeros (batch,) to x.
Solver = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def _gamp(y: Tensor, A: Tensor, prior: BernoulliGauss) -> Tensor:
    return solve(y, A, prior, algorithm="gamp", damping=0.95, max_iter=400, real=True).x


def amp(y: Tensor, A: Tensor, weights: Tensor, k: Tensor) -> Tensor:
    """DMM AMP"""
    return solve(y, A, algorithm="amp", damping=0.9, tol=1e-4, real=True).x


def unweighted(y: Tensor, A: Tensor, weights: Tensor, k: Tensor) -> Tensor:
    """Bernoulli-Gauss, EM"""
    return _gamp(y, A, BernoulliGauss())


def genie(y: Tensor, A: Tensor, weights: Tensor, k: Tensor) -> Tensor:
    """Weighted, genie"""
    prior = BernoulliGauss((k / weights.sum()).clamp(max=1), 0.0, 1.0, weights)
    return solve(y, A, prior, AWGN(0.0), algorithm="gamp", damping=0.9, real=True).x


def weighted(y: Tensor, A: Tensor, weights: Tensor, k: Tensor) -> Tensor:
    """Weighted, EM with re-weighting"""
    return _gamp(y, A, BernoulliGauss(weights=weights))


def auto(y: Tensor, A: Tensor, weights: Tensor, k: Tensor) -> Tensor:
    """Weighted, default solve"""
    return solve(y, A, BernoulliGauss(weights=weights), real=True).x


def smooth(y: Tensor, A: Tensor, weights: Tensor, k: Tensor) -> Tensor:
    """Weights unknown, Smooth"""
    return solve(y, A, BernoulliGauss(weights=EM(pool=Smooth())), real=True).x


# Each docstring is the solver's label in a figure.
SOLVERS: dict[str, Solver] = {
    f.__name__: f for f in (amp, unweighted, genie, weighted, auto, smooth)
}
