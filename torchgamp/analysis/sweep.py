"""Phase-transition sweeps over (δ, ρ), which can be resumed and split between processes."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor
from tqdm.auto import tqdm

from torchgamp import problems
from torchgamp._utils.files import atomic_path
from torchgamp._utils.limits import MOST_ENTRIES, require_at_most
from torchgamp._utils.numerics import sum_abs2
from torchgamp.analysis.logistic import Transition, fit_transition
from torchgamp.analysis.solvers import SOLVERS, Solver
from torchgamp.matrices import family
from torchgamp.operators.products import multiply
from torchgamp.solver.result import ConvergenceWarning

FORMAT = 1
_MOST_STEPS = 10_000


@dataclass
class Grid:
    """The noiseless problems of a sweep.

    Args:
        n: entries of a signal.
        deltas: values of m/n.
        rho_step: k/m runs from `rho_min` to `rho_max` in these steps.
        rho_min: left out, one step.
        rho_max: see rho_step.
        trials: signals at each point.
        weights: a named profile, or n numbers.
        supports: "exact" draws k entries in proportion to w; "bernoulli" uses min(1, c·w).
        matrix: a family from `torchgamp.matrices`.
        success_db: a trial succeeds below this NMSE.
        seed: fixes every matrix and signal.
    """

    n: int = 1000
    deltas: list[float] = field(default_factory=lambda: [step / 20 for step in range(1, 20)])
    rho_step: float = 0.02
    rho_min: float | None = None
    rho_max: float = 1.0
    trials: int = 10
    weights: problems.Profile | list[float] = "paper"
    supports: problems.Supports = "exact"
    matrix: str = "gaussian"
    success_db: float = -40.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None and name != "rho_min":
                raise ValueError(f"{name} is empty; give it a value, or leave it out")
        self.deltas = [float(delta) for delta in self.deltas]
        if not isinstance(self.weights, str):
            self.weights = [float(weight) for weight in self.weights]
        family(self.matrix)
        rules = {
            "n and trials must be at least 1": min(self.n, self.trials) >= 1,
            "deltas must lie between 1/n and 1": bool(self.deltas)
            and all(1 <= round(delta * self.n) <= self.n for delta in self.deltas),
            "rho_step, rho_min and rho_max must be positive, in order, and at most 1": (
                self.rho_step > 0 and 0 < (self.rho_min or self.rho_step) <= self.rho_max <= 1
            ),
            "weights must be n values between 0 and 1": isinstance(self.weights, str)
            or (len(self.weights) == self.n and 0 <= min(self.weights) <= max(self.weights) <= 1),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)

    @property
    def rhos(self) -> list[float]:
        first = self.rho_min or self.rho_step
        count = int((self.rho_max - first) / self.rho_step + 1e-9) + 1
        return [round(first + i * self.rho_step, 9) for i in range(count)]

    @property
    def profile(self) -> Tensor:
        if isinstance(self.weights, str):
            return problems.profile_weights(self.weights, self.n)
        return torch.tensor(self.weights)

    def draw(self, delta: float) -> tuple[Tensor, Tensor, Tensor]:
        """One column: A (m, n), x (rhos·trials, n) and each signal's expected non-zeros."""
        m, weights = round(delta * self.n), self.profile
        A = family(self.matrix)(m, self.n, problems.generator_for(self.seed, m))
        counts = [min(max(1, round(rho * m)), int((weights > 0).sum())) for rho in self.rhos]
        signals = []
        for k in counts:
            generator = problems.generator_for(self.seed, m, k)
            if self.supports == "exact":
                draw = problems.exactly_sparse_signal
                signals += [draw(weights, k, generator) for _ in range(self.trials)]
            else:
                p = problems.inclusion_probabilities(weights, k / self.n, "bernoulli")
                signals += list(problems.sparse_signals(p, self.trials, generator))
        return A, torch.stack(signals), torch.tensor(counts).repeat_interleave(self.trials)


@dataclass
class Sweep:
    """`successes[solver][str(delta)]` lists the successful trials at each of `grid.rhos`."""

    grid: Grid
    successes: dict[str, dict[str, list[int]]] = field(default_factory=dict)

    def transitions(self, solver: str) -> dict[float, Transition]:
        """The logistic fit at each finished δ."""
        columns = self.successes[solver]
        return {
            delta: fit_transition(self.grid.rhos, columns[str(delta)], self.grid.trials)
            for delta in self.grid.deltas
            if str(delta) in columns
        }


def phase_transition(
    grid: Grid,
    solvers: Sequence[str] | Mapping[str, Solver] = ("amp", "unweighted", "genie", "weighted"),
    out: str | os.PathLike[str] | None = None,
    *,
    device: str | torch.device = "cpu",
    rank: int = 0,
    world_size: int = 1,
    progress: bool = True,
) -> Sweep:
    """Count each solver's successes over `grid`, one batch for each δ.

    Each finished column is added to the JSON file `out`, and columns found there are skipped.
    Of `world_size` processes that share `out`, this one runs the columns of its `rank`.
    """
    steps = (grid.rho_max - (grid.rho_min or 0)) / grid.rho_step
    require_at_most(steps, _MOST_STEPS, "the number of steps of rho_step")
    require_at_most(grid.n**2 * max(grid.deltas), MOST_ENTRIES, "the size of A, delta·n²,")
    column = len(grid.rhos) * grid.trials * grid.n
    require_at_most(column, MOST_ENTRIES // 8, "the size of a batch, trials·n/rho_step,")
    if not isinstance(solvers, Mapping):
        if unknown := set(solvers) - SOLVERS.keys():
            raise ValueError(f"solvers must be among {list(SOLVERS)}, not {unknown.pop()!r}")
        solvers = {name: SOLVERS[name] for name in solvers}
    sweep = Sweep(grid) if out is None else _stored(grid, Path(out))
    columns = [(name, delta) for name in solvers for delta in grid.deltas][rank::world_size]
    todo = [(name, d) for name, d in columns if str(d) not in sweep.successes.get(name, {})]
    for name, delta in tqdm(
        todo, "phase transition", unit="column", disable=not progress or rank > 0
    ):
        counts = _column(grid, solvers[name], delta, device)
        if out is None:
            sweep.successes.setdefault(name, {})[str(delta)] = counts
        else:
            sweep = _append(grid, Path(out), name, delta, counts)
    return sweep


def load_sweep(path: str | os.PathLike[str]) -> Sweep:
    """The results in a file that `phase_transition` wrote."""
    try:
        content = json.loads(Path(path).read_bytes())
        if content["format"] == FORMAT:
            return Sweep(Grid(**content["grid"]), content["successes"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or holds no sweep; choose another file") from error
    raise ValueError(
        f"{path} has format {content['format']!r}, and this torchgamp reads format {FORMAT}; "
        "upgrade torchgamp to open a newer file"
    )


def _column(grid: Grid, solver: Solver, delta: float, device: str | torch.device) -> list[int]:
    A, x, k = (tensor.to(device) for tensor in grid.draw(delta))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        estimate = solver(multiply(x, A), A, grid.profile.to(device), k)
    solved = sum_abs2(estimate - x) <= 10 ** (grid.success_db / 10) * sum_abs2(x)
    return solved.reshape(-1, grid.trials).sum(1).tolist()


def _stored(grid: Grid, path: Path) -> Sweep:
    sweep = load_sweep(path) if path.exists() else Sweep(grid)
    changed = [key for key, value in asdict(grid).items() if getattr(sweep.grid, key) != value]
    if changed:
        raise ValueError(
            f"{path} holds a sweep with another {' and '.join(changed)}; "
            "choose another out, or delete that file"
        )
    return sweep


def _append(grid: Grid, path: Path, name: str, delta: float, counts: list[int]) -> Sweep:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        sweep = _stored(grid, path)
        sweep.successes.setdefault(name, {})[str(delta)] = counts
        with atomic_path(path) as scratch:
            scratch.write_text(json.dumps({"format": FORMAT, **asdict(sweep)}))
    return sweep
