"""The best result so far for each signal, by its evidence."""

import numpy as np

from torchgamp._utils.tensors import on_host
from torchgamp.layers import State
from torchgamp.solver.auto.checks import Doubts
from torchgamp.solver.outcome import Outcome


class Ranking:
    """`best` exists once something has been offered. Arrays are (batch,)."""

    best: Outcome

    def __init__(self, batch: int) -> None:
        self.batch, self.doubts = batch, Doubts.none(batch)
        self.doubts.failed[:] = True
        self.scores, self.iterations = np.full(batch, -np.inf), np.zeros(batch, dtype=int)
        self.offers: list[tuple[np.ndarray, State]] = []

    def offer(
        self, chosen: np.ndarray, new: Outcome, slack: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Take those of the `chosen` signals whose evidence plus `slack` is the best yet.

        Returns which of `new` those are.
        """
        positions, scores = np.flatnonzero(chosen), np.maximum(on_host(new.log_evidence), -1e300)
        state = new.state._replace(params=new.state.params._replace(layer={}))
        new, better = new._replace(state=state), scores + slack > self.scores[positions]
        if not self.offers:
            self.best = new if chosen.all() else new.first_repeated(self.batch)
        if better.any():
            self.best = self.best.overwritten(positions[better], new.select(better))
        self.scores[positions[better]] = scores[better]
        self.iterations[positions] += new.iterations
        self.offers.append((chosen, state))
        return better

    def state(self, chosen: np.ndarray) -> State | None:
        return self.best.select(chosen).state if self.offers else None

    def active(self) -> np.ndarray:
        """How many entries of each best result are more likely non-zero than not."""
        if not self.offers:
            return np.zeros(self.batch)
        return on_host((self.best.state.support > 0.5).sum(-1))
