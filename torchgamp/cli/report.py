"""What `torchgamp solve` prints, writes and draws."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor

from torchgamp import Estimate, Result, Status, nmse_db
from torchgamp._utils.files import atomic_path
from torchgamp.solver.result import expected_nmse_db

_PLOTTED = 4  # signals of a batch


def summarise(result: Result | Estimate, truth: Tensor | None, batch_ndim: int) -> None:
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
        errors = nmse_db(result.x.reshape(-1, truth.shape[-1]), truth)
        lines["actual NMSE"] = f"{errors.nanmedian():.1f} dB"
    if batch_ndim:
        print("medians over the batch:")
    for name, text in lines.items():
        print(f"  {name:14} {text}")


def write(result: Result | Estimate, out: str) -> None:
    tensors = {"x": result.x, "x_var": result.x_var, "support": result.support, **result.params}
    if isinstance(result, Result):
        tensors |= {
            name: getattr(result, name)
            for name in ("status", "converged", "iterations", "log_evidence")
        }
    with atomic_path(out) as scratch, scratch.open("wb") as file:
        np.savez(file, **{name: t.numpy(force=True) for name, t in tensors.items()})  # type: ignore[arg-type]
    print(f"Saved {out}")


def draw(result: Result | Estimate, truth: Tensor | None, n: int, path: str) -> None:
    """The first signals with two standard deviations either way; for complex ones, the sizes."""
    from torchgamp._utils.plotting import figure

    def shown(values: Tensor) -> np.ndarray:
        sizes = values.abs() if result.x.is_complex() else values.real
        return torch.broadcast_to(sizes.reshape(-1, n), (result.x.numel() // n, n)).numpy(
            force=True
        )

    x, deviation = shown(result.x)[:_PLOTTED], shown(result.x_var.sqrt())
    with figure(path, rows=len(x), size=(9, 1.2 + 2.2 * len(x))) as panels:
        for row, axes in enumerate(panels):
            if truth is not None:
                known = np.ma.masked_equal(shown(truth * 1.0)[row], 0)
                axes.plot(known, "o", color="0.6", fillstyle="none", label="true")
            bars = {"fmt": ".", "markersize": 3, "elinewidth": 0.6, "label": "estimate ± 2 sd"}
            axes.errorbar(range(n), x[row], 2 * deviation[row], **bars)
            axes.set(ylabel="|x|" if result.x.is_complex() else "x")
        panels[0].legend(loc="upper right")
        panels[-1].set(xlabel="entry")
    print(f"Saved {path}")
