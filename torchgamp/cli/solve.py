"""`torchgamp solve`."""

from collections import Counter
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from torchgamp import BernoulliGauss, Estimate, Result, Status, load, nmse_db, solve
from torchgamp._utils.arrays import pick, read_arrays
from torchgamp._utils.files import atomic_path
from torchgamp._utils.progress import PATIENT
from torchgamp.cli.options import call, check_output
from torchgamp.cli.roles import choose, choose_measurements, in_rows
from torchgamp.solver.result import expected_nmse_db

Layout = Literal["rows", "columns"]


def main(argv: list[str]) -> None:
    call(
        run,
        "solve",
        argv,
        real="x is real although y or A is complex",
        progress="show the bar at once",
    )


def run(
    file: str,
    *,
    matrix: str | None = None,
    measurements: str | None = None,
    truth: str | None = None,
    weights: str | None = None,
    out: str | None = None,
    model: str | None = None,
    signals_in: Layout | None = None,
    algorithm: Literal["auto", "gamp", "vamp", "sbl", "amp"] = "auto",
    max_iter: int = 500,
    device: str = "cpu",
    real: bool = False,
    progress: bool = False,
) -> None:
    """Recover x from the matrix and measurements in a file.

    Args:
        file: a .npz, .mat or .pt file.
        matrix: the name of A in it.
        measurements: the name of y, one signal or a batch.
        truth: the name of the true x, to report the error.
        weights: the name of the prior's weights.
        out: a .npz file for x, x_var, support, the status and the parameters.
        model: a trained network to apply instead; it brings its own A.
        signals_in: how a batch is stored, if it is square.
        algorithm: left at auto, it is chosen for each signal.
        max_iter: the limit for each algorithm.
        device: such as cpu or cuda.
    """
    check_output(out, "--out", (".npz",), file, model)
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise ValueError("--device asks for CUDA, which is not available; use --device cpu")
    arrays = {name: array.to(device) for name, array in read_arrays(file).items()}
    net = None if model is None else load(model).to(device)
    if net is not None and net.A is not None and matrix is None:
        A, m, n = None, net.A.m, net.A.n
        measurements = choose_measurements(arrays, measurements, m, {truth, weights})
    else:
        matrix, measurements = choose(arrays, matrix, measurements, {truth, weights})
        A = arrays[matrix]
        if A.ndim != 2:
            raise ValueError(f"--matrix {matrix} has shape {tuple(A.shape)}, but must be m×n")
        m, n = A.shape
    if arrays[measurements].shape == (m, m) and m > 1 and signals_in is None:
        raise ValueError(f"{measurements} is square; add --signals_in rows or --signals_in columns")
    y, columns = in_rows(arrays[measurements], m, "--measurements", signals_in == "columns")

    def per_entry(name: str | None, option: str) -> Tensor | None:
        return None if name is None else in_rows(pick(arrays, name, option), n, option, columns)[0]

    w, x = per_entry(weights, "--weights"), per_entry(truth, "--truth")
    if x is not None and x.shape[:-1] not in ((), y.shape[:-1]):
        raise ValueError(f"--truth holds {len(x)} signals, which is not as many as {measurements}")
    print(f"A: {matrix or model} ({m}×{n}), y: {measurements} ({y.numel() // m} signal(s))")
    result: Result | Estimate
    if net is None:
        options = {"real": real, "max_iter": max_iter, "progress": progress or PATIENT}
        result = solve(y, A, BernoulliGauss(weights=w), algorithm=algorithm, **options)  # type: ignore[arg-type]
    else:
        with torch.no_grad():
            result = net.posterior(y, A, None if w is None else {"weights": w})
    _report(result, x, y.ndim - 1)
    if out is not None:
        _write(result, out)


def _report(result: Result | Estimate, truth: Tensor | None, batch_ndim: int) -> None:
    """Print one line for each figure; for a batch, its median."""
    lines: dict[str, object] = {}
    if isinstance(result, Result):
        statuses = Counter(
            Status(s).name.lower().replace("_", " ") for s in result.status.flatten().tolist()
        )
        lines["status"] = ", ".join(f"{count} {name}" for name, count in statuses.items())
        lines["algorithm"] = ", ".join(np.unique(result.algorithm))
        lines["iterations"] = result.iterations.median().item()
    for name, value in result.params.items():
        if value.ndim == batch_ndim:
            lines[name] = f"{np.median(value.numpy(force=True)):.4g}"
    lines["expected NMSE"] = (
        f"{expected_nmse_db(result.x, result.x_var, batch_ndim).nanmedian():.1f} dB"
    )
    if truth is not None:
        lines["actual NMSE"] = (
            f"{nmse_db(result.x.flatten(batch_ndim), truth * 1.0).nanmedian():.1f} dB"
        )
    if batch_ndim:
        print("medians over the batch:")
    for name, text in lines.items():
        print(f"  {name:14} {text}")


def _write(result: Result | Estimate, out: str) -> None:
    tensors = {"x": result.x, "x_var": result.x_var, "support": result.support, **result.params}
    if isinstance(result, Result):
        tensors |= {
            name: getattr(result, name)
            for name in ("status", "converged", "iterations", "log_evidence")
        }
    with atomic_path(out) as scratch, scratch.open("wb") as file:
        np.savez(file, **{name: t.numpy(force=True) for name, t in tensors.items()})  # type: ignore[arg-type]
    print(f"Saved {out}")
