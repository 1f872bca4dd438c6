"""`torchgamp phase-transition`."""

import os
from typing import Any

from torchgamp.analysis import Grid, load_sweep, phase_transition
from torchgamp.analysis.figure import plot_sweep
from torchgamp.cli.options import call, check_output


def main(argv: list[str]) -> None:
    call(run, "phase-transition", argv)


def run(
    *,
    grid: Grid,
    solvers: tuple[str, ...] = ("amp", "unweighted", "genie", "weighted"),
    out: str = "runs/phase_transition.json",
    figure: str | None = None,
    accelerator: str = "cpu",
    devices: int | None = None,
) -> None:
    """Sweep m/n and k/m, print each solver's transition and draw them.

    Args:
        grid: the problems.
        solvers: any of amp, unweighted, genie, weighted, auto and smooth.
        out: the results. Run again with the same file to resume, or to add solvers.
        figure: the picture; by default beside the results.
        accelerator: cpu or cuda.
        devices: how many processes or GPUs share the work; torchrun sets it.
    """
    check_output(out or "nothing", "--out", (".json",))
    if figure is None:
        figure = os.path.splitext(out)[0] + ".png"
        if os.path.exists(figure) and not os.path.exists(out):
            raise ValueError(f"{figure} exists and is not this sweep's; name one with --figure")
    check_output(figure, "--figure", (".png", ".pdf", ".svg"))
    devices = devices or int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if devices == 1:
        phase_transition(grid, solvers, out, device=accelerator)
    elif not _run_shared(grid, solvers, out, accelerator, devices):
        return
    sweep = load_sweep(out)
    print("m/n".ljust(12), *(f"{delta:5.2f}" for delta in grid.deltas))
    for name in solvers:
        print(name.ljust(12), *(f"{fit.rho:5.2f}" for fit in sweep.transitions(name).values()))
    plot_sweep(sweep, figure)
    print(f"Saved {out} and {figure}")


def _run_shared(grid: Grid, solvers: Any, out: str, accelerator: str, devices: int) -> bool:
    """Run this process's share, wait for the others, and say whether this one reports."""
    from lightning_fabric import Fabric

    nodes = max(1, int(os.environ.get("WORLD_SIZE", devices)) // devices)
    fabric = Fabric(accelerator=accelerator, strategy="ddp", devices=devices, num_nodes=nodes)
    fabric.launch()
    rank, size = fabric.global_rank, fabric.world_size
    phase_transition(grid, solvers, out, device=fabric.device, rank=rank, world_size=size)
    fabric.barrier()
    return fabric.is_global_zero
