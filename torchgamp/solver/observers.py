"""Following a solve: the history and the progress bar."""

import numpy as np
import torch

from torchgamp._utils.progress import Tick
from torchgamp._utils.tensors import map_tensors
from torchgamp.layers import State
from torchgamp.solver.outcome import gathered


class Recorder:
    """Sees every iteration of every run."""

    def __init__(self, batch: int, history: bool, tick: Tick) -> None:
        self.batch, self.tick = batch, tick
        self.steps: list[State] | None = [] if history else None

    def see(self, positions: np.ndarray, state: State) -> None:
        """Take the `state` of the signals at `positions`. The others repeat their last one."""
        if self.steps is not None:
            state = State(*state[:5], state.params._replace(layer={}))
            latest = self.steps[-1] if self.steps else self._blank(state)
            self.steps.append(gathered([(np.arange(self.batch), latest), (positions, state)]))
        self.tick()

    def _blank(self, state: State) -> State:
        """What stands for the signals that have not yet run."""
        return map_tensors(lambda leaf: torch.zeros_like(leaf[:1]), state)
