"""Watching a run: the history and the progress bar."""

import numpy as np
import torch

from torchgamp.layers import State
from torchgamp.result import Estimate
from torchgamp.solver.iterate import estimate_of, overwritten


class Watcher:
    """Sees every iteration of every attempt."""

    def __init__(self, history: bool, progress: bool) -> None:
        self.steps: list[Estimate] | None = [] if history else None
        self.bar = None
        if progress:
            from tqdm.auto import tqdm

            self.bar = tqdm(desc="solve", unit=" iterations")

    def begin(self, start: Estimate) -> None:
        """Take the start of the whole batch, which stands for signals that have not yet run."""
        self.latest = start

    def see(self, positions: np.ndarray, state: State) -> None:
        if self.steps is not None:
            self.latest = overwritten(self.latest, positions, estimate_of(state))
            self.steps.append(self.latest)
        if self.bar is not None:
            self.bar.set_postfix(running=len(positions), refresh=False)
            self.bar.update()

    def finish(self) -> Estimate | None:
        """The history, if one was kept. A signal that has stopped repeats its last iterate."""
        if self.bar is not None:
            self.bar.close()
        return stack_estimates(self.steps) if self.steps else None


def stack_estimates(steps: list[Estimate]) -> Estimate:
    """One estimate with a leading dimension of iterations."""
    params = {
        name: torch.stack(torch.broadcast_tensors(*[step.params[name] for step in steps]))
        for name in steps[0].params
    }
    x, x_var, support = map(torch.stack, list(zip(*steps, strict=True))[:3])
    return Estimate(x, x_var, support, params)
