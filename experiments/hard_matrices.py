"""Default `solve` on hard matrices and signals, beside the oracle, OMP and magni."""

import warnings
from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
from jsonargparse import auto_cli

import torchgamp as tg
from experiments import peers
from experiments.hard_cases import CASES
from experiments.report import header, row
from torchgamp.problems import Synthetic, support_oracle


def omp(p: Synthetic) -> np.ndarray:
    A = p.A.double().numpy()
    norms = np.linalg.norm(A, axis=0)
    norms[norms == 0] = 1
    size = p.y.double().norm().item()  # its tolerances are absolute
    return (
        size
        * peers.omp(p.y.double().numpy() / size, A / norms, p.noise_var.item() / size**2)
        / norms
    )


def magni(p: Synthetic) -> np.ndarray:
    return peers.magni(p.y.double().numpy(), p.A.double().numpy(), np.ones(len(p.x)))


def peer_error(solver: Callable[[Synthetic], np.ndarray], p: Synthetic) -> float:
    """The NMSE, or infinity for NaN, an exception or complex input, which neither peer takes."""
    if p.A.is_complex():
        return np.inf
    try:
        return tg.nmse_db(torch.from_numpy(solver(p)), p.x).nan_to_num(np.inf).item()
    except (ValueError, ArithmeticError):
        return np.inf


def main(seeds: int = 40, first_seed: int = 2000) -> None:
    """Print the median NMSE in dB of each case, and count the confidently wrong runs."""
    warnings.simplefilter("ignore")
    header("Case", "Oracle", "torchgamp", "Expected", "OMP", "magni", "Converged", "Ran")
    wrong: Counter[str] = Counter()
    for name, case in CASES.items():
        figures, converged, ran = [], 0, Counter[str]()
        for seed in range(first_seed, first_seed + seeds):
            p = case.draw(seed)
            result = tg.solve(p.y, p.A, real=not p.x.is_complex())
            error, expected = tg.nmse_db(result.x, p.x).item(), result.expected_nmse_db.item()
            oracle = tg.nmse_db(support_oracle(*p), p.x).item() if case.solvable else np.inf
            figures.append((oracle, error, expected, peer_error(omp, p), peer_error(magni, p)))
            converged += int(result.converged)
            ran[result.algorithm] += 1
            wrong[name] += bool(not error < -10 and result.converged and not expected > -20)
        medians = [
            float(value) if value < 10 or i == 2 else "✗"
            for i, value in enumerate(np.median(figures, 0))
        ]
        row(name, *medians, converged, ran.most_common(1)[0][0])
    print(f"\nConfidently wrong: {wrong.total()} of {seeds * len(CASES)} runs", dict(+wrong))


if __name__ == "__main__":
    auto_cli(main)
